"""Runs checks over a snapshot."""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter

from gpuready.collector.masks import without_digests
from gpuready.collector.redact import redact
from gpuready.errors import NeedsLiveHost, Unknown
from gpuready.evidence.recall import Recall
from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import (
    PROBLEMS,
    QUIET,
    UNREACHABLE,
    Finding,
    HostReport,
    Outcome,
    Severity,
    worst,
)
from gpuready.judging.check import Check, Verdict, skipped, unknown
from gpuready.judging.fixes import login_is_root, warning_of_reloads, with_sudo
from gpuready.judging.site_evidence import as_sites_see_it, require_whole
from gpuready.policy.host import HostPolicy

REACHABLE_TITLE = "The host can be reached, and gives a snapshot."


def audit(
    host: Snapshot,
    policy: HostPolicy,
    checks: Sequence[Check],
    profiles: Collection[str] = (),
    recall: Recall | None = None,
) -> HostReport:
    """One finding per check, in the order given. `recall` spares the work done for like hosts."""
    active, causes_first = _in_order(tuple(checks), frozenset(profiles))
    policy_key = None if recall is None else recall.key_for(policy)
    sites_view = functools.cache(lambda: as_sites_see_it(host))

    def judge(check: Check) -> Finding:
        # A site's check may look beyond the snapshot, so it runs for every host.
        if not check.is_built_in:
            return _judged(sites_view(), check, policy)
        if recall is None:
            return _judged(host, check, policy)
        return recall.result((check, policy_key), _judged, check, policy)

    findings: dict[str, Finding] = {}
    blocking: set[str] = set()
    for check in causes_first:
        blocked = None if blocking.isdisjoint(check.requires) else _blocked(check, findings)
        found = findings[check.id] = blocked or judge(check)
        if found.caused_by or found.outcome not in QUIET:
            blocking.add(check.id)
    findings = warning_of_reloads(findings)
    if not login_is_root(host):
        # A site's own check keeps its fix, which may be prose.
        ours = (findings[check.id] for check in active if check.is_built_in)
        findings |= {each.id: replace(each, fix=with_sudo(each.fix)) for each in ours if each.fix}
    return HostReport(host.name, tuple([findings[check.id] for check in active]))


def _judged(host: Snapshot, check: Check, policy: HostPolicy) -> Finding:
    return _finding(check, _verdicts(check, host, policy))


def unreachable(name: str, reason: str, fix: str) -> HostReport:
    """The report for a host that gave no snapshot."""
    finding = Finding(
        UNREACHABLE, Outcome.UNKNOWN, Severity.CRITICAL, redact(reason), fix, title=REACHABLE_TITLE
    )
    return HostReport(name, (finding,))


@functools.lru_cache(maxsize=8)
def _in_order(checks: tuple[Check, ...], profiles: frozenset[str]) -> tuple[list[Check], ...]:
    """Those that run: as given, and with each after those that it requires."""
    active = {check.id: check for check in checks if check.runs_with(profiles)}
    order = TopologicalSorter({id: check.requires for id, check in active.items()}).static_order()
    return list(active.values()), [active[id] for id in order if id in active]


def _blocked(check: Check, findings: Mapping[str, Finding]) -> Finding | None:
    for id in check.requires:
        cause = findings.get(id)
        if cause is None or cause.outcome is Outcome.PASS:
            continue
        if root := cause.id if cause.outcome is Outcome.FAIL else cause.caused_by:
            return check.finding(Outcome.SKIP, f"not judged; see {root}", caused_by=root)
    return None


def _verdicts(check: Check, host: Snapshot, policy: HostPolicy) -> tuple[Verdict, ...]:
    verdicts: list[Verdict] = []
    try:
        require_whole(host, check.files)
        result = check.judge(host, policy)
        # What was yielded before an error is kept: a failure already found stays a failure.
        for verdict in [result] if isinstance(result, Verdict) else result:
            verdicts.append(_well_formed(verdict))
    except NeedsLiveHost as error:
        verdicts.append(skipped(str(error)))
    except Unknown as error:
        verdicts.append(unknown(str(error)))
    except (Exception, SystemExit) as error:
        verdicts.append(unknown(f"the check crashed: {error!r}"))
    return tuple(verdicts or [skipped("does not apply to this host")])


def _well_formed(verdict: object) -> Verdict:
    """A site's check may return anything, and must not take the other checks down with it."""
    if not isinstance(verdict, Verdict):
        raise TypeError(f"expected passed(), failed() or the like, not {verdict!r}")
    if type(verdict.message) is type(verdict.fix) is str and verdict.evidence == ():
        return verdict
    lines = [verdict.evidence] if isinstance(verdict.evidence, str) else verdict.evidence
    message, fix = str(verdict.message), str(verdict.fix or "")
    return Verdict(verdict.outcome, message, fix, tuple(map(str, lines)), verdict.caused_by)


@functools.lru_cache(maxsize=4096)
def _finding(check: Check, verdicts: tuple[Verdict, ...]) -> Finding:
    """Cached, since most of a fleet's verdicts are alike and each is searched for secrets."""
    outcome = worst(verdict.outcome for verdict in verdicts)
    shown = [
        verdict
        for kind in (PROBLEMS if outcome in PROBLEMS else (outcome,))
        for verdict in verdicts
        if verdict.outcome is kind
    ]
    fixes = [
        verdict.fix or (check.fix if verdict.outcome in (Outcome.FAIL, Outcome.WARN) else "")
        for verdict in shown
    ]
    # A pass that left some part unjudged remembers why, in case that cause is then waived.
    blamed = verdicts if outcome is Outcome.PASS else shown
    return check.finding(
        outcome,
        # A policy can hold secrets too, and messages quote it.
        message=_printable("; ".join(dict.fromkeys(verdict.message for verdict in shown))),
        fix=_pasteable(_printable("\n".join(dict.fromkeys(filter(None, fixes))))),
        evidence=tuple(dict.fromkeys(_printable(line) for each in shown for line in each.evidence)),
        caused_by=next((verdict.caused_by for verdict in blamed if verdict.caused_by), None),
    )


def _printable(text: str) -> str:
    return without_digests(redact(text))


def _pasteable(fix: str) -> str:
    """A sentence becomes a comment, or a shell would run it and whatever it has in backticks."""
    return re.sub(r"(?m)^(?=[A-Z][a-z]*[ ,])", "# ", fix)
