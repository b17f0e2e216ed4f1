"""The cores that Slurm takes to be near each GPU, against the node's sockets."""

from collections.abc import Iterator

from gpuready.checks.cluster.slurm import RESTART, gres_matches_devices, node_name, of_compute_node
from gpuready.checks.cluster.slurmd import node_resources
from gpuready.checks.common.causes import fault
from gpuready.collector.topics.slurm import FIRST_SOCKET
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed
from gpuready.model.cluster import gres, slurm
from gpuready.model.hardware.gpus import pci_gpus
from gpuready.parsers.slurm import Line, count_of, cpu_spans, size_of
from gpuready.policy.host import HostPolicy


@check(
    id="slurm.gres-cores",
    severity="high",
    why="From Slurm 24.11, the controller refuses a node where a GPU is near only part of a"
    " socket, and only its own log says so.",
    fix=f"# Give Cores= whole sockets, counted in cores and not in threads. Then:\n{RESTART}",
    requires=[gres_matches_devices.id, node_resources.id],
)
def gres_cores(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The cores near each GPU exist, and make up whole sockets."""
    files = of_compute_node(host, policy)
    name = node_name(host, policy) if files else ""
    node = files.node(name) if files else None
    if not (files and node):
        return
    yield passed("no GPU is near only part of a socket")
    if not _has_the_hosts_sockets(host, files, node):
        return
    lines, folder = files.gres_for(name), slurm.plugin_folder(host, files)
    # That plug-in came with the same release, and every build has it.
    is_strict = folder is not None and host.exists(f"{folder}/gpu_nvidia.so")
    for line in gres.gpu_lines(lines):
        yield from _written_cores(node, line, is_strict=is_strict)
    if is_strict and gres.detection(lines):
        yield from _detected_cores(host, node)


def _has_the_hosts_sockets(host: Snapshot, files: slurm.SlurmFiles, node: Line) -> bool:
    """Otherwise slurmd may register others than its line's: the host's, or parts of them."""
    socket = cpu_spans("".join(host.text(path) or "" for path in host.seen(FIRST_SOCKET)))
    is_split = "_as_socket" in files.value("slurmdparameters") or "parameters" in node.values
    return not is_split and size_of(socket) == _cpus_of_a_socket(node)


def _cpus_of_a_socket(node: Line) -> int:
    return count_of(node, "corespersocket") * count_of(node, "threadspercore")


def _written_cores(node: Line, line: Line, *, is_strict: bool) -> Iterator[Verdict]:
    spans = cpu_spans(line.values.get("cores") or line.values.get("cpus", ""))
    in_socket = count_of(node, "corespersocket")
    has_sockets = node.values.keys() & {"sockets", "socketsperboard"}
    cores, highest = (
        slurm.sockets(node) * in_socket,
        max((each.stop - 1 for each in spans), default=0),
    )
    if has_sockets and highest >= cores:
        message = (
            f"{line.where} names core {highest}, but {node.where} gives the node {cores} cores"
        )
        yield fault(is_strict, message)
    elif is_strict and size_of(spans) % in_socket:
        yield failed(f"{line.where} names {size_of(spans)} cores, and a socket has {in_socket}")


def _detected_cores(host: Snapshot, node: Line) -> Iterator[Verdict]:
    in_socket = _cpus_of_a_socket(node)
    for gpu in pci_gpus(host):
        near = size_of(cpu_spans(host.text(f"{gpu.folder}/local_cpulist") or ""))
        if near % in_socket:
            yield failed(
                f"a GPU is near {near} CPUs, and {node.where} gives each socket {in_socket}",
                "# Add numa_node_as_socket or l3cache_as_socket to SlurmdParameters, and take the\n"
                f"# node's sockets and cores from `slurmd -C`. Then:\n{RESTART}",
            )
