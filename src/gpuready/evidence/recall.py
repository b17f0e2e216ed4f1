"""Spares a host the work that was done for one like it.

A pure function of a snapshot knows of the host only what it asks. So each call is watched, and its
questions are kept with their answers. Another host gets the same result only after it has given
the same answer to every one of them. Whatever cannot be compared exactly counts as different.
"""

import operator
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from gpuready.evidence.snapshot import Snapshot

MAX_REMEMBERED = 20_000
MAX_KINDS = 16
"""Of layout, and of policy."""
TRACES_A_CALL = 3

Result = TypeVar("Result")
Arguments = tuple[Any, ...]


@dataclass(eq=False, slots=True)
class _Made:
    """A derived value. Its own `==` may overlook a difference, so it equals only itself."""

    value: Any


@dataclass(frozen=True)
class _Raised:
    kind: type
    details: tuple[Any, ...]


class Question:
    """A function of a snapshot, with its other arguments. Each exists only once."""

    __slots__ = ("arguments", "function", "is_derived", "is_of_layout", "traces")

    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, is_derived: bool
    ) -> None:
        self.function, self.arguments, self.is_derived = function, arguments, is_derived
        self.is_of_layout = function in _OF_THE_LAYOUT or (
            function is _field and arguments[-1] in _FIELDS_OF_THE_LAYOUT
        )
        self.traces: list[_Trace] = []


Answers = dict[Question, Any]


@dataclass(slots=True)
class _Trace:
    """One call."""

    asked: Answers
    """In the order in which it asked."""
    layout: Answers
    beyond_layout: Answers
    """All that is left to ask of a host with the same layout."""
    result: _Made
    was_recalled: bool = False


class Memory:
    """For the hosts of one run."""

    def __init__(self) -> None:
        self.questions: dict[Hashable, Question] = {}
        self.results: dict[Hashable, list[_Trace]] = {}
        self.layouts: dict[Hashable, Answers] = {}
        self.keyed: deque[_Made] = deque(maxlen=MAX_KINDS)
        self.hosts = 0

    def of(self, host: Snapshot) -> "Recall":
        self.hosts += 1
        # Watching doubles the work, and many runs have no second host.
        if self.hosts == 1:
            return _Unwatched(host, self)
        if len(self.questions) + len(self.results) > MAX_REMEMBERED:
            self.questions, self.results, self.layouts = {}, {}, {}
        if len(self.layouts) > MAX_KINDS:
            self.layouts = {}
        return Recall(host, self)


class Recall(Answers):
    """One host's answers. Each is worked out, or recalled, when it is first looked up."""

    __slots__ = ("_keyed", "_layout", "_own", "_results", "host", "shared")

    def __init__(self, host: Snapshot, memory: Memory) -> None:
        self.host = host
        self.shared, self._results, self._keyed = memory.questions, memory.results, memory.keyed
        self._own: dict[Hashable, Question] = {}
        self._layout = memory.layouts.setdefault(_layout(host), {})
        super().__init__(self._layout)

    def key_for(self, policy: BaseModel) -> Hashable:
        """Stands for a policy, which cannot be hashed."""
        for known in self._keyed:
            if known.value is policy or _is_written_alike(known.value, policy):
                return known
        self._keyed.appendleft(known := _Made(policy))
        return known

    def result(self, key: Hashable, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(host, *arguments)`. Equal keys must stand for the same work and arguments."""
        value: Result = self._recalled(self._results.setdefault(key, []), work, arguments).value
        return value

    def question(self, key: tuple[Callable[..., Any], Arguments, bool]) -> Question:
        is_shared = not key[2] or _is_plain(key[1])
        return (self.shared if is_shared else self._own).setdefault(key, Question(*key))

    def __missing__(self, question: Question) -> Any:
        found: object
        try:
            if question.is_derived:
                found = self._recalled(question.traces, question.function, question.arguments)
            else:
                found = question.function(self.host, *question.arguments)
        except Exception as error:
            found = _Raised(type(error), (error.args, vars(error)))
        self[question] = found
        if question.is_of_layout:
            self._layout[question] = found
        return found

    def _recalled(self, traces: list[_Trace], work: Callable[..., Any], given: Arguments) -> _Made:
        for trace in traces:
            left = trace.beyond_layout if trace.layout is self._layout else trace.asked
            # In order, and only up to the first difference: later questions may not apply.
            for question, answer in left.items():
                if self[question] != answer:
                    break
            else:
                trace.was_recalled = True
                return trace.result
        asked: Answers = {}
        watcher = _Watcher(self, asked)
        value = work(watcher, *given)
        earlier = (each.result for each in traces if _is_same(each.result.value, value))
        result = next(earlier, None) or _Made(value)
        # A value that keeps the watcher could ask more of this host later, unseen.
        kept = weakref.ref(watcher)
        del watcher
        if kept() is None:
            rest = {each: answer for each, answer in asked.items() if not each.is_of_layout}
            # What the next host could not use is seldom of use to a later one.
            useful = [each for each in traces if each.was_recalled][: TRACES_A_CALL - 1]
            traces[:] = [_Trace(asked, self._layout, rest, result), *useful]
        return result


class _Unwatched(Recall):
    def result(self, key: Hashable, work: Callable[..., Result], *arguments: Any) -> Result:
        return work(self.host, *arguments)


def _accessor(name: str) -> Callable[..., Any]:
    method = getattr(Snapshot, name)

    def watched(self: "_Watcher", argument: str) -> Any:
        return self.ask((method, (argument,), False))

    return watched


class _Watcher:
    """Stands in for a snapshot during one call, and notes all that is asked of it."""

    def __init__(self, recall: Recall, asked: Answers) -> None:
        self._recall, self._asked = recall, asked

    exists, text, kernel_text = _accessor("exists"), _accessor("text"), _accessor("kernel_text")
    output, probe, require_live = _accessor("output"), _accessor("probe"), _accessor("require_live")

    def entry(self, path: str) -> "_WatchedRecord | None":
        return self.record(Snapshot.entry, path)

    def command(self, name: str) -> "_WatchedRecord | None":
        return self.record(Snapshot.command, name)

    def record(self, find: Callable[..., Any], *arguments: str) -> "_WatchedRecord | None":
        is_there = self.ask((_is_found, (find, arguments), False))
        return _WatchedRecord(self, find, arguments) if is_there else None

    def glob(self, pattern: str) -> list[str]:
        return list(self.ask((Snapshot.glob, (pattern,), False)))

    def seen(self, pattern: str) -> list[str]:
        return list(self.ask((Snapshot.seen, (pattern,), False)))

    def _derive(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        return self.ask((function, arguments, True))

    def __getattr__(self, name: str) -> Any:
        """Any other method is bound to its own snapshot, and so never equals another host's."""
        if name in ("files", "commands", "probes"):
            return _WatchedTable(self, name)
        return self.ask((getattr, (name,), False))

    def ask(self, key: tuple[Callable[..., Any], Arguments, bool]) -> Any:
        recall = self._recall
        question = recall.shared.get(key) or recall.question(key)
        found = self._asked[question] = recall[question]
        if type(found) is _Raised:
            # Anew, since a kept exception would keep the watchers in its traceback.
            host = self if question.is_derived else recall.host
            return question.function(host, *question.arguments)
        return found.value if type(found) is _Made else found


class _WatchedRecord:
    """Field by field, since no two hosts have the same times on their files."""

    def __init__(self, watcher: _Watcher, find: Callable[..., Any], where: tuple[str, ...]) -> None:
        self._watcher, self._find, self._where = watcher, find, where

    def __getattr__(self, name: str) -> Any:
        return self._watcher.ask((_field, (self._find, self._where, name), False))

    def __eq__(self, other: object) -> bool:
        return bool(self._whole() == other)

    def __hash__(self) -> int:
        return hash(self._whole())

    def __repr__(self) -> str:
        return repr(self._whole())

    def _whole(self) -> Any:
        return self._watcher.ask((self._find, self._where, False))


class _WatchedTable(Mapping[str, Any]):
    def __init__(self, watcher: _Watcher, name: str) -> None:
        self._watcher, self._name = watcher, name

    def __getitem__(self, key: str) -> Any:
        return self._watcher.record(_item, self._name, key)

    def __contains__(self, key: object) -> bool:
        return bool(self._watcher.ask((_has, (self._name, key), False)))

    def __iter__(self) -> Iterator[str]:
        yield from self._watcher.ask((_keys, (self._name,), False))

    def __len__(self) -> int:
        return len(self._watcher.ask((_keys, (self._name,), False)))


def _is_found(host: Snapshot, find: Callable[..., Any], where: tuple[str, ...]) -> bool:
    return find(host, *where) is not None


def _field(host: Snapshot, find: Callable[..., Any], where: tuple[str, ...], name: str) -> Any:
    return getattr(find(host, *where), name)


def _item(host: Snapshot, table: str, key: str) -> Any:
    return getattr(host, table)[key]


def _has(host: Snapshot, table: str, key: str) -> bool:
    return key in getattr(host, table)


def _keys(host: Snapshot, table: str) -> list[str]:
    return list(getattr(host, table))


# Most questions only ask what is there, and `_layout` holds all that their answers depend on.
_OF_THE_LAYOUT = {
    *(Snapshot.exists, Snapshot.glob, Snapshot.seen, Snapshot.require_live),
    *(_is_found, _has, _keys),
}
_FIELDS_OF_THE_LAYOUT = ("kind", "link", "real", "mode", "unread")
_laid_out = operator.attrgetter(*_FIELDS_OF_THE_LAYOUT)


def _layout(host: Snapshot) -> Hashable:
    names = tuple(host.files), tuple(host.commands), tuple(host.probes), tuple(host.searched)
    entries = tuple(map(_laid_out, host.files.values()))
    return names, entries, tuple(host.blocked.items()), host.live, host.uid


def _is_plain(value: object) -> bool:
    """Whether an equal value from another host is sure to be the same."""
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or type(value) in (str, int, bool)


def _is_same(one: object, other: object) -> bool:
    """`==` alone would overlook an order, or the spelling of a version."""
    return one is other or (one == other and repr(one) == repr(other))


def _is_written_alike(one: BaseModel, other: BaseModel) -> bool:
    """A key that is written makes a demand, even with its default for a value."""
    return _is_same(one, other) and _keys_written(one) == _keys_written(other)


def _keys_written(value: object) -> object:
    if isinstance(value, BaseModel):
        value = {name: getattr(value, name) for name in sorted(value.model_fields_set)}
    if isinstance(value, Mapping):
        return {key: _keys_written(each) for key, each in value.items()}
    return list(map(_keys_written, value)) if isinstance(value, list | tuple) else None
