"""What a plan or an error may show of a file that a deploy has read whole."""

import difflib
import posixpath
import re

from gpuready.collector.masks import MASK, WITHHELD, without_digests
from gpuready.collector.redact import redact
from gpuready.collector.reduction import repositories, settings, units
from gpuready.collector.reduction.files import reducer_for
from gpuready.collector.reduction.withholding import Reducer, Withhold, reduced_by
from gpuready.evidence.complaints import complaint
from gpuready.runner.endings import Stop

_OWN_RECORDS = "/var/lib/gpuready/"
# Into our own files of these kinds, a policy or a copied setting can put a secret.
_FREE_TEXT = (units.unit, repositories.apt_list, repositories.dnf_config, settings.toml)
_OWN_COMMENT = re.compile(r"#[^#]*gpuready[^#]*")
_WORD = re.compile(r"[\w+=-]{6,}")
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,12}")


def diff(path: str, before: str | None, after: str | None) -> str:
    """Old and new lines as a snapshot would hold them."""
    if path.endswith(".gpg"):
        return "(binary file)"
    reducer, is_own = _reducer(path), "gpuready" in path
    if path.startswith(_OWN_RECORDS) and not reducer:
        return "(a record, which may quote the host's settings)"
    old, new = _lines(before, reducer), _lines(after, reducer)
    kept = set(_lines(before, None))
    for index, line in enumerate(_lines(after, None)):
        if line not in kept and (ours := _our_part(line, is_own, reducer)):
            new[index] = ours
    # With no allow-list for a site's file, the lines around a change could hold anything.
    context = 2 if reducer or is_own else 0
    lines = list(difflib.unified_diff(old, new, n=context, lineterm=""))[2:]
    return without_digests("\n".join(lines)) or "(only a secret or the line endings differ)"


def complaint_about(path: str, output: str, before: str | None, after: str | None) -> str:
    """It keeps the words that a snapshot would hold, such as the name of a mistyped setting."""
    reducer = _reducer(path)
    shown = "\n".join(_lines(after, reducer)) if reducer else ""
    return _without_quotations(complaint(output, shown_anyway=shown), path, before, after)


def _without_quotations(said: str, path: str, *texts: str | None) -> str:
    """A program's complaint about a file, without the parts of it that a snapshot withholds."""
    reducer, withhold = _reducer(path), Withhold()
    if reducer is None:
        return said
    hidden: set[str] = set()
    for text in filter(None, texts):
        hidden |= set(_WORD.findall(text)) - set(_WORD.findall(reduced_by(reducer, text, withhold)))
    # A comment's plain words are the complaint's too.
    quoted = {word for word in hidden if not _PLAIN_WORD.fullmatch(word)}
    quoted |= {value for value in withhold.values.values() if len(value) > 3}
    for each in sorted((each for each in quoted if each in said), key=len, reverse=True):
        said = re.sub(rf"(?<!\w){re.escape(each)}(?!\w)", MASK, said)
    return said


def refuse_stand_ins(path: str, before: str | None, after: str | None) -> None:
    """A text that was built from a snapshot would put a stand-in in place of the site's value."""
    old, new = (set(re.findall(WITHHELD, text or "")) - {MASK} for text in (before, after))
    if new - old:
        raise Stop(f"{path} is left alone: it would need a value that is withheld from gpuready")


def _our_part(added: str, is_own_file: bool, reducer: Reducer | None) -> str:
    """What of a new line is gpuready's own text, and so can be shown as it is."""
    if is_own_file and (reducer not in _FREE_TEXT or added.startswith("#")):
        return added
    comment = _OWN_COMMENT.match(added)
    return comment[0] if comment else ""


def _reducer(path: str) -> Reducer | None:
    is_docker_config = posixpath.splitext(path)[1] == ".json" and not path.startswith(_OWN_RECORDS)
    return reducer_for(path) or (settings.daemon_json if is_docker_config else None)


def _lines(text: str | None, reducer: Reducer | None) -> list[str]:
    text = reduced_by(reducer, text or "", Withhold()) if reducer else text or ""
    text = redact(text.encode(errors="surrogateescape").decode(errors="replace"))
    # Not splitlines(): a reduced text has as many line feeds as its source, and no more is sure.
    return [line.rstrip("\r") for line in text.removesuffix("\n").split("\n")] if text else []
