"""Why a host's findings, however good, do not prove it. No selection or waiver hides these."""

import re
from collections.abc import Collection, Iterator

from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import Finding, Outcome, Severity
from gpuready.judging.check import Check
from gpuready.policy.document import Policy
from gpuready.text.durations import in_words
from gpuready.text.escaping import some

CLOCK_TOLERANCE_SECONDS = 300


def _about_the_evidence(id: str, title: str, why: str, fix: str) -> Check:
    return Check(id, Severity.CRITICAL, title, why, fix, (), (), lambda host, policy: ())


FRESH = _about_the_evidence(
    "evidence.fresh",
    "A saved snapshot is no older than --max-age, and not from the future.",
    "A snapshot shows the host as it was then. It may have changed since.",
    "# Take the snapshot again. To judge an old one on purpose, pass --max-age none.",
)
OF_THIS_HOST = _about_the_evidence(
    "evidence.of-this-host",
    "A saved snapshot is of the running host that its file is named after.",
    "Another host's snapshot, or an image's, says nothing of this host.",
    "# Take this host's own snapshot.",
)
POLICY_KNOWN = _about_the_evidence(
    "evidence.policy-known",
    "It is known which of the policy's overrides apply to the host.",
    "A host can meet the base policy and still fail its own override.",
    "# Give the inventory, or name the host's groups with --group (--group all for none).",
)
SAVED = _about_the_evidence(
    "evidence.saved",
    "--save wrote the host's snapshot.",
    "Without it, the run cannot be judged again.",
    "# Free some space in that folder, and run again.",
)
CHECKS = (FRESH, OF_THIS_HOST, POLICY_KNOWN, SAVED)


def of_age(snapshot: Snapshot, now: float, max_age: int | None) -> Iterator[Finding]:
    if max_age is None:
        return
    age = now - snapshot.taken_at
    if age < -CLOCK_TOLERANCE_SECONDS:
        message = f"the snapshot is dated {in_words(-age)} in the future"
        yield _doubt(FRESH, message, "# Set the clocks of the host and of this machine.")
    elif age > max_age:
        message = f"the snapshot is {in_words(age)} old; --max-age is {in_words(max_age)}"
        yield _doubt(FRESH, message)


def of_another_host(snapshot: Snapshot) -> Finding:
    if snapshot.live:
        return _doubt(OF_THIS_HOST, f"its snapshot is that of {snapshot.name}")
    return _doubt(OF_THIS_HOST, f"its snapshot is of an image ({snapshot.name}), not a live host")


def of_policy(policy: Policy, name: str, knows_groups: bool) -> Iterator[Finding]:
    """For a host that no inventory describes."""
    groups = [group for group in policy.groups if group.lower() != "all"]
    if groups and not knows_groups:
        message = f"the policy has overrides for {some(groups)}, and the host's groups are unknown"
        yield _doubt(POLICY_KNOWN, message)
    elif meant := policy.near_override(name):
        message = f"the policy has an override for {meant}, which may be this host"
        yield _doubt(
            POLICY_KNOWN, message, "# Use the same name for the host in the policy and in this run."
        )


def not_saved(error: OSError) -> Finding:
    return _doubt(SAVED, f"{error.filename} was not written: {error.strerror}")


def is_anothers(claimed: str, own: Collection[str], fleet: Collection[str]) -> bool:
    """Whether the name in a snapshot is another host's, and not just another name for this one.

    `own` are the host's names, and `fleet` the short names of all hosts.
    """
    short = short_name(claimed)
    names = {short_name(name) for name in own}
    if short in names:
        return False
    return short in fleet or _without_numbers(short) in map(_without_numbers, names)


def short_name(name: str) -> str:
    """`ops@GPU01.example.org:22` gives gpu1. An address stays whole."""
    host = re.sub(r"^[^@/]+@|(?<!:):\d+$", "", name.lower())
    short = host.partition(".")[0] if host[:1].isalpha() else host
    return re.sub(r"(?<!\d)0+(?=\d)", "", short)


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _doubt(check: Check, message: str, fix: str = "") -> Finding:
    return check.finding(Outcome.UNKNOWN, message, fix or check.fix)
