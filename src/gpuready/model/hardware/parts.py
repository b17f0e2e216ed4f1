"""The machine itself: its processors, memory and drives, and whether it is a guest."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gpuready.collector.topics.hardware import PARTS
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.hardware.gpus import smi_report

# Arm has no processor flag for a hypervisor, so the firmware's word counts too.
_CLOUDS = re.compile(r"Amazon EC2|Google|Microsoft Corporation|QEMU|VMware|Xen|OpenStack|Alibaba")
_GUEST_MODES = ("Pass-Through", "VGPU")


class NumaNode(NamedTuple):
    cpus: int | None
    memory_gib: int | None


@dataclass(frozen=True)
class Parts:
    maker: str | None = None
    memory_gib: int | None = None
    cpus: int | None = None
    numa_nodes: Mapping[int, NumaNode] = field(default_factory=dict)
    nvme: Mapping[str, str | None] = field(default_factory=dict)
    """Each controller's state."""
    raid_missing: Mapping[str, int | None] = field(default_factory=dict)
    """How many members each array lacks."""

    @property
    def dead_drives(self) -> list[str]:
        return [name for name, state in self.nvme.items() if state and state.startswith("de")]

    @property
    def working_drives(self) -> int:
        return len(self.nvme) - len(self.dead_drives)


def gathered(host: Snapshot, probe: str) -> dict[str, Any]:
    """Empty for a snapshot from a release that did not take it."""
    return (host.probe(probe) if probe in host.probes else None) or {}


@derived
def parts(host: Snapshot) -> Parts:
    data = gathered(host, PARTS)
    nodes = {int(number): NumaNode(**each) for number, each in data.get("numa_nodes", {}).items()}
    return replace(Parts(**data), numa_nodes=dict(sorted(nodes.items())))


@derived
def is_guest(host: Snapshot) -> bool:
    """Whether the hardware is someone else's: a hypervisor's, or a cloud's."""
    if "hypervisor" in (host.text("/proc/cpuinfo") or "") or _CLOUDS.match(parts(host).maker or ""):
        return True
    with suppress(Unknown):
        path = "gpu_virtualization_mode/virtualization_mode"
        return any(gpu.text(path) in _GUEST_MODES for gpu in smi_report(host).gpus)
    return False
