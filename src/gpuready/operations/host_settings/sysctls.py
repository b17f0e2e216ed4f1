"""Kernel settings, through /proc/sys and one file in sysctl.d."""

import json
import posixpath
import shlex
from collections.abc import Iterator, Mapping

from gpuready.collector.topics.host_settings import sysctl_path
from gpuready.model.host.sysctl import sysctl_at_boot
from gpuready.model.host.system import runs_systemd
from gpuready.operations import files
from gpuready.operations.host_settings.taking_back import dependent_work
from gpuready.parsers.sysctl import parse_sysctl
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.setting import precondition, setting
from gpuready.runner.steps import Change
from gpuready.runner.undo import Rollback, undo
from gpuready.wanted.sysctls import Sysctl, by_file, sysctls


@precondition("No later file undoes the sysctls", when=by_file)
def possible(context: Context) -> Iterator[Change]:
    for each in sysctls(context.snapshot, context.policy):
        path, value = _sites(context, each)
        if posixpath.basename(path) > posixpath.basename(each.path) and not each.is_met_by(value):
            raise Stop(
                f"{path} sets {each.name} to {value}, and is read after {each.path}."
                f" Make it {each} there, or take that line out"
            )
    yield from ()


@setting("The sysctls are in effect", when=by_file)
def in_effect(context: Context) -> Iterator[Change]:
    """The kernel takes each value before the file does, so a bad one never reaches a boot."""
    wanted = sysctls(context.snapshot, context.policy)
    now = {each.name: _now(context, each.name) for each in wanted}
    unmet = {each.name: each.value for each in wanted if not each.is_met_by(now[each.name])}
    if unmet and runs_systemd(context.snapshot):
        # All of them, since an interrupted run may set the others when it is taken up again.
        moves = {e.name: (now[e.name], e.value) for e in wanted if now[e.name] is not None}
        context.remember("sysctls", json.dumps(moves))
        yield _setting(context, unmet, now)

    for path in by_file(context.policy):
        written = parse_sysctl(context.read(path) or "")
        lines = [
            f"{each.name} = {value}"
            for each in wanted
            if each.path == path
            and (value := _for_the_file(context, each, written.get(each.name), now[each.name]))
        ]
        yield from files.own_lines(context, path, lines)


@undo()
def sysctls_undone(context: Context, rollback: Rollback) -> Iterator[Change]:
    """A value that someone has changed since stays."""
    moves = json.loads(rollback.remembered("sysctls") or "{}")
    now = {name: _now(context, name) for name in moves}
    earlier = {name: old for name, (old, ours) in moves.items() if now[name] == ours != old}
    if not earlier:
        return
    work = dependent_work(context)
    if context.allows(f"put back {', '.join(earlier)}", work):
        yield _setting(context, earlier, now, disruptive=bool(work))


def _for_the_file(
    context: Context, wanted: Sysctl, ours: str | None, now: str | None
) -> str | None:
    """A floor is left to a site's file that meets it, and keeps a higher running value."""
    if not wanted.is_floor:
        return wanted.value
    if wanted.is_met_by(_sites(context, wanted)[1]):
        return None
    return next(value for value in (ours, now, wanted.value) if wanted.is_met_by(value))


def _sites(context: Context, wanted: Sysctl) -> tuple[str, str]:
    """The file that would set it without ours, and the value."""
    return sysctl_at_boot(context.snapshot, wanted.name, without=by_file(context.policy))


def _now(context: Context, name: str) -> str | None:
    """A setting that the snapshot lacks may have come with a module since."""
    if not runs_systemd(context.snapshot):
        return None  # In a chroot, /proc is another system's.
    entry = context.snapshot.files.get(sysctl_path(name))
    text = entry.text if entry and entry.text else context.read(sysctl_path(name))
    return None if text is None else " ".join(text.split())


def _setting(
    context: Context,
    values: Mapping[str, str],
    now: Mapping[str, str | None],
    *,
    disruptive: bool = False,
) -> Change:
    summary = ", ".join(
        f"{name} to {value}" + (f" (now {now[name]})" if now[name] else "")
        for name, value in values.items()
    )
    # A shell's own write would fail without a word of which setting it was.
    script = "\n".join(
        f"printf %s {shlex.quote(value)} | tee {shlex.quote(sysctl_path(name))} >/dev/null"
        for name, value in values.items()
    )
    return Change(
        f"set {summary}",
        lambda: context.run(script, purpose=f"set {', '.join(values)}"),
        disruptive=disruptive,
        self_contained=True,
    )
