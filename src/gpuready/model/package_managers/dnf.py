"""dnf's repositories, version locks, module stream and automatic updates."""

import contextlib
import fnmatch
import re
from typing import NamedTuple

from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.parsers.dnf import is_true, parse_ini, parse_locks

CONFIG = "/etc/dnf/dnf.conf"
STREAM_FILE = "/etc/dnf/modules.d/nvidia-driver.module"
LOCK_PLUGIN = "/etc/dnf/plugins/versionlock.conf"
LOCK_LIST = "/etc/dnf/plugins/versionlock.list"


class Repository(NamedTuple):
    path: str
    id: str
    urls: tuple[str, ...]
    keys: tuple[str, ...]
    """The key files that it needs; none if it checks no signatures."""


@derived
def sections(host: Snapshot, path: str) -> dict[str, dict[str, str]]:
    return parse_ini(host.text(path) or "", path)


def repository_files(host: Snapshot) -> list[str]:
    return host.glob("/etc/yum.repos.d/*.repo")


def repositories(host: Snapshot, path: str) -> list[Repository]:
    """Those that a file enables."""
    checked = _section(host, CONFIG, "main").get("gpgcheck", "0")
    return [
        Repository(
            path,
            name,
            _items(keys.get("baseurl", "")),
            tuple(
                key.removeprefix("file://")
                for key in _items(keys.get("gpgkey", ""))
                if key.startswith("file:///") and is_true(keys.get("gpgcheck", checked))
            ),
        )
        for name, keys in sections(host, path).items()
        if is_true(keys.get("enabled", "1"))
    ]


def is_locked(host: Snapshot, name: str, version: str) -> bool:
    """Whether `dnf upgrade` must leave it alone. A lock on a whole branch lets it move."""
    version = version.rpartition(":")[2]
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in _excluded(host)) or any(
        version.partition("-")[0] in lock and fnmatch.fnmatchcase(f"{name}-{version}{tail}", lock)
        for lock in _locks(host)
        for tail in ("", f".{host.machine or 'x86_64'}")
    )


def lock_obstacle(host: Snapshot) -> str | None:
    """The setting that makes dnf ignore LOCK_LIST."""
    plugin = _section(host, LOCK_PLUGIN, "main")
    if not is_true(plugin.get("enabled", "1")):
        return f"{LOCK_PLUGIN} turns the plugin off"
    if plugin.get("locklist", LOCK_LIST) != LOCK_LIST:
        return f"{LOCK_PLUGIN} names another list than {LOCK_LIST}"
    if not is_true(_section(host, CONFIG, "main").get("plugins", "1")):
        return f"{CONFIG} turns all plugins off"
    return None


def known_repositories(host: Snapshot) -> dict[str, bool]:
    """Whether each is enabled, by id. dnf skips a file that it cannot read."""
    known = {}
    for path in repository_files(host):
        with contextlib.suppress(Malformed):
            for name, keys in sections(host, path).items():
                known[name] = is_true(keys.get("enabled", "1"))
    return known


def driver_stream(host: Snapshot) -> str | None:
    module = _section(host, STREAM_FILE, "nvidia-driver")
    return module.get("stream") if module.get("state") == "enabled" else None


def automatic_updates(host: Snapshot) -> str | None:
    """The enabled timer that installs updates, if there is one."""
    applies = _section(host, "/etc/dnf/automatic.conf", "commands").get("apply_updates", "no")
    timers = ["dnf-automatic-install.timer"] + ["dnf-automatic.timer"] * is_true(applies)
    folder = "/etc/systemd/system/timers.target.wants"
    return next((timer for timer in timers if host.entry(f"{folder}/{timer}")), None)


@derived
def _excluded(host: Snapshot) -> tuple[str, ...]:
    main = _section(host, CONFIG, "main")
    return _items(f"{main.get('exclude', '')} {main.get('excludepkgs', '')}")


@derived
def _locks(host: Snapshot) -> list[str]:
    # A sparse tree may have the list alone.
    if lock_obstacle(host) or (host.live and not host.exists(LOCK_PLUGIN)):
        return []
    return parse_locks(host.text(LOCK_LIST) or "")


def _section(host: Snapshot, path: str, name: str) -> dict[str, str]:
    """Empty if the file does not parse, which must not hide the list of packages."""
    with contextlib.suppress(Malformed):
        return sections(host, path).get(name, {})
    return {}


def _items(value: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,]+", value))
