"""RDMA adapters and their ports, and what like ones lead us to expect of each."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuready.collector.topics.hardware import ADAPTERS
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.hardware import pcie
from gpuready.model.hardware.parts import gathered, is_guest


class Port(NamedTuple):
    adapter: str
    number: str
    state: str | None
    physical_state: str | None
    layer: str | None
    rate: float | None
    """In Gb/s. A port that is down reports a false one."""
    has_lid: bool

    def __str__(self) -> str:
        return f"{self.adapter} port {self.number}"

    @property
    def is_active(self) -> bool:
        return self.state in ("ACTIVE", "ACTIVE_DEFER")

    @property
    def is_infiniband(self) -> bool:
        return self.layer == "InfiniBand"

    @property
    def condition(self) -> str:
        return f"{self.state} ({self.physical_state})"


class Adapter(NamedTuple):
    name: str
    bus_id: str | None
    driver: str | None
    board: str | None
    firmware: str | None
    has_verbs: bool
    has_default_route: bool
    ports: Sequence[Port]
    gpus_beside: Sequence[str]
    """Those on the same PCIe switch."""
    is_far_from_gpus: bool
    """Whether its NUMA node has no GPU."""

    @property
    def is_efa(self) -> bool:
        return self.driver == "efa"

    @property
    def is_compute(self) -> bool:
        """Whether it carries the GPUs' traffic, and not that of storage or logins."""
        if self.is_efa or (self.gpus_beside and not self.has_default_route):
            return True
        return not self.is_aside and any(port.is_infiniband for port in self.ports)

    @property
    def is_aside(self) -> bool:
        return not self.is_efa and (self.has_default_route or self.is_far_from_gpus)

    @property
    def card(self) -> str:
        """Each port of a card is often a PCI function, and so an adapter, of its own."""
        return self.bus_id.rpartition(".")[0] if self.bus_id else self.name

    @property
    def active_ports(self) -> list[Port]:
        return [port for port in self.ports if port.is_active]

    @property
    def down_ports(self) -> list[Port]:
        return [port for port in self.ports if port.state and not port.is_active]


def manages_switches(host: Snapshot, bus_id: str | None) -> bool:
    """NVLink 5 boards reach their switches through functions that look like adapters."""
    return any(host.files[path].text for path in host.seen(f"/sys/bus/pci/devices/{bus_id}/vpd"))


@derived
def adapters(host: Snapshot) -> list[Adapter]:
    """Without virtual functions, and without those that manage NVSwitches."""
    found = []
    for name, data in sorted(gathered(host, ADAPTERS).items()):
        if manages_switches(host, data["bus_id"]):
            continue
        fields = dict(data)
        # EFA's ports say that they are up whatever happens.
        is_cut_off = fields.pop("lacks_carrier") and data["driver"] == "efa"
        override = {"state": "DOWN", "physical_state": "no carrier"} if is_cut_off else {}
        fields["ports"] = [Port(name, **port | override) for port in data["ports"]]
        device, gpus = pcie.devices(host).get(data["bus_id"]), pcie.of_kind(host, "gpu")
        nodes = {-1 if each.numa_node is None else each.numa_node for each in gpus}
        node = -1 if device is None or device.numa_node is None else device.numa_node
        beside = [gpu.bus_id for gpu in gpus if device and device.bridges_to(gpu)]
        is_far = min(node, min(nodes, default=-1)) >= 0 and node not in nodes
        found.append(Adapter(name, **fields, gpus_beside=beside, is_far_from_gpus=is_far))
    return found


def active_ports(host: Snapshot) -> list[Port]:
    return [port for adapter in adapters(host) for port in adapter.active_ports]


def ports_at(host: Snapshot, rate: float) -> list[Port]:
    """Those that are active at this rate or more."""
    return [port for port in active_ports(host) if (port.rate or 0) >= rate]


def fastest_ports(host: Snapshot) -> list[Port]:
    """Of the compute adapters, or where there is none of those that serve no logins."""
    chosen = [each for each in adapters(host) if each.is_compute]
    chosen = chosen or [each for each in adapters(host) if not each.is_aside]
    ports = [port for adapter in chosen for port in adapter.active_ports]
    top = max((port.rate or 0 for port in ports), default=0)
    return [port for port in ports if (port.rate or 0) == top]


@derived
def lost_ports(host: Snapshot) -> dict[Port, str]:
    """Those that are down and should not be, each with the sign of that.

    Many hosts have ports that were never cabled, so a port that is down proves nothing alone.
    """
    lost = {
        port: sign
        for adapter in adapters(host)
        for port in adapter.down_ports
        if (sign := _sign_of_use(adapter, port))
    }
    for group in _like_adapters(host):
        active: Counter[str] = Counter()
        for adapter in group:
            active[adapter.card] += len(adapter.active_ports)
        ((usual, cards),) = Counter(active.values()).most_common(1)
        if cards >= 2 and cards * 2 > len(active):
            short = [x for each in group if active[each.card] < usual for x in each.down_ports]
            lost = dict.fromkeys(short, f"{cards} similar cards have more ports active") | lost
    return lost


def _sign_of_use(adapter: Adapter, port: Port) -> str | None:
    if adapter.is_efa:
        return "its interface is up"
    if port.is_infiniband and port.physical_state == "LinkUp":
        return None if adapter.is_aside else "no subnet manager has brought it up"
    if port.is_infiniband and port.has_lid and port.physical_state != "Disabled":
        return "it has been on the fabric since the boot"
    return None


@derived
def slow_ports(host: Snapshot) -> dict[Port, float]:
    """Each with the rate of its like, where at least half of them are that fast."""
    slow: dict[Port, float] = {}
    for group in _like_adapters(host):
        rates = {port: port.rate for each in group for port in each.active_ports if port.rate}
        counts = Counter(rates.values())
        usual = max(counts, key=lambda rate: (counts[rate], rate), default=0)
        if counts[usual] * 2 >= len(rates):
            slow |= {port: usual for port, rate in rates.items() if rate < usual}
    return slow


def _like_adapters(host: Snapshot) -> Iterator[list[Adapter]]:
    groups = defaultdict(list)
    for each in adapters(host):
        if not each.is_aside:
            layers = frozenset(port.layer for port in each.ports)
            groups[each.board, layers, bool(each.gpus_beside)].append(each)
    yield from groups.values()


@derived
def direct_routes(host: Snapshot) -> list[tuple[pcie.Device, pcie.Device]]:
    """Each GPU and working adapter that share a PCIe switch, and so need not cross the CPU.

    Empty where ACS and the IOMMU are needed: in a guest, on a host of guests, and on Arm.
    """
    tree = pcie.devices(host)
    pairs = [
        (tree[gpu], tree[adapter.bus_id])
        for adapter in adapters(host)
        if adapter.bus_id and adapter.is_compute and adapter.active_ports
        for gpu in adapter.gpus_beside
    ]
    is_arm = host.text("/proc/cpuinfo") == ""  # The collector keeps only x86's flags.
    if not pairs or is_arm or is_guest(host):
        return []
    return [] if any(each.is_passed_through for each in tree.values()) else pairs


@derived
def redirecting_bridges(host: Snapshot) -> list[str]:
    """Those between a GPU and its adapter that send the traffic up to the processor."""
    crossed = {bridge for gpu, adapter in direct_routes(host) for bridge in gpu.bridges_to(adapter)}
    return sorted(bridge for bridge in crossed if pcie.devices(host)[bridge].redirects_peers)
