"""The driver is there, loaded, of one version throughout, and answering."""

from collections.abc import Iterator

from gpuready.checks.common.causes import first_failing
from gpuready.checks.common.driver_fixes import REBOOT, if_left_to_the_site, rebuild_initramfs
from gpuready.checks.driver import driver_logs, driver_module, driver_needs
from gpuready.checks.driver.driver_module import NOT_OURS, kernel_in_play
from gpuready.checks.driver.gpus import CAUSES, last_words, logged_fault, seen_by_driver
from gpuready.checks.driver.nodes import numbers
from gpuready.checks.driver.started import NO_DEVICES
from gpuready.collector.topics.driver import OPERATOR_ROOT
from gpuready.collector.topics.driver_needs import MODULES_DISABLED
from gpuready.errors import Malformed, Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, check, failed, passed, skipped, unknown
from gpuready.model.absence import is_whole
from gpuready.model.driver import driver
from gpuready.model.hardware import gpus
from gpuready.model.host import boot, modprobe
from gpuready.model.host.system import in_container
from gpuready.model.package_managers.database import package_format
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import counted

_REINSTALL = "gpuready apply --reboot  # or reinstall the driver's packages, all at one version"
# What nvidia-smi says, and what to do about it.
_BROKEN_FOR_ALL = {
    "Driver/library version mismatch": REBOOT,
    "Function Not Found": _REINSTALL,
    "couldn't find libnvidia-ml.so": "ldconfig  # if that does not help, reinstall the driver",
}
_REMEDIES = _BROKEN_FOR_ALL | {
    "Insufficient Permissions": "ls -lZ /dev/nvidia*  # check modes, groups and SELinux labels",
    "Unknown Error": "gpuready devices  # a cgroup's device filter may be shutting the GPUs out",
}


@check(
    id="driver.installed",
    severity="critical",
    judges=["driver"],
    why="Containers get the driver's libraries from the host; an image does not bring them.",
    fix="gpuready apply  # with a driver section in the policy",
    requires=["gpus.present"],
)
def installed(host: Snapshot, policy: HostPolicy) -> Verdict:
    """An NVIDIA driver is installed."""
    if driver.managed_by_operator(host):
        return passed(f"a driver container provides it, at {OPERATOR_ROOT}")
    answered = "nvidia-smi" in host.commands and host.command("nvidia-smi").status == "ok"
    is_copied_in_part = driver.is_installed(host) and not is_whole(host)
    if driver.has_libraries(host) or answered or is_copied_in_part:
        return passed(f"driver {driver.installed_version(host) or 'libraries'} found")
    if not (host.live or driver.is_installed(host) or (policy.driver and package_format(host))):
        return skipped("the tree holds no driver")
    if in_container(host):
        fix = "# Start the container with a GPU: docker run --gpus all ..."
        return failed("this container has no libnvidia-ml.so.1 or libcuda.so.1", fix)
    if driver.is_installed(host) or host.exists(driver.LOADED_VERSION):
        if not all(package.configured for package in driver.driver_packages(host)):
            return caused_by("packages.configured", "the driver is half installed")
        message = "the driver's libraries, libnvidia-ml.so.1 and libcuda.so.1, are missing"
        return failed(message, if_left_to_the_site(policy))
    cards = gpus.pci_gpus(host) if host.live else []
    if cards and all(gpu.is_passed_through for gpu in cards) and not policy.driver:
        return caused_by("gpus.present", "every GPU is set aside for virtual machines")
    if cause := first_failing(host, policy, driver_logs.driver_container):
        return caused_by(cause, "no NVIDIA driver is installed")
    note = "; Secure Boot is on, so it will need a signed module" * driver.enforces_signatures(host)
    return failed(f"no NVIDIA driver is installed{note}", if_left_to_the_site(policy))


@check(
    id="driver.loaded",
    severity="critical",
    judges=["driver"],
    why="Without the kernel module, nothing can use a GPU.",
    fix="modprobe nvidia && modprobe nvidia-uvm  # if it is refused: dmesg | grep -i nvidia",
    requires=["driver.installed"],
)
def loaded(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The nvidia kernel module is loaded."""
    if module := driver.loaded_driver(host):
        return passed(f"{module.version}, {module.flavour}")
    if "nvidia" in gpus.loaded_modules(host):
        host.require_live(driver.LOADED_VERSION)
        raise Unknown(f"the module is loaded, but {driver.LOADED_VERSION} is hidden")
    causes = (
        driver_logs.module_build,
        driver_module.module_for_kernel,
        driver_module.signature,
        driver_module.supports_gpus,
        driver_module.nouveau_off,
        driver_needs.free_for_driver,
        driver_needs.address_space,
        driver_logs.kernel_log,
        driver_logs.driver_container,
    )
    if cause := first_failing(host, policy, *causes):
        return caused_by(cause, "the module is not loaded")
    if not host.live and not driver.is_installed(host):
        return skipped("the tree holds no driver")
    if driver.managed_by_operator(host):
        fix = "kubectl logs -n gpu-operator ds/nvidia-driver-daemonset"
        return failed("the driver container has not loaded the nvidia module", fix)
    arguments = boot.running_arguments(host) if host.exists("/proc/cmdline") else ()
    if ban := modprobe.blacklist(host, arguments).get("nvidia"):
        fix = "# Remove that, then:\nmodprobe nvidia"
        return failed(f"the nvidia module is not loaded: {ban} keeps it out", fix)
    if host.seen(MODULES_DISABLED) and (host.text(MODULES_DISABLED) or "").strip() == "1":
        return failed(
            "the nvidia module is not loaded, and kernel.modules_disabled=1 lets no module load",
            f"printf '%s\\n' nvidia nvidia-uvm >/etc/modules-load.d/nvidia-early.conf && {REBOOT}",
        )
    return failed("the nvidia module is not loaded", evidence=last_words(host))


@check(
    id="driver.loaded-matches-installed",
    severity="critical",
    why="Libraries refuse a module of any other version, so new GPU work fails after an upgrade.",
    fix=_REINSTALL,
    requires=["driver.loaded"],
)
def loaded_matches_installed(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The loaded module and the libraries are of one version."""
    running = driver.loaded_version(host)
    library = driver.library(host) or driver.library(host, "libcuda.so")
    if running is None:
        return skipped("no module is loaded")
    if library is None and host.live:
        if host.command("nvidia-smi").status == "ok":
            return passed(f"the libraries accept the loaded {running}")
        return skipped("no file name states the libraries' version; driver.answers tries them")
    version = driver.installed_version(host)
    if version is None:
        return skipped("the tree holds no libraries")
    if running == version:
        return passed(f"both are {running}")
    where = library.path if library else "the installed driver"
    message = f"the loaded module is {running}, but {where} is {version}"
    if_it_matches = f"{REBOOT}, and see that `modinfo nvidia` says {version}"
    try:
        entry = boot.readable_entry(host)
        on_disk = driver.module_for(host, entry.kernel if entry else kernel_in_play(host) or "")
    except Unknown:
        return failed(message, if_it_matches)
    if on_disk and on_disk.version == version and (image := _initramfs_behind(host, on_disk)):
        fix = f"{rebuild_initramfs(host)} && {REBOOT}"
        return failed(f"{message}; the boot took the old module from {image}", fix)
    if not driver.owns_its_modules(host) or (on_disk and on_disk.version == version):
        return failed(message, REBOOT)
    if not (host.live or driver.kernels(host)):
        return failed(message, if_it_matches)
    found = f"loads {on_disk.version}" if on_disk else "has no module"
    return failed(f"{message}; a reboot will not help, as the next boot {found}")


@check(
    id="driver.module-matches-libraries",
    severity="high",
    why="The module on disk is the one that the next load gets; it must suit the libraries.",
    fix=_REINSTALL,
    requires=["driver.installed", "packages.configured"],
)
def module_matches_libraries(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The module on disk, libnvidia-ml and libcuda are of one version."""
    if first_failing(host, policy, loaded_matches_installed):
        yield caused_by(loaded_matches_installed.id, "the versions differ")
        return
    library, cuda = driver.library(host), driver.library(host, "libcuda.so")
    if library and cuda and library.version != cuda.version:
        yield failed(f"{library.path} and {cuda.path} are of different versions")
    if not driver.owns_its_modules(host):
        yield NOT_OURS
        return
    kernel = kernel_in_play(host)
    if library and kernel and (module := driver.module_for(host, kernel)):
        if module.version == library.version:
            yield passed(f"both are {module.version}")
        else:
            yield failed(f"{module.path} is {module.version}, but {library.path} is not")


@check(
    id="driver.answers",
    severity="critical",
    why="nvidia-smi takes the same way to the GPUs as every workload does.",
    fix="dmesg | grep NVRM  # then drain the host and reboot it",
    requires=["driver.loaded", "driver.loaded-matches-installed", "driver.supports-gpus"],
)
def answers(host: Snapshot, policy: HostPolicy) -> Verdict:
    """nvidia-smi reports on the GPUs."""
    command = host.command("nvidia-smi")
    try:
        if count := len(gpus.smi_report(host).gpus):
            return passed(f"nvidia-smi reports on {counted(count, 'GPU')}")
        if cause := _why_no_gpu(host, policy):
            return caused_by(cause, "nvidia-smi lists no GPU")
        return failed("nvidia-smi lists no GPU")
    except Malformed as error:
        if NO_DEVICES not in command.stdout:
            return unknown(str(error))
    except Unknown:
        pass
    said = f"nvidia-smi {command.complaint}"
    if command.status == "timed-out":
        if cause := logged_fault(host, policy) or first_failing(
            host, policy, driver_logs.kernel_log
        ):
            return caused_by(cause, said)
        return failed(
            f"{said}: a GPU may be hung",
            f"{answers.fix}\n# Many GPUs without persistence can be slow: raise --time-limit.",
        )
    if command.status != "failed" and NO_DEVICES not in said:
        return unknown(said, "# Install the driver's nvidia-smi, such as nvidia-utils on Ubuntu.")
    causes = (numbers, driver_module.nouveau_off, driver_needs.libraries_found)
    if cause := first_failing(host, policy, *causes) or _why_no_gpu(host, policy):
        return caused_by(cause, "nvidia-smi gave no report")
    # Without root it may neither open restricted nodes nor make missing ones.
    if host.uid and not any(text in said for text in _BROKEN_FOR_ALL):
        return unknown(f"{said} (run as root, or with --sudo)")
    fix = next((fix for text, fix in _REMEDIES.items() if text in said), "")
    return failed(said, fix, last_words(host))


def _initramfs_behind(host: Snapshot, module: driver.Driver) -> str | None:
    """One that is older than a module which was there before the boot, and was not loaded."""
    image, booted = boot.initramfs(host, kernel_in_play(host) or ""), boot.booted_at(host)
    if image and booted and host.files[image].mtime < host.files[module.path].ctime < booted:
        return image
    return None


def _why_no_gpu(host: Snapshot, policy: HostPolicy) -> str | None:
    return first_failing(host, policy, *CAUSES, seen_by_driver) or logged_fault(host, policy)
