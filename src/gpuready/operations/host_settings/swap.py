"""Swap is turned off for a kubelet that refuses it."""

import re
import shlex
from collections.abc import Iterator

from gpuready.collector.topics.host_settings import SWAP_TARGET
from gpuready.model.cluster.kubelet import accepts_swap, has_joined
from gpuready.model.host import swap
from gpuready.model.host.system import runs_systemd
from gpuready.operations import files, units
from gpuready.operations.guards import protect_containers
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.setting import precondition, setting
from gpuready.runner.steps import Change
from gpuready.runner.undo import Rollback, undo

_REMARK = "# gpuready added noauto, since the kubelet refuses swap.\n"


@precondition("Swap can be turned off", when=lambda policy: policy.cluster.prepares_kubernetes)
def possible(context: Context) -> Iterator[Change]:
    if _to_turn_off(context):
        _require_memory(context)
    yield from ()


@setting("Swap is off", when=lambda policy: policy.cluster.prepares_kubernetes)
def turned_off(context: Context) -> Iterator[Change]:
    """Swap files and partitions are kept."""
    host, active = context.snapshot, _to_turn_off(context)
    if accepts_swap(host):
        return
    listed, services = swap.swap_in_fstab(host), swap.swap_services(host)
    # systemd finds a swap partition by its type, with no line anywhere.
    has_other_source = swap.swap_units(host) or len(active) > len(listed) + len(services)
    if has_other_source and not swap.is_swap_masked(host):
        protect_containers(context, "masking swap.target")
        yield from files.replace(context, SWAP_TARGET, context.read(SWAP_TARGET), "")
    for unit in services:
        yield from units.disabled(context, unit)
    if active:
        _require_memory(context)
        context.remember("swap", "\n".join(active))
        yield Change(
            f"turn off swap ({', '.join(active)})",
            lambda: context.run("swapoff --all", purpose="turn off swap", timeout=3600),
            self_contained=True,
        )
    if listed and (before := context.read(swap.FSTAB)):
        after = "\n".join(map(_not_at_boot, before.split("\n")))
        yield from files.replace(context, swap.FSTAB, before, after)


@undo()
def swap_undone(context: Context, rollback: Rollback) -> Iterator[Change]:
    were_on = (rollback.remembered("swap") or "").splitlines()
    devices = [each for each in were_on if each not in swap.active_swap(context.snapshot)]
    if not devices:
        return

    def turn_on() -> None:
        # fstab first, since it has each device's options.
        script = "swapon --all 2>/dev/null || true\n" + "\n".join(
            f"swapon --show=NAME --noheadings | grep -qxF -- {name} || swapon -- {name} || true"
            for name in map(shlex.quote, devices)
        )
        if complaint := context.run(script, purpose="turn on swap").strip():
            context.leave(f"swap is off until the next boot: {complaint}")

    summary = f"turn on swap ({', '.join(devices)})"
    is_refused = has_joined(context.snapshot) and not accepts_swap(context.snapshot)
    if context.allows(summary, "the kubelet would not start again" if is_refused else None):
        yield Change(summary, turn_on, disruptive=is_refused)


def _to_turn_off(context: Context) -> list[str]:
    host = context.snapshot
    return swap.active_swap(host) if runs_systemd(host) and not accepts_swap(host) else []


def _require_memory(context: Context) -> None:
    """swapoff reads every swapped page back. With too little room, the kernel would kill a job."""
    rows = re.findall(r"(?m)^(\w+): +(\d+) kB", context.read("/proc/meminfo") or "")
    mib = {name: int(kib) >> 10 for name, kib in rows}
    used, available = mib.get("SwapTotal", 0) - mib.get("SwapFree", 0), mib.get("MemAvailable", 0)
    if used > available / 2:
        raise Stop(
            f"swap must be turned off, but it holds {used} MiB and only {available} MiB of memory"
            " are available. Free some first"
        )


def _not_at_boot(fstab_line: str) -> str:
    """As a comment it would not do: with no swap in fstab, systemd turns on any swap partition."""
    if not swap.swap_device(fstab_line):
        return fstab_line
    *_, last = fields = list(re.finditer(r"\S+", fstab_line))[:4]
    option = ",noauto" if len(fields) == 4 else " noauto"
    return _REMARK + fstab_line[: last.end()] + option + fstab_line[last.end() :]
