"""The NVIDIA device numbers of this boot, and what each name means here."""

import contextlib
import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from gpuready.device_rules.names import ALL_GPUS, CONTROL_PATHS, DeviceName
from gpuready.device_rules.rules import Access, Rule, RuleSet
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.hardware.gpus import character_majors, driver_gpus, smi_report

NVIDIA_MAJOR = 195
GPU_MINORS = 248
_MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"


class NoSuchDevice(Unknown):
    """The host was read, and has no device of that name."""


@dataclass(frozen=True)
class Node:
    role: str
    """`gpu`, `mig`, or a control node's name."""
    name: str
    path: str
    major: int
    minor: int
    uuid: str | None = None
    index: int | None = None
    bus_id: str | None = None

    @property
    def numbers(self) -> tuple[int, int]:
        return self.major, self.minor

    @property
    def is_needed(self) -> bool:
        """Whether CUDA fails without it."""
        return self.role not in ("uvm-tools", "modeset")

    def rule(self, letters: str = "rwm") -> Rule:
        return Rule("c", self.major, self.minor, letters)

    def access(self, rules: RuleSet) -> Access:
        return rules.access("c", self.major, self.minor)

    def is_usable(self, rules: RuleSet) -> bool:
        """The driver's libraries open every node for reading and writing."""
        return bool(self.access(rules) & Access.READ_WRITE)

    def __str__(self) -> str:
        return f"{self.name} ({self.major}:{self.minor})"


class MigInstance(NamedTuple):
    name: str
    gpu: Node
    capabilities: tuple[Node, ...]
    """The nodes of its GPU instance and of its compute instance."""


def listed(nodes: Iterable[Node]) -> str:
    return ", ".join(map(str, nodes))


@derived
def gpu_nodes(host: Snapshot) -> list[Node]:
    """In nvidia-smi's order. Where that gave no answer they have no index."""
    shown = {}
    with contextlib.suppress(Unknown):
        shown = {gpu.bus_id: gpu for gpu in smi_report(host).gpus}
    nodes = []
    for gpu in driver_gpus(host):
        if gpu.minor is not None:
            seen = shown.get(gpu.bus_id)
            index, uuid = (seen.index, seen.uuid or gpu.uuid) if seen else (None, gpu.uuid)
            name = f"pci:{gpu.bus_id}" if index is None else f"gpu:{index}"
            path = f"/dev/nvidia{gpu.minor}"
            nodes.append(Node("gpu", name, path, NVIDIA_MAJOR, gpu.minor, uuid, index, gpu.bus_id))
    return sorted(nodes, key=lambda node: (node.index is None, node.index, node.name))


@derived
def control_nodes(host: Snapshot) -> list[Node]:
    numbers = {"ctl": (NVIDIA_MAJOR, 255), "modeset": (NVIDIA_MAJOR, 254)}
    if uvm := character_majors(host).get("nvidia-uvm"):
        numbers |= {"uvm": (uvm, 0), "uvm-tools": (uvm, 1)}
    return [Node(n, n, path, *numbers[n]) for n, path in CONTROL_PATHS.items() if n in numbers]


@derived
def mig_instances(host: Snapshot) -> list[MigInstance]:
    gpus = {gpu.index: gpu for gpu in gpu_nodes(host) if gpu.index is not None}
    minors = dict(
        re.findall(r"(?m)^(\S+) (\d{1,9})$", host.text(_MIG_MINORS) or "") if gpus else ()
    )
    instances = []
    for shown in smi_report(host).gpus if minors else ():
        for device in shown.sections("mig_devices/mig_device") if shown.index in gpus else ():
            gpu, major = gpus[shown.index], character_majors(host).get("nvidia-caps", 0)
            name = f"mig:{gpu.index}:{device.number('index')}"
            outer = f"gpu{gpu.minor}/gi{device.number('gpu_instance_id')}"
            inner = f"{outer}/ci{device.number('compute_instance_id')}"
            found = [minors.get(f"{folder}/access") for folder in (outer, inner)]
            if None not in found:
                capabilities = tuple(
                    Node("mig", name + part, f"/dev/nvidia-caps/nvidia-cap{n}", major, int(n or 0))
                    for part, n in zip(("/gi", "/ci"), found, strict=True)
                )
                instances.append(MigInstance(name, gpu, capabilities))
    return instances


@derived
def all_nodes(host: Snapshot) -> list[Node]:
    """Empty where the driver has no GPU."""
    if not gpu_nodes(host):
        return []
    # Compute instances share their GPU instance's node.
    capabilities = {n.numbers: n for each in mig_instances(host) for n in each.capabilities}
    return [*gpu_nodes(host), *capabilities.values(), *control_nodes(host)]


def nodes_named(host: Snapshot, device: DeviceName) -> list[Node]:
    """For a MIG instance: its GPU, its GPU instance and its compute instance."""
    found: list[Node] = []
    if device.kind == "control":
        found = [node for node in control_nodes(host) if node.name == device.name]
    elif device.kind == "mig":
        smi_report(host)
        name = _mig_names(host).get(device.name) if device.name[0] == "M" else device.name
        for instance in mig_instances(host):
            found += [instance.gpu, *instance.capabilities] if instance.name == name else []
    elif device.kind == "gpu":
        found = [
            gpu
            for gpu in gpu_nodes(host)
            if device.name in (ALL_GPUS, gpu.name, gpu.uuid, f"pci:{gpu.bus_id}")
        ]
        if not found:
            smi_report(host)  # Without it, an index or a UUID may just not be known.
    if not found:
        raise NoSuchDevice(f"this host has no {device.name}")
    return found


def rules_named(host: Snapshot, device: DeviceName) -> list[Rule]:
    if device.kind == "numbers":
        return [device.rule]
    if device.kind != "group":
        return [node.rule(device.letters) for node in nodes_named(host, device)]
    majors = majors_matching(host, device.name.removeprefix("char-"))
    if not majors:
        raise NoSuchDevice(f"this host has no {device.name} in /proc/devices")
    return [Rule("c", major, None, device.letters) for major in majors]


def majors_matching(host: Snapshot, pattern: str) -> list[int]:
    return sorted({major for major, name in _majors(host) if fnmatch.fnmatchcase(name, pattern)})


def owner_of(host: Snapshot, major: int) -> str | None:
    """The driver that has this character major now."""
    return next((name for number, name in _majors(host) if number == major), None)


def is_dynamic(major: int) -> bool:
    """The ranges from which the kernel hands out majors as drivers load."""
    return 234 <= major <= 254 or 384 <= major <= 511


@derived
def _majors(host: Snapshot) -> list[tuple[int, str]]:
    """Unlike `character_majors`, this keeps every major of a name that has several."""
    characters = (host.kernel_text("/proc/devices") or "").partition("Block devices:")[0]
    return [(int(n), name) for n, name in re.findall(r"(?m)^ *(\d{1,9}) +(\S+)", characters)]


@derived
def _mig_names(host: Snapshot) -> dict[str, str]:
    """By UUID, which only `nvidia-smi -L` shows."""
    names, gpu = {}, ""
    for line in (host.output("nvidia-smi-list") or "" if mig_instances(host) else "").splitlines():
        if match := re.match(r"GPU (\d+):", line):
            gpu = match[1]
        elif match := re.search(r"Device +(\d+): \(UUID: (\S+)\)", line):
            names[match[2]] = f"mig:{gpu}:{match[1]}"
    return names
