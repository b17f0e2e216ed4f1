"""What a report rests on, in a few lines for any number of hosts."""

import datetime
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gpuready.findings import Basis, HostReport, Outcome, Selection, WaiverSet
from gpuready.release import version
from gpuready.text.escaping import counted, one_line, some

LABELS = ("evidence", "gathered_by", "judged_by", "policy", "policy_digest", "selection", "waivers")
_SOURCES = {"live": "read live", "snapshot": "from saved snapshots", "image": "from an image"}
_OF_ONE = {"need a live host": "needs a live host", "do not apply": "does not apply"}
_SHORT_DIGEST = len("sha256:") + 12


def basis_rows(reports: Sequence[HostReport]) -> dict[str, str]:
    """By heading. Empty where no host was audited."""
    bases = [report.basis for report in reports if report.basis]
    if not bases:
        return {}
    rows = {
        "Evidence": _evidence([each for each in bases if each.taken_at is not None]),
        "Policy": some(_policies(bases), separator="; "),
        "Checks": some({selection_text(each.selection): None for each in bases}),
        "Waivers": some({waivers_text(each.waivers): None for each in bases}),
        "Judged": f"{_coverage(reports, bases)}, by gpuready {version()}",
    }
    return {heading: one_line(text) for heading, text in rows.items()}


def basis_fields(basis: Basis) -> dict[str, object]:
    return vars(basis) | {
        "taken_at": None if basis.taken_at is None else timestamp(basis.taken_at),
        "selection": vars(basis.selection),
        "waivers": vars(basis.waivers),
    }


def basis_labels(basis: Basis) -> dict[str, str]:
    """For the formats that take only names with text values."""
    values = vars(basis) | {
        "selection": selection_text(basis.selection),
        "waivers": waivers_text(basis.waivers),
    }
    return {name: one_line(values[name] or "") for name in LABELS}


def timestamp(seconds: float) -> str:
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y-%m-%dT%H:%M:%SZ}"


def selection_text(selection: Selection) -> str:
    parts = {
        "only": ",".join(selection.only),
        "without": ",".join(selection.skip),
        "at least": selection.severity,
        "with the profile": ",".join(selection.profiles),
        "with": ",".join(selection.files),
    }
    said = [f"{words} {value}" for words, value in parts.items() if value]
    return ", ".join(said if selection.only or selection.severity else ["all", *said])


def waivers_text(waivers: WaiverSet) -> str:
    if not waivers.digest:
        return "none"
    return f"{waivers.count} in {', '.join(waivers.files)} ({waivers.digest[:_SHORT_DIGEST]})"


def _evidence(bases: Sequence[Basis]) -> str:
    if not bases:
        return "none"
    times = [each.taken_at or 0 for each in bases]
    when = " to ".join(dict.fromkeys(map(timestamp, (min(times), max(times)))))
    sources = " and ".join(_sorted(_SOURCES[each.evidence or "live"] for each in bases))
    versions = some(_sorted(each.gathered_by or "(version not recorded)" for each in bases))
    return f"{sources}, taken {when} by gpuready {versions}"


def _policies(bases: Sequence[Basis]) -> Iterator[str]:
    """Overrides give one file several digests."""
    digests: dict[str, list[str]] = {}
    for each in bases:
        if each.policy_digest:
            short = each.policy_digest[:_SHORT_DIGEST]
            digests.setdefault(each.policy or "as given", []).append(short)
        else:
            yield "none, so only what is broken fails"
    yield from (f"{file} ({some(found)})" for file, found in digests.items())


def _coverage(reports: Sequence[HostReport], bases: Sequence[Basis]) -> str:
    tally: Counter[str] = Counter()
    for report in reports:
        for each in report.findings:
            if each.outcome is not Outcome.SKIP:
                tally["unknown" if each.outcome is Outcome.UNKNOWN else "judged"] += 1
            elif each.caused_by:
                tally["blocked by a failure"] += 1
            else:
                tally["need a live host" if each.needs_live_host else "do not apply"] += 1
    total, judged = tally.total(), tally.pop("judged", 0)
    rest = ", ".join(
        f"{number} {_OF_ONE.get(why, why) if number == 1 else why}"
        for why, number in tally.most_common()
    )
    said = f"{judged} of {counted(total, 'check')}" + (f" ({rest})" if rest else "")
    asked = {key for each in bases for key in each.policy_keys}
    if left := _sorted(key for each in bases for key in each.unjudged_keys):
        return f"{said} and {len(asked) - len(left)} of {len(asked)} policy keys (not {some(left)})"
    return f"{said} and every policy key" if asked else said


def _sorted(values: Iterable[str]) -> list[str]:
    return sorted(set(values))
