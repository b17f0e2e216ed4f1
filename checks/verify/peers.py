"""Copies from one GPU to another."""

from collections.abc import Iterator

from gpuready.checks.verify.common import NOT_TRIED, PROFILE, was_tried
from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import Outcome
from gpuready.judging.check import Verdict, check, failed, passed, skipped, unknown
from gpuready.model.verify.gpu_results import verification
from gpuready.model.verify.speeds import PEER
from gpuready.policy.host import HostPolicy


@check(
    id="verify.peer-copies",
    severity="critical",
    why="Jobs on several GPUs exchange data at every step. A bad NVLink slows them all, and an"
    " IOMMU or ACS in the way can hang copies or lose their data.",
    fix="nvidia-smi nvlink --errorcounters; nvidia-smi topo -m  # and see gpus.peer-to-peer",
    profiles=[PROFILE],
    judges=["verify.min_peer_copy_gbps"],
)
def peer_copies(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Copies between GPUs arrive whole, and no NVLink route is far slower than the others."""
    if not was_tried(host):
        yield NOT_TRIED
        return
    found = verification(host)
    if found.peers is None:
        if not found.is_complete:
            yield NOT_TRIED
        else:
            yield skipped("left out on a node in service" if found.in_service else "needs two GPUs")
        return
    ring, copies, ending = found.peers.ring, found.peers.copies, found.peers.ending

    def pair(source: str, target: str) -> str:
        return f"from {found.gpu(source).label} to {found.gpu(target).label}"

    # Over PCIe, healthy pairs differ several times over with their place in the tree.
    best = max((each.gbps for each in copies if each.route == "nvlink"), default=0)
    floor = policy.verify.min_peer_copy_gbps or 0
    for each in copies:
        said = f"{pair(each.source, each.target)}: "
        if each.damage.count:
            yield failed(f"{said}the copy gave {each.damage}")
        if each.route == "nvlink" and PEER.outcome(each.gbps, best) is Outcome.FAIL:
            yield failed(f"{said}{PEER.shown(each.gbps)}, and the best here is {PEER.shown(best)}")
        if each.gbps < floor:
            yield failed(f"{said}{PEER.shown(each.gbps)}, and the policy asks for {floor}")
    if ending:
        last = pair(ring[len(copies)], ring[(len(copies) + 1) % len(ring)])
        said = f"{last if ending.step == 'copy' else 'between the GPUs'}: {ending}"
        yield failed(said) if ending.is_a_fault else unknown(said)
    if found.peers.stuck_pid:
        yield failed(f"the test's process {found.peers.stuck_pid} is stuck in the driver")
    if copies:
        slowest = PEER.shown(min(each.gbps for each in copies))
        yield passed(f"{len(copies)} copies around a ring of the GPUs, at {slowest} or more")
