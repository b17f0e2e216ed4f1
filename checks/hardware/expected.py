"""The parts that the policy says the host is built with."""

from collections.abc import Iterator

from gpuready.checks.common.each_gpu import ANSWERS, NO_REPORT, reported_gpus
from gpuready.checks.common.hardware import RESEAT, hands_on
from gpuready.collector.topics.hardware import ADAPTERS, PARTS
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, unknown
from gpuready.model.hardware import pcie, rdma
from gpuready.model.hardware.parts import parts
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import some

# What the kernel keeps for itself differs between versions. One module of 32 is 3%.
_MEMORY_SLACK = 0.02


@check(
    id="hardware.parts",
    severity="high",
    judges=["hardware.cpus", "hardware.memory_gib", "hardware.nvme_drives"],
    why="A host boots without a failed processor, memory module or drive, and looks sound.",
    fix="# Look for the missing part in the BMC's event log.",
)
def host_parts(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The host has the processors, memory and drives that the policy names."""
    wanted = policy.hardware
    if not (wanted.cpus or wanted.memory_gib or wanted.nvme_drives):
        return
    host.probe(PARTS)
    found = parts(host)
    for key, what, have, slack in (
        ("cpus", "CPUs online", found.cpus, 0),
        ("memory_gib", "GiB of memory", found.memory_gib, _MEMORY_SLACK),
        ("nvme_drives", "working NVMe drives", found.working_drives, 0),
    ):
        if not (least := getattr(wanted, key)):
            continue
        if not have:
            host.require_live(what)
        if have is None:
            yield unknown(f"could not count the {what}")
        elif have < int(least * (1 - slack)):
            message = f"the host has {have} {what}; hardware.{key} is {least}"
            yield failed(message, hands_on(host, host_parts.fix))
        else:
            yield passed(f"{have} {what}")


@check(
    id="hardware.pcie",
    severity="high",
    judges=["hardware.pcie_generation", "hardware.pcie_width"],
    why="A GPU in the wrong slot, or behind a wrong firmware setting, runs at that slot's best.",
    fix=RESEAT,
    requires=[ANSWERS],
)
def gpu_links(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Each GPU's PCIe link has the generation and the width that the policy names."""
    wanted = policy.hardware
    if not (wanted.pcie_generation or wanted.pcie_width):
        return
    gpus = reported_gpus(host)
    if gpus is None:
        yield NO_REPORT
    for gpu in gpus or ():
        link = pcie.gpu_links(host)[gpu.bus_id]
        saves_power = pcie.is_idle(gpu) and not pcie.narrow_gpu_link(host, gpu)
        generation = link.generation if pcie.slow_gpu_link(host, gpu) else link.max_generation
        width = link.max_width if saves_power else link.width
        yield from _link(host, policy, f"GPU {gpu.bus_id}", generation, width)
        for switch in pcie.short_links_above(host, gpu.bus_id):
            name = f"the switch {switch.bus_id} above GPU {gpu.bus_id}"
            yield from _link(host, policy, name, switch.generation, switch.width)


@check(
    id="hardware.rdma",
    severity="high",
    judges=["hardware.rdma_ports", "hardware.rdma_rate", "hardware.rdma_devices"],
    why="An adapter that has left the bus leaves no port behind to be seen as down.",
    fix="# Check the cables and the switch's ports, and that lspci lists every adapter.",
)
def rdma_ports(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The host has the active RDMA ports that the policy names, at their rate."""
    wanted = policy.hardware
    if not (wanted.rdma_ports or wanted.rdma_rate or wanted.rdma_devices):
        return
    if not host.probe(ADAPTERS):
        host.require_live("the RDMA ports")
    adapters = {each.name: each for each in rdma.adapters(host)}
    problems = [
        f"{name} {'has no active port' if name in adapters else 'is not there'}"
        for name in wanted.rdma_devices
        if not (name in adapters and adapters[name].active_ports)
    ]
    fast = rdma.ports_at(host, wanted.rdma_rate or 0)
    slow = [port for port in rdma.active_ports(host) if port not in fast]
    good, least = len(fast), wanted.rdma_ports or 1
    at_rate = f" at {wanted.rdma_rate} Gb/s" if wanted.rdma_rate else ""
    faults = [
        f"{port} runs at {port.rate or 0:g} Gb/s"
        for port in slow
        if adapters[port.adapter].is_compute
    ]
    if good < least:
        faults = [f"{port} is {port.condition}" for port in rdma.lost_ports(host)] + faults
        named = f": {some(faults)}" if faults else ""
        problems.append(f"{good} RDMA ports are active{at_rate}, and {least} should be{named}")
    elif faults and not wanted.rdma_ports:
        problems.append(f"{some(faults)}; hardware.rdma_rate is {wanted.rdma_rate}")
    yield passed(f"{good} RDMA ports are active{at_rate}")
    yield from (failed(each, hands_on(host, rdma_ports.fix)) for each in problems)


def _link(
    host: Snapshot, policy: HostPolicy, name: str, generation: int | None, width: int | None
) -> Iterator[Verdict]:
    for key, unit, have in (("pcie_generation", "Gen", generation), ("pcie_width", "x", width)):
        if not (least := getattr(policy.hardware, key)):
            continue
        if have is None:
            yield unknown(f"{name} does not report its PCIe link")
        elif have < least:
            message = f"{name} has a link of {unit}{have}; hardware.{key} is {least}"
            yield failed(message, hands_on(host, RESEAT))
        else:
            yield passed(f"each link reaches {unit}{least}")
