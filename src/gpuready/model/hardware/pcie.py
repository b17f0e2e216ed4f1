"""The PCIe tree above the GPUs and adapters, and the links in it that fall short."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from gpuready.collector.topics.hardware import PCI_TREE
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.hardware.gpus import is_set_aside, smi_report
from gpuready.model.hardware.parts import gathered, is_guest
from gpuready.parsers.nvidia_smi import SmiGpu

_LINK = "pci/pci_gpu_link_info"
_KINDS = {"gpu": "GPU", "nvswitch": "NVSwitch", "adapter": "adapter", "bridge": "bridge"}
_REDIRECTS_PEERS = 0x4 | 0x8
_TESLA_T4 = "1EB810DE"
# Grace reaches these over its own interconnect, and gives PCIe one lane.
_ON_ONE_LANE = ("234210DE", "234810DE", "294110DE", "318210DE")
_BUSY_PERCENT = 10


class Device(NamedTuple):
    bus_id: str
    kind: Literal["gpu", "nvswitch", "adapter", "bridge"]
    path: Sequence[str]
    """The bridges above it, root port first."""
    model: str
    driver: str | None
    numa_node: int | None
    iommu: str | None
    generation: int | None
    max_generation: int | None
    width: int | None
    max_width: int | None
    acs: str | None
    """A bridge's ACS control register in hex. Empty if it is hidden, as from all but root."""

    def __str__(self) -> str:
        return f"{_KINDS[self.kind]} {self.bus_id}"

    @property
    def ends_a_link(self) -> bool:
        """Bridges alternate: a link leads from a port to a switch, inside which there is none."""
        return len(self.path) % 2 == 1

    @property
    def is_passed_through(self) -> bool:
        return is_set_aside(self.driver or "")

    @property
    def redirects_peers(self) -> bool:
        return bool(int(self.acs or "0", 16) & _REDIRECTS_PEERS)

    def bridges_to(self, other: "Device") -> list[str]:
        """Those that traffic between the two crosses. Empty unless they share a switch."""
        if len(self.path) < 2 or self.path[:2] != other.path[:2]:
            return []
        return sorted(set(self.path) ^ set(other.path))


class GpuLink(NamedTuple):
    """A GPU's own link, as the driver reports it."""

    width: int | None
    max_width: int | None
    generation: int | None
    max_generation: int | None
    """What both the GPU and its slot can do."""

    @classmethod
    def of(cls, gpu: SmiGpu) -> "GpuLink":
        return cls(
            gpu.number(f"{_LINK}/link_widths/current_link_width"),
            gpu.number(f"{_LINK}/link_widths/max_link_width"),
            gpu.number(f"{_LINK}/pcie_gen/current_link_gen"),
            gpu.number(f"{_LINK}/pcie_gen/max_link_gen"),
        )


@derived
def devices(host: Snapshot) -> dict[str, Device]:
    found = gathered(host, PCI_TREE)
    return {bus_id: Device(bus_id, **found[bus_id]) for bus_id in sorted(found)}


def of_kind(host: Snapshot, kind: str) -> list[Device]:
    return [each for each in devices(host).values() if each.kind == kind]


@derived
def gpu_links(host: Snapshot) -> dict[str, GpuLink]:
    """Empty where nvidia-smi gave no report."""
    with suppress(Unknown):
        return {gpu.bus_id: GpuLink.of(gpu) for gpu in smi_report(host).gpus}
    return {}


def is_idle(gpu: SmiGpu) -> bool:
    return gpu.text("performance_state") in ("P8", "P12")


def is_busy(gpu: SmiGpu) -> bool:
    """In MIG mode a GPU reports no use, so its processes tell."""
    percent = gpu.number("utilization/gpu_util")
    works = gpu.sections("processes/process_info") if percent is None else percent >= _BUSY_PERCENT
    return bool(works) and gpu.text("performance_state") in ("P0", "P1", "P2")


def narrow_gpu_link(host: Snapshot, gpu: SmiGpu) -> str | None:
    link = gpu_links(host)[gpu.bus_id]
    if not (link.width and link.max_width) or link.width >= link.max_width:
        return None
    if gpu.text("pci/pci_device_id") in _ON_ONE_LANE or link.width == slot_width(host, gpu.bus_id):
        return None
    if link.width * 2 == link.max_width and _may_use_half(host, gpu):
        return None
    return f"x{link.width}, and can be x{link.max_width}"


def slow_gpu_link(host: Snapshot, gpu: SmiGpu) -> str | None:
    """An idle GPU lowers its link's speed to save power."""
    link = gpu_links(host)[gpu.bus_id]
    if not (link.generation and link.max_generation) or link.generation >= link.max_generation:
        return None
    others = (each.generation for each in _alike(host, gpu))
    if not is_busy(gpu) or may_be_an_older_slot(host, link.generation, others):
        return None
    return f"Gen{link.generation} under load, and can be Gen{link.max_generation}"


def may_be_an_older_slot(
    host: Snapshot, generation: int, of_its_like: Iterable[int | None]
) -> bool:
    """A guest's driver cannot see the slot, so only like GPUs tell whether it can do more."""
    is_outrun = any((each or 0) > generation for each in of_its_like)
    return generation > 2 and is_guest(host) and not is_outrun


def slot_width(host: Snapshot, bus_id: str) -> int | None:
    """None in a guest, whose bridges are made up."""
    device = devices(host).get(bus_id)
    if device is None or not device.ends_a_link or is_guest(host):
        return None
    return devices(host)[device.path[-1]].max_width


@derived
def short_links(host: Snapshot) -> dict[str, str]:
    """What each link lacks, by the device at its lower end. The driver judges its GPUs' own."""
    tree, found = devices(host), {}
    for device in tree.values():
        if not (device.width and device.generation) or device.is_passed_through:
            continue
        generation, width = _expected(host, tree, device)
        if device.generation >= generation and device.width >= width:
            continue
        if device.kind != "gpu":
            now = f"Gen{device.generation} x{device.width}"
            found[device.bus_id] = f"{now}, and can be Gen{generation} x{width}"
        elif device.bus_id not in gpu_links(host) and _is_narrow_even_if_idle(tree, device, width):
            found[device.bus_id] = f"x{device.width}, and can be x{width}"
    return found


def short_links_above(host: Snapshot, bus_id: str) -> list[Device]:
    """The switches on the way to a device whose own link falls short."""
    tree = devices(host)
    path = tree[bus_id].path if bus_id in tree else ()
    return [tree[bridge] for bridge in path if bridge in short_links(host)]


def silent_adapters(host: Snapshot) -> list[Device]:
    """One that has left the bus stays listed, and its registers read as all ones."""
    return [
        each
        for each in of_kind(host, "adapter")
        if each.driver and each.ends_a_link and each.max_generation and not each.max_width
        if not (each.is_passed_through or is_guest(host))
    ]


def _expected(host: Snapshot, tree: Mapping[str, Device], device: Device) -> tuple[int, int]:
    """The generation and the width, or zeros where nothing tells."""
    most = device.max_generation or 0, device.max_width or 0
    if (device.generation, device.width) == most:
        return most
    if is_guest(host):
        # Its bridges are made up, so only like cards tell what the slots can do.
        alike = [each for each in tree.values() if each.model == device.model]
        links = [(each.generation or 0, each.width or 0) for each in alike]
        return (0, 0) if device.kind == "bridge" else max(links, key=lambda x: (links.count(x), x))
    if not device.ends_a_link:
        return 0, 0
    port = tree[device.path[-1]]
    return min(most[0], port.max_generation or 0), min(most[1], port.max_width or 0)


def _is_narrow_even_if_idle(tree: Mapping[str, Device], gpu: Device, width: int) -> bool:
    """An idle GPU may shed half its lanes, and then slows its link too."""
    if gpu.model.replace(":", "").upper() in (id[4:] + id[:4] for id in _ON_ONE_LANE):
        return False
    lanes = gpu.width or width
    alike = [x for x in tree.values() if (x.model, x.generation) == (gpu.model, gpu.generation)]
    is_alone = any((each.width or 0) > lanes for each in alike)
    return lanes * 2 < width or (lanes < width and (is_alone or (gpu.generation or 0) > 1))


def _alike(host: Snapshot, gpu: SmiGpu) -> list[GpuLink]:
    state = gpu.text("performance_state")
    return [
        gpu_links(host)[other.bus_id]
        for other in smi_report(host).gpus
        if other.name == gpu.name and other.text("performance_state") == state
    ]


def _may_use_half(host: Snapshot, gpu: SmiGpu) -> bool:
    """Clouds and the T4 use x8 slots by design, and a GPU in its idle state can shed lanes."""
    if any(other.width == other.max_width for other in _alike(host, gpu)):
        return False
    return is_idle(gpu) or gpu.text("pci/pci_device_id") == _TESLA_T4 or is_guest(host)
