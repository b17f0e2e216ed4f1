"""slurm.conf, gres.conf and cgroup.conf."""

import argparse
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuready.collector.encoding import without_bom
from gpuready.errors import Malformed
from gpuready.text.host_names import expand_host_names

_PAIR = re.compile(r'\s*([\w.-]+)\s*[-+]?=\s*(?:"([^"]*)"|(\S*))')
_SUFFIXES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}


@dataclass(frozen=True)
class Line:
    values: dict[str, str]
    """By key in lower case. An Include line has the one key `include`."""
    path: str
    number: int
    _expanded: dict[str, list[str]] = field(default_factory=dict, compare=False, repr=False)

    @property
    def where(self) -> str:
        return f"{self.path}:{self.number}"

    def names(self, key: str) -> list[str]:
        """A list with ranges, as in gpu[01-08] or /dev/nvidia[0-3]."""
        if key not in self._expanded:
            try:
                self._expanded[key] = expand_host_names(self.values.get(key, ""))
            except ValueError as error:
                raise Malformed(self.path, f"{key}: {error}", self.number) from error
        return self._expanded[key]


@functools.lru_cache(maxsize=64)
def parse_config(text: str, path: str) -> list[Line]:
    """Every node has the same files, which name every node. So they share the result."""
    lines: list[Line] = []
    pieces: list[str] = []
    for number, raw in enumerate([*without_bom(text).split("\n"), ""], 1):
        piece = re.split(r"(?<!\\)#", raw)[0].rstrip()
        pieces.append(piece.removesuffix("\\"))
        if not piece.endswith("\\"):
            first, logical = number - len(pieces) + 1, "".join(pieces).strip()
            lines += [Line(_values(logical, path, first), path, first)] if logical else []
            pieces = []
    return lines


def gpu_counts(line: Line) -> dict[str, int]:
    """A node's `Gres=gpu:a100:4,gpu:2`, by type. The type may be empty."""
    counts: dict[str, int] = {}
    for item in re.sub(r"\([^)]*\)", "", line.values.get("gres", "")).split(","):
        name, *parts = item.replace(":no_consume", "").split(":")
        if name == "gpu":
            number = re.fullmatch(r"(\d{1,9})([kmg]?)", parts[-1].lower()) if parts else None
            kind = parts[0] if len(parts) > bool(number) else ""
            count = int(number[1]) * _SUFFIXES[number[2]] if number else 1
            counts[kind] = counts.get(kind, 0) + count
    return counts


def count_of(node: Line, key: str) -> int:
    """Each of a node's counts is 1 unless it is given."""
    text = node.values.get(key, "")
    return (int(text) if text.isdecimal() and len(text) < 20 else 1) or 1


def cpu_spans(text: str) -> list[range]:
    """A list such as 0-15,32-47, as Slurm and the kernel write it. Empty for anything else."""
    found = [re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", each) for each in text.strip().split(",")]
    spans = [range(int(each[1]), int(each[2] or each[1]) + 1) for each in found if each]
    return spans if len(spans) == len(found) else []


def size_of(spans: Sequence[range]) -> int:
    return sum(map(len, spans))


def parse_slurmd_options(words: Sequence[str]) -> argparse.Namespace:
    """Those that say which files slurmd reads, and which node it is."""
    try:
        return _options().parse_known_args(words)[0]
    except argparse.ArgumentError as error:
        raise Malformed("slurmd's command line", str(error)) from None


@functools.cache
def _options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-f", dest="file")
    parser.add_argument("-N", dest="node_name")
    parser.add_argument("-Z", dest="is_dynamic", action="store_true")
    parser.add_argument("-F", dest="future", nargs="?", const="any")
    parser.add_argument("--conf", default="")
    parser.add_argument("--conf-server")
    # Known, so that they can be written together with the others, as in -DZ.
    parser.add_argument(*(f"-{letter}" for letter in "bcDMsv"), action="count")
    return parser


def _values(line: str, path: str, number: int) -> dict[str, str]:
    if included := re.fullmatch(r"(?i)include\s+(\S+)", line):
        return {"include": included[1]}
    values = {}
    position = 0
    while position < len(line):
        pair = _PAIR.match(line, position)
        if pair is None:
            word = line[position:].split()[0][:40]
            raise Malformed(path, f"expected Key=value, found {word!r}", number)
        values[pair[1].lower()] = pair[2] or pair[3] or ""
        position = pair.end()
    return values
