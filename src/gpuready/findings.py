"""What an audit concludes. Reports know nothing else."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal


class Outcome(StrEnum):
    """Worst first."""

    FAIL = "fail"
    UNKNOWN = "unknown"
    WARN = "warn"
    WAIVED = "waived"
    PASS = "pass"
    SKIP = "skip"


_WORST_FIRST = tuple(Outcome)
PROBLEMS = (Outcome.FAIL, Outcome.UNKNOWN, Outcome.WARN)
BAD = (Outcome.FAIL, Outcome.UNKNOWN)
QUIET = (Outcome.PASS, Outcome.SKIP)
UNREACHABLE = "host.reachable"
OF_THE_EVIDENCE = "evidence."
"""How the ids of the findings start that put all the others in doubt."""
NEEDS_LIVE_HOST = "needs a live host"
NEEDS_CLUSTER = "not asked for; see --kubeconfig"


class Severity(StrEnum):
    """Worst first."""

    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"
    INFO = "info"

    @property
    def rank(self) -> int:
        """0 for the worst."""
        return _RANKS[self]


_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


@dataclass(frozen=True)
class Finding:
    id: str
    outcome: Outcome
    severity: Severity
    message: str
    fix: str = ""
    evidence: tuple[str, ...] = ()
    caused_by: str | None = None
    """The id of the finding that kept this check from being judged."""
    title: str = ""
    """What is true when the check passes."""
    known: bool = False
    """Whether the report given as `--baseline` has it too, so that it sets no exit status."""
    tags: tuple[str, ...] = ()
    links: tuple[str, ...] = ()

    def __hash__(self) -> int:
        """Of few fields, since a fleet has millions of findings."""
        return hash((self.id, self.message, self.evidence))

    @property
    def needs_live_host(self) -> bool:
        """Whether it was skipped because files alone cannot answer it."""
        return self.outcome is Outcome.SKIP and NEEDS_LIVE_HOST in self.message

    @property
    def needs_cluster(self) -> bool:
        """Whether it was skipped because only the host's cluster can answer it."""
        return self.outcome is Outcome.SKIP and self.message == NEEDS_CLUSTER


Settings = Mapping[str, str | None]
"""By dotted name. None is what could not be read, and stands for every name below its own."""


@dataclass(frozen=True)
class Selection:
    """The checks that a run was told to report."""

    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    severity: str | None = None
    profiles: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class WaiverSet:
    files: tuple[str, ...] = ()
    count: int = 0
    digest: str | None = None


@dataclass(frozen=True)
class Basis:
    """What a host's findings rest on. The first three are None for a host that was not reached."""

    evidence: Literal["live", "snapshot", "image"] | None
    taken_at: float | None
    gathered_by: str | None
    """The version of gpuready, where the snapshot records it."""
    judged_by: str
    policy: str | None
    policy_digest: str | None
    policy_keys: tuple[str, ...]
    """Those that ask something of the host."""
    unjudged_keys: tuple[str, ...]
    selection: Selection
    waivers: WaiverSet


@dataclass(frozen=True)
class Measurement:
    """What a verification measured of one GPU or MIG instance."""

    gpu: str
    uuid: str
    model: str
    figures: Mapping[str, float]
    not_verified: str = ""
    """Why its tests did not run to their end."""
    shortened: str = ""
    """Why they were kept brief and small."""
    is_comparable: bool = True
    """False where others shared the GPU, so that its speeds are not its own."""


@dataclass(frozen=True)
class Branch:
    """One row of a host's PCIe tree."""

    lines: str
    """Those drawn before it, which join it to its parent."""
    name: str
    bus_id: str = ""
    link: str = ""
    detail: str = ""
    fault: str = ""


@dataclass(frozen=True)
class HostReport:
    name: str
    findings: tuple[Finding, ...]
    settings: Settings = field(default_factory=dict)
    groups: tuple[str, ...] = field(default=(), compare=False)
    basis: Basis | None = field(default=None, compare=False, kw_only=True)
    topology: tuple[Branch, ...] = field(default=(), compare=False, kw_only=True)
    measurements: tuple[Measurement, ...] | None = field(default=None, compare=False, kw_only=True)
    """None unless the host was verified."""

    @property
    def outcome(self) -> Outcome:
        return worst(self.tally)

    @functools.cached_property
    def tally(self) -> Counter[Outcome]:
        return Counter([finding.outcome for finding in self.findings])


def worst(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=_WORST_FIRST.index, default=Outcome.SKIP)


def exit_status(reports: Iterable[HostReport], fail_on: str = "fail") -> int:
    """`fail_on` is `fail`, `warn`, or the least severity that counts."""
    outcomes = {outcome for report in reports for outcome in _counted(report, fail_on)}
    if Outcome.FAIL in outcomes or (fail_on == "warn" and Outcome.WARN in outcomes):
        return 1
    return 3 if Outcome.UNKNOWN in outcomes else 0


def _counted(report: HostReport, fail_on: str) -> Iterator[Outcome]:
    least = Severity.INFO if fail_on in ("fail", "warn") else Severity(fail_on)
    bad = {finding.id for finding in report.findings if finding.outcome in BAD}
    for finding in report.findings:
        if finding.outcome in QUIET and not finding.caused_by:
            continue
        if finding.severity.rank <= least.rank and not finding.known:
            # A check that counts was not judged, even if what blocked it does not count.
            blocked = finding.caused_by in bad and finding.outcome in QUIET
            yield Outcome.UNKNOWN if blocked else finding.outcome
