"""apt's sources and settings, from the files that apt itself would read."""

import contextlib
import posixpath
import re
from collections.abc import Collection

from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.parsers.apt import Source as Source
from gpuready.parsers.apt import parse_config, parse_sources

_READ_BY_APT = re.compile(r"[\w:-][\w.:-]*", re.ASCII)
# A host's pattern with a repeated group, or with many repeats, could keep the audit busy for ever.
_MAY_BACKTRACK = re.compile(r"\)[*+{]|^(?:[^*+{?]*[*+{?]){6}|^.{200}")


def source_files(host: Snapshot) -> list[str]:
    parts = host.glob("/etc/apt/sources.list.d/*.list")
    parts += host.glob("/etc/apt/sources.list.d/*.sources")
    return ["/etc/apt/sources.list", *sorted(filter(_is_read, parts))]


@derived
def sources(host: Snapshot) -> list[Source]:
    """The enabled sources of binary packages. Raises Malformed for a file that stops apt."""
    every = (source for path in source_files(host) for source in sources_in(host, path))
    return [source for source in every if source.type == "deb"]


@derived
def sources_in(host: Snapshot, path: str) -> list[Source]:
    return parse_sources(host.text(path) or "", path)


def readable_sources(host: Snapshot) -> list[Source]:
    try:
        return sources(host)
    except Malformed:
        return []


@derived
def settings(host: Snapshot) -> dict[str, list[str]]:
    """By lower-case name, as `apt-config dump` has them: a list's name ends in `::`."""
    parts = [
        path
        for path in filter(_is_read, host.glob("/etc/apt/apt.conf.d/*"))
        if posixpath.splitext(path)[1] in ("", ".conf") and host.files[path].kind == "file"
    ]
    values: dict[str, list[str]] = {}
    for path in (*parts, "/etc/apt/apt.conf"):
        parse_config(host.text(path) or "", values)
    return values


def upgrades_unattended(host: Snapshot, installed: Collection[str]) -> bool:
    def is_on(name: str, default: str) -> bool:
        return settings(host).get(f"apt::periodic::{name}", [default])[-1] != "0"

    masks = host.glob("/etc/systemd/system/apt-daily-upgrade.*")
    return (
        "unattended-upgrades" in installed
        and is_on("enable", "1")
        and is_on("unattended-upgrade", "0")
        and not any(host.files[path].link == "/dev/null" for path in masks)
    )


def unattended_origins(host: Snapshot) -> list[str]:
    return _unattended(host, "allowed-origins") + _unattended(host, "origins-pattern")


def is_blacklisted(host: Snapshot, package: str) -> bool:
    """Whether unattended-upgrades leaves it alone. Its patterns are anchored at the start."""
    for pattern in _unattended(host, "package-blacklist"):
        with contextlib.suppress(re.error, OverflowError):
            if not _MAY_BACKTRACK.search(pattern) and re.match(pattern, package):
                return True
    return False


def _unattended(host: Snapshot, name: str) -> list[str]:
    return settings(host).get(f"unattended-upgrade::{name}::", [])


def _is_read(path: str) -> bool:
    return bool(_READ_BY_APT.fullmatch(posixpath.basename(path)))
