"""Gives GPUs their MIG layouts, now and at every boot."""

import json
import shlex
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress

from gpuready.collector.topics.mig import MIG_NOTE, MIG_SERVICE
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver import driver
from gpuready.model.host.system import runs_systemd
from gpuready.model.sharing import mig
from gpuready.model.sharing.mig_users import (
    gpu_specs,
    is_refreshed,
    spec_faults,
    users_of_instances,
)
from gpuready.operations import own_services, units
from gpuready.policy.host import HostPolicy
from gpuready.policy.mig import OFF, MigPolicy
from gpuready.runner.context import Context
from gpuready.runner.endings import Deferred, Stop
from gpuready.runner.steps import Change, step
from gpuready.runner.undo import Rollback, Stage, undo
from gpuready.templates import render
from gpuready.text.escaping import some
from gpuready.wanted import mig as wanted
from gpuready.wanted.driver import driver_answers
from gpuready.wanted.mig_changes import GpuChange, change_for

_FOUND = "mig-layouts"
"""Remembered: each GPU's profiles by bus id, with [] for off and null for on with no instance."""
_ADVERTISED = "a scheduler may be offering the present devices"


@step
def fits(context: Context) -> Iterator[Change]:
    """Every GPU can hold its layout, and nothing else is in charge of them."""
    _refuse_misfits(context.snapshot, context.policy)
    yield from ()


@step
def restored_at_boot(context: Context) -> Iterator[Change]:
    """A unit makes the layouts before anything looks for MIG devices."""
    assert context.policy.mig
    _refuse_misfits(context.snapshot, context.policy)
    _remember_layouts(context)
    yield from own_services.written(
        context, wanted.boot_files(context.snapshot, context.policy.mig)
    )
    yield from units.enabled(context, MIG_SERVICE, when=lambda _: False)


@step
def layouts(context: Context) -> Iterator[Change]:
    """The GPUs have their layouts now, as far as running work and the operator allow."""
    host, service = context.snapshot, context.agenda.service(MIG_SERVICE)
    # A chroot can see the GPUs of the machine that it is built on.
    if not runs_systemd(host):
        return
    context.agenda.cured_by_reboot.append(lambda now: _reboot_reasons(context, context.policy, now))
    if not driver_answers(host):
        # A driver that this run loads has no work and no devices on offer yet. A slow one may.
        if not host.exists(driver.LOADED_VERSION):
            service.should_run = driver_answers
        return

    _remember_layouts(context)
    # Otherwise the unit would change a mode that nobody has agreed to.
    if (yield from _brought_in_line(context, context.policy)):
        service.should_run = driver_answers


@undo(Stage.BEFORE_FILES)
def layouts_undone(context: Context, rollback: Rollback) -> Iterator[Change]:
    """Before the boot unit goes. Without it an Ampere GPU boots in MIG mode with no instance."""
    host, found = context.snapshot, json.loads(rollback.remembered(_FOUND) or "{}")
    was_first = rollback.old_texts.get(wanted.UNIT_PATH, "") is None
    if not (found or was_first) or not runs_systemd(host):
        return
    if not driver_answers(host) or driver.managed_by_operator(host) or wanted.has_rival(host):
        context.leave(
            "the GPUs keep their MIG mode: the driver does not answer, or another tool manages MIG"
        )
        return
    # Where no driver could tell how the GPUs were found, they had no instances.
    earlier = {
        f"pci:{bus_id}": tuple(profiles)
        for bus_id, gpu in mig.gpus(host).items()
        if gpu.is_capable and (profiles := found.get(bus_id) if found else OFF) is not None
    }
    if not earlier:
        return
    policy = context.policy.model_copy(update={"mig": MigPolicy.model_construct(gpus=earlier)})
    if was_first:
        for each in _changes(host, policy):
            if _disturbs(each, policy) and (obstacle := _obstacle(context, each)):
                layout = wanted.described(each.layout)
                raise Deferred(f"{each.gpu} is to go back to {layout}: {obstacle}")
    context.agenda.cured_by_reboot.append(lambda now: _reboot_reasons(context, policy, now))
    yield from _brought_in_line(context, policy)


def _brought_in_line(context: Context, policy: HostPolicy) -> Generator[Change, None, bool]:
    """Returns whether every GPU then has its layout."""
    host = context.snapshot
    changes = _changes(host, policy)
    gentle = [each for each in changes if not _disturbs(each, policy)]
    allowed = [each for each in changes if each not in gentle and _may_make(context, each)]
    for group, disruptive in ((gentle, False), (allowed, True)):
        if group:
            yield _change(context, policy, group, disruptive)
    if not (gentle or allowed) and _has_loose_ends(host):
        yield Change("bring the CDI spec and links up to date with MIG", lambda: _finish(context))

    host = context.snapshot
    waiting = _waiting(host, policy)
    if waiting and not _reboot_reasons(context, policy, host):
        context.defer(f"{'; '.join(waiting)}. No reboot is made for it while an instance is in use")
    for spec in gpu_specs(host):
        if not is_refreshed(host, spec) and (spec_faults(host, spec) or gentle or allowed):
            context.defer(
                f"{spec.path} is the site's own, and must follow the MIG layout:"
                f" nvidia-ctk cdi generate --output={shlex.quote(spec.path)}"
            )
    return len(gentle + allowed) == len(changes) and not waiting


def _remember_layouts(context: Context) -> None:
    host, found = context.snapshot, {}
    for bus_id in wanted.layouts(host, context.policy) if driver_answers(host) else ():
        gpu = mig.gpus(host)[bus_id]
        profiles = [each.profile for each in mig.instances(host, gpu)]
        found[bus_id] = (profiles or None) if gpu.will_be_on else []
    context.remember(_FOUND, json.dumps(found))


def _refuse_misfits(host: Snapshot, policy: HostPolicy) -> None:
    assert policy.mig
    if driver.managed_by_operator(host):
        raise Stop("the GPU Operator runs this host's driver: set MIG through its MIG manager")
    if wanted.has_rival(host):
        raise Stop(
            f"{wanted.RIVAL} also sets MIG at boot. Disable it, or take mig out of the policy"
        )
    if driver_answers(host):
        reasons = list(wanted.misfits(host, policy))
    else:
        reasons = list(wanted.misfits_without_driver(host, policy.mig))
    if reasons:
        raise Stop(some(reasons, 2, "; "))


def _changes(host: Snapshot, policy: HostPolicy) -> list[GpuChange]:
    gpus = mig.gpus(host)
    found = (change_for(host, gpus[at], each) for at, each in wanted.layouts(host, policy).items())
    return [change for change in found if change]


def _disturbs(change: GpuChange, policy: HostPolicy) -> bool:
    """A new instance can renumber the others, and so move a unit's rules to another."""
    renumbers = change.gpu.smi.sections("mig_devices/mig_device") and any(
        device.name.startswith(f"mig:{change.gpu.smi.index}:")
        for rules in policy.devices.unit_rules.values()
        for device in (*rules.allow, *rules.deny)
    )
    return change.takes_devices_away or bool(renumbers)


def _may_make(context: Context, change: GpuChange) -> bool:
    """Says why not."""
    if obstacle := _obstacle(context, change):
        layout = wanted.described(change.layout)
        context.defer(f"{change.gpu} gets {layout} at the next boot: {obstacle}")
    return not obstacle


def _obstacle(context: Context, change: GpuChange) -> str | None:
    if change.users and not context.policy.rollout.drain:
        return f"{_in_use(change)}. To change it now, stop that work first"
    if not context.may_disrupt(_ADVERTISED):
        return f"{_ADVERTISED}. To change it now, pass --restart (host data: gpuready_restart)"
    return None


def _in_use(change: GpuChange) -> str:
    return f"it is in use by {some(change.users)}"


def _change(
    context: Context, policy: HostPolicy, group: list[GpuChange], disruptive: bool
) -> Change:
    lines = []
    for each in group:
        difference = wanted.difference(context.snapshot, each.gpu, each.layout)
        now, then = difference or ("a change of mode pending", "no change pending")
        lost = f", destroying {wanted.described(each.destroy)}" if each.destroy else ""
        lines += [f"-{each.gpu}: {now}", f"+{each.gpu}: {then}{lost}"]
    indexes = ", ".join(str(each.gpu.smi.index) for each in group)
    return Change(
        f"change the MIG layout of GPU {indexes}",
        lambda: _make(context, policy, [each.gpu.bus_id for each in group], disruptive),
        diff="\n".join(lines),
        disruptive=disruptive,
    )


def _make(context: Context, policy: HostPolicy, bus_ids: Collection[str], disruptive: bool) -> None:
    changes = _still_to_make(policy, context.recent(), bus_ids, disruptive)
    try:
        # A change of mode takes a round of its own.
        for _ in range(2):
            if changes:
                values = {"changes": changes, "note": MIG_NOTE, "monitors": wanted.MONITORS}
                context.run(render("scripts/mig-change.sh", **values), purpose="change MIG")
                changes = _still_to_make(policy, context.look_again(), bus_ids, disruptive)
        if changes:
            raise Stop(f"nvidia-smi reported success, but {changes[0].gpu} is not as asked")
    except (Stop, Deferred, Unknown):
        # What was stopped must run again, and the spec must not name what is gone.
        with suppress(Stop, Unknown):
            _finish(context)
        raise
    _finish(context)


def _still_to_make(
    policy: HostPolicy, host: Snapshot, bus_ids: Collection[str], disruptive: bool
) -> list[GpuChange]:
    """From a new look: a drain can take hours, and a GPU in MIG mode lists its own profiles."""
    _refuse_misfits(host, policy)
    changes = [each for each in _changes(host, policy) if each.gpu.bus_id in bus_ids]
    for each in changes:
        if each.users:
            raise Deferred(f"{each.gpu} keeps its MIG layout: {_in_use(each)}")
        if not disruptive and each.takes_devices_away:
            raise Deferred(f"something else is changing the MIG layout of {each.gpu}")
    return changes


def _finish(context: Context) -> None:
    script = render("scripts/mig-finish.sh", note=MIG_NOTE)
    context.run(script, purpose="bring the CDI spec and links up to date with MIG")


def _has_loose_ends(host: Snapshot) -> bool:
    return host.exists(MIG_NOTE) or any(
        is_refreshed(host, spec) and spec_faults(host, spec) for spec in gpu_specs(host)
    )


def _waiting(host: Snapshot, policy: HostPolicy) -> list[str]:
    gpus = mig.gpus(host)
    return [
        f"{gpus[at]} waits for a reset to turn MIG {'on' if layout else 'off'}"
        for at, layout in wanted.layouts(host, policy).items()
        if gpus[at].will_be_on == bool(layout) != gpus[at].is_on
    ]


def _reboot_reasons(context: Context, policy: HostPolicy, host: Snapshot) -> list[str]:
    waiting = _waiting(host, policy) if driver_answers(host) else []
    # Without this flag, running work holds back every reboot anyway.
    if waiting and context.consent.allow_gpu_loss:
        return [] if any(users_of_instances(host, g) for g in mig.gpus(host).values()) else waiting
    return waiting
