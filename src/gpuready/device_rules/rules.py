"""Sets of device requests, and their `devices.list` form."""

import enum
import functools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpuready.errors import Unknown

KINDS = ("b", "c")
MAX_CELLS = 1_000_000
_RULE = re.compile(r"([abc]) +(\*|\d{1,10}):(\*|\d{1,10}) +([rwm]{1,3})", re.ASCII)

Row = dict[int | None, int]
"""Access by minor. None stands for every minor that is not listed, and is always there."""
Rows = dict[tuple[str, int | None], Row]
"""By kind and major. None stands for every major that is not listed."""


class Access(enum.IntFlag):
    """What the kernel asks a filter. Opening for both is one question, so it has its own answer."""

    NONE = 0
    READ = 1
    WRITE = 2
    READ_WRITE = 4
    MKNOD = 8
    OPEN = READ | WRITE | READ_WRITE
    ALL = OPEN | MKNOD

    @classmethod
    @functools.cache
    def of(cls, letters: str) -> "Access":
        """The requests that a rule with these letters matches."""
        return cls(sum(bit for request, bit in REQUESTS.items() if set(request) <= set(letters)))

    @property
    def requests(self) -> list[str]:
        return [request for request, bit in REQUESTS.items() if self & bit]

    @property
    def opening(self) -> str:
        """How a node may be opened: `rw`, `r`, `w`, `r,w` (either, but not both) or `-`."""
        opens = Access(self & Access.OPEN)
        return "rw" if opens == Access.OPEN else ",".join(opens.requests) or "-"


REQUESTS = {"r": Access.READ, "w": Access.WRITE, "rw": Access.READ_WRITE, "m": Access.MKNOD}


class Rule(NamedTuple):
    """One line of `devices.list`. None is `*`."""

    kind: str
    major: int | None
    minor: int | None
    letters: str

    @classmethod
    def parse(cls, line: str) -> "Rule":
        match = _RULE.fullmatch(line.strip())
        if not match:
            raise ValueError(f"{line!r} is not a rule such as 'c 195:0 rw'")
        major, minor = (None if number == "*" else int(number) for number in match.group(2, 3))
        return cls(match[1], major, minor, match[4])

    def __str__(self) -> str:
        major, minor = ("*" if number is None else number for number in (self.major, self.minor))
        return f"{self.kind} {major}:{minor} {self.letters}"


@dataclass(frozen=True)
class RuleSet:
    """An answer for every request on every device. Equal sets compare equal."""

    rows: Rows

    @classmethod
    def of(cls, rows: Mapping[tuple[str, int | None], Row]) -> "RuleSet":
        short = {
            key: {minor: bits for minor, bits in row.items() if minor is None or bits != row[None]}
            for key, row in ({(kind, None): {None: 0} for kind in KINDS} | dict(rows)).items()
        }
        return cls(
            {key: row for key, row in short.items() if key[1] is None or row != short[key[0], None]}
        )

    @classmethod
    def allowing(cls, rules: Iterable[Rule]) -> "RuleSet":
        """As the kernel reads an allow list: one rule must cover the whole request."""
        any_major: Rows = {(kind, None): {None: 0} for kind in KINDS}
        one_major: Rows = {}
        for rule in rules:
            for kind in KINDS if rule.kind == "a" else (rule.kind,):
                rows = any_major if rule.major is None else one_major
                row = rows.setdefault((kind, rule.major), {None: 0})
                row[rule.minor] = row.get(rule.minor, 0) | Access.of(rule.letters)
        for row in (*any_major.values(), *one_major.values()):
            row.update({minor: bits | row[None] for minor, bits in row.items()})
        return cls.of(any_major) | cls.of(one_major)

    def access(self, kind: str, major: int | None, minor: int | None) -> Access:
        """With None, the answer for a number that no rule names."""
        row = self._row(kind, major)
        return Access(row.get(minor, row[None]))

    def __and__(self, other: "RuleSet") -> "RuleSet":
        return self._combine(other, operator.and_)

    def __or__(self, other: "RuleSet") -> "RuleSet":
        return self._combine(other, operator.or_)

    def __sub__(self, other: "RuleSet") -> "RuleSet":
        return self._combine(other, lambda mine, theirs: mine & Access.ALL - theirs)

    def lines(self) -> list[str]:
        """In `devices.list` form, which cannot say "all but": that takes lines that start `deny`.

        A line matches a request whose letters it has all of, and the last match decides.
        """
        everything = all(self.access(kind, None, None) == Access.ALL for kind in KINDS)
        lines = ["a *:* rwm"] if everything else []
        for kind in KINDS:
            lines += self._lines_of(kind, Access.ALL if everything else Access.NONE)
        return lines

    def _lines_of(self, kind: str, start: int) -> Iterator[str]:
        written: dict[tuple[int | None, int | None], list[tuple[bool, str]]] = {}
        for major in _in_order(major for each, major in self.rows if each == kind):
            for minor in _in_order({*self._row(kind, major), *self._row(kind, None)}):
                so_far = start
                for wider in dict.fromkeys([(None, None), (None, minor), (major, None)]):
                    for allow, letters in written.get(wider, ()):
                        so_far = _after(so_far, allow, letters)
                written[major, minor] = _steps(so_far, self.access(kind, major, minor))
                for allow, letters in written[major, minor]:
                    yield f"{'' if allow else 'deny '}{Rule(kind, major, minor, letters)}"

    def _row(self, kind: str, major: int | None) -> Row:
        return self.rows.get((kind, major)) or self.rows[kind, None]

    def _combine(self, other: "RuleSet", both: Callable[[int, int], int]) -> "RuleSet":
        rows: Rows = {}
        cells = 0
        for key in self.rows.keys() | other.rows.keys():
            mine, theirs = self._row(*key), other._row(*key)
            rows[key] = {
                minor: both(mine.get(minor, mine[None]), theirs.get(minor, theirs[None]))
                for minor in mine.keys() | theirs.keys()
            }
            cells += len(rows[key])
            if cells > MAX_CELLS:
                raise Unknown(f"the rules tell more than {MAX_CELLS} kinds of device apart")
        return RuleSet.of(rows)


NOTHING = RuleSet.of({})
EVERYTHING = RuleSet.of({(kind, None): {None: Access.ALL} for kind in KINDS})


def _in_order(numbers: Iterable[int | None]) -> list[int | None]:
    return sorted(numbers, key=lambda number: -1 if number is None else number)


def _after(access: int, allow: bool, letters: str) -> int:
    return access | Access.of(letters) if allow else access & Access.ALL - Access.of(letters)


def _steps(access: int, wanted: int) -> list[tuple[bool, str]]:
    """The allow and deny lines that turn one answer into another."""
    steps = []
    # `rw` goes first, since a line for it also decides `r` and `w`.
    for request in ("rw", "r", "w", "m"):
        if (access ^ wanted) & REQUESTS[request]:
            allow = bool(wanted & REQUESTS[request])
            same_for_mknod = request != "m" and allow == bool(wanted & Access.MKNOD)
            steps.append((allow, request + "m" * same_for_mknod))
            access = _after(access, *steps[-1])
    return steps
