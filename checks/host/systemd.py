"""The engines' units and their drop-ins: on disk, not overridden, and loaded."""

import glob
import posixpath
import re
import shlex
from collections.abc import Iterator

from gpuready.checks.common.wording import as_seen, edit_command
from gpuready.collector.engine_table import DAEMON_UNITS
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, unknown, warned
from gpuready.model import absence
from gpuready.model.host.boot_units import awaits_first_boot
from gpuready.model.host.pending import DAEMON_RELOAD, PENDING_FOLDER
from gpuready.model.host.units import UnitFiles, live_unit, unit_files
from gpuready.policy.host import HostPolicy
from gpuready.wanted import units as wanted

_UNITS = (*DAEMON_UNITS, "kubelet.service")
_RELOAD = "systemctl daemon-reload  # can take GPUs from containers that got them by the hook"


@check(
    id="systemd.units-valid",
    severity="critical",
    why="systemd refuses to start a service with two ExecStart= lines or without an"
    " EnvironmentFile= that it needs, and passes over a drop-in with the wrong suffix.",
    fix="Correct the drop-in, then: systemctl daemon-reload",
)
def units_valid(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """systemd would start each engine's unit, and reads all its drop-ins."""
    for files in (unit_files(host, unit) for unit in _UNITS):
        if files.masked or not files.settings or (absence.is_whole(host) and not files.fragment):
            continue
        yield passed("the engines' units are valid")
        yield from _start_commands(files)
        if absence.is_whole(host) and not files.assignments("Service", "ExecStart"):
            yield failed(f"{files.fragment} has no ExecStart=", f"systemctl cat {files.name}")
        needed = files.values("Service", "EnvironmentFile")
        for each in files.assignments("Service", "EnvironmentFile"):
            is_plain_path = each.value.startswith("/") and not set(each.value) & set("%*?[ ")
            if each.value in needed and is_plain_path and absence.lacks_path(host, each.value):
                if writer := awaits_first_boot(host):
                    yield unknown(
                        f"{each.value} is not there until {writer} has run at the first boot"
                    )
                    continue
                yield failed(
                    f"{each.path}:{each.line}: EnvironmentFile={each.value} is not there",
                    f"install -D -m 644 /dev/null {shlex.quote(each.value)}",
                )
        yield from _misnamed_drop_ins(host, files.name)


@check(
    id="systemd.engine-order",
    severity="high",
    why="An engine that starts before the driver's units restarts its containers without their"
    " device nodes or CDI spec. An order that forms a cycle makes systemd drop a unit at boot.",
    fix="gpuready apply",
    requires=["docker.installed", "containerd.installed"],
)
def engine_order(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The engines start after the driver's units."""
    for files in (unit_files(host, unit) for unit in _UNITS):
        yield from _cycles(host, files)
    for unit, wanted_after in wanted.engine_order(host, policy).items():
        files = unit_files(host, unit)
        # systemd loads nothing for a masked unit.
        if files.masked or not (files.fragment or files.drop_ins):
            continue
        after = files.effective("Unit", "After")
        if lacking := [name for name in wanted_after if name not in after]:
            path = wanted.drop_in_path(unit, wanted.ORDER_FILE)
            yield failed(f"{unit} lacks After={' '.join(lacking)}, which belongs in {path}")
            continue
        yield passed("the engines start after the driver's units")
        live = live_unit(host, unit) if host.live else None
        if live and not set(wanted_after) <= set(live["After"].split()):
            yield _not_loaded(host, f"systemd has not loaded the After= that {unit} has on disk")


@check(
    id="systemd.drop-ins",
    severity="high",
    judges=["systemd.drop_ins"],
    why="A drop-in counts only if no later one overrides it, and only once systemd has read it.",
    fix="gpuready apply",
)
def drop_ins(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The policy's drop-in settings are in effect."""
    for unit, drop_in in policy.systemd.drop_ins.items():
        files = unit_files(host, unit)
        unmet = [
            verdict
            for section, settings in drop_in.items()
            for key, values in settings.items()
            for verdict in _unmet(host, files, section, key, values)
        ]
        seen = [
            as_seen(f"{unit}: {key}", " ".join(files.values(section, key)))
            for section, settings in drop_in.items()
            for key in settings
        ]
        yield from unmet or [passed("the policy's drop-ins are in effect", seen)]
        if unmet or files.masked or not host.live:
            continue
        live = live_unit(host, unit)
        givers = {each.path for each in files.settings if each.key in drop_in.get(each.section, ())}
        if live is None:
            if not files.fragment:
                yield warned(f"there is no {unit} for its drop-in to apply to", "Install the unit.")
        elif unloaded := _file_names(givers - {files.fragment}) - _file_names(
            set(live["DropInPaths"].split())
        ):
            yield _not_loaded(
                host, f"systemd has not loaded {unit}'s {', '.join(sorted(unloaded))}"
            )
        elif live["NeedDaemonReload"] == "yes":
            # Any change to any of its files sets this, and so does enabling another unit.
            yield warned(f"{unit} has changed on disk since systemd loaded it", _RELOAD)


def _misnamed_drop_ins(host: Snapshot, unit: str) -> Iterator[Verdict]:
    paths = host.glob(f"/etc/systemd/system/{glob.escape(unit)}.d/*")
    for path in paths:
        name, suffix = posixpath.splitext(path)
        # Other suffixes are backups, and so is a file beside the drop-in of its name.
        is_meant = suffix.lower() in ("", ".cfg", ".service", ".txt", ".conf")
        if is_meant and f"{name}.conf" not in paths:
            rename = f"mv {shlex.quote(path)} {shlex.quote(name + '.conf')}"
            yield warned(f"{path} is not read: a drop-in's name ends in .conf", rename)


def _start_commands(files: UnitFiles) -> Iterator[Verdict]:
    assigned = files.assignments("Service", "ExecStart")
    count = len(files.values("Service", "ExecStart"))
    # A sparse tree may lack the vendor's unit, which has one.
    if not files.fragment and all(each.value for each in assigned):
        count += 1
    if count > 1 and files.effective("Service", "Type") != ["oneshot"]:
        last = assigned[-1]
        yield failed(
            f"{last.path}:{last.line}: a second ExecStart=, so {files.name} does not start;"
            " an empty ExecStart= must come before it",
            edit_command(last.path),
        )
    elif assigned and not count:
        last = assigned[-1]
        yield failed(
            f"{last.path}:{last.line}: ExecStart= is emptied and not set again",
            edit_command(last.path),
        )


def _cycles(host: Snapshot, engine: UnitFiles) -> Iterator[Verdict]:
    for setting in engine.assignments("Unit", "After") if engine.enabled else ():
        for unit in (name for name in setting.value.split() if name in wanted.DRIVER_UNITS):
            first = unit_files(host, unit)
            later = {"multi-user.target", engine.name} & set(first.effective("Unit", "After"))
            if first.enabled and later:
                yield failed(
                    f"{setting.path}:{setting.line}: {engine.name} starts after {unit}, which"
                    f" starts after {min(later)}; systemd breaks that cycle by dropping a unit",
                    f"{edit_command(setting.path)}  # take {unit} out; or: gpuready apply",
                )


def _unmet(
    host: Snapshot, files: UnitFiles, section: str, key: str, values: tuple[str, ...]
) -> Iterator[Verdict]:
    masked = wanted.as_in_snapshot(key, values)
    asked = f"the policy wants {' '.join(filter(None, wanted.shown(key, values))) or 'it empty'}"
    place = wanted.overriding_place(host, files, section, key, values)
    fix = edit_command(re.sub(r":\d+$", "", place)) if place else ""
    assigned = wanted.assignments(files, section, key, values)
    if wanted.holds(key, [each.value for each in assigned], masked):
        if place:
            yield failed(f"{files.name}: {asked} in {key}, and {place} overrides it", fix)
        return
    found = " ".join(files.effective(section, key)) or "not set"
    problem = f"{files.name}: [{section}] {key} is {found}; {asked}"
    if place:
        yield failed(f"{problem}, and {place} overrides it", fix)
    else:
        yield failed(f"{problem} in {wanted.drop_in_path(files.name, wanted.POLICY_FILE)}")


def _not_loaded(host: Snapshot, problem: str) -> Verdict:
    if host.exists(f"{PENDING_FOLDER}/{DAEMON_RELOAD}"):
        return failed(f"{problem}: a deploy deferred the reload", "gpuready apply --restart")
    return failed(problem, _RELOAD)


def _file_names(paths: set[str]) -> set[str]:
    """systemd may show /lib/... for what was read as /usr/lib/..."""
    return {posixpath.basename(path) for path in paths}
