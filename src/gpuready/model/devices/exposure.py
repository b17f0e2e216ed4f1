"""Which containers have lost their GPUs, and which will at the next daemon-reload.

A reload makes systemd apply its own list to each container's scope. A GPU that the container can
open and that the list lacks is taken away.
"""

import contextlib
import enum
from typing import NamedTuple

from gpuready.collector.containers import lineage
from gpuready.device_rules.rules import NOTHING, RuleSet
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.devices.cgroups import effective_rules
from gpuready.model.devices.containers import Container, given_nodes, running_containers
from gpuready.model.devices.device_allow import reads_numbers, rules_after_reload
from gpuready.model.devices.device_nodes import Node, all_nodes
from gpuready.model.software.program_versions import program_version
from gpuready.text.versions import VersionRange

_RUNC_THAT_NEEDS_LINKS = VersionRange(">=1.1.3,<1.1.7")


class Cause(enum.StrEnum):
    HOOK = "the legacy hook granted access outside the OCI spec, so systemd does not know of it"
    NO_LINKS = "the runtime left nodes that had no /dev/char link out of the list it gave systemd"
    SLICE = "a slice above it does not allow that"
    MOUNTED = "the nodes were mounted as files, which grants no access"
    NOT_LISTED = "the list that systemd has for it lacks that"
    NOT_GIVEN = "it was started without read and write access to that"
    FILTER = "a device filter that is not from its spec denies that"


class Loss(NamedTuple):
    container: Container
    cause: Cause
    nodes: tuple[Node, ...]
    unit: str | None = None
    """The scope or slice whose list lacks the nodes."""

    @property
    def name(self) -> str:
        return self.container.name


def exposed_containers(host: Snapshot) -> list[Loss]:
    """Raises Unknown if that cannot be told for one of them."""
    containers = running_containers(host)
    return [loss for each in containers if (loss := loss_at_reload(host, each))]


def losses(host: Snapshot) -> tuple[list[Loss], list[Loss]]:
    """Those so far and those to come, among the containers that can be judged."""
    found: tuple[list[Loss], list[Loss]] = [], []
    for container in running_containers(host):
        for each, look in zip(found, (loss_so_far, loss_at_reload), strict=True):
            with contextlib.suppress(Unknown):
                each.extend(filter(None, [look(host, container)]))
    return found


def loss_at_reload(host: Snapshot, container: Container) -> Loss | None:
    for unit in reversed(container.units if all_nodes(host) else ()):
        after = rules_after_reload(host, unit)
        denied = [node for node in all_nodes(host) if node.is_needed and not node.is_usable(after)]
        if not container.unread:
            needed = needed_nodes(host, container)
            denied = [node for node in denied if node in needed]
        # The filter is read last, so that one that cannot be read matters only where it decides.
        lost = [node for node in denied if node.is_usable(effective_rules(host, container.cgroup))]
        if lost:
            return Loss(container, _cause(container, lost, unit), tuple(lost), unit)
    return None


def loss_so_far(host: Snapshot, container: Container, meant: RuleSet = NOTHING) -> Loss | None:
    """`meant` is what the container is denied on purpose."""
    needed = [node for node in needed_nodes(host, container) if not node.is_usable(meant)]
    lost = [node for node in needed if not node.is_usable(effective_rules(host, container.cgroup))]
    if not lost:
        return None
    kept = needed
    for path in lineage(container.cgroup)[:-1]:
        if not path.endswith(".slice"):
            break
        withheld = [node for node in kept if not node.is_usable(effective_rules(host, path))]
        kept = [node for node in kept if node not in withheld]
        # Choosing among the GPUs is what a slice is for, as long as it leaves one that works.
        if any(node.role in ("ctl", "uvm") for node in withheld) or (
            withheld and not any(node.role == "gpu" for node in kept)
        ):
            return Loss(container, Cause.SLICE, tuple(withheld), path.rpartition("/")[2])
    lost = [node for node in lost if node in kept]
    if not lost:
        return None
    for unit in container.units[-1:]:
        if not unit.endswith(".slice") and not lost[0].is_usable(rules_after_reload(host, unit)):
            return Loss(container, _cause(container, lost, unit), tuple(lost), unit)
    return Loss(container, _cause(container, lost, None), tuple(lost))


def needed_nodes(host: Snapshot, container: Container) -> list[Node]:
    """Nothing for a container without a GPU, or one that has them all only by being privileged."""
    given = given_nodes(host, container)
    if container.is_privileged and not container.request:
        return []
    if not any(node.role == "gpu" for node in given):
        return []
    return [
        node for node in all_nodes(host) if node.is_needed and (node in given or node.role == "ctl")
    ]


def _cause(container: Container, nodes: list[Node], unit: str | None) -> Cause:
    if unit and unit.endswith(".slice"):
        return Cause.SLICE
    if container.unread:
        return Cause.NOT_LISTED
    in_spec = RuleSet.allowing(container.spec_rules)
    if all(node.is_usable(in_spec) for node in nodes):
        return Cause.NO_LINKS if unit else Cause.FILTER
    if container.uses_hook:
        return Cause.HOOK
    return Cause.MOUNTED if {node.path for node in nodes} & {*container.mounts} else Cause.NOT_GIVEN


def needs_char_links(host: Snapshot) -> str | None:
    """The component that hides a node from systemd unless /dev/char has a link to it."""
    runc = program_version(host, "runc", "runc")
    if runc and runc in _RUNC_THAT_NEEDS_LINKS:
        return f"runc {runc}"
    return None if reads_numbers(host) else "systemd before 240"


def unlinked_nodes(host: Snapshot) -> list[Node]:
    return [
        node
        for node in all_nodes(host)
        if host.exists(node.path) and not host.exists(f"/dev/char/{node.major}:{node.minor}")
    ]
