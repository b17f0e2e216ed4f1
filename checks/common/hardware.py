"""What the checks of the hardware around the GPUs have in common."""

from collections.abc import Iterator, Mapping

from gpuready.checks.common.causes import fault
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, skipped
from gpuready.model.hardware import counters
from gpuready.model.hardware.parts import is_guest

ASK_THE_PROVIDER = (
    "# The hardware is your provider's. Report this to them, and move the work to another machine."
)
RESEAT = "# Reseat the card, its riser and their cables, and check the slot in the firmware."


def hands_on(host: Snapshot, advice: str) -> str:
    """Advice that takes a screwdriver, for those who can reach the machine."""
    return ASK_THE_PROVIDER if is_guest(host) else advice


def nothing_seen(host: Snapshot, probe: str, subject: str) -> Verdict:
    """For a check that found nothing to judge."""
    host.require_live(subject)
    if probe not in host.probes:
        return skipped(f"this snapshot is from a release that did not look at {subject}")
    return skipped(f"the host shows nothing of {subject}")


def over_limits(
    host: Snapshot, family: str, part: str, totals: Mapping[str, int], name: str, advice: str
) -> Iterator[Verdict]:
    """One verdict for a part whose counters are too high. `name` is how messages call it."""
    if found := list(counters.excesses(host, family, part, totals)):
        yield fault(
            any(each.is_failure for each in found),
            f"{name} has had {', '.join(each.text for each in found)}",
            hands_on(host, advice),
        )
