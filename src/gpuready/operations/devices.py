"""Device rules for slices and units, and the links that they go by."""

import contextlib
from collections.abc import Iterator

from gpuready import templates
from gpuready.collector.reduction.files import reduced
from gpuready.collector.topics.cgroups import (
    LINKS_FOLDER,
    LINKS_PROGRAM,
    LINKS_SERVICE,
    unit_of,
)
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.devices import cgroups
from gpuready.model.devices.device_allow import rules_on_disk
from gpuready.model.devices.device_nodes import NoSuchDevice, gpu_nodes, listed
from gpuready.model.devices.exposure import unlinked_nodes
from gpuready.model.host.system import cgroup_version, runs_systemd
from gpuready.operations import files, own_services, units
from gpuready.operations.guards import protect_containers
from gpuready.policy.devices import UnitRules
from gpuready.policy.host import HostPolicy
from gpuready.policy.system import DropIn
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change, step
from gpuready.wanted import devices as wanted
from gpuready.wanted import injection
from gpuready.wanted.device_changes import taken_away
from gpuready.wanted.driver import driver_answers


@step
def links(context: Context) -> Iterator[Change]:
    """A boot service links GPU names, and where needed /dev/char, to the device nodes."""
    policy = context.policy
    texts = injection.link_files(context.snapshot, policy)
    if not texts:
        return
    yield from own_services.written(context, texts, read_by=LINKS_SERVICE)
    yield from units.enabled(context, LINKS_SERVICE, when=driver_answers)
    service = context.agenda.service(LINKS_SERVICE)
    service.restart_is_harmless = True
    service.cured_by_restart = lambda host: _out_of_effect(host, policy)


@step
def unit_rules(context: Context) -> Iterator[Change]:
    """Each declared slice and unit has a drop-in with its rules. None needs a restart for it."""
    declared, changes = context.policy.devices.unit_rules, {}
    for unit, rules in declared.items():
        before = context.read(wanted.path_of(unit))
        sections = _sections(context, unit, rules, is_new=before is None)
        after = templates.render("drop-in.conf", sections=sections) if sections else before
        if after != before:
            changes[unit] = before, after
    if changes:
        _protect_workloads(context, {unit: declared[unit] for unit in changes})
        yield from _links_first(context)
    reader = files.Reader(LINKS_SERVICE)
    for unit, (before, after) in changes.items():
        yield from units.unit_file(context, wanted.path_of(unit), before, after, reader)
    for path in wanted.left_over(context.snapshot, context.policy):
        yield from units.unit_file(context, path, context.read(path), None)
        # The links service leaves this behind, and alone it would deny every GPU.
        copy = f"/run/systemd/system.control/{unit_of(path)}.d/50-DevicePolicy.conf"
        yield from files.replace(context, copy, context.read(copy), None)


def _sections(context: Context, unit: str, rules: UnitRules, is_new: bool) -> DropIn | None:
    """Until the driver can say what the names mean, a new unit gets the most that is safe."""
    host = context.snapshot
    if rules.numa_local and (context.policy.cgroup.version or cgroup_version(host)) == 1:
        raise Stop(f"{unit}: numa_local needs cgroup v2; set cgroup.version: 2")
    try:
        if driver_answers(host):
            wanted.unit_rules(host, unit, rules)
        return wanted.drop_in(host, unit, rules)
    except Unknown as error:
        if driver_answers(host) or isinstance(error, wanted.Inexpressible):
            raise Stop(f"{unit}: {error}") from None
        context.defer(f"the rules of {unit} wait for a working driver ({error}); apply again then")
    if not is_new:
        return None
    with contextlib.suppress(Unknown):
        return wanted.drop_in(host, unit, rules.model_copy(update={"numa_local": False}))
    return wanted.drop_in(host, unit, UnitRules(allow=()))


def _protect_workloads(context: Context, changed: dict[str, UnitRules]) -> None:
    if context.consent.allow_gpu_loss or not runs_systemd(context.snapshot):
        return
    host = context.recent()
    for unit, rules in changed.items():
        if losses := taken_away(host, unit, rules):
            raise Stop(
                f"the new rules of {unit} would take {'; '.join(losses)}. Stop that work first, or"
                " pass --allow-gpu-loss (host data: gpuready_allow_gpu_loss)"
            )


def _links_first(context: Context) -> Iterator[Change]:
    """A reload that came before the links would deny a running unit all of its GPUs."""
    host = context.snapshot
    named = {f"{LINKS_FOLDER}/{gpu.name}" for gpu in gpu_nodes(host)}
    if runs_systemd(host) and driver_answers(host) and not named <= host.files.keys():
        protect_containers(context, "a change of device rules")
        yield Change(
            "link the GPUs' names to their nodes",
            lambda: context.run(f"sh {LINKS_PROGRAM}", purpose="link the GPUs' names"),
            self_contained=True,
        )


def _out_of_effect(host: Snapshot, policy: HostPolicy) -> list[str]:
    if not driver_answers(host):
        return []
    lacks = []
    if injection.wants_char_links(host, policy) and (nodes := unlinked_nodes(host)):
        lacks.append(f"/dev/char has no link to {listed(nodes)}")
    for unit, rules in policy.devices.unit_rules.items():
        with contextlib.suppress(NoSuchDevice):
            group = cgroups.unit_cgroup(host, unit)
            found = cgroups.rules_of(host, group) if group else rules_on_disk(host, unit)
            # A drop-in that still waits for the driver is no fault of the links.
            path = wanted.path_of(unit)
            text = templates.render("drop-in.conf", sections=wanted.drop_in(host, unit, rules))
            is_written = host.text(path) == reduced(path, text)
            if is_written and (difference := wanted.difference(host, unit, rules, found)):
                lacks.append(f"{unit} {difference}")
    return lacks
