"""NVLink's errors, and NVLink between hosts."""

from collections.abc import Iterator

from gpuready.checks.common.causes import fault
from gpuready.checks.common.each_gpu import ANSWERS, NO_REPORT, reported_gpus
from gpuready.checks.common.hardware import nothing_seen, over_limits
from gpuready.collector.topics.driver_needs import IMEX_PEERS
from gpuready.collector.topics.error_counters import NVLINK
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, passed, skipped, warned
from gpuready.model.hardware.parts import gathered
from gpuready.model.host.system import daemons
from gpuready.policy.host import HostPolicy

_IMEX_ENABLED = "/etc/systemd/system/*.wants/nvidia-imex.service"


@check(
    id="fabric.link-errors",
    severity="high",
    why="An NVLink that keeps repairing itself slows every collective, and then fails with Xid 74.",
    fix="nvidia-smi nvlink --errorcounters\n"
    "# Drain the host and reboot it. If the errors return, have the board or the bridges serviced.",
    requires=[ANSWERS],
)
def link_errors(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No NVLink has more errors than a healthy one does."""
    totals = gathered(host, NVLINK)
    if not totals:
        yield nothing_seen(host, NVLINK, "NVLink's error counters")
        return
    yield passed("NVLink errors are within their limits")
    names = {f"GPU {gpu.index}": f"GPU {gpu.bus_id}" for gpu in reported_gpus(host) or ()}
    for part, counts in totals.items():
        yield from over_limits(host, "nvlink", part, counts, names.get(part, part), link_errors.fix)


@check(
    id="fabric.multi-node",
    severity="high",
    why="GPUs share memory across hosts only inside one clique of one NVLink domain, and through"
    " IMEX. Otherwise NCCL fails, or falls back to the network.",
    fix="# Ask whoever runs the rack's NVLink switches to put these GPUs in one partition.",
    requires=[ANSWERS, "fabric.gpus-joined"],
)
def multi_node(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """NVLink between hosts can be used where it is set up."""
    gpus = reported_gpus(host)
    if gpus is None:
        yield NO_REPORT
        return
    cliques = {
        gpu.bus_id: f"{domain}.{gpu.text('fabric/cliqueId')}"
        for gpu in gpus
        if (domain := gpu.text("fabric/clusterUuid") or "").strip("0-")
    }
    has_peers = any(host.files[path].size for path in host.seen(IMEX_PEERS))
    is_set_up = has_peers and bool(host.seen(_IMEX_ENABLED))
    if not (cliques or is_set_up):
        yield skipped("NVLink does not reach beyond this host")
        return
    is_asked = bool(policy.driver and policy.driver.imex)
    yield passed("the GPUs are in one clique")
    if outside := [gpu.bus_id for gpu in gpus if gpu.bus_id not in cliques]:
        yield fault(is_asked, f"GPU {', '.join(outside)}: in no NVLink domain that spans hosts")
    if len(set(cliques.values())) > 1:
        evidence = [f"GPU {bus_id}: {clique}" for bus_id, clique in cliques.items()]
        yield warned("the GPUs are in different NVLink cliques", evidence=evidence)
    if is_set_up and not daemons(host, "nvidia-imex"):
        yield fault(
            is_asked,
            f"nvidia-imex is enabled and has peers in {IMEX_PEERS}, but is not running",
            "journalctl -b -u nvidia-imex\nsystemctl start nvidia-imex",
        )
