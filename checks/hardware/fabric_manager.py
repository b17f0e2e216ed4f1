"""Fabric Manager, without which no CUDA program starts on an NVSwitch board."""

from collections.abc import Iterator

from gpuready.checks.common.each_gpu import reported_gpus
from gpuready.checks.common.signatures import journal_cause
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, warned
from gpuready.model.absence import is_whole
from gpuready.model.driver import driver, fabric
from gpuready.model.driver.fabric import FABRIC_MANAGER_UNIT as UNIT
from gpuready.model.families import family
from gpuready.model.hardware.gpus import loaded_modules, pci_gpus
from gpuready.model.host.boot_units import boot_service_running, starts_at_boot
from gpuready.model.host.system import in_container
from gpuready.model.host.units import live_unit, unit_files
from gpuready.model.software.packages import installed_packages
from gpuready.policy.host import HostPolicy
from gpuready.text.versions import Version

# From this branch on, Fabric Manager is numbered apart from the driver.
_OWN_NUMBERING_FROM = 620
_DRIVER_CHECKS = ("driver.installed", "driver.loaded", "driver.loaded-matches-installed")
_START = f"systemctl enable --now {UNIT}"
_NO_SWITCH = skipped("there is no NVSwitch")
_IN_CONTAINER = skipped("Fabric Manager belongs to this container's host")


@check(
    id="fabric.manager-matches-driver",
    severity="critical",
    why="Fabric Manager refuses to start on any driver but the one of its own exact version.",
    fix="# Take Fabric Manager and the driver from one source, and hold them together.",
    requires=_DRIVER_CHECKS,
)
def manager_matches_driver(host: Snapshot, policy: HostPolicy) -> Verdict:
    """Fabric Manager's version is the driver's."""
    if in_container(host):
        return _IN_CONTAINER
    # An image is judged without its hardware, since it may be booted on a board with switches.
    if host.live and not fabric.needs_fabric_manager(host):
        return _NO_SWITCH
    version = fabric.manager_version(host)
    if version is None:
        return skipped("Fabric Manager is not installed")
    wanted = _driver_version(host)
    if wanted is None or driver.managed_by_operator(host):
        return skipped("the host has no driver of its own")
    if wanted.major >= _OWN_NUMBERING_FROM and not 100 <= version.major < _OWN_NUMBERING_FROM:
        return passed(f"driver {wanted} does not need a Fabric Manager of its own version")
    if version != wanted:
        return failed(
            f"Fabric Manager is {version}, and the driver {wanted}; they must be equal",
            f"{_install_manager(host)}\nsystemctl restart {UNIT}",
        )
    return passed(f"both are {version}")


@check(
    id="fabric.nvlsm-ready",
    severity="critical",
    why="From NVLink 5 on, Fabric Manager finds its switches only through NVLSM and InfiniBand.",
    fix=f"systemctl restart {UNIT}",
    requires=_DRIVER_CHECKS,
)
def nvlsm_ready(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """An NVLink 5 board has NVLSM, and the kernel modules that it needs."""
    if in_container(host):
        yield _IN_CONTAINER
        return
    if not fabric.needs_nvlsm(host):
        yield skipped("there is no NVLink 5 switch")
        return
    # The modules may be built in, and NVLSM may be in the GPU Operator's container.
    if host.live and _fabric_states(host) == {"Completed"} and fabric.manager_runs(host):
        yield passed("Fabric Manager has reached the switches")
        return
    evidence = fabric.switch_hardware(host)
    if is_whole(host) and not (fabric.has_nvlsm(host) or driver.managed_by_operator(host)):
        yield failed(
            "this NVLink 5 board needs nvlsm, which is not installed",
            f"{_install(host, 'nvlsm', 'infiniband-diags')}\n{nvlsm_ready.fix}",
            evidence,
        )
    if missing := [name for name in fabric.NVLSM_MODULES if name not in loaded_modules(host)]:
        yield failed(
            f"this NVLink 5 board needs the modules {', '.join(missing)}, not in /proc/modules",
            "# Ubuntu's cloud images need linux-modules-extra-$(uname -r) first.\n"
            f"modprobe -a {' '.join(missing)}\n"
            f"printf '%s\\n' {' '.join(fabric.NVLSM_MODULES)}"
            f" >/etc/modules-load.d/nvlsm.conf\n{nvlsm_ready.fix}",
            evidence,
        )
    yield passed("nvlsm and its modules are there")


@check(
    id="fabric.manager-running",
    severity="critical",
    why="Until Fabric Manager has set up the switches, CUDA fails with error 802.",
    fix=_START,
    requires=(*_DRIVER_CHECKS, manager_matches_driver.id, nvlsm_ready.id),
)
def manager_running(host: Snapshot, policy: HostPolicy) -> Verdict:
    """A host with NVSwitches runs Fabric Manager, and will after its next boot."""
    if in_container(host):
        return _IN_CONTAINER
    if not fabric.needs_fabric_manager(host):
        return _NO_SWITCH
    evidence = fabric.switch_hardware(host)
    runs = host.live and fabric.manager_runs(host)
    if driver.managed_by_operator(host):
        host.require_live("the driver's container")
        if runs:
            return passed("Fabric Manager runs in the driver's container")
        return failed(
            "the driver's container runs no Fabric Manager for this host's NVSwitches",
            "# Read the log of this node's nvidia-driver pod.",
            evidence,
        )

    files = unit_files(host, UNIT)
    if files.masked:
        fix = f"systemctl unmask {UNIT}\n{_START}"
        return failed(
            f"{files.fragment} masks Fabric Manager, which NVSwitches need", fix, evidence
        )
    if not (runs or files.fragment or fabric.manager_version(host)):
        if not is_whole(host):
            return skipped("the tree has no package database")
        fix = f"{_install_manager(host)}\n{_START}"
        return failed(
            "this host has NVSwitches, and Fabric Manager is not installed", fix, evidence
        )
    if host.live and not runs:
        unit = live_unit(host, UNIT)
        return journal_cause(host, policy, UNIT) or failed(
            f"{UNIT} is {unit['ActiveState'] if unit else 'not running'}; NVSwitches need it",
            f"{_START}\njournalctl -b -u {UNIT}",
            evidence,
        )
    if files.fragment and not starts_at_boot(host, UNIT):
        # A tree with no links at all may just have been copied without them.
        lost_at_boot = not host.live and host.glob("/etc/systemd/system/*.wants/*")
        judge = failed if policy.managed_driver or lost_at_boot else warned
        return judge(f"{UNIT} is not enabled, so CUDA fails after the next boot", _START, evidence)
    if runs and not (files.fragment or boot_service_running(host, "nv-fabricmanager")):
        return warned(
            f"Fabric Manager runs, but there is no {UNIT} to start it at the next boot",
            f"# Unless something else starts it:\n{_install_manager(host)}\n{_START}",
            evidence,
        )
    return passed("Fabric Manager runs" if runs else "Fabric Manager is installed", evidence)


@check(
    id="fabric.manager-needed",
    severity="low",
    why="With no NVSwitch, the unit fails at each boot and hides real failures. The GPUs are fine.",
    fix=f"systemctl disable --now {UNIT}\nsystemctl reset-failed {UNIT}",
    requires=_DRIVER_CHECKS,
)
def manager_needed(host: Snapshot, policy: HostPolicy) -> Verdict:
    """Fabric Manager does not fail for want of an NVSwitch."""
    if in_container(host):
        return _IN_CONTAINER
    files = unit_files(host, UNIT)
    unit = live_unit(host, UNIT) if host.live else None
    has_failed = unit is not None and unit["ActiveState"] == "failed"
    if not (has_failed or (files.enabled and not files.masked)):
        return skipped("Fabric Manager is not enabled")
    if not pci_gpus(host):
        return skipped("there is no NVIDIA GPU")
    if fabric.needs_fabric_manager(host):
        return passed("this host has NVSwitches", fabric.switch_hardware(host))
    if host.live and (fabric.manager_runs(host) or _fabric_states(host) - {"Completed"}):
        return skipped("no NVSwitch is visible, but the GPUs may have a fabric")
    if not has_failed:
        # An image that serves several kinds of machine enables it on all of them.
        return passed(f"there is no NVSwitch, and {UNIT} has not failed for that")
    return warned(f"{UNIT} has failed, and there is no NVSwitch")


def _fabric_states(host: Snapshot) -> set[str]:
    return {state for gpu in reported_gpus(host) or () if (state := gpu.text("fabric/state"))}


def _driver_version(host: Snapshot) -> Version | None:
    loaded = driver.loaded_driver(host) if host.exists(driver.LOADED_VERSION) else None
    return loaded.version if loaded else driver.installed_version(host)


def _install(host: Snapshot, *names: str, version: str = "") -> str:
    return family(host).install_command(names, version)


def _install_manager(host: Snapshot) -> str:
    version = _driver_version(host)
    if version is None or version.major >= _OWN_NUMBERING_FROM:
        return _install(host, "nvidia-fabricmanager")
    name = family(host).fabric_manager_name(version.major, installed_packages(host))
    return _install(host, name, version=str(version))
