"""What the checks of a verification share."""

from collections.abc import Callable, Collection, Iterable, Sequence

from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import Outcome
from gpuready.judging.check import Verdict, caused_by, passed, skipped, unknown
from gpuready.model.verify.gpu_results import GpuResult, verification
from gpuready.text.escaping import some

PROFILE = "verify"
TESTED = "verify.gpus"
NOT_TRIED = caused_by(TESTED, "not tried")
REPLACE_IT = (
    "Drain the host, reset the GPU or reboot, and run `gpuready verify --duration 10m`. If the"
    " fault is still there, have the GPU replaced."
)


def was_tried(host: Snapshot) -> bool:
    try:
        verification(host)
    except Unknown:
        return False
    return True


def each_tested(
    host: Snapshot,
    reached: Callable[[GpuResult], object],
    problems: Callable[[GpuResult], Iterable[Verdict]],
    fine: Callable[[Sequence[GpuResult]], str],
) -> list[Verdict]:
    """Judges the GPUs whose tests `reached` the subject. The others are `verify.gpus`'s to name."""
    if not was_tried(host):
        return [NOT_TRIED]
    gpus = verification(host).gpus
    judged = [gpu for gpu in gpus if reached(gpu)]
    if not judged:
        is_complete = verification(host).is_complete
        return [skipped("does not apply to these GPUs") if is_complete else NOT_TRIED]
    found = [each for gpu in judged for each in problems(gpu) if each.outcome is not Outcome.PASS]
    return found or [passed(f"{len(judged)} of {len(gpus)} GPUs: {fine(judged)}")]


def held_back(engine: str, spared: Sequence[str]) -> Verdict:
    return unknown(
        f"{engine} was not tried: since systemd was reloaded, starting any container could take"
        f" the GPUs from these running containers: {some(spared)}",
        "See containers.survive-reload in `gpuready check`, or verify once that work has ended.",
    )


def differences(asked: Collection[str], seen: Collection[str]) -> list[str]:
    """Between the GPUs that a container asked for and those that it sees."""
    lacking = [f"lacks {uuid}" for uuid in sorted(asked) if uuid not in seen]
    return lacking + [f"also sees {uuid}" for uuid in sorted(seen) if uuid not in asked]
