"""What the checks that read nvidia-smi's report have in common."""

import shlex
from collections.abc import Callable, Iterable, Sequence

from gpuready.errors import NeedsLiveHost, Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, passed, skipped
from gpuready.model.hardware.gpus import smi_report
from gpuready.model.hardware.health import failed_readings
from gpuready.parsers.nvidia_smi import SmiGpu

ANSWERS = "driver.answers"
READABLE = "health.readable"
NO_REPORT = caused_by(ANSWERS, "nvidia-smi gave no report")


def reported_gpus(host: Snapshot) -> tuple[SmiGpu, ...] | None:
    """None where nvidia-smi gave no report, which is another check's finding."""
    try:
        return smi_report(host).gpus
    except NeedsLiveHost:
        raise
    except Unknown:
        return None


def each_gpu(
    host: Snapshot,
    reports: Callable[[SmiGpu], object],
    problems: Callable[[SmiGpu], Iterable[Verdict]],
    *,
    parts: Sequence[str] = (),
    subject: str,
    fine: str,
) -> list[Verdict]:
    """Judges the GPUs that report on the subject, which is in those `parts` of the report."""
    gpus = reported_gpus(host)
    if gpus is None:
        return [NO_REPORT]
    judged = [gpu for gpu in gpus if reports(gpu)]
    if found := [verdict for gpu in judged for verdict in problems(gpu)]:
        return found
    if unread := [gpu.bus_id for gpu in gpus if failed_readings(gpu, parts)]:
        return [caused_by(READABLE, f"could not read {subject} of {', '.join(unread)}")]
    if not judged:
        return [skipped(f"no GPU reports {subject}")]
    return [passed(f"{fine} ({len(judged)} of {len(gpus)} GPUs report {subject})")]


def reset_fix(bus_id: str) -> str:
    return (
        "# Drain the host first; if the reset is refused, reboot.\n"
        f"nvidia-smi --gpu-reset -i {shlex.quote(bus_id)}"
    )
