"""A file of hosts: names and ranges, or a table with a column of them, as from sinfo or a CSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuready.collector.encoding import decoded
from gpuready.errors import InputError
from gpuready.inventory.host_list import listed_targets
from gpuready.inventory.target import Target
from gpuready.text.host_names import MAX_HOSTS, MAX_MENTIONS, count_host_names, split_host_list
from gpuready.text.limited_file import read_limited

MAX_BYTES = 32 * 1024 * 1024
# The first that a table has is its column of hosts.
_HEADINGS = (
    *("nodelist", "hostname", "hostnames", "nodename", "fqdn", "name"),
    *("host", "node", "server", "address", "ipaddress", "ip"),
)
# Among other words, these are more likely part of a title.
_HEADINGS_IF_ALONE = ("hosts", "nodes", "servers")
# These are also what someone might call a host.
_HEADINGS_OR_HOSTS = ("host", "node", "server", "ip")
_TOTAL = re.compile(r'[\s,;|"]*(grand |sub)?totals?:?([\s,;|"]|$)', re.IGNORECASE)
_LINES_ABOVE_A_HEADING = 10
_ONE_COLUMN_FIX = "Keep only the hosts, or add a first line that calls their column 'hostname'"

Line = tuple[int, str]


@dataclass(frozen=True)
class _Heading:
    separator: str | None
    """None for runs of spaces."""
    width: int
    column: int


def inventory_text(path: Path) -> str:
    return decoded(read_limited(path, MAX_BYTES))


def is_table(text: str) -> bool:
    _, first = next(_lines(text), (0, ""))
    return bool((heading := _heading(first)) and heading.width > 1)


def hosts_in_file(path: Path, text: str) -> list[Target]:
    try:
        return _targets(_listings(list(_lines(text))))
    except ValueError as error:
        raise InputError(f"{path}:{error}") from None


def _lines(text: str) -> Iterator[Line]:
    """Without comments, empty rows, a table's rules, and Excel's note of its separator."""
    for number, line in enumerate(text.splitlines(), 1):
        if not re.match(r"\s*#|\s*;+\s|sep=.$|[\s,;|=+:-]*$", line.replace('""', "")):
            yield number, line


def _listings(lines: Sequence[Line]) -> list[Line]:
    """Of each line, the part that names hosts."""
    for place, (number, line) in enumerate(lines[:_LINES_ABOVE_A_HEADING]):
        if not (heading := _heading(line)):
            continue
        if place:
            raise ValueError(
                f"{lines[0][0]}: this stands above the heading in line {number}."
                " Remove it, or put # before it"
            )
        rows = [row for row in lines[1:] if row[1] != line]
        if heading.width == 1:
            return _plain(rows)
        cells = [_cell(row, heading) for row in _joined(rows) if not _TOTAL.match(row[1])]
        return [listing for cell in cells for listing in _plain([cell])]
    return _plain(lines)


def _heading(line: str) -> _Heading | None:
    line = line.partition(" #")[0]
    separator = next((each for each in "\t;,|" if each in line), None)
    if "=" in line or "[" in line:
        return None
    if separator is None and _simplified(line) in (*_HEADINGS, *_HEADINGS_IF_ALONE):
        return None if _simplified(line) in _HEADINGS_OR_HOSTS else _Heading(None, 1, 0)
    cells = [_simplified(cell) for cell in _cells(line, separator)]
    # Beside a name such as gpu01, 'server' is a host.
    among_hosts = len(list(filter(None, cells))) == 1 or any(cell[-1:].isdigit() for cell in cells)
    for name in _HEADINGS:
        if name in cells and not (among_hosts and name in _HEADINGS_OR_HOSTS):
            return _Heading(separator, len(cells), cells.index(name))
    return None


def _simplified(heading: str) -> str:
    return re.sub(r'[\s_"-]', "", heading.lower())


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        row = line.split(separator)
    return [cell.strip() for cell in row]


def _joined(rows: Sequence[Line]) -> Iterator[Line]:
    """A cell in quotes may go on over several lines."""
    remaining = iter(rows)
    for number, line in remaining:
        parts = [line]
        is_open = bool(line.count('"') % 2 and re.search(r'(^|[,;|\t])"[^"]*$', line))
        while is_open:
            _, more = next(remaining, (0, None))
            if more is None:
                raise ValueError(f"{number}: a quotation mark is not closed")
            parts.append(more)
            is_open = more.count('"') % 2 == 0
        yield number, " ".join(parts)


def _cell(row: Line, heading: _Heading) -> Line:
    number, line = row
    cells, column = _cells(line, heading.separator), heading.column
    if len(cells) != heading.width and column:
        if heading.separator is None and cells[-1] == "n/a":
            return number, ""  # sinfo's line for a partition with no nodes.
        if heading.separator is None and column == heading.width - 1:
            column = len(cells) - 1
        elif heading.separator is None or len(cells) > heading.width:
            raise ValueError(
                f"{number}: {len(cells)} columns, where the heading has {heading.width}"
            )
    if not "".join(cells[column : column + 1]):
        raise ValueError(f"{number}: this row has no host")
    alike = {cell for cell in cells if _kind(cell) == _kind(cells[column])}
    if heading.separator is None and len(alike) > 1:
        raise ValueError(f"{number}: this row has several hosts; put # before a title")
    return number, cells[column].partition("#")[0]


def _plain(lines: Sequence[Line]) -> list[Line]:
    listings = []
    for number, line in lines:
        line = line.partition("#")[0].replace('"', "").strip()
        if re.search(r"^;|\s;", line):
            raise ValueError(f"{number}: is that ';' a comment? Start a comment with #")
        listings.append((number, line.replace(";", ",")))
    rows = [(number, split_host_list(line)) for number, line in listings]
    for (number, line), (_, names) in zip(listings, rows, strict=True):
        words = [name for name in names if not re.search(r"[\d.@]", name)]
        if words and re.search(r"[^,\s]\s+[^,\s]", line):
            raise ValueError(
                f"{number}: is '{words[0]}' a host? Put commas between hosts, and # before a title"
            )
    if _has_columns([names for _, names in rows]):
        raise ValueError(f"{rows[0][0]}: this looks like a table. {_ONE_COLUMN_FIX}")
    return listings


def _has_columns(rows: Sequence[Sequence[str]]) -> bool:
    """Whether each line has a host and then something of another kind, such as its rack."""
    if len(rows) < 2 or any(len(row) < 2 for row in rows):
        return False
    first, *others = (set(map(_kind, column)) for column in zip(*rows, strict=False))
    return any(first.isdisjoint(kinds) for kinds in others)


def _kind(name: str) -> str:
    """What gpu01 and gpu[02-08] have in common."""
    return re.sub(r"\[.*\]|\d+", "0", name)


def _targets(listings: Sequence[Line]) -> list[Target]:
    items: dict[str, int] = {}
    for number, listing in listings:
        for item in split_host_list(listing):
            items.setdefault(item, number)
    mentions = 0
    for item, number in items.items():
        if (mentions := mentions + count_host_names(item)) > MAX_MENTIONS:
            raise ValueError(f"{number}: the file names more than {MAX_HOSTS} hosts")
    targets: dict[str, Target] = {}
    for item, number in items.items():
        try:
            if item.isdecimal():
                raise ValueError(f"'{item}' is a number, not a host. {_ONE_COLUMN_FIX}")
            targets |= {each.name: each for each in listed_targets(item)}
        except ValueError as error:
            raise ValueError(f"{number}: {error}") from None
        if len(targets) > MAX_HOSTS:
            raise ValueError(f"{number}: the file names more than {MAX_HOSTS} hosts")
    return list(targets.values())
