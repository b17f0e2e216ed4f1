"""What the reports for people share: a fleet's findings, with the repetition folded away."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from gpuready.findings import PROBLEMS, QUIET, UNREACHABLE, Finding, HostReport, Outcome
from gpuready.text.escaping import counted, one_line

_COUNT_WORDS = {
    Outcome.FAIL: "failed",
    Outcome.UNKNOWN: "unknown",
    Outcome.WARN: "warned",
    Outcome.WAIVED: "waived",
    Outcome.PASS: "passed",
    Outcome.SKIP: "skipped",
}
_STATES = {Outcome.FAIL: "not compliant", Outcome.UNKNOWN: "not proven"}
_ORDER = {outcome: place for place, outcome in enumerate(Outcome)}
MAX_STANDINGS = 12


@dataclass
class Topic:
    """One message and its fix, however many hosts and checks gave them."""

    finding: Finding
    """That of the first host."""
    names: dict[str, None] = field(default_factory=dict)
    ids: dict[str, None] = field(default_factory=dict)
    blocked: dict[str, None] = field(default_factory=dict)
    evidence_differs: bool = False

    @property
    def first_host(self) -> str:
        return next(iter(self.names))


@dataclass(frozen=True)
class Cause:
    """The topics of one check with one outcome, the commonest first."""

    topics: list[Topic]

    @property
    def finding(self) -> Finding:
        return self.topics[0].finding

    @property
    def ids(self) -> list[str]:
        return list(self.topics[0].ids)

    @property
    def names(self) -> list[str]:
        return names_of(self.topics)

    @property
    def blocked(self) -> list[str]:
        return list(dict.fromkeys(id for topic in self.topics for id in topic.blocked))


@dataclass(frozen=True)
class Standing:
    """Hosts with the same counts or, where that would be too many kinds, the same state."""

    names: list[str]
    outcome: Outcome
    state: str
    counts: str


def causes(
    reports: Sequence[HostReport], *, quiet_too: bool = False, all_evidence: bool = False
) -> list[Cause]:
    """New before known, then the worst and the widest. `quiet_too` adds passes and skips."""
    alike: dict[tuple[object, ...], list[Topic]] = {}
    for topic in sorted(_topics(reports, quiet_too, all_evidence), key=lambda t: -len(t.names)):
        key = (frozenset(topic.ids), topic.finding.outcome, topic.finding.known)
        alike.setdefault(key, []).append(topic)

    def order(cause: Cause) -> tuple[int, ...]:
        first = cause.finding
        return first.known, _ORDER[first.outcome], first.severity.rank, -len(cause.names)

    return sorted(map(Cause, alike.values()), key=order)


def names_of(topics: Iterable[Topic]) -> list[str]:
    return list(dict.fromkeys(name for topic in topics for name in topic.names))


def standings(reports: Sequence[HostReport]) -> list[Standing]:
    """Worst first."""
    alike: dict[tuple[Outcome, str, str], list[str]] = {}
    for report in reports:
        alike.setdefault((report.outcome, state(report), _counts(report)), []).append(report.name)
    if len(alike) > MAX_STANDINGS:
        by_state: dict[tuple[Outcome, str], list[str]] = {}
        for (outcome, word, _), names in alike.items():
            by_state.setdefault((outcome, word), []).extend(names)
        alike = {(*key, _in_all(key[0], names)): names for key, names in by_state.items()}
    rows = (Standing(names, *key) for key, names in alike.items())
    return sorted(rows, key=lambda row: _ORDER[row.outcome])


def conclusion(reports: Sequence[HostReport]) -> str:
    states = Counter(map(state, reports))
    counts = ", ".join(f"{number} {word}" for word, number in sorted(states.items()))
    return f"{counted(len(reports), 'host')}: {counts}"


def against_baseline(reports: Sequence[HostReport]) -> str:
    """Empty where no finding is known from a baseline."""
    known = Counter(
        each.known for report in reports for each in report.findings if each.outcome in PROBLEMS
    )
    said = f"Against the baseline: {counted(known[False], 'new finding')}, {known[True]} known"
    return said if known[True] else ""


def was_reached(report: HostReport) -> bool:
    return UNREACHABLE not in [finding.id for finding in report.findings]


def details(finding: Finding) -> str:
    """A finding's message, evidence, fix, tags and links as plain lines."""
    fix = [f"Fix: {finding.fix}"] if finding.fix else []
    return "\n".join([finding.message, *finding.evidence, *fix, *references(finding)])


def references(finding: Finding) -> list[str]:
    tags = [f"Tags: {', '.join(finding.tags)}"] if finding.tags else []
    return [*tags, *(f"See: {link}" for link in finding.links)]


def state(report: HostReport) -> str:
    if not was_reached(report):
        return "unreachable"
    if report.outcome is Outcome.SKIP:
        return "nothing to judge"
    return _STATES.get(report.outcome, "compliant")


def on_arrival(report: HostReport) -> str:
    """One line for a host, while the others are still being read."""
    details = _counts(report) or "".join(finding.message for finding in report.findings)
    return one_line(f"{report.name}: {state(report)}: {details}")


def _topics(reports: Sequence[HostReport], quiet_too: bool, all_evidence: bool) -> Iterable[Topic]:
    found: dict[tuple[object, ...], Topic] = {}
    for report in reports:
        if report.outcome in QUIET and not quiet_too:
            continue
        blocked: dict[str, dict[str, None]] = {}
        for each in report.findings:
            if each.caused_by and each.outcome is Outcome.SKIP:
                blocked.setdefault(each.caused_by, {})[each.id] = None
        for each in report.findings:
            if each.outcome in QUIET and not quiet_too:
                continue
            # Checks that could not read the same thing are told together.
            id = None if each.outcome is Outcome.UNKNOWN else each.id
            evidence = each.evidence if all_evidence else None
            key = (id, each.outcome, each.known, each.message, each.fix, evidence)
            topic = found.get(key) or found.setdefault(key, Topic(each))
            if id is None and each.severity.rank < topic.finding.severity.rank:
                topic.finding = replace(topic.finding, severity=each.severity)
            if id is None and each.id not in topic.ids and (each.tags or each.links):
                topic.finding = replace(
                    topic.finding,
                    tags=tuple(dict.fromkeys(topic.finding.tags + each.tags)),
                    links=tuple(dict.fromkeys(topic.finding.links + each.links)),
                )
            topic.names[report.name] = topic.ids[each.id] = None
            topic.blocked |= blocked.get(each.id, {})
            topic.evidence_differs |= each.evidence != topic.finding.evidence
    return found.values()


def _in_all(outcome: Outcome, names: Sequence[str]) -> str:
    return counted(len(names), "host") + ", with warnings" * (outcome is Outcome.WARN)


def _counts(report: HostReport) -> str:
    tally = report.tally
    counts = (
        f"{tally[outcome]} {word}" for outcome, word in _COUNT_WORDS.items() if tally[outcome]
    )
    return ", ".join(counts) if was_reached(report) else ""
