"""systemd's files: units, drop-ins and enablement. Nothing here starts or restarts a service."""

import shlex
from collections.abc import Callable, Iterator

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.host.pending import DAEMON_RELOAD, PENDING_FOLDER
from gpuready.model.host.units import unit_files
from gpuready.operations import files
from gpuready.operations.guards import protect_containers
from gpuready.parsers.systemd import parse_unit_file
from gpuready.policy.system import DropIn
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change, step
from gpuready.templates import render
from gpuready.wanted import units as wanted

_RELOAD_NOTE = f"{PENDING_FOLDER}/{DAEMON_RELOAD}"


@step
def drop_ins(context: Context) -> Iterator[Change]:
    """The engines start after the driver, and units have the policy's settings."""
    host = context.snapshot
    require_a_say(context)
    wanted_files: dict[str, DropIn | None] = dict(wanted.drop_ins(host, context.policy))
    # A policy that does not speak of drop-ins leaves those of an earlier one alone.
    if "drop_ins" in context.policy.systemd.model_fields_set:
        for path in host.seen(wanted.drop_in_path("*", wanted.POLICY_FILE)):
            wanted_files.setdefault(path, None)
    for path, sections in wanted_files.items():
        yield from drop_in(context, path, sections)


def require_a_say(context: Context) -> None:
    """A drop-in that another file overrides would restart its service to no effect."""
    if problem := next(wanted.overridden(context.snapshot, context.policy), None):
        raise Stop(f"{problem}; remove it there, or take it out of the policy")


def drop_in(context: Context, path: str, sections: DropIn | None) -> Iterator[Change]:
    """None removes it."""
    before = context.read(path)
    after = None if sections is None else render("drop-in.conf", sections=sections)
    unit = _unit_of(path)
    is_service = unit.endswith(".service") and "@." not in unit
    reader = files.Reader(unit) if is_service else None
    yield from unit_file(context, path, before, after, reader)


def unit_file(
    context: Context,
    path: str,
    before: str | None,
    after: str | None,
    reader: files.Reader | None = None,
) -> Iterator[Change]:
    """Any file under /etc/systemd/system, judged by systemd before it lands.

    Only a change to how a service's process runs calls for a restart of the `reader`.
    """
    if _unit_of(path).endswith(".service") and _service_settings(before) == _service_settings(
        after
    ):
        reader = None
    if before != after:
        # Whoever reloads next would apply it, so it is not even written.
        protect_containers(context, f"a change to {path}")
    name = path.removeprefix(f"{files.UNIT_FOLDER}/")
    validate = render("scripts/verify-unit.sh", name=name, unit=_unit_of(path))
    yield from files.replace(context, path, before, after, validate=validate, reader=reader)


def enabled(
    context: Context, unit: str, when: Callable[[Snapshot], bool] = lambda _: True
) -> Iterator[Change]:
    """The unit starts at boot, and the run's last step starts it now `when` it can run."""
    context.agenda.service(unit).should_run = when
    found = unit_files(context.snapshot, unit)
    if found.masked:
        raise Stop(f"{unit} is masked. If that is not on purpose: systemctl unmask {unit}")
    if found.enabled:
        return
    protect_containers(context, f"enabling {unit}")
    is_static = found.fragment and not found.values("Install", "WantedBy")
    verb = "add-wants multi-user.target" if is_static else "enable"
    yield _switched(context, unit, verb, "enable")


def disabled(context: Context, unit: str) -> Iterator[Change]:
    """The unit does not start at boot. It is not stopped."""
    context.agenda.service(unit)  # So that the snapshot has its files.
    if unit_files(context.snapshot, unit).enabled:
        protect_containers(context, f"disabling {unit}")
        yield _switched(context, unit, "disable", "disable")


def needs_daemon_reload(context: Context) -> bool:
    return context.agenda.daemon_reload or context.snapshot.exists(_RELOAD_NOTE)


def daemon_reload(context: Context) -> None:
    protect_containers(context, "a changed unit file", imminent=True)
    context.run(f"systemctl daemon-reload\nrm -f {_RELOAD_NOTE}", purpose="reload systemd")


def _switched(context: Context, unit: str, command: str, verb: str) -> Change:
    """The unit is listed in the run's record, for a rollback, and systemd is not yet reloaded."""
    context.agenda.daemon_reload = True
    name = shlex.quote(unit)

    def switch() -> None:
        # For a unit with an init script too, systemctl would call update-rc.d, which reloads.
        script = (
            f"echo {name} >>{context.backup_folder}/{verb}d\n"
            f"mkdir -p {PENDING_FOLDER}; touch {_RELOAD_NOTE}\n"
            f"SYSTEMCTL_SKIP_SYSV=1 systemctl --no-reload {command} {name}"
        )
        context.run(script, purpose=f"{verb} {unit}")

    return Change(f"{verb} {unit}", switch, self_contained=True)


def _unit_of(path: str) -> str:
    return path.split("/")[4].removesuffix(".d")


def _service_settings(text: str | None) -> list[tuple[str, str]]:
    settings = parse_unit_file(text or "", "")
    return [(each.key, each.value) for each in settings if each.section == "Service"]
