"""Makes services run with their files as they now are, by the gentlest means that works."""

import shlex
import time
from collections.abc import Iterator

from gpuready.collector.engine_table import DAEMON_UNITS
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.cluster.pod_runtimes import running_containers
from gpuready.model.engines import docker
from gpuready.model.host.pending import PENDING_FOLDER, noted_units, pending_changes
from gpuready.model.host.system import runs_systemd
from gpuready.model.host.units import live_unit
from gpuready.operations import files, units
from gpuready.operations.guards import protect_containers
from gpuready.runner.agenda import Service, Shortfall
from gpuready.runner.consent import RESTART_ADVICE
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change
from gpuready.text.escaping import counted

CONFIRM_SECONDS = 30
_CONTAINERD_TASKS = "/run/containerd/io.containerd.runtime.v2.task/*/*/init.pid"
# containerd first: restarting it can restart Docker too.
_CONTAINERD_AND_DOCKER = ("containerd.service", "docker.service")
_LAST = dict.fromkeys((*_CONTAINERD_AND_DOCKER, *DAEMON_UNITS, "kubelet.service", "slurmd.service"))
# `systemctl status` quotes each command of the unit, with any secret in it.
STATUS_WITHOUT_ARGUMENTS = (
    r"/^ *(Loaded|Active):|could not be found/p;"
    r" s/^ *Process: [0-9]+ (Exec[A-Za-z]+=[^ ]*).* (\(code=.*)/\1 \2/p"
)


def brought_up_to_date(context: Context, *, will_reboot: bool) -> Iterator[Change]:
    if not runs_systemd(context.snapshot):
        return
    for unit in noted_units(context.snapshot):
        context.agenda.service(unit)
    stale = [
        unit
        for unit in {*context.agenda.services, *context.policy.unit_names}
        if "@." not in unit
        and (live := live_unit(context.snapshot, unit))
        and live["NeedDaemonReload"] == "yes"
    ]
    if stale or units.needs_daemon_reload(context):
        protect_containers(context, "a changed unit file")
        yield Change("reload systemd", lambda: units.daemon_reload(context), self_contained=True)
    first = [unit for unit in context.agenda.services if unit not in _LAST]
    for unit in first + [unit for unit in _LAST if unit in context.agenda.services]:
        yield from _up_to_date(context, unit, will_reboot)


def _up_to_date(context: Context, unit: str, will_reboot: bool) -> Iterator[Change]:
    service, host = context.agenda.services[unit], context.snapshot
    live = live_unit(host, unit)
    if live is None or not live.is_active:
        if not service.should_run(host):
            return
        work = service.work(context.recent()) if service.work else None
        if context.may_disrupt(work) or will_reboot:
            yield _change(context, unit, "start", [], work)
        else:
            context.defer(f"{unit} is not started, because {work}. {RESTART_ADVICE}")
        return

    restart_for = _reasons(context, unit, "restart", service.restart_for, service.cured_by_restart)
    if restart_for:
        # Containers may have started since the last look.
        work = _workload(context.recent(), unit, service)
        if context.may_disrupt(work) or will_reboot:
            yield _change(context, unit, "restart", restart_for, work)
            return
        context.defer(
            f"{unit} needs a restart ({'; '.join(restart_for)}), but {work}. {RESTART_ADVICE}"
        )
    if reload_for := _reasons(context, unit, "reload", service.reload_for, service.cured_by_reload):
        yield _change(context, unit, "reload", reload_for)


def _reasons(
    context: Context, unit: str, action: str, known: list[str], shortfall: Shortfall
) -> list[str]:
    noted = pending_changes(context.snapshot, unit)
    changed = [f"{each.path} changed" for each in noted if each.action == action]
    return list(dict.fromkeys([*known, *changed])) or shortfall(context.snapshot)


def _workload(host: Snapshot, unit: str, service: Service) -> str | None:
    """What a restart could disturb. What cannot be counted is taken to be there."""
    if service.restart_is_harmless:
        return None
    if service.work:
        return service.work(host)
    try:
        count = _container_count(host, unit)
    except Unknown as error:
        return f"its containers could not be counted ({error})"
    if count is None:
        return "it may be in use"
    return f"it has {counted(count, 'running container')}" if count else None


def _container_count(host: Snapshot, unit: str) -> int | None:
    if unit not in _CONTAINERD_AND_DOCKER:
        return running_containers(host, unit)
    info = docker.docker_info(host) or {}
    count: int = info.get("ContainersRunning", 0) + info.get("ContainersPaused", 0)
    return max(count, len(host.glob(_CONTAINERD_TASKS))) if unit == "containerd.service" else count


def _change(
    context: Context, unit: str, verb: str, reasons: list[str], work: str | None = None
) -> Change:
    summary = f"{verb} {unit}" + (f" ({'; '.join(reasons)})" if reasons else "")
    return Change(
        f"{summary}, although {work}" if work else summary,
        lambda: _apply_or_restore(context, unit, verb),
        disruptive=bool(work),
        self_contained=True,
    )


def _apply_or_restore(context: Context, unit: str, verb: str) -> None:
    note = shlex.quote(f"{PENDING_FOLDER}/{unit}")
    try:
        _systemctl(context, unit, verb)
        _confirm(context, unit, verb)
    except Stop as failure:
        raise Stop(f"{failure}{_restore(context, unit, verb)}") from None
    # After a reload, a restart may still be owed.
    forget = f"[ ! -e {note} ] || sed -i '/^reload /d' {note}\ngrep -qs '^restart ' {note} || "
    context.run(f"{forget if verb == 'reload' else ''}rm -f {note}", purpose="clear the note")


def _systemctl(context: Context, unit: str, verb: str) -> None:
    name = shlex.quote(unit)
    # Earlier failures count against the unit's start limit.
    script = (
        f"systemctl reset-failed -- {name} 2>/dev/null || true\n"
        f"systemctl {verb} -- {name} 2>/dev/null && exit\n"
        f"journalctl --quiet --no-pager --output cat --lines 12 --unit {name} | cut -c -300 |"
        f" grep -vF {name} || systemctl status --lines 0 -- {name} |"
        f" sed -nE {shlex.quote(STATUS_WITHOUT_ARGUMENTS)}\nexit 1"
    )
    context.run(script, purpose=f"{verb} {unit}")


def _confirm(context: Context, unit: str, verb: str) -> None:
    """A reload is asynchronous, and systemctl succeeds even if the daemon rejects it."""
    service = context.agenda.services[unit]
    deadline = time.monotonic() + CONFIRM_SECONDS
    while True:
        host = context.look_again()
        try:
            live = live_unit(host, unit)
            lacks = service.cured_by_reload(host)
            lacks += [] if verb == "reload" else service.cured_by_restart(host)
            if live is None or not live.is_active:
                lacks = ["it is not running"]
        except Unknown as error:
            lacks = [str(error)]
        if not lacks:
            return
        if time.monotonic() > deadline:
            raise Stop(f"after the {verb} of {unit}: {'; '.join(lacks)}")
        time.sleep(2)


def _restore(context: Context, unit: str, verb: str) -> str:
    """Puts the service's files back, and says how that went."""
    restored = files.restore(context, unit)
    if not restored:
        return ""
    said = f". Restored {', '.join(restored)}"
    try:
        if any(path.startswith(files.UNIT_FOLDER) for path in restored):
            units.daemon_reload(context)
        _systemctl(context, unit, "reload" if verb == "reload" else "restart")
    except Stop as failure:
        return f"{said}, but {failure}"
    return f"{said}, and {unit} runs as before"
