"""Matches a log against signatures, so that only the words which matched leave the host."""

import json
import re
import subprocess
import sys
from typing import Any, Dict, Iterable, List, Sequence, Tuple

from .reduction.log_text import log_text

MAX_TEXT = 300
MAX_MATCHES_OF_A_SIGNATURE = 16
SITE_PATTERN_SECONDS = 5

Signatures = Sequence[Dict[str, Any]]
"""Each has an `id`, a `pattern` and the `logs` to look in."""
Found = Tuple[int, str, Dict[str, str]]
"""A match's offset, its text and its named groups."""

_COUNTER = re.compile(r"(\b[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})|\b[0-9a-f]{12,}|0x[0-9a-f]+|\d+")
# The kernel and the compiler are given no secret that they could quote.
_LOGS_WITHOUT_VALUES = ("kernel", "build")
_START_OF_A_LONG_TEXT = 70
# Nothing interrupts a search in a thread, and it holds up all the others.
_SEARCH_WITH_A_LIMIT = """
import json, re, signal, sys
seconds, patterns, text = json.load(sys.stdin)
signal.alarm(seconds)
for pattern in patterns:
    found = re.finditer(pattern, text, re.MULTILINE)
    print(json.dumps([(m.start(), m.group(), m.groupdict("")) for m in found]), flush=True)
"""


def signatures_for(request: Dict[str, Any], *logs: str) -> Signatures:
    """A site's signature replaces the shipped one of the same id."""
    by_id = {each["id"]: each for each in request.get("signatures", ())}
    by_id.update((each["id"], dict(each, site=True)) for each in request.get("site_signatures", ()))
    return [each for each in by_id.values() if any(log in each["logs"] for log in logs)]


def matches(text: str, signatures: Signatures) -> List[Dict[str, Any]]:
    """The latest of each kind, with its named groups as `values` and its offset as `at`."""
    if not text:
        return []
    of_site = _search_apart(text, [each for each in signatures if each.get("site")])
    found = []
    for signature in signatures:
        id = signature["id"]
        every = of_site[id] if id in of_site else _search(text, signature["pattern"])
        latest = {without_counters(each[1]): each for each in every}
        is_reduced = id not in of_site and signature["logs"][0] not in _LOGS_WITHOUT_VALUES
        for at, words, groups in sorted(latest.values())[-MAX_MATCHES_OF_A_SIGNATURE:]:
            values = {name: _cut(value) for name, value in groups.items()}
            words = _cut(log_text(words) if is_reduced else words)
            found.append({"id": id, "text": words, "values": values, "at": at})
    return found


def without_counters(line: str) -> str:
    """What repeats of one message have in common. Two devices' messages stay apart."""
    return _COUNTER.sub(lambda number: number.group(1) or "", line)


def _search(text: str, pattern: str) -> Iterable[Found]:
    found = re.finditer(pattern, text, re.MULTILINE)
    return ((each.start(), each.group(), each.groupdict("")) for each in found)


def _search_apart(text: str, signatures: Signatures) -> Dict[str, List[Found]]:
    """In a process of its own, since a site's pattern may backtrack for ever."""
    if not signatures:
        return {}
    task = json.dumps([SITE_PATTERN_SECONDS, [each["pattern"] for each in signatures], text])
    command = [sys.executable, "-I", "-S", "-c", _SEARCH_WITH_A_LIMIT]
    search = subprocess.run(command, input=task.encode(), stdout=subprocess.PIPE, check=False)
    answers = search.stdout.decode().split("\n")[:-1]
    if len(answers) < len(signatures):
        problem = "is too slow" if search.returncode < 0 else "does not suit this host's Python"
        raise RuntimeError("the pattern of {} {}".format(signatures[len(answers)]["id"], problem))
    return {each["id"]: json.loads(answer) for each, answer in zip(signatures, answers)}


def _cut(text: str) -> str:
    """A chain of errors has its cause at the end."""
    text = " ".join(text.split())
    if len(text) <= MAX_TEXT:
        return text
    start = text[:_START_OF_A_LONG_TEXT] + " ... "
    return start + text[len(start) - MAX_TEXT :]
