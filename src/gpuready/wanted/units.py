"""The systemd drop-ins that a host should have."""

import functools
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuready.collector.engine_table import ENGINES, STARTING_UNITS, Engine
from gpuready.collector.redact import MASK, redact
from gpuready.collector.reduction import units as reduction
from gpuready.collector.reduction.withholding import Withhold
from gpuready.collector.topics.mig import MIG_SERVICE
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.engines import bundled
from gpuready.model.host.units import UnitFiles, unit_files
from gpuready.parsers.systemd import Setting, effective_values, parse_environment_file
from gpuready.policy.host import HostPolicy
from gpuready.policy.system import DropIn
from gpuready.text.withheld import recognised

ORDER_FILE, POLICY_FILE = "50-gpuready-order.conf", "60-gpuready.conf"
DRIVER_UNITS = (
    "gpuready-devices.service",
    "nvidia-persistenced.service",
    "nvidia-fabricmanager.service",
    "nvidia-cdi-refresh.service",
)


def drop_ins(host: Snapshot, policy: HostPolicy) -> dict[str, DropIn]:
    """By path: the engines' order, then what the policy declares."""
    wanted: dict[str, DropIn] = {
        drop_in_path(unit, ORDER_FILE): {"Unit": {"After": (" ".join(after),)}}
        for unit, after in engine_order(host, policy).items()
    }
    for unit, drop_in in policy.systemd.drop_ins.items():
        wanted[drop_in_path(unit, POLICY_FILE)] = drop_in
    return wanted


def overridden(host: Snapshot, policy: HostPolicy) -> Iterator[str]:
    """The policy's settings that would have no effect in our drop-in, each with what wins."""
    for unit, drop_in in policy.systemd.drop_ins.items():
        files = unit_files(host, unit)
        for section, settings in drop_in.items():
            for key, values in settings.items():
                if place := overriding_place(host, files, section, key, values):
                    yield f"{place} overrides the policy's {key} for {unit}"


def overriding_place(
    host: Snapshot, files: UnitFiles, section: str, key: str, values: tuple[str, ...]
) -> str | None:
    """The file, and in a drop-in the line, that wins over these values in our own drop-in."""
    ours = as_in_snapshot(key, values)
    later = [
        each
        for each in assignments(files, section, key, values)
        if each.path in files.drop_ins and posixpath.basename(each.path) > POLICY_FILE
    ]
    if not holds(key, [*ours, *(each.value for each in later)], ours):
        clashing = [each for each in later if not holds(key, [*ours, each.value], ours)]
        culprit = (clashing or later)[-1]
        return f"{culprit.path}:{culprit.line}"
    is_environment = (section, key) == ("Service", "Environment")
    return _overriding_environment_file(host, files, values) if is_environment else None


def assignments(files: UnitFiles, section: str, key: str, values: tuple[str, ...]) -> list[Setting]:
    """The host's. What was withheld and is in `values` reads as `as_in_snapshot` gives it."""
    withhold, found = _withheld(key, values), files.assignments(section, key)
    if not withhold.values:
        return found
    known = as_in_snapshot(key, (recognised(each.value, withhold.values) for each in found))
    return [replace(each, value=value) for each, value in zip(found, known, strict=True)]


def shown(key: str, values: Iterable[str]) -> list[str]:
    """A policy's commands and variables can hold secrets too."""
    is_free_text = key.startswith(("Exec", "Environment", "SetCredential"))
    return [reduction.value(key, each, Withhold()) if is_free_text else each for each in values]


def as_in_snapshot(key: str, values: Iterable[str]) -> list[str]:
    return [redact(f"{key}={value}").partition("=")[2] for value in values]


def holds(key: str, assigned: list[str], values: list[str]) -> bool:
    """Values are in effect if assigning them once more, last of all, would change nothing."""
    return set(effective_values(key, assigned)) == set(effective_values(key, [*assigned, *values]))


@functools.lru_cache(maxsize=256)
def _withheld(key: str, values: tuple[str, ...]) -> Withhold:
    withhold = Withhold()
    for value in values:
        reduction.value(key, value, withhold)
    return withhold


def _overriding_environment_file(
    host: Snapshot, files: UnitFiles, values: tuple[str, ...]
) -> str | None:
    """An EnvironmentFile= wins over every Environment=, wherever either stands."""
    wanted = [word.partition("=") for word in effective_values("Environment", values)]
    withheld = _withheld("Environment", values).values
    for named in files.values("Service", "EnvironmentFile"):
        for path in host.seen(posixpath.normpath(named.removeprefix("-"))):
            found = parse_environment_file(host.text(path) or "")
            for name, _, value in wanted:
                if recognised(found.get(name, value), withheld) not in (value, redact(value), MASK):
                    return path
    return None


def unit_path(unit: str) -> str:
    return f"/etc/systemd/system/{unit}"


def drop_in_path(unit: str, name: str) -> str:
    return f"{unit_path(unit)}.d/{name}"


def engine_order(host: Snapshot, policy: HostPolicy) -> dict[str, list[str]]:
    """The units that each engine named in the policy should start after."""
    if policy.managed_driver is None:
        return {}
    engines = engine_units(host, policy)
    after = can_precede(host, DRIVER_UNITS, STARTING_UNITS)
    return dict.fromkeys(engines, after + [MIG_SERVICE] * (policy.mig is not None))


def can_precede(host: Snapshot, units: Iterable[str], followers: Iterable[str]) -> list[str]:
    """Waiting for one of the others would be a cycle, which systemd breaks by dropping a unit."""
    too_late = {"multi-user.target", "graphical.target", *followers}
    return [
        unit
        for unit in units
        if too_late.isdisjoint(unit_files(host, unit).effective("Unit", "After"))
    ]


def engine_units(host: Snapshot, policy: HostPolicy) -> list[str]:
    """The units that start the containers of the policy's engines at boot."""
    return [unit for name in policy.engines.named for unit in _units_of(host, ENGINES[name])]


def _units_of(host: Snapshot, engine: Engine) -> list[str]:
    if engine.bundled_config:
        return bundled.installed_units(host, engine.name)
    return [*engine.daemon_units[:1], *engine.boot_units]
