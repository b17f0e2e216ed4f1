"""The resource limits that services and logins start with, and that daemons run with."""

import posixpath
from collections.abc import Container
from typing import NamedTuple

from gpuready.collector.topics.host_settings import LOGIN_LIMITS, MANAGER_DEFAULTS
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.host.units import live_unit, unit_files
from gpuready.parsers.limits import (
    UNLIMITED,
    Limit,
    parse_login_limits,
    parse_process_limit,
    parse_unit_limit,
)
from gpuready.parsers.systemd import parse_unit_file

_MIB = 1 << 20


class Resource(NamedTuple):
    title: str
    """Its row in /proc/PID/limits."""
    default: Limit
    """What systemd gives. Older releases give less."""
    login_unit: int
    """pam_limits counts sizes in KiB."""


RESOURCES = {
    "memlock": Resource("Max locked memory", Limit(8 * _MIB, 8 * _MIB), 1024),
    "nofile": Resource("Max open files", Limit(1024, 524288), 1),
    "stack": Resource("Max stack size", Limit(8 * _MIB, UNLIMITED), 1024),
}


def unit_key(name: str) -> str:
    return f"Limit{name.upper()}"


def unit_limit(
    host: Snapshot, unit: str, name: str, without: Container[str] = ()
) -> tuple[Limit, str]:
    """At the service's next start, and where that is said. `without` leaves files out."""
    key, found = unit_key(name), (RESOURCES[name].default, "systemd's default")
    defaults = (
        setting
        for pattern in MANAGER_DEFAULTS
        for path in host.glob(pattern)
        for setting in parse_unit_file(f"[Manager]\n{host.text(path)}", path)
        if setting.key == f"Default{key}"
    )
    for setting in (*defaults, *unit_files(host, unit).assignments("Service", key)):
        if setting.path not in without and (limit := parse_unit_limit(setting.value)):
            found = limit, setting.path
    return found


def login_limit(host: Snapshot, name: str, without: Container[str] = ()) -> Limit:
    """What a user gets who has no line of their own."""
    limit = RESOURCES[name].default
    for path, given in login_lines(host, name).items():
        limit = limit if path in without else limit._replace(**given)
    return limit


def login_lines(host: Snapshot, name: str) -> dict[str, dict[str, float]]:
    """The soft and the hard limit that each file gives, in the order in which they are read."""
    return {
        path: {
            kind: amount * RESOURCES[name].login_unit
            for kind, amount in parse_login_limits(host.text(path) or "", name).items()
        }
        for pattern in LOGIN_LIMITS
        for path in host.glob(pattern)
    }


def running_limit(host: Snapshot, unit: str, name: str) -> Limit | None:
    """None if the service is not running, or a tree does not show its process."""
    if host.live:
        live = live_unit(host, unit)
        folders = [f"/proc/{live['MainPID']}"] if live and live.is_active else []
    else:
        names = host.seen("/proc/*/comm")
        program = unit.removesuffix(".service")
        folders = [posixpath.dirname(p) for p in names if (host.text(p) or "").strip() == program]
    tables = [path for folder in folders for path in host.seen(f"{folder}/limits")]
    return (
        parse_process_limit(host.text(tables[0]) or "", RESOURCES[name].title) if tables else None
    )


def describe_amount(name: str, amount: float) -> str:
    if amount == UNLIMITED:
        return "unlimited"
    is_size = RESOURCES[name].login_unit > 1
    return f"{amount / _MIB:g} MiB" if is_size else str(amount)
