"""What keeps the nvidia module from loading, or from driving the GPUs."""

import re
import shlex
from collections.abc import Iterator

from gpuready.checks.common.causes import fault, first_failing_id
from gpuready.checks.common.driver_fixes import (
    REBOOT,
    build_module,
    if_left_to_the_site,
    rebuild_initramfs,
)
from gpuready.collector.topics.driver import DKMS_SOURCES, MODULE_ARCHIVES
from gpuready.errors import NeedsLiveHost
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import (
    Verdict,
    caused_by,
    check,
    failed,
    passed,
    skipped,
    unknown,
    warned,
)
from gpuready.model.driver import driver
from gpuready.model.families import family
from gpuready.model.hardware.gpus import loaded_modules
from gpuready.model.host import boot, modprobe
from gpuready.model.host.boot_units import is_image
from gpuready.model.host.system import in_container, running_kernel
from gpuready.model.software.packages import installed_packages
from gpuready.policy.host import HostPolicy
from gpuready.wanted import driver as wanted

NOT_OURS = skipped("the module is not loaded from this system's /lib/modules")
_PREBUILT = re.compile(r"(linux-modules-nvidia-\d+(?:-server)?(?:-open)?)-\d")
_BAN = "echo 'blacklist nouveau' >>/etc/modprobe.d/blacklist-nouveau.conf"


@check(
    id="driver.module-for-kernel",
    severity="critical",
    why="A driver package installs without complaint even when no module could be built.",
    fix="gpuready apply",
    requires=["driver.installed", "packages.configured"],
)
def module_for_kernel(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The running kernel has an nvidia module on disk."""
    if not driver.owns_its_modules(host):
        return NOT_OURS
    kernel = running_kernel(host)
    if path := driver.module_path(host, kernel):
        has_uvm = any(name.endswith("uvm") for name in driver.module_files(host, kernel))
        if host.live and not has_uvm and "nvidia_uvm" not in loaded_modules(host):
            fix = "# Build or install the driver again, without --no-unified-memory."
            return failed(f"kernel {kernel} has nvidia but no nvidia-uvm, which CUDA needs", fix)
        return passed(path)
    if not host.live and not (driver.is_installed(host) and driver.kernels(host)):
        return skipped("the tree holds no driver, or no kernel modules")
    entry = boot.readable_entry(host) if host.exists(driver.LOADED_VERSION) else None
    if entry and entry.kernel != kernel:
        message = f"the loaded module's file for {kernel} is gone, so it cannot be reloaded"
        return warned(message, f"{REBOOT}; it boots {entry.kernel}")
    return no_module(host, policy, kernel, is_failure=True)


@check(
    id="driver.signature",
    severity="critical",
    why="Under Secure Boot the kernel refuses a module unless an enrolled key has signed it.",
    fix="# Install the distribution's signed modules, or enrol the DKMS key (needs the console):\n"
    "mokutil --import /var/lib/dkms/mok.pub  # Ubuntu: /var/lib/shim-signed/mok/MOK.der",
    requires=["driver.module-for-kernel"],
)
def signature(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The kernel will accept the module's signature."""
    if not driver.owns_its_modules(host):
        yield NOT_OURS
        return
    entry = boot.readable_entry(host)
    if not driver.enforces_signatures(host, entry.arguments if entry else ()):
        yield skipped("the kernel does not insist on signed modules")
        return
    running = kernel_in_play(host)
    for kernel in filter(None, dict.fromkeys([running, entry.kernel if entry else running])):
        path = driver.module_path(host, kernel)
        if path is None:
            continue
        signer = driver.module_fields(host, path).get("signer")
        is_loaded = host.exists(driver.LOADED_VERSION)
        if not signer:
            message = f"{path} is not signed, and the kernel insists on a signature"
            yield fault(not is_loaded or policy.managed_driver, message)
        elif is_loaded and signer == _accepted_signer(host, running):
            yield passed(f"signed by {signer}")
        elif is_loaded or kernel == running:
            host.require_live("the kernel's keys")
            keys = driver.trusted_keys(host)
            if any(signer in key for key in keys):
                yield passed(f"signed by {signer}, whose key is enrolled")
            elif keys:
                message = f"{path} is signed by {signer!r}, which is not in /proc/keys"
                yield fault(not is_loaded, message)
            else:
                yield unknown(f"/proc/keys does not show whether {signer!r} is enrolled")


@check(
    id="driver.supports-gpus",
    severity="critical",
    why="The open module cannot drive GPUs before Turing, the proprietary one none from Blackwell"
    " on, and new branches drop old GPUs.",
    fix="gpuready apply --reboot  # with driver.flavour: auto and a driver.version that fits",
    requires=["driver.installed"],
)
def supports_gpus(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The module's flavour and branch support every GPU."""
    for module in modules_in_play(host).values():
        for gpu in wanted.gpus_to_drive(host):
            generation = wanted.generation(gpu)
            card = f"{gpu.bus_id} (10de:{gpu.device_id:04x}, {generation['name']})"
            last_branch = generation.get("last_branch", module.version.major)
            if module.flavour not in generation["flavours"]:
                needed = generation["flavours"][0]
                message = f"{card} needs the {needed} module; this one is {module.flavour}"
                yield failed(message, if_left_to_the_site(policy))
            elif module.version.major > last_branch:
                message = f"{card} needs branch {last_branch} or older; this is {module.version}"
                yield failed(message, if_left_to_the_site(policy))
            else:
                yield passed(f"{module.flavour} {module.version} supports {generation['name']}")


@check(
    id="driver.nouveau-off",
    severity="critical",
    why="nouveau takes the GPUs early in the boot, and the nvidia module then finds none.",
    fix="gpuready apply --reboot",
    requires=["driver.installed"],
)
def nouveau_off(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """nouveau is not loaded, and will not be."""
    entry = boot.readable_entry(host)
    ban = modprobe.blacklist(host, entry.arguments if entry else ()).get("nouveau")
    fix = rebuild_initramfs(host) if ban else f"{_BAN} && {rebuild_initramfs(host)}"
    is_running = host.live or host.exists("/proc/modules")
    bound = [gpu.bus_id for gpu in wanted.gpus_to_drive(host) if gpu.driver == "nouveau"]
    if bound or (is_running and "nouveau" in loaded_modules(host)):
        state = f"holds {', '.join(bound)}" if bound else "is loaded"
        yield fault(
            bound or not host.exists(driver.LOADED_VERSION),
            f"nouveau {state}{_why_loaded(host, entry, ban)}",
            f"{fix} && {REBOOT}",
        )
    elif ban:
        yield passed(f"nouveau is blacklisted by {ban}")
    elif not in_container(host) and _needs_ban(host, policy):
        yield fault(policy.managed_driver, f"nothing blacklists nouveau{_spoilt_ban(host)}", fix)
    elif is_running:
        yield passed("nouveau is not loaded")


def ban_nouveau(host: Snapshot) -> str:
    return f"{_BAN} && {rebuild_initramfs(host)} && {REBOOT}"


def modules_in_play(host: Snapshot) -> dict[str, driver.Driver]:
    """The loaded module and the one on disk, by a description of each."""
    found = {}
    if host.exists(driver.LOADED_VERSION) and (loaded := driver.loaded_driver(host)):
        found["the loaded module"] = loaded
    kernel = kernel_in_play(host) if driver.owns_its_modules(host) else None
    try:
        if kernel and (module := driver.module_for(host, kernel)):
            found[module.path] = module
    except NeedsLiveHost:
        if not (found or driver.packaged_module(host)):
            raise
    if not (found or host.live) and (packaged := driver.packaged_module(host)):
        found[packaged.path] = packaged
    return found


def kernel_in_play(host: Snapshot) -> str | None:
    """The running kernel; of an image, the one that it would boot."""
    if host.live or host.exists("/proc/sys/kernel/osrelease"):
        return running_kernel(host)
    entry = boot.next_entry(host)
    return entry.kernel if entry else next(reversed(driver.kernels(host)), None)


def no_module(
    host: Snapshot, policy: HostPolicy, kernel: str, is_failure: object, role: str = ""
) -> Verdict:
    message = f"kernel {kernel}{role} has no nvidia module in /lib/modules/{kernel}/modules.dep"
    if build := first_failing_id(host, policy, "driver.module-build"):
        return caused_by(build, message)
    if is_image(host) and (archives := host.seen(MODULE_ARCHIVES)):
        return unknown(f"{message}; the first boot may install the one in {archives[0]}")
    name = shlex.quote(kernel)
    if unlisted := driver.unindexed_module(host, kernel):
        return fault(is_failure, f"{message}, though {unlisted} is there", f"depmod {name}")
    if driver.runfile_traces(host) and not (
        host.seen(DKMS_SOURCES) or driver.driver_packages(host)
    ):
        return fault(
            is_failure,
            f"{message}: the .run installer built it for one kernel only, without DKMS",
            f"# Install dkms and the headers, then run the installer with --dkms -k {name}",
        )
    if not host.seen(DKMS_SOURCES) and (prebuilt := _prebuilt_series(host)):
        package = f"{prebuilt}-{kernel}"
        install = family(host).install_command([package])
        fix = f"{install}  # if that upgrades the driver, reboot afterwards"
        return fault(is_failure, f"{message}: {package} is not installed", fix)
    if not driver.has_headers(host, kernel):
        message += f", and no headers to build one (/lib/modules/{kernel}/build)"
        return fault(is_failure, message, build_module(host, kernel))
    return fault(is_failure, message, f"dkms autoinstall -k {name} && depmod {name}")


def _prebuilt_series(host: Snapshot) -> str | None:
    """Of Canonical's signed modules, which come in a package for each kernel."""
    names = (_PREBUILT.match(name) for name in installed_packages(host))
    return max((name[1] for name in names if name), default=None)


def _accepted_signer(host: Snapshot, kernel: str | None) -> str | None:
    """The loaded module's, if it is still the one on disk. It vouches for no other key."""
    module = driver.module_for(host, kernel) if kernel else None
    if module is None or module.version != driver.loaded_version(host):
        return None
    return driver.module_fields(host, module.path).get("signer")


def _needs_ban(host: Snapshot, policy: HostPolicy) -> bool:
    if policy.managed_driver:
        return host.live or driver.is_installed(host)
    kernels = driver.kernels(host) if driver.is_installed(host) else []
    return any("nouveau" in driver.module_files(host, kernel) for kernel in kernels)


def _why_loaded(host: Snapshot, entry: boot.BootEntry | None, ban: str | None) -> str:
    if in_container(host):
        return ""
    if ban is None:
        return f": nothing blacklists it{_spoilt_ban(host)}"
    if asked := modprobe.loaded_at_boot(host).get("nouveau"):
        return f": {asked} asks for it"
    kernel = entry.kernel if entry else kernel_in_play(host)
    if kernel and wanted.stale_initramfs(host, kernel):
        return f": {ban} blacklists it, but {boot.initramfs(host, kernel)} was built before that"
    return f": {ban} blacklists it, which takes a new initramfs and a reboot"


def _spoilt_ban(host: Snapshot) -> str:
    problems = [text for text in modprobe.ignored_lines(host) if "nouveau" in text]
    return f" ({problems[0]})" if problems else ""
