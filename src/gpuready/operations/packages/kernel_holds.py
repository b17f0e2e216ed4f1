"""Holds the kernel back for as long as an update would bring one with no nvidia module."""

from collections.abc import Collection, Iterator, Sequence

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver import driver_set
from gpuready.model.families import family
from gpuready.model.software.packages import installed_packages
from gpuready.operations import files
from gpuready.operations.packages import holds
from gpuready.operations.packages import orders as packages
from gpuready.runner.context import Context
from gpuready.runner.steps import Change, step
from gpuready.runner.undo import Rollback, undo

LEDGER = "/var/lib/gpuready/kernel-holds"
"""The packages that gpuready held. No other hold on the kernel is ever released."""


@step
def as_needed(context: Context) -> Iterator[Change]:
    host, orders = context.snapshot, packages.orders(context).values()
    for order in orders:
        if order.kernel_holds:
            build = order.resolved.transaction.build if order.resolved else "prebuilt"
            context.leave(_consequence(host, order.kernel_holds, build))
    if (names := _to_hold(host)) and not any(order.kernel_holds for order in orders):
        context.leave(_consequence(host, names, "prebuilt"))
    yield from _brought_in_line(context)
    if context.executing and context.agenda.before_reboot:
        context.agenda.with_final_driver.append(lambda: _brought_in_line(context))


def note(context: Context, names: Collection[str]) -> None:
    """Comes before a transaction that holds them."""
    before = context.read(LEDGER)
    if (after := _text({*_names(before), *names})) != before:
        files.write(context, LEDGER, before, after)


@undo()
def holds_undone(context: Context, rollback: Rollback) -> Iterator[Change]:
    if LEDGER in rollback.old_texts:
        undone, kept = _names(rollback.undone_text(LEDGER)), _names(rollback.old_texts[LEDGER])
        yield from holds.changed(context, sorted(kept - undone), sorted(undone - kept))


def _brought_in_line(context: Context) -> Iterator[Change]:
    host, before = context.snapshot, context.read(LEDGER)
    ours, hold = _names(before), _to_hold(host)
    noted = _text({*ours, *hold})
    yield from files.replace(context, LEDGER, before, noted)
    yield from holds.added(context, hold)
    if ours and (build := driver_set.module_build(host)):
        needed = driver_set.unfollowed_kernels(host, build, installed_packages(host))
        yield from holds.changed(context, [], sorted(ours - {*needed}))
        yield from files.replace(context, LEDGER, noted, _text({*ours, *hold} & {*needed}))


def _to_hold(host: Snapshot) -> list[str]:
    """Under DKMS only a transaction can tell, since it may bring the headers' metapackage."""
    loose = [each.name for each in driver_set.held_with_kernel(host) if not each.held]
    return family(host).kernel_metapackages(loose)


def _consequence(host: Snapshot, names: Sequence[str], build: str) -> str:
    system = family(host)
    said = f"the kernel gets no security updates while {', '.join(names)} is held"
    if build == "dkms":
        command = system.update_command([*names, *map(system.headers_metapackage, names)])
        return f"{said}: the next one would have no headers. To end that, run `{command}`"
    return (
        f"{said}: the next one's prebuilt module may need another driver. To update it, run"
        f" `{system.update_command(names)}`, then apply with --reboot. With driver.build: dkms it"
        " updates by itself"
    )


def _names(ledger: str | None) -> set[str]:
    return set((ledger or "").split())


def _text(names: Collection[str]) -> str | None:
    return "".join(f"{name}\n" for name in sorted(names)) or None
