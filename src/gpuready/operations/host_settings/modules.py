"""Kernel modules other than the driver's."""

import shlex
from collections.abc import Iterator

from gpuready.model.hardware.gpus import loaded_modules
from gpuready.model.host.kernel_modules import is_in_kernel, kept_out_by
from gpuready.model.host.system import runs_systemd
from gpuready.operations import files
from gpuready.operations.host_settings.taking_back import dependent_work
from gpuready.parsers.modprobe import module_name, parse_module_list
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.setting import precondition, setting
from gpuready.runner.steps import Change
from gpuready.runner.undo import Rollback, undo
from gpuready.wanted import kernel_modules as wanted


@precondition("The kernel modules may load", when=wanted.modules)
def possible(context: Context) -> Iterator[Change]:
    for name in wanted.modules(context.policy):
        if where := kept_out_by(context.snapshot, name):
            raise Stop(f"{where} keeps {name} from loading. Take that line out")
    yield from ()


@setting("The kernel modules are loaded", when=wanted.by_file)
def loaded(context: Context) -> Iterator[Change]:
    """They load before they are listed, so a name that the kernel lacks never reaches a boot."""
    host, names = context.snapshot, wanted.modules(context.policy)
    missing = [name for name in names if runs_systemd(host) and not is_in_kernel(host, name)]
    if missing:
        context.remember("modules", "\n".join(missing))
        yield Change(
            f"load {', '.join(missing)}",
            lambda: context.run(_each("modprobe", missing), purpose=f"load {', '.join(missing)}"),
            self_contained=True,
        )
    for path, listed in wanted.by_file(context.policy).items():
        yield from files.own_lines(context, path, listed)


@undo()
def modules_undone(context: Context, rollback: Rollback) -> Iterator[Change]:
    """One that is in use stays until the next boot."""
    ours = parse_module_list(rollback.remembered("modules") or "")
    names = [name for name in ours if module_name(name) in loaded_modules(context.snapshot)]
    summary = f"unload {', '.join(names)}"

    def unload() -> None:
        script = _each("modprobe --remove", names[::-1], " 2>&1 || true")
        if complaint := context.run(script, purpose=summary).strip():
            context.leave(f"still loaded until the next boot: {complaint}")

    if names and context.allows(summary, work := dependent_work(context)):
        yield Change(summary, unload, disruptive=bool(work))


def _each(command: str, names: list[str], ending: str = "") -> str:
    return "\n".join(f"{command} {shlex.quote(name)}{ending}" for name in names)
