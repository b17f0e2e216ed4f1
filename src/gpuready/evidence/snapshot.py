"""The raw evidence from one host, and the difference between "absent" and "could not look"."""

import functools
import json
import time
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from gpuready.collector.redact import redact
from gpuready.errors import NeedsLiveHost, Unknown
from gpuready.evidence.paths import Paths, matches, normal
from gpuready.findings import NEEDS_LIVE_HOST
from gpuready.text.whole_file import write_whole

MAX_SNAPSHOT_BYTES = 256 * 1024 * 1024
_YEAR_9999 = 253_370_764_800

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class Entry(Record):
    """What is at a path, after following links. A dangling link is `missing`."""

    kind: Literal["file", "dir", "char", "block", "socket", "other", "missing"]
    link: str | None = None
    real: str | None = None
    mode: int = 0
    uid: int = 0
    gid: int = 0
    size: int = 0
    mtime: float = 0
    ctime: float = 0
    device: tuple[int, int] | None = None
    text: str | None = None
    unread: str | None = None
    reduced: bool = False
    """Whether the text lacks values that no built-in check reads."""
    whole: str | None = None
    """The text with those values, if a site's check asked for it."""

    @property
    def is_executable(self) -> bool:
        return self.kind == "file" and bool(self.mode & 0o111)


class Command(Record):
    status: Literal["ok", "failed", "absent", "denied", "timed-out", "too-large"]
    argv: list[str] = Field(default_factory=list)
    exit: int | None = None
    stdout: str = ""
    stderr: str = ""

    @property
    def complaint(self) -> str:
        """Why it gave no answer, in a line."""
        said = " ".join((self.stderr.strip() or self.stdout).split())[:300]
        if self.status == "failed":
            return f"exited {self.exit}: {said}" if said else f"exited {self.exit}"
        return _COMPLAINTS.get(self.status, said)


class Probe(Record):
    status: Literal["ok", "failed", "absent", "denied", "timed-out"]
    data: Any = None
    error: str = ""


_COMPLAINTS = {
    "absent": "is not installed",
    "denied": "was denied: permission denied",
    "timed-out": "did not answer within the time limit",
    "too-large": "printed more than the size limit",
}


class Snapshot(Record):
    """Accessors return None for what is known to be absent, and raise Unknown otherwise."""

    format: Literal[1]
    name: str = ""
    groups: list[str] = Field(default_factory=list)
    node: str = ""
    """Its name in Kubernetes, where the inventory gives one."""
    live: bool
    taken_at: float = Field(ge=0, le=_YEAR_9999)
    gpuready: str | None = None
    """The version whose collector took it."""
    uid: int
    machine: str | None = None
    searched: list[str]
    blocked: dict[str, str]
    files: dict[str, Entry]
    commands: dict[str, Command]
    probes: dict[str, Probe]
    errors: list[str] = Field(default_factory=list)
    unreachable: str = ""
    """Why the host gave no evidence at all."""

    _derived: dict[Hashable, Any] = PrivateAttr(default_factory=dict)

    @classmethod
    def of_unreachable(cls, name: str, groups: Sequence[str], reason: str) -> "Snapshot":
        nothing: dict[str, Any] = {"blocked": {}, "files": {}, "commands": {}, "probes": {}}
        return cls.model_validate(
            {
                "format": 1,
                "live": True,
                "taken_at": time.time(),
                "uid": 0,
                "searched": [],
                **nothing,
            }
            | {"name": name, "groups": groups, "unreachable": redact(reason)}
        )

    def entry(self, path: str) -> Entry | None:
        path = normal(path)
        if (entry := self.files.get(path)) is None:
            self._require_searched(path)
        return entry

    def exists(self, path: str) -> bool:
        entry = self.entry(path)
        # A link to /dev/null masks a unit, also in an image whose /dev is empty.
        return entry is not None and (entry.kind != "missing" or entry.real == "/dev/null")

    def text(self, path: str) -> str | None:
        """The file's redacted text, with any byte order mark and carriage returns still in it."""
        entry = self.entry(path)
        if entry and entry.real == "/dev/null":
            return ""
        if entry is None or entry.kind == "missing":
            return None
        if entry.text is None:
            reason = entry.unread or ("not gathered" if entry.kind == "file" else "not a file")
            raise self.could_not_read(path, reason)
        return entry.text

    def kernel_text(self, path: str) -> str | None:
        """As `text`, for /proc and /sys: missing from a file tree, such a file proves nothing."""
        text = self.text(path)
        if text is None:
            self.require_live(path)
        return text

    def glob(self, pattern: str) -> list[str]:
        """Matching paths in name order. The collector must have searched at least as widely."""
        self._require_searched(pattern)
        return self.seen(pattern)

    def seen(self, pattern: str) -> list[str]:
        """Matching paths among those gathered, with no promise that there are no others."""
        return self._paths.matching(pattern)

    def command(self, name: str) -> Command:
        if name not in self.commands:
            self.require_live(name)
            raise Unknown(f"{name} was not run")
        return self.commands[name]

    def output(self, name: str) -> str | None:
        """What a command printed when it succeeded; None if it is not installed."""
        command = self.command(name)
        if command.status not in ("ok", "absent"):
            raise Unknown(f"{' '.join(command.argv[:2]) or name} {command.complaint}")
        return command.stdout if command.status == "ok" else None

    def probe(self, name: str) -> Any:
        """A probe's data; None if what it asks is not there or not running."""
        probe = self.probes.get(name)
        if probe is None:
            self.require_live(name)
            raise Unknown(f"{name} was not gathered")
        if probe.status == "denied":
            raise self.could_not_read(name, "permission denied")
        if probe.status in ("failed", "timed-out"):
            raise self.could_not_read(name, probe.error or "no answer within the time limit")
        return probe.data

    def require_live(self, what: str) -> None:
        if not self.live:
            raise NeedsLiveHost(f"{NEEDS_LIVE_HOST} ({what})")

    def save(self, path: Path) -> None:
        """Only its owner may read it: it tells of the host's users, jobs and settings."""
        document = self.model_dump(exclude_defaults=True)
        write_whole(path, [json.dumps(document, indent=1, sort_keys=True), "\n"], 0o600)

    @functools.cached_property
    def _paths(self) -> Paths:
        return Paths(self.files, self.searched)

    def _derive(self, function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        # Not self._derived, which takes ten times as long, thousands of times a host.
        values = self.__pydantic_private__["_derived"]  # type: ignore[index]
        key = (function, arguments)
        if key not in values:
            values[key] = function(self, *arguments)
        value: Result = values[key]
        return value

    def _require_searched(self, pattern: str) -> None:
        for path, reason in self.blocked.items():
            if matches(path, "/".join(pattern.split("/")[: path.count("/") + 1])):
                raise self.could_not_read(path, reason)
        if not self._paths.was_searched(pattern):
            raise Unknown(f"{pattern} was not gathered")

    def could_not_read(self, what: str, reason: str) -> Unknown:
        hint = " (run as root, or with --sudo)" if self.uid and "permi" in reason else ""
        return Unknown(f"could not read {what}: {reason}{hint}")


def derived(
    function: Callable[Concatenate[Snapshot, Parameters], Result],
) -> Callable[Concatenate[Snapshot, Parameters], Result]:
    """Works a value out once, from the snapshot and the arguments alone.

    Callers share it, and so do hosts with the same evidence for it: nobody may change it.
    """
    plain: Callable[..., Result] = function

    def with_keywords(host: Snapshot, args: tuple[Any, ...], keywords: tuple[Any, ...]) -> Result:
        return plain(host, *args, **dict(keywords))

    @functools.wraps(function)
    def cached(host: Snapshot, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if kwargs:
            return host._derive(with_keywords, (args, tuple(kwargs.items())))
        return host._derive(function, args)

    return cached
