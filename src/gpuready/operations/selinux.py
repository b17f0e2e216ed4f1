"""Lets confined containers open the GPUs, by one of the container policy's own booleans."""

import shlex
from collections.abc import Iterator

from gpuready.model.host import selinux
from gpuready.operations import files
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change, step
from gpuready.runner.undo import Rollback, undo

LEDGER = "/var/lib/gpuready/selinux-booleans"
"""The booleans that gpuready turned on. No other is ever turned off."""


@step
def devices_allowed(context: Context, devices: str) -> Iterator[Change]:
    """The policy's boolean is on, now and after a reboot, and the nodes have their label."""
    host, boolean = context.snapshot, selinux.BOOLEANS[devices]
    if not selinux.is_enabled(host):
        return
    # In a plan, the engine that brings container-selinux may be yet to come.
    is_coming = not context.executing and selinux.is_on(host, selinux.BOOLEANS["all"]) is None
    if selinux.is_on(host, boolean) is None and not is_coming:
        wider = ", or set selinux.container_devices to all" if devices == "gpus" else ""
        raise Stop(f"SELinux has no boolean {boolean}. Install or update container-selinux{wider}")
    before = context.read(LEDGER)
    ours = booleans_in(before)
    if not (selinux.is_on(host, boolean) and selinux.is_on_at_boot(host, boolean)):
        if not selinux.is_on_at_boot(host, boolean):
            ours |= {boolean}
        yield from files.replace(context, LEDGER, before, _text(ours))
        before = _text(ours)
        yield switched(context, boolean, on=True)
    if nodes := selinux.mislabelled_nodes(host):
        yield Change(
            f"give {', '.join(nodes)} the policy's SELinux label",
            lambda: context.run(f"restorecon {shlex.join(nodes)}", purpose="label the nodes"),
            self_contained=True,
        )
    for other in sorted(ours - {boolean}):
        if may_turn_off(context, other):
            yield switched(context, other, on=False)
            yield from files.replace(context, LEDGER, before, _text(ours - {other}))


@undo()
def booleans_undone(context: Context, rollback: Rollback) -> Iterator[Change]:
    if LEDGER not in rollback.paths:
        return
    undone = booleans_in(rollback.undone_text(LEDGER))
    # A plan has not restored the file, so it shows the most that can happen.
    kept = booleans_in(context.read(LEDGER)) if context.executing else set()
    for boolean in sorted(kept - undone):
        yield switched(context, boolean, on=True)
    for boolean in sorted(undone - kept):
        is_on = selinux.is_on_at_boot(context.snapshot, boolean)
        if is_on and may_turn_off(context, boolean):
            yield switched(context, boolean, on=False)


def may_turn_off(context: Context, boolean: str) -> bool:
    return context.allows(f"turn off {boolean}", "running containers would lose devices by it")


def switched(context: Context, boolean: str, *, on: bool) -> Change:
    state = "on" if on else "off"
    return Change(
        f"turn {state} SELinux's {boolean}",
        lambda: context.run(f"setsebool -P {boolean} {state}", purpose=f"set {boolean}"),
        disruptive=not on,
        self_contained=True,
    )


def booleans_in(ledger: str | None) -> set[str]:
    return set((ledger or "").split()) & set(selinux.BOOLEANS.values())


def _text(booleans: set[str]) -> str | None:
    return "".join(f"{name}\n" for name in sorted(booleans)) or None
