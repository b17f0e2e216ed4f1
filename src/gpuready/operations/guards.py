"""Reasons to stop a host before a change is made."""

from collections.abc import Iterator

from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.devices.exposure import exposed_containers
from gpuready.model.driver.driver import loaded_driver
from gpuready.model.families import FAMILIES, named_family
from gpuready.model.host.system import runs_systemd
from gpuready.model.os_release import os_release
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change, first_step

_MACHINES = ("x86_64", "aarch64")


@first_step
def supported(context: Context) -> Iterator[Change]:
    """The host's system and architecture are ones that we deploy to, and we are root on it."""
    host = context.snapshot
    if host.uid:
        raise Stop("deploys need root: log in as root, pass --sudo, or set _sudo in the inventory")
    # A derivative, such as CentOS Stream or DGX OS, counts if it numbers its releases alike.
    system, family = os_release(host), named_family(host)
    if family is None:
        known = ", ".join(name for each in FAMILIES for name in each.ids)
        raise Stop(f"deploys support {known}, and this is {system.name!r}")
    if family.release not in family.releases:
        raise Stop(
            f"deploys support {family.name} {', '.join(family.releases)}, and this is"
            f" {system.name!r} (VERSION_ID {system.version!r})"
        )
    if host.machine not in _MACHINES:
        raise Stop(f"deploys support {' and '.join(_MACHINES)}, and this is {host.machine!r}")
    yield from ()


def protect_containers(context: Context, trigger: str, *, imminent: bool = False) -> None:
    """Stops the host if a reload of systemd would take GPUs from containers.

    A run that may disrupt the host drains it instead, if the policy says how.
    Call it when a change will need a reload, and again when the reload is `imminent`.
    """
    host = context.snapshot
    if context.consent.allow_gpu_loss or not (runs_systemd(host) and loaded_driver(host)):
        return
    danger = _danger(context.recent() if imminent else host)
    may_drain = context.policy.rollout.drain and (context.consent.restart or context.consent.reboot)
    if danger and may_drain:
        context.make_way(trigger)
        danger = _danger(context.recent()) if context.executing else None
    if danger:
        raise Stop(
            f"{trigger} makes systemd reload, {danger}, or pass --allow-gpu-loss"
            " (host data: gpuready_allow_gpu_loss)"
        )


def _danger(host: Snapshot) -> str | None:
    try:
        names = ", ".join(repr(container.name) for container in exposed_containers(host))
    except Unknown as error:
        doubt = f"it is not known whether containers would lose their GPUs ({error})"
        return f"and {doubt}. Drain the host"
    if not names:
        return None
    return f"which would take the GPUs away from the running containers {names}. Stop them first"
