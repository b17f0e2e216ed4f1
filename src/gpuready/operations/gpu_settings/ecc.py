"""Each GPU's ECC mode. The GPU stores it, and takes it up at the next reboot."""

import json
from collections.abc import Iterator, Mapping

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.hardware.gpu_settings import ecc_mode
from gpuready.model.host.system import runs_systemd
from gpuready.operations.gpu_settings import smi
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.setting import precondition, setting
from gpuready.runner.steps import Change
from gpuready.runner.undo import Rollback, undo
from gpuready.text.escaping import some
from gpuready.wanted.driver import driver_answers, gpus_to_drive

_FOUND = "ecc-modes"
"""Remembered, by bus id."""
_NOW, _AFTER_A_REBOOT = 0, 1


@precondition("Every GPU can take its ECC mode", when=lambda policy: policy.gpus.ecc)
def possible(context: Context) -> Iterator[Change]:
    smi.require_own_driver(context.snapshot)
    for gpu in smi.gpus(context.snapshot):
        if context.policy.gpus.ecc == "enabled" and ecc_mode(gpu)[_NOW] is None:
            raise Stop(f"GPU {gpu.bus_id} has no ECC mode to set. Leave gpus.ecc out")
    yield from ()


@setting("The GPUs have their ECC mode", when=lambda policy: policy.gpus.ecc)
def in_mode(context: Context) -> Iterator[Change]:
    host = context.snapshot
    if driver_answers(host):
        yield from _as_the_policy_says(context)
    elif runs_systemd(host) and gpus_to_drive(host):
        context.agenda.with_final_driver.append(lambda: _as_the_policy_says(context))


@undo()
def ecc_undone(context: Context, rollback: Rollback) -> Iterator[Change]:
    if found := json.loads(rollback.remembered(_FOUND) or "{}"):
        yield from _stored(context, found)


def _as_the_policy_says(context: Context) -> Iterator[Change]:
    host, policy = context.snapshot, context.policy
    if driver_answers(host):
        found = {gpu.bus_id: ecc_mode(gpu)[_AFTER_A_REBOOT] for gpu in smi.gpus(host)}
        context.remember(_FOUND, json.dumps(found))
        yield from _stored(context, dict.fromkeys(found, policy.gpus.ecc))
    elif policy.managed_driver and not context.executing:
        summary = "once the driver works, set the ECC mode where it differs, which takes a reboot"
        yield Change(summary, lambda: None)
    else:
        context.defer("the ECC mode is set by the first run that finds the driver working")


def _stored(context: Context, wanted: Mapping[str, str | None]) -> Iterator[Change]:
    def unlike(host: Snapshot, view: int) -> dict[str, str]:
        return {
            gpu.bus_id: mode
            for gpu in smi.gpus(host)
            if (mode := wanted.get(gpu.bus_id)) and ecc_mode(gpu)[view] not in (None, mode)
        }

    def reboot_reasons(host: Snapshot) -> list[str]:
        return [f"GPU {some(now)} must take up its ECC mode"] if (now := unlike(host, _NOW)) else []

    context.agenda.cured_by_reboot.append(reboot_reasons)
    if pending := unlike(context.snapshot, _AFTER_A_REBOOT):
        summary = f"set the ECC mode that GPU {some(pending)} has after the next reboot"
        switches = {bus_id: int(mode == "enabled") for bus_id, mode in pending.items()}
        script = smi.commands("--ecc-config", switches)
        diff = "\n".join(f"+{bus_id}: ECC {mode}" for bus_id, mode in pending.items())
        yield Change(summary, lambda: context.run(script, purpose="set the ECC mode"), diff=diff)
