"""What a package manager can install, and what it would do."""

import re
from dataclasses import dataclass
from typing import NamedTuple


class Offer(NamedTuple):
    name: str
    version: str
    origin: str
    """apt's URL, or dnf's repository id."""
    priority: int = 500
    """Under the host's own apt preferences."""
    is_transitional: bool = False
    """It is empty, and only leads to a package of another name."""
    is_installed: bool = False
    """At this version or another. Only apt says."""


@dataclass(frozen=True)
class Move:
    """One package in a simulated transaction."""

    name: str
    old: str | None
    """None if it is not installed."""
    new: str | None
    """None if it would be removed."""
    download_bytes: int = 0
    unpacked_bytes: int = 0
    stands_in_for: frozenset[str] = frozenset()
    """The names that the new version provides, replaces or obsoletes."""
    needed: frozenset[str] = frozenset()
    """The names that the old version depends on. Known only of the driver's packages."""


def parse_needs(text: str) -> dict[str, frozenset[str]]:
    """Lines of `needs NAME RELATIONS`, as the scripts have dpkg and rpm print them."""
    rows = re.findall(r"(?m)^needs (\S+)(.*)", text)
    return {name: relation_names(relations) for name, relations in rows}


def relation_names(relations: str) -> frozenset[str]:
    """Without the versions and architectures, which come in brackets."""
    return frozenset(re.findall(r"[^\s,|]+", re.sub(r"\([^)]*\)", " ", relations)))
