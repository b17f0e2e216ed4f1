"""Host names and their ranges, as in gpu[01-08]."""

import math
import re
from collections.abc import Iterable

MAX_HOSTS = 100_000
MAX_MENTIONS = 10 * MAX_HOSTS
"""For a file's ranges together, in which a host counts each time that it is named."""
_IPV4 = re.compile(r"((?:\d+\.){3})(\d{1,3})()", re.ASCII)
_NUMBERED = re.compile(r"([\w-]*?)(?<!\d)(\d{1,18})([A-Za-z_-]*(?:\.[\w.-]*)?)", re.ASCII)
_BRACKETED_IPV6 = re.compile(r"(?:^|@)\[[0-9a-fA-F]*:[0-9a-fA-F]*:[\w:.%]*\]")


def split_host_list(text: str) -> list[str]:
    """At the commas and spaces that are outside brackets."""
    return re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", text)


def expand_host_names(text: str) -> list[str]:
    """`gpu[01-02],@local` gives gpu01, gpu02 and @local. Raises ValueError."""
    names: list[str] = []
    for item in split_host_list(text):
        # pyinfra's connectors, such as @local, are not ClusterShell's groups.
        if item.startswith("@") or not re.search(r"[\[\]]", _BRACKETED_IPV6.sub("", item)):
            names.append(item)
            continue
        if len(names) + _size(item) > MAX_HOSTS:
            raise ValueError(f"'{item}' names more than {MAX_HOSTS} hosts")
        names += _expanded(item)
    return list(dict.fromkeys(names))


def count_host_names(text: str) -> int:
    """At most this many, worked out without expanding anything."""
    return sum(max(_size(_BRACKETED_IPV6.sub("", item)), 1) for item in split_host_list(text))


def fold_host_names(names: Iterable[str]) -> str:
    """On one number of each name: folding on several takes ClusterShell quadratic time."""
    numbers: dict[tuple[str, str], list[str]] = {}
    others: list[str] = []
    for name in names:
        if parts := _IPV4.fullmatch(name) or _NUMBERED.fullmatch(name):
            numbers.setdefault((parts[1], parts[3]), []).append(parts[2])
        else:
            others.append(name)
    folded = (f"{head}{_folded(each)}{tail}" for (head, tail), each in numbers.items())
    return ",".join([*folded, *others])


def _expanded(item: str) -> list[str]:
    # Late: a run on one host needs no ClusterShell.
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    try:
        return list(NodeSet(item.replace(" ", ""), resolver=RESOLVER_NOGROUP))
    except NodeSetException as error:
        raise ValueError(f"'{item}' is not a host range such as gpu[01-08]: {error}") from None


def _folded(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    from ClusterShell.RangeSet import RangeSet

    return f"[{RangeSet.fromlist(numbers)}]"


def _size(pattern: str) -> int:
    return math.prod(
        sum(
            abs(int(last or first) - int(first)) + 1
            for first, last in re.findall(r"(\d{1,99})(?:\s*-\s*(\d{1,99}))?", ranges)
        )
        for ranges in re.findall(r"\[([^\]]*)\]", pattern)
    )
