"""The PCIe path from the processors to each GPU and adapter."""

import shlex
from collections.abc import Iterator

from gpuready.checks.common.hardware import RESEAT, hands_on, nothing_seen, over_limits
from gpuready.checks.driver.gpus import peer_to_peer
from gpuready.collector.topics.hardware import PCI_TREE
from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import Outcome
from gpuready.judging.check import Verdict, check, passed, skipped, unknown, warned
from gpuready.model.hardware import counters, pcie, rdma
from gpuready.model.hardware.parts import is_guest, parts
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import counted, some


@check(
    id="pcie.links",
    severity="medium",
    why="One link that trained below what both its ends can do slows everything behind it.",
    fix=RESEAT,
)
def links(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Each PCIe link to a GPU or an RDMA adapter runs as fast as both its ends can."""
    tree = pcie.devices(host)
    measured = [each for each in tree.values() if each.width and each.generation]
    if not measured:
        yield nothing_seen(host, PCI_TREE, "the PCIe links")
        return
    yield passed("no link is slower or narrower than expected")
    for each in pcie.silent_adapters(host):
        yield warned(f"{each} does not answer on its PCIe link", hands_on(host, RESEAT))
    for bus_id, shortfall in pcie.short_links(host).items():
        device = tree[bus_id]
        port = f" from port {device.path[-1]}" if device.path else ""
        advice = f"{RESEAT}\nlspci -vv -s {shlex.quote(bus_id)} | grep Lnk"
        yield warned(
            f"the link{port} to {_named(host, device)} is {shortfall}", hands_on(host, advice)
        )


@check(
    id="pcie.errors",
    severity="high",
    why="A link with errors loses speed, and then the device behind it.",
    fix=f"journalctl -k -b --grep AER\n{RESEAT}",
)
def errors(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The PCIe path to each GPU and adapter has had no uncorrected error, and few others."""
    totals = counters.kernel_totals(host)
    measured = [each for each in pcie.devices(host).values() if each.bus_id in totals]
    if not measured:
        yield nothing_seen(host, PCI_TREE, "PCIe error counters")
        return
    yield passed(f"errors are within their limits on {counted(len(measured), 'device')}")
    for each in measured:
        name = _named(host, each)
        yield from over_limits(host, "pcie", each.bus_id, totals[each.bus_id], name, errors.fix)


@check(
    id="pcie.gpu-to-adapter",
    severity="medium",
    why="ACS and a translating IOMMU send GPUDirect traffic through the processor, where it is slow"
    " or hangs.",
    fix="# Unless this host runs VMs, add iommu=pt to kernel.arguments in the policy, then:\n"
    "gpuready apply --reboot",
)
def gpu_to_adapter(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Neither PCIe access control nor the IOMMU stands between a GPU and its RDMA adapter."""
    routes = rdma.direct_routes(host)
    if not routes:
        yield skipped("applies to x86 hosts without VMs where a GPU and an adapter share a switch")
        return
    tree = pcie.devices(host)
    if any(tree[bridge].acs == "" for gpu, adapter in routes for bridge in gpu.bridges_to(adapter)):
        yield unknown("the PCI bridges' ACS settings can be read only by root")
    # One setting draws one warning, and that check's fix is the same.
    said = " ".join(each.message for each in _peer_to_peer_warnings(host, policy))
    if bridges := [each for each in rdma.redirecting_bridges(host) if each not in said]:
        yield warned(
            f"ACS redirects traffic between GPUs and their adapters at {some(bridges, 4)}",
            "# This lasts until the next boot. To make it last, turn ACS off in the BIOS.\n"
            + "\n".join(f"setpci -s {shlex.quote(each)} ECAP_ACS+0x6.w=0000" for each in bridges),
            [_named(host, tree[each]) for each in bridges],
        )
    ends = {each.bus_id: each for route in routes for each in route}
    translated = [id for id, each in ends.items() if (each.iommu or "").startswith("DMA")]
    if translated and not any(each in said for each in translated):
        yield warned(f"the IOMMU translates for {some(translated)} (iommu_group/type is DMA)")
    if translated or rdma.redirecting_bridges(host):
        yield skipped(f"{peer_to_peer.id} names the setting that is in the way")
    else:
        yield passed("each GPU reaches the adapters on its switch directly")


@check(
    id="pcie.numa",
    severity="medium",
    why="Jobs are placed by their GPU's NUMA node. If it is unknown or empty, every copy may cross"
    " the link between the processors.",
    fix="# Update the firmware, and check its NUMA settings and the memory of each socket.",
)
def numa(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """On a host with several NUMA nodes, each GPU belongs to one that has memory."""
    nodes = parts(host).numa_nodes
    gpus = pcie.of_kind(host, "gpu")
    if sum(bool(each.cpus) for each in nodes.values()) < 2 or not gpus or is_guest(host):
        yield skipped("applies to hosts with several NUMA nodes that are not virtual machines")
        return
    yield passed("each GPU has memory on its own NUMA node")
    if homeless := [gpu.bus_id for gpu in gpus if gpu.numa_node == -1]:
        yield warned(f"the firmware gives no NUMA node for GPU {some(homeless)}")
    for number, node in nodes.items():
        near = [gpu.bus_id for gpu in gpus if gpu.numa_node == number]
        if near and node.memory_gib == 0:
            yield warned(f"NUMA node {number} has no memory, and holds GPU {some(near)}")


def _peer_to_peer_warnings(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    found = peer_to_peer.judge(host, policy)
    verdicts = [found] if isinstance(found, Verdict) else found
    return [each for each in verdicts if each.outcome is Outcome.WARN]


def _named(host: Snapshot, device: pcie.Device) -> str:
    """A bridge means little without what is behind it."""
    tree = pcie.devices(host).values()
    behind = [str(each) for each in tree if each.kind != "bridge" and device.bus_id in each.path]
    return f"{device} (above {some(behind, 2)})" if behind else str(device)
