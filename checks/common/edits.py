"""Prints an edit of a host's files as a command to paste.

A snapshot's text has its secrets masked, so the command never writes a whole file back. It changes
only the lines that differ, by number, after a backup. It changes nothing if any file's size, or a
line at the place of an edit, is no longer the same. Each line of text is an argument of its own, so
a report may indent the command.
"""

import difflib
import hashlib
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpuready.collector.redact import MASK, redact
from gpuready.evidence.snapshot import Snapshot

MAX_LINES = 60
# Not beside the file: CRI-O reads every file in its folder.
BACKUPS = "/var/backups/gpuready"
_MAX_COMPARED_LINES = 2000
_OR_REFUSE = "|| ! echo 'The file has changed since it was checked. Run the check again.'"


class _Edit(NamedTuple):
    guard: str
    command: str


def edit_fix(host: Snapshot, texts: Mapping[str, str], then: str = "") -> str | None:
    """Gives each path its new text and, if that worked, runs the command `then`.

    None where nothing differs, or where a command could not carry the edit safely.
    """
    changed = {path: text for path, text in texts.items() if text != host.text(path)}
    edits = [edit for path, text in changed.items() if (edit := _edit(host, path, text))]
    if not edits or len(edits) < len(changed):
        return None
    guards = " &&\n".join(edit.guard for edit in edits)
    steps = [f"{guards} \\\n    {_OR_REFUSE}", *(edit.command for edit in edits), then]
    fix = " &&\n".join(filter(None, steps))
    is_plain = all(line.isprintable() for line in fix.split("\n"))
    is_intact = MASK not in fix and redact(fix) == fix
    return fix if is_plain and is_intact and fix.count("\n") < MAX_LINES else None


def _edit(host: Snapshot, path: str, text: str) -> _Edit | None:
    name, entry, before = shlex.quote(path), host.entry(path), host.text(path) or ""
    old, new = _lines(before), _lines(text)
    if entry is None or not old:
        write = f"install -D -m 644 /dev/stdin {name}" if entry is None else f"tee {name}"
        lines = _continued("printf '%s\\n'", map(shlex.quote, new))
        return _Edit(f"test ! -s {name}", f"{lines} | {write}")
    # sed has no way to add a line that is only a backslash.
    if len(old) > _MAX_COMPARED_LINES or "\\" in new:
        return None
    changes = [
        (start, end, new[first:last])
        for kind, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes()
        if kind != "equal"
    ]
    guard = f"stat -Lc %s {name} | grep -qx {entry.size}"
    around = {at for start, end, _ in changes for at in range(max(start - 1, 0), end)}
    # The last line may lack its line break, and a masked one is not as the host has it.
    known = [at for at in sorted(around) if at < before.count("\n") and MASK not in old[at]]
    if known:
        lines = "".join(f"{old[at]}\n" for at in known)
        digest = hashlib.sha256(lines.encode("utf-8", "surrogateescape")).hexdigest()[:8]
        printing = shlex.quote(";".join(f"{at + 1}p" for at in known))
        guard += f" &&\nsed -n {printing} {name} | sha256sum | grep -q {digest}"
    backup = f"install -D -m 600 --backup=numbered {name} {shlex.quote(BACKUPS + path)}"
    script = (f"-e {shlex.quote(each)}" for change in changes for each in _sed_script(*change))
    return _Edit(guard, f"{backup} &&\n{_continued(f'sed -i --follow-symlinks {name}', script)}")


def _sed_script(start: int, end: int, lines: list[str]) -> Iterator[str]:
    place = f"{start}a" if start else "1i"
    yield from (f"{place}\\{_escaped(line)}" for line in lines)
    if end > start:
        yield f"{end}d" if end == start + 1 else f"{start + 1},{end}d"


def _escaped(line: str) -> str:
    """To sed, an empty line is a backslash alone."""
    return line.replace("\\", "\\\\").replace("\r", "\\r").replace("\t", "\\t") or "\\"


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _continued(command: str, arguments: Iterator[str]) -> str:
    return " \\\n    ".join([command, *arguments])
