"""Reboots a host for a named reason, and only with the operator's consent."""

from collections.abc import Iterator
from pathlib import Path

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver import driver
from gpuready.model.host import boot
from gpuready.model.host.boot_id import BOOT_ID
from gpuready.model.host.system import runs_systemd
from gpuready.model.host.units import live_unit
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change


def _reasons(context: Context) -> list[str]:
    """A chroot or an image has nothing to reboot."""
    host = context.snapshot
    if not runs_systemd(host):
        return []
    return [*context.agenda.before_reboot, *context.agenda.reboot_reasons(host)]


def if_needed(context: Context) -> Iterator[Change]:
    why = "; ".join(_reasons(context))
    if not why:
        return
    if not context.consent.reboot:
        context.defer(f"a reboot is needed ({why}). Pass --reboot (host data: gpuready_reboot)")
        return
    if _is_the_controller(context.snapshot):
        context.defer(f"a reboot is needed ({why}), but it would end this run: make it yourself")
        return
    if obstacle := _obstacle(context):
        raise Stop(f"a reboot is needed ({why}), but {obstacle}")
    yield Change(f"reboot ({why})", lambda: _reboot(context), disruptive=True, self_contained=True)


def will_happen(context: Context) -> bool:
    allowed = context.consent.reboot and not _is_the_controller(context.snapshot)
    return allowed and bool(_reasons(context)) and not _obstacle(context)


def next_kernel(host: Snapshot) -> str:
    """Without a boot menu to read, as in an image, the newest kernel is the likeliest."""
    try:
        return boot.next_boot(host).kernel
    except boot.NoBootLoader:
        bootable = [each for each in driver.kernels(host) if host.seen(f"/boot/vmlinu?-{each}")]
        if not bootable:
            raise Stop("no kernel is installed in /boot") from None
        return bootable[-1]


def _is_the_controller(host: Snapshot) -> bool:
    """By boot id, which no alias hides and a container shares with its host."""
    return Path(BOOT_ID).exists() and host.text(BOOT_ID) == Path(BOOT_ID).read_text()


def _obstacle(context: Context) -> str | None:
    host = context.snapshot
    # Installing the driver, now or just before the reboot, confirms the module itself.
    to_be_installed = context.agenda.before_reboot or (
        context.policy.managed_driver and not context.executing
    )
    has_driver = context.policy.driver or driver.loaded_driver(host)
    if to_be_installed or not has_driver or driver.managed_by_operator(host):
        return None
    return _lacks_module(host)


def _lacks_module(host: Snapshot) -> str | None:
    if driver.module_for(host, next_kernel(host)):
        return None
    return (
        f"{next_kernel(host)}, the kernel that boots next, has no nvidia module. Install one, or"
        " boot another kernel by default"
    )


def _reboot(context: Context) -> None:
    for work in context.agenda.before_reboot.values():
        work()
    # A drain can take hours, in which a kernel may have been installed.
    host = context.recent()
    has_driver = driver.installed_version(host) and not driver.managed_by_operator(host)
    if has_driver and (lack := _lacks_module(host)):
        raise Stop(f"not rebooted, because {lack}")
    context.reboot()
    host = context.look_again()
    lacks = context.agenda.reboot_reasons(host) + [
        f"{unit} is not running"
        for unit, service in context.agenda.services.items()
        if service.should_run(host) and not ((live := live_unit(host, unit)) and live.is_active)
    ]
    if lacks:
        raise Stop(f"after the reboot: {'; '.join(lacks)}")
