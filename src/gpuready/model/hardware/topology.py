"""The tree of processors, switches, GPUs and adapters, as rows to be drawn."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.findings import Branch
from gpuready.model.hardware import counters, pcie, rdma
from gpuready.model.hardware.gpus import smi_report
from gpuready.model.hardware.parts import parts
from gpuready.model.hardware.pcie import Device


def topology_or_nothing(host: Snapshot) -> tuple[Branch, ...]:
    try:
        return topology(host)
    except Exception:  # The checks say why. One odd host must not cost the fleet's report.
        return ()


@derived
def topology(host: Snapshot) -> tuple[Branch, ...]:
    """A port is not drawn: it is the upper end of the link to what is below it."""
    shown = [x for x in pcie.devices(host).values() if x.kind != "bridge" or x.ends_a_link]
    below: dict[str | int, list[Device]] = defaultdict(list)
    for device in shown:
        switches = device.path[1::2]
        node = -1 if device.numa_node is None else device.numa_node
        below[switches[-1] if switches else node].append(device)
    rows: list[Branch] = []
    for node in sorted(key for key in below if isinstance(key, int)):
        rows += [_processor(host, node), *_branches(host, below, node, "")]
    return tuple(rows)


def _branches(
    host: Snapshot, below: dict[str | int, list[Device]], parent: str | int, indent: str
) -> Iterator[Branch]:
    for device in below[parent]:
        is_last = device is below[parent][-1]
        yield replace(_branch(host, device), lines=indent + ("└─ " if is_last else "├─ "))
        yield from _branches(host, below, device.bus_id, indent + ("   " if is_last else "│  "))


def _processor(host: Snapshot, number: int) -> Branch:
    node = parts(host).numa_nodes.get(number)
    size = f"{node.cpus} CPUs, {node.memory_gib} GiB" if node else ""
    return Branch("", f"NUMA node {number}" if number >= 0 else "CPUs", detail=size)


def _branch(host: Snapshot, device: Device) -> Branch:
    bus_id = device.bus_id
    link = f"Gen{device.generation} x{device.width}" if device.generation and device.width else ""
    name = {"bridge": "switch", "gpu": "GPU", "nvswitch": "NVSwitch"}.get(device.kind, "adapter")
    detail, faults = "", list(_link_faults(host, device))
    if device.kind == "gpu" and (gpu := _gpus(host).get(bus_id)):
        name, detail = gpu[:2]
        faults += gpu[2]
    for adapter in (each for each in rdma.adapters(host) if each.bus_id == bus_id):
        name, detail = adapter.name, ", ".join(map(_port, adapter.ports))
        faults += _port_faults(host, adapter.ports)
    return Branch("", name, bus_id, link, detail, "; ".join(faults))


@derived
def _gpus(host: Snapshot) -> dict[str, tuple[str, str, list[str]]]:
    """Each one's name, model and faults, as the driver has them."""
    found = {}
    with suppress(Unknown):
        for gpu in smi_report(host).gpus:
            faults = [pcie.narrow_gpu_link(host, gpu), pcie.slow_gpu_link(host, gpu)]
            listed = [f"the link is {each}" for each in faults if each]
            found[gpu.bus_id] = (f"GPU {gpu.index}", gpu.name or "", listed)
    return found


def _link_faults(host: Snapshot, device: Device) -> Iterator[str]:
    if shortfall := pcie.short_links(host).get(device.bus_id):
        yield f"the link is {shortfall}"
    port = device.path[-1:] if device.ends_a_link else []
    for bus_id in (*port, device.bus_id):
        totals = counters.kernel_totals(host).get(bus_id, {})
        yield from (each.text for each in counters.excesses(host, "pcie", bus_id, totals))
    if port and port[0] in rdma.redirecting_bridges(host):
        yield f"ACS redirects at {port[0]}"


def _port(port: rdma.Port) -> str:
    rate = f"{port.rate:g} Gb/s" if port.rate else "active"
    return f"{port.layer} {rate if port.is_active else 'down'}"


def _port_faults(host: Snapshot, ports: Sequence[rdma.Port]) -> Iterator[str]:
    for port in ports:
        if port in rdma.lost_ports(host):
            yield f"port {port.number} is {port.condition}"
        elif usual := rdma.slow_ports(host).get(port):
            yield f"like ports run at {usual:g} Gb/s"
