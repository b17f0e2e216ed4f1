"""One run of the suite over any number of hosts."""

import contextlib
import datetime
import functools
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from gpuready.checks.cluster.preflight import EITHER
from gpuready.checks.verify.common import PROFILE
from gpuready.evidence.recall import Memory
from gpuready.evidence.request import Request
from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import BAD, QUIET, Basis, Finding, HostReport, Outcome, Selection
from gpuready.judging.audit import audit, unreachable
from gpuready.judging.check import Check
from gpuready.judging.coverage import Coverage
from gpuready.model.hardware.topology import topology_or_nothing
from gpuready.model.settings import settings
from gpuready.model.verify.measurements import measurements
from gpuready.policy.host import BASELINE, HostPolicy
from gpuready.policy.written import digest
from gpuready.release import version
from gpuready.suite import fleet_speed
from gpuready.suite.waivers import Waiver, Waivers


@dataclass(frozen=True)
class HostEvidence:
    """A host's snapshot or, where it gave none, the reason and a fix."""

    name: str
    groups: Sequence[str]
    policy: HostPolicy
    snapshot: Snapshot | None
    reason: str = ""
    fix: str = ""
    policy_path: Path | None = None
    is_saved: bool = False
    doubts: tuple[Finding, ...] = ()
    """Why the snapshot or the policy may not be the host's."""
    written_policy: HostPolicy | None = None
    """The operator's own, where a command has added to it."""

    @property
    def kind(self) -> Literal["live", "snapshot", "image"] | None:
        if self.snapshot is None:
            return None
        if not self.snapshot.live:
            return "image"
        return "snapshot" if self.is_saved else "live"

    def unreachable_report(self) -> HostReport:
        return unreachable(self.name, self.reason, self.fix)


@dataclass(frozen=True)
class Suite:
    checks: Sequence[Check]
    selected: Collection[str]
    profiles: Collection[str] = ()
    waivers: Sequence[Waiver] = ()
    selection: Selection = field(default_factory=Selection)
    """How `selected` was chosen, for the reports."""
    includes_cluster: bool = False
    """True for `check`. The other commands judge a host before its join, or by itself."""
    is_for_a_join: bool = False
    """Then a host gets only the profiles of the clusters that its policy names."""

    @property
    def request(self) -> Request:
        """What the collector must gather for a site's checks."""
        active = [check for check in self.checks if check.runs_with(self.profiles)]
        return {
            "site_files": sorted({path for check in active for path in check.files}),
            "site_commands": sorted({line for check in active for line in check.commands}),
        }

    def judge_one(self, host: HostEvidence) -> HostReport:
        """Without the review of the waivers themselves, which needs the whole fleet."""
        asked = tuple(self._coverage.asked(host.policy))
        report = self._judged(host, asked)
        found, written = host.snapshot, host.written_policy or host.policy
        basis = Basis(
            evidence=host.kind,
            taken_at=found.taken_at if found else None,
            gathered_by=(found.gpuready if host.is_saved else version()) if found else None,
            judged_by=version(),
            policy=str(host.policy_path) if host.policy_path else None,
            policy_digest=None if written is BASELINE else digest(written),
            policy_keys=asked,
            unjudged_keys=self._coverage.unjudged(report.findings, asked),
            selection=self.selection,
            waivers=self._waivers.summary,
        )
        measured = measurements(found) if found and PROFILE in self.profiles else None
        findings = host.doubts + report.findings
        return replace(report, findings=findings, basis=basis, measurements=measured)

    def conclude(self, reports: Iterable[HostReport], every_host: bool) -> list[HostReport]:
        """`every_host` is false under --limit, where a waiver may rightly name none of them."""
        judged = list(_sharing(reports))
        if PROFILE in self.profiles:
            judged = list(map(self._waivers.apply, fleet_speed.compared(judged)))
        return self._waivers.review(judged, every_host)

    def _judged(self, host: HostEvidence, asked: Sequence[str]) -> HostReport:
        waivers, groups, snapshot = self._waivers, tuple(host.groups), host.snapshot
        if snapshot is None:
            return waivers.apply(replace(host.unreachable_report(), groups=groups))
        recall = self._memory.of(snapshot)
        # Every check runs, chosen or not, since any may be what blocks a chosen one.
        with contextlib.redirect_stdout(sys.stderr):
            profiles = self._profiles_for(host.policy)
            found = audit(snapshot, host.policy, self.checks, profiles, recall).findings
        everything = self._coverage.enforce({each.id: each for each in found}, snapshot, asked)
        chosen = tuple(each for each in everything.values() if each.id in self.selected)
        tree = recall.result(topology_or_nothing, topology_or_nothing)
        report = HostReport(
            host.name, chosen, recall.result(settings, settings), groups, topology=tree
        )
        if not any(each.caused_by for each in chosen):
            return waivers.apply(report)
        after_waivers = waivers.apply(report).findings
        standing = {each.id for each in after_waivers if each.outcome is not Outcome.WAIVED}
        exposed = tuple(self._exposed(each, everything, standing) for each in chosen)
        return waivers.apply(replace(report, findings=exposed))

    def _profiles_for(self, policy: HostPolicy) -> Collection[str]:
        """A failure that another cluster would mind must not keep any check from running."""
        if not self.is_for_a_join:
            return self.profiles
        return {*self.profiles} - {name for name in EITHER if not getattr(policy.cluster, name)}

    @functools.cached_property
    def _memory(self) -> Memory:
        return Memory()

    @functools.cached_property
    def _coverage(self) -> Coverage:
        active = (check for check in self.checks if check.runs_with(self.profiles))
        return Coverage.of(active, self.includes_cluster)

    @functools.cached_property
    def _waivers(self) -> Waivers:
        """As they stand when the run begins."""
        return Waivers(self.waivers, datetime.datetime.now(datetime.UTC).date())

    def _exposed(
        self, finding: Finding, everything: Mapping[str, Finding], standing: Collection[str]
    ) -> Finding:
        """A blocked check may stay quiet only while the fault that blocks it is reported."""
        if not finding.caused_by or finding.outcome not in QUIET:
            return finding
        cause = _root_cause(finding, everything)
        if cause is None:
            return finding
        if cause.id in standing:
            return replace(finding, caused_by=cause.id)
        state = "waived" if cause.id in self.selected else "not selected"
        return replace(
            finding,
            outcome=Outcome.UNKNOWN,
            message=f"not judged because of {cause.id}, which is {state}: {cause.message}",
            fix=cause.fix,
            caused_by=cause.id,
        )


def _sharing(reports: Iterable[HostReport]) -> Iterator[HostReport]:
    """Hosts are mostly alike, so one copy of each finding and setting serves them all."""
    kept: dict[Any, Any] = {}

    def shared(value: Any) -> Any:
        return kept.setdefault(value, value)

    for report in reports:
        values = {shared(name): shared(value) for name, value in report.settings.items()}
        yield replace(
            report,
            findings=tuple(map(shared, report.findings)),
            settings=values,
            topology=shared(report.topology),
        )


def _root_cause(finding: Finding, everything: Mapping[str, Finding]) -> Finding | None:
    seen = {finding.id}
    while (cause := everything.get(finding.caused_by or "")) and cause.id not in seen:
        finding = cause
        if finding.outcome in BAD:
            return finding
        seen.add(finding.id)
    return None
