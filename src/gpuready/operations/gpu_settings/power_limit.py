"""Each GPU's power limit."""

import json
from collections.abc import Iterator, Mapping

from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.hardware.gpu_settings import POWER_LIMIT_SERVICE, power_limits
from gpuready.model.usage.holders import gpu_work
from gpuready.operations.gpu_settings import smi
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.setting import precondition, setting
from gpuready.runner.steps import Change
from gpuready.runner.undo import Rollback, undo
from gpuready.text.escaping import some

_FOUND = "power-limits"
"""Remembered, by bus id."""


@precondition("Every GPU can take its power limit", when=lambda policy: policy.gpus.power_limit)
def possible(context: Context) -> Iterator[Change]:
    smi.require_own_driver(context.snapshot)
    watts, managed = context.policy.gpus.power_limit or 0, context.policy.managed_driver
    for gpu in smi.gpus(context.snapshot):
        limits = power_limits(gpu)
        if not (limits.least and limits.most):
            raise Stop(f"GPU {gpu.bus_id} has no power limit to set. Leave gpus.power_limit out")
        if not limits.least <= watts <= limits.most:
            raise Stop(
                f"gpus.power_limit is {watts}, and GPU {gpu.bus_id} takes {limits.least} to"
                f" {limits.most} W"
            )
        if gpu.text("persistence_mode") == "Disabled" and not (managed and managed.persistence):
            raise Stop(
                f"GPU {gpu.bus_id} would forget its power limit whenever it is idle. Run"
                " nvidia-persistenced, as a driver section in the policy does"
            )
    yield from ()


@setting("The GPUs have their power limit", when=lambda policy: policy.gpus.power_limit)
def limited(context: Context) -> Iterator[Change]:
    watts = context.policy.gpus.power_limit

    def differences(host: Snapshot) -> dict[str, int]:
        return _other_limits(host, {gpu.bus_id: watts for gpu in smi.gpus(host)})

    found = {gpu.bus_id: power_limits(gpu).asked for gpu in smi.gpus(context.snapshot)}
    context.remember(_FOUND, json.dumps(found))
    yield from smi.set_at_each_boot(
        context,
        POWER_LIMIT_SERVICE,
        "power limit",
        f"--power-limit={watts}",
        lacks=lambda host: [f"GPU {at} is not limited to {watts} W" for at in differences(host)],
        work=lambda host: _work(host, differences(host)),
    )


@undo()
def power_limit_undone(context: Context, rollback: Rollback) -> Iterator[Change]:
    found = json.loads(rollback.remembered(_FOUND) or "{}")
    limits = _other_limits(context.snapshot, found) if found else {}
    if not limits:
        return
    work = _work(context.recent(), limits)
    summary = f"give GPU {some(limits)} the earlier power limit"
    if context.allows(summary, work):
        script = smi.commands("--power-limit", limits)
        yield Change(summary, lambda: context.run(script, purpose=summary), disruptive=bool(work))


def _other_limits(host: Snapshot, wanted: Mapping[str, int | None]) -> dict[str, int]:
    """The limit for each GPU that has another."""
    return {
        gpu.bus_id: watts
        for gpu in smi.gpus(host)
        if (watts := wanted.get(gpu.bus_id)) and power_limits(gpu).asked != watts
    }


def _work(host: Snapshot, bus_ids: Mapping[str, object]) -> str | None:
    try:
        users = gpu_work(host, list(bus_ids)) if bus_ids else []
    except Unknown as error:
        return f"the GPUs' users could not be counted ({error})"
    return f"a new power limit would change the speed of {some(users)}" if users else None
