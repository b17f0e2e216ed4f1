"""Returns a host's files, packages and services to what they were before a recorded change."""

import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from gpuready import operations
from gpuready.model.host.system import runs_systemd
from gpuready.model.host.units import live_unit
from gpuready.operations import files, units
from gpuready.operations.declared import declared_in
from gpuready.operations.guards import protect_containers
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change
from gpuready.runner.undo import Rollback, Stage, Undo


@dataclass
class _Written:
    path: str
    backup: str | None
    """Where the old file is, or None if there was none."""
    digests: set[str] = field(default_factory=set)
    reader: files.Reader | None = None
    old: str | None = None


def changes(context: Context, rollback: Rollback) -> Iterator[Change]:
    # Judged before the packages move, whose scripts may touch the same files.
    everything = _written(context, rollback.backup_folders)
    written = [each for each in everything if _is_ours(context, each)]
    old_texts = {each.path: each.old for each in written}
    gone = {
        name
        for path, text in old_texts.items()
        if text is None and "/" not in (name := path.removeprefix(f"{files.UNIT_FOLDER}/"))
    }

    rollback = replace(rollback, paths=[each.path for each in everything], old_texts=old_texts)

    yield from _subjects_undone(rollback, Stage.FIRST)
    yield from _subjects_undone(rollback, Stage.PACKAGES)
    yield from _subjects_undone(rollback, Stage.BEFORE_FILES)
    enabled = _lines(context, rollback.backup_folders, "enabled")
    for unit in enabled:
        yield from units.disabled(context, unit)
    for unit in sorted(gone):
        yield from _stopped(context, unit)
    for each in reversed(written):
        yield from _restored(context, each, gone)
    for unit in _lines(context, rollback.backup_folders, "disabled"):
        if unit not in gone and unit not in enabled:
            yield from units.enabled(context, unit, when=lambda _: False)
    yield from _subjects_undone(rollback, Stage.LAST)
    for unit in rollback.running:
        # They may not start without the driver that a reboot brings back, and it starts them.
        context.agenda.service(unit).should_run = lambda host: (
            not (context.agenda.before_reboot or context.agenda.reboot_reasons(host))
        )


def _subjects_undone(rollback: Rollback, stage: Stage) -> Iterator[Change]:
    for each in declared_in(operations, Undo):
        if each.stage is stage:
            yield from each.changes(rollback.context, rollback)


def _lines(context: Context, folders: Sequence[str], name: str) -> list[str]:
    texts = (context.read(f"{folder}/{name}") or "" for folder in folders)
    return list(dict.fromkeys(line for text in texts for line in text.split("\n") if line))


def _written(context: Context, folders: Sequence[str]) -> list[_Written]:
    found: dict[str, _Written] = {}
    for folder in folders:
        created = _lines(context, [folder], "created")
        for line in _lines(context, [folder], "written"):
            if len(fields := line.split(" ", 3)) < 4:
                continue  # Cut short by a loss of power, so that write was never made.
            action, unit, digest, path = fields
            backup = None if path in created else f"{folder}/files{path}"
            each = found.setdefault(path, _Written(path, backup))
            each.digests.add(digest)
            if action == "restart" or (action == "reload" and not each.reader):
                each.reader = files.Reader(unit, "restart" if action == "restart" else "reload")
    for each in found.values():
        each.old = context.read(each.backup) if each.backup else None
        if each.backup and each.old is None:
            raise Stop(f"the backup of {each.path} is gone from {each.backup}")
    return list(found.values())


def _is_ours(context: Context, file: _Written) -> bool:
    now = context.read(file.path)
    if now == file.old or files.digest(now) in file.digests:
        return True
    before = f"Its old text is in {file.backup}" if file.backup else "It was not there before"
    context.leave(f"{file.path} has been edited since, and stays. {before}")
    return False


def _stopped(context: Context, unit: str) -> Iterator[Change]:
    """A unit whose file is to be removed. Stopping a slice would kill all that is in it."""
    if unit.endswith(".slice") or not runs_systemd(context.snapshot):
        return
    name = shlex.quote(unit)
    context.agenda.service(unit)
    live = live_unit(context.snapshot, unit)
    if live is None or not live.is_active:
        return
    work = "it may be in use" if unit.endswith(".service") and live["MainPID"] != "0" else None
    if not (context.may_disrupt(work) or context.consent.reboot):
        context.defer(f"{unit} is to be stopped, but {work}. Pass --restart")
        return
    # Units that are part of it, such as the CDI spec's, must not go with it.
    script = f"systemctl stop --job-mode=ignore-dependencies -- {name}"
    yield Change(
        f"stop {unit}", lambda: context.run(script, purpose=f"stop {unit}"), disruptive=bool(work)
    )


def _restored(context: Context, file: _Written, gone: Collection[str]) -> Iterator[Change]:
    now, mode = context.read(file.path), 0o644
    if now == file.old:
        return
    if file.path.startswith(f"{files.UNIT_FOLDER}/"):
        protect_containers(context, f"a change to {file.path}")
    if now is None and file.backup:
        mode = int(context.query(f"stat -c %a {shlex.quote(file.backup)}").text, 8)
    reader = file.reader if file.reader and file.reader.unit not in gone else None
    yield from files.replace(context, file.path, now, file.old, mode=mode, reader=reader)
