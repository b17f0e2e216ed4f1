"""What differs between two runs, or between two hosts: settings and findings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import click

from gpuready.findings import QUIET, UNREACHABLE, Finding, HostReport, Outcome, Settings
from gpuready.reports.hosts import IN_A_HEADING, some_hosts
from gpuready.reports.json_report import hosts_document
from gpuready.reports.outliers import NOT_READ, NOT_SET, value_of
from gpuready.reports.summary import was_reached
from gpuready.reports.terminal import COLOURS, as_text, wrapped
from gpuready.text.escaping import counted, one_line
from gpuready.text.withheld import KEY_VARIABLE, differ_only_in_key

MAX_WORDINGS = 3


@dataclass(frozen=True)
class SettingChange:
    name: str
    a: str
    b: str


@dataclass(frozen=True)
class FindingChange:
    id: str
    a: Finding | None
    b: Finding | None


@dataclass(frozen=True)
class HostChange:
    name: str
    only_in: str | None = None
    """`a` or `b`, for a host that the other side does not have."""
    compared: bool = True
    """False unless it was reached on both sides."""
    settings: list[SettingChange] = field(default_factory=list)
    findings: list[FindingChange] = field(default_factory=list)
    not_comparable: list[str] = field(default_factory=list)
    """The settings whose values the two sides withheld under different keys."""

    @property
    def differs(self) -> bool:
        return bool(self.only_in or self.settings or (self.compared and self.findings))


def compare(a: Sequence[HostReport], b: Sequence[HostReport]) -> list[HostChange]:
    """Hosts are paired by name, unless each side has only one."""
    if len(a) == len(b) == 1:
        return [_host_change(a[0], b[0])]
    first, second = ({report.name: report for report in side} for side in (a, b))
    return [
        _host_change(first[name], second[name])
        if name in first and name in second
        else HostChange(name, "a" if name in first else "b", compared=False)
        for name in first | second
    ]


def render_json(changes: Sequence[HostChange], a: str, b: str) -> str:
    hosts = (
        vars(host)
        | {
            "settings": [vars(each) for each in host.settings],
            "findings": [
                {"id": each.id, "a": each.a and vars(each.a), "b": each.b and vars(each.b)}
                for each in host.findings
            ],
        }
        for host in changes
    )
    return hosts_document(hosts, a=a, b=b)


def render_terminal(changes: Sequence[HostChange], a: str, b: str, verbose: bool) -> str:
    def on(names: Sequence[str]) -> str:
        return f" on {some_hosts(names, verbose, IN_A_HEADING)}" if len(changes) > 1 else ""

    lines = [click.style(f"{one_line(a)} -> {one_line(b)}", bold=True)]
    for side, label in (("a", a), ("b", b)):
        if names := [host.name for host in changes if host.only_in == side]:
            lines.append(f"Only in {one_line(label)}: {some_hosts(names, verbose, IN_A_HEADING)}")
    settings: dict[SettingChange, list[str]] = {}
    findings: dict[tuple[str, str, str], dict[tuple[str, ...], list[str]]] = {}
    for host in changes:
        for setting in host.settings:
            settings.setdefault(setting, []).append(host.name)
        for each in host.findings:
            wordings = findings.setdefault((each.id, _outcome(each.a), _outcome(each.b)), {})
            wordings.setdefault(tuple(_messages(each)), []).append(host.name)
    lines += ["", "Settings"] * bool(settings)
    unread: dict[str, list[str]] = {}
    for setting, names in sorted(settings.items(), key=lambda item: item[0].name):
        if NOT_READ in (setting.a, setting.b):
            side = a if setting.a == NOT_READ else b
            unread.setdefault(f"Not read in {side}{on(names)}", []).append(setting.name)
        else:
            lines.append(one_line(f"  {setting.name}: {setting.a} -> {setting.b}") + on(names))
    for heading, each_name in unread.items():
        lines += _hanging(f"{heading}: {', '.join(each_name)}", "  ")
    if unsure := sorted({name for host in changes for name in host.not_comparable}):
        advice = f"Take both sides with the same {KEY_VARIABLE}."
        text = f"Not compared, since withheld under different keys: {', '.join(unsure)}. {advice}"
        lines += ["", *wrapped(text, "")]
    lines += ["", "Findings"] * bool(findings)
    for (id, before, after), wordings in findings.items():
        names = [name for each in wordings.values() for name in each]
        lines.append(f"  {click.style(one_line(id), bold=True)}: {before} -> {after}{on(names)}")
        shown = list(wordings.items())[: None if verbose else MAX_WORDINGS]
        for messages, names in shown:
            where = on(names) if len(wordings) > 1 else ""
            for message in messages:
                lines += _hanging(message[:1] + f"{where}:" * bool(where) + message[1:], "    ")
        if len(shown) < len(wordings):
            lines.append(f"    ({len(wordings) - len(shown)} more with --verbose)")
    return as_text([*lines, "", click.style(_conclusion(changes), bold=True)])


def _hanging(text: str, indent: str) -> list[str]:
    first, *rest = wrapped(text, f"{indent}  ")
    return [first[2:], *rest]


def _host_change(a: HostReport, b: HostReport) -> HostChange:
    first, second = ({each.id: each for each in side.findings} for side in (a, b))
    if not (was_reached(a) and was_reached(b)):
        # Its other findings are missing, which is not the same as cured.
        change = FindingChange(UNREACHABLE, first.get(UNREACHABLE), second.get(UNREACHABLE))
        return HostChange(b.name, compared=False, findings=[change])
    pairs = (FindingChange(id, first.get(id), second.get(id)) for id in first | second)
    settings = list(_setting_changes(a.settings, b.settings))
    unsure = [each.name for each in settings if differ_only_in_key((each.a, each.b))]
    return HostChange(
        b.name,
        settings=[each for each in settings if each.name not in unsure],
        not_comparable=unsure,
        findings=[each for each in pairs if _problem(each.a) != _problem(each.b)],
    )


def _problem(finding: Finding | None) -> tuple[Outcome, str] | None:
    """A pass and a skip are alike, or one new failure would list every check that it blocks."""
    return None if not finding or finding.outcome in QUIET else (finding.outcome, finding.message)


def _setting_changes(a: Settings, b: Settings) -> Iterator[SettingChange]:
    for name in {**a, **b} if a and b else ():
        values = value_of(a, name), value_of(b, name)
        if NOT_READ not in values:
            yield from [SettingChange(name, *values)] * (values[0] != values[1])
        # A group that one side could not read is told once, and not for each name in it.
        elif values[0] != values[1] and None in (a.get(name, ""), b.get(name, "")):
            yield SettingChange(name, *("read" if each == NOT_SET else each for each in values))


def _outcome(finding: Finding | None) -> str:
    if finding is None:
        return "not reported"
    blocked = finding.outcome is Outcome.SKIP and finding.caused_by
    word = f"not judged (see {one_line(str(finding.caused_by))})" if blocked else finding.outcome
    return click.style(word, COLOURS.get(finding.outcome))


def _messages(change: FindingChange) -> Iterator[str]:
    for sign, finding in (("-", change.a), ("+", change.b)):
        if finding and finding.outcome not in QUIET:
            yield f"{sign} {finding.message}"


def _conclusion(changes: Sequence[HostChange]) -> str:
    differing = sum(host.differs for host in changes)
    missed = sum(not (host.compared or host.only_in) for host in changes)
    if len(changes) == 1:
        if missed:
            return "Not compared: a host was unreachable"
        unread = sum(NOT_READ in (each.a, each.b) for each in changes[0].settings)
        settings, findings = len(changes[0].settings) - unread, len(changes[0].findings)
        found = f"Different: {counted(settings, 'setting')}, {counted(findings, 'finding')}"
        found += f"; {counted(unread, 'setting')} not read on one side" if unread else ""
        return found if differing else "No difference"
    counts = {"different": differing, "the same": len(changes) - differing - missed}
    counts["unreachable"] = missed
    told = ", ".join(f"{number} {word}" for word, number in counts.items() if number)
    return f"{counted(len(changes), 'host')}: {told}"
