"""Accumulates one snapshot. Everything passes through here, and is reduced and masked."""

import os
import threading
import time
from typing import Any, Callable, Dict, List, Optional, Sequence

from . import commands
from .redact import redact, redact_data
from .reduction.files import reducer_for
from .reduction.probes import reduced_answer
from .reduction.withholding import Reducer, Withhold, reduced_by
from .tree import ABSENT, Tree

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_FILTERED_FILE_BYTES = 64 * 1024 * 1024
# Lets a command that hit its limit be killed and recorded before its thread is given up on.
GRACE_SECONDS = 1.0

Filter = Callable[[str], str]


def lines_matching(*words: str) -> Filter:
    return lambda text: "".join(
        line for line in text.splitlines(True) if any(word in line for word in words)
    )


class Gatherer:
    def __init__(self, tree: Tree, live: bool, request: Dict[str, Any]) -> None:
        self.tree = tree
        self.live = live
        self.request = request
        self.may_load_units = True
        self.time_limit = float(request.get("time_limit", 30))
        self.files: Dict[str, Dict[str, Any]] = {}
        self.commands: Dict[str, Dict[str, Any]] = {}
        self.probes: Dict[str, Dict[str, Any]] = {}
        self._wholes: Dict[str, str] = {}
        self._searched: Dict[str, bool] = {}
        self._blocked: Dict[str, str] = {}
        self._errors: List[str] = []
        self._threads: List[threading.Thread] = []
        self.deadline = time.monotonic() + self.time_limit

    def stat(self, *patterns: str) -> List[str]:
        """Records what is at each matching path, and returns those paths."""
        found = []
        for pattern in patterns:
            for path in self.tree.expand(pattern, self._note_error):
                try:
                    if path not in self.files:
                        self.files.setdefault(path, self.tree.describe(path))
                    found.append(path)
                except OSError as error:
                    self._note_error(path, error)
            self._searched[pattern] = True
        return found

    def read(
        self, *patterns: str, keep: Optional[Filter] = None, reducer: Optional[Reducer] = None
    ) -> List[str]:
        """As stat, with the text of each regular file, or the part that `keep` returns.

        That is then reduced by the allow-list for its path. A file that can lie anywhere needs its
        `reducer` named.
        """
        found = [path for path in self.stat(*patterns) if self.files[path]["kind"] == "file"]
        for path in found:
            if "text" not in self.files[path]:
                self._read_text(path, keep, reducer or reducer_for(path))
        return found

    def read_whole(self, *patterns: str) -> None:
        """For a site's checks. What a topic keeps of the same file stays apart, and as it is."""
        for path in self.stat(*patterns):
            if self.files[path]["kind"] == "file":
                text = self._contents(path, MAX_FILE_BYTES)
                if text is not None:
                    self._wholes[path] = redact(text)

    def text(self, path: str) -> str:
        return str(self.files.get(path, {}).get("text", ""))

    def run(self, name: str, argv: Sequence[str], keep: Optional[Filter] = None) -> Dict[str, Any]:
        """Runs a command now. Use `start` to run it beside the others."""
        result = commands.run(argv, self.deadline)
        if keep and "stdout" in result:
            result["stdout"] = keep(result["stdout"])
        self.commands[name] = redact_data(dict(result, argv=list(argv)))
        return self.commands[name]

    def start(self, name: str, argv: Sequence[str], keep: Optional[Filter] = None) -> None:
        self.commands[name] = {"status": "timed-out", "argv": list(argv)}
        self.background(self.run, name, argv, keep)

    def probe(self, name: str, look: Callable[[], Any]) -> None:
        """Records, in the background, the JSON data that `look` returns or why it could not."""
        self.probes[name] = {"status": "timed-out"}
        self.background(self._probe, name, look)

    def background(self, work: Callable[..., Any], *arguments: Any) -> None:
        def guarded() -> None:
            try:
                work(*arguments)
            except Exception as error:  # What it did not gather is then unknown.
                self._errors.append(redact("{}: {!r}".format(work.__module__, error)))

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        self._threads.append(thread)

    def finish_phase(self) -> None:
        """Waits for background work until the time limit, then starts the clock again."""
        while self._threads:
            self._threads.pop().join(max(self.deadline + GRACE_SECONDS - time.monotonic(), 0))
        self.tree.forget()
        self.deadline = time.monotonic() + self.time_limit

    def evidence(self) -> Dict[str, Any]:
        # Copies, since a stuck thread may wake while these are being written out.
        return {
            "searched": sorted(self._searched.copy()),
            "blocked": self._blocked.copy(),
            "files": {path: self._entry(path) for path in self.files.copy()},
            "commands": self.commands.copy(),
            "probes": self.probes.copy(),
            "errors": list(self._errors),
        }

    def _entry(self, path: str) -> Dict[str, Any]:
        entry, whole = self.files[path].copy(), self._wholes.get(path)
        if whole is not None and entry.setdefault("text", whole) != whole:
            entry["whole"] = whole
        elif whole is not None:
            entry.pop("reduced", None)
        if "text" in entry:
            entry.pop("unread", None)
        return entry

    def _read_text(self, path: str, keep: Optional[Filter], reducer: Optional[Reducer]) -> None:
        entry = self.files[path]
        text = self._contents(path, MAX_FILTERED_FILE_BYTES if keep else MAX_FILE_BYTES)
        if text is None:
            return
        kept = keep(text) if keep else text
        if len(kept) > MAX_FILE_BYTES:
            entry["unread"] = _larger_than(MAX_FILE_BYTES)
            return
        if reducer:
            kept = reduced_by(reducer, kept, Withhold())
        if kept != text:
            entry["reduced"] = True
        entry["text"] = redact(kept)

    def _contents(self, path: str, limit: int) -> Optional[str]:
        """Where there are none, the entry says why."""
        entry = self.files[path]
        entry["unread"] = "timed out"
        try:
            data = self.tree.read(path, limit + 1)
        except OSError as error:
            entry["unread"] = _reason(error)
            return None
        if len(data) > limit:
            entry["unread"] = _larger_than(limit)
            return None
        return data.decode("utf-8", "surrogateescape")

    def _probe(self, name: str, look: Callable[[], Any]) -> None:
        try:
            self.probes[name] = {"status": "ok", "data": redact_data(reduced_answer(name, look()))}
        except (FileNotFoundError, ConnectionRefusedError):
            self.probes[name] = {"status": "absent"}
        except PermissionError:
            self.probes[name] = {"status": "denied"}
        except Exception as error:
            self.probes[name] = {"status": "failed", "error": redact(str(error))}

    def _note_error(self, path: str, error: OSError) -> None:
        if error.errno not in ABSENT:
            self._blocked[path] = _reason(error)


def _larger_than(limit: int) -> str:
    return "larger than {} MiB".format(limit // 1024 // 1024)


def _reason(error: OSError) -> str:
    return os.strerror(error.errno or 0).lower()
