"""From what matched in a log to a verdict that names the cause."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from gpuready.checks.common.causes import fault, first_failing_id
from gpuready.collector.topics.logs import JOB_STARTERS
from gpuready.collector.topics.units import UNITS
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, unknown
from gpuready.model.driver import fabric
from gpuready.model.families import family
from gpuready.model.host import logs
from gpuready.model.host.boot_units import starts_at_boot
from gpuready.policy.host import HostPolicy
from gpuready.policy.logs import ShippedSignature, Signature

SERVICES = "logs.services"
_QUOTED_ERRORS = 3


class Cause(NamedTuple):
    signature: Signature
    match: logs.Match

    @property
    def is_general(self) -> bool:
        return isinstance(self.signature, ShippedSignature) and self.signature.general

    @property
    def is_of_a_build(self) -> bool:
        return self.signature.logs == ("build",)

    @property
    def repeats(self) -> bool:
        return isinstance(self.signature, ShippedSignature) and self.signature.repeats

    @property
    def checks(self) -> tuple[str, ...]:
        """Those that find the same cause in the host's state."""
        return self.signature.check if isinstance(self.signature, ShippedSignature) else ()

    def fails(self, stops_work: object) -> bool:
        return self.signature.outcome == "fail" if self.signature.outcome else bool(stops_work)


def causes(policy: HostPolicy, matches: Iterable[logs.Match]) -> list[Cause]:
    """In the order of the tables, and for one signature the latest first."""
    matches = sorted(matches, key=lambda match: -match.at)
    signatures = policy.logs.ranked.values() if matches else ()
    return [Cause(each, match) for each in signatures for match in matches if match.id == each.id]


def first_cause(policy: HostPolicy, matches: Iterable[logs.Match]) -> Cause | None:
    """None also where the log shows a harmless reason."""
    found = causes(policy, matches)
    if not found or found[0].signature.outcome == "ignore":
        return None
    first = found[0]
    if not first.is_general:
        return first
    # A program's last error is often only that it gives up.
    said = [each.match.text for each in found if each.signature is first.signature]
    text = " | ".join(reversed(said[:_QUOTED_ERRORS]))
    return Cause(first.signature, replace(first.match, text=text))


def explained(
    host: Snapshot,
    policy: HostPolicy,
    cause: Cause,
    subject: str,
    *,
    stops_work: object,
    then: str = "",
    **values: str,
) -> Verdict:
    """`then` ends the fix, and `values` fill in what the match itself does not name."""
    signature, text = cause.signature, cause.match.text
    values |= {name: value for name, value in cause.match.values.items() if value}
    meaning = _filled(signature.meaning, values)
    if same := first_failing_id(host, policy, *cause.checks):
        return caused_by(same, f"{subject}: {meaning}")
    words = {name: shlex.quote(value) for name, value in values.items()}
    fix = _filled(signature.fix, words | {"install": family(host).install_command([]).strip()})
    return fault(
        cause.fails(stops_work),
        f"{subject}: {meaning} ({text})",
        "\n".join(filter(None, (fix, then))),
        [f"signature {signature.id}" + (f", from {signature.source}" if signature.source else "")],
    )


def unsearched(host: Snapshot, policy: HostPolicy, log: str) -> Iterator[Verdict]:
    """A saved snapshot holds only the matches of the signatures that it was taken with."""
    for signature in policy.logs.signatures:
        if log in signature.logs and signature.id not in logs.site_signatures_searched(host):
            yield unknown(f"the snapshot was taken without the signature {signature.id}")


def is_needed(host: Snapshot, unit: str) -> bool:
    """Whether GPU work stops with that service."""
    if unit == fabric.FABRIC_MANAGER_UNIT:
        return fabric.needs_fabric_manager(host)
    if unit not in JOB_STARTERS:
        return False
    if unit in UNITS:
        return starts_at_boot(host, unit)
    return bool(host.seen(f"/etc/systemd/system/*.wants/{unit}"))


def journal_cause(host: Snapshot, policy: HostPolicy, unit: str) -> Verdict | None:
    """For the check of a service that is down: it points to the cause, if its journal has one."""
    try:
        journals = [each for each in logs.failed_services(host) if each.where == unit]
    except Unknown:
        return None
    cause = first_cause(policy, journals[0].matches) if journals else None
    if cause and cause.fails(is_needed(host, unit)):
        return caused_by(SERVICES, f"{unit} has failed")
    return None


def _filled(text: str, values: dict[str, str]) -> str:
    return re.sub(r"\{(\w+)\}", lambda name: values.get(name[1], name[0]), text)
