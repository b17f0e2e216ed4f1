"""What a driver that is installed whole still needs, in order to start a GPU and run CUDA."""

import glob
import posixpath
import re
import shlex
from collections.abc import Iterator

from gpuready import vendor
from gpuready.checks.common.causes import fault
from gpuready.checks.common.driver_fixes import REBOOT, rebuild_initramfs, reinstall
from gpuready.checks.driver.driver_module import NOT_OURS, kernel_in_play, modules_in_play
from gpuready.checks.driver.started import driver_fails
from gpuready.collector.topics import driver_needs as needs
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, warned
from gpuready.model.driver import driver
from gpuready.model.driver.nodes import nodes
from gpuready.model.hardware import gpus
from gpuready.model.host.system import daemons, in_container, is_bare_metal, running_kernel
from gpuready.model.host.units import unit_files
from gpuready.policy.host import HostPolicy
from gpuready.text.versions import Version
from gpuready.wanted.driver import PARAMS, gpus_to_drive

_MEMORY_RESOURCE = 0x200
_BARS, _MEMORY_BARS = 6, 3
_GRACE_GPUS = (0x2342, 0x2348, 0x2941, 0x31C2)
_HOLDERS = {
    "firmware": r"nvidia-(firmware|kmod-common)|firmware-nvidia-gsp",
    "libraries": r"libcuda|libnvidia-(compute|ml)|nvidia-driver-(cuda-libs|NVML)",
}
# A PCI driver's name is its module's, but for these.
_MODULES = {"NovaCore": "nova_core"}
_DRIVERS_JUDGED_ELSEWHERE = (None, "nvidia", "nouveau")


@check(
    id="driver.firmware",
    severity="critical",
    why="The open module starts no GPU without the GSP firmware of its own version.",
    fix="# Install the driver's firmware package.",
    requires=["driver.installed", "driver.loaded-matches-installed"],
)
def firmware(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The GSP firmware of the module's version is installed."""
    if not driver.owns_its_modules(host):
        yield NOT_OURS
        return
    if not any(map(host.seen, needs.FIRMWARE_ROOTS)) and not _declares_firmware(host):
        yield skipped("there is no firmware folder, and the module asks for no firmware")
        return
    patterns = needs.firmware_patterns(host.text(needs.FIRMWARE_PATH) or "")
    found = [path for pattern in patterns for path in host.seen(pattern) if "gsp_log" not in path]
    for module in modules_in_play(host).values():
        version = module.version
        if any(f"/{version}/" in path and host.exists(path) for path in found):
            yield passed(f"the firmware of {version} is there")
        elif module.flavour == "open" and (not host.live or found or _declares_firmware(host)):
            yield fault(
                not host.live or (host.exists(driver.LOADED_VERSION) and driver_fails(host)),
                f"the GPUs' firmware is missing: no /lib/firmware/nvidia/{version}/gsp_*.bin",
                f"{_reinstall(host, 'firmware')}\n{rebuild_initramfs(host)} && {REBOOT}",
            )


@check(
    id="gpus.address-space",
    severity="critical",
    why="The driver refuses a GPU whose memory the firmware could not place on the PCI bus.",
    fix="# Turn on Above 4G Decoding and UEFI boot in the firmware.\n"
    "# Failing that, boot with pci=realloc=on, or with pci=realloc=off if the firmware is right.",
    requires=["gpus.present"],
)
def address_space(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Every GPU's memory regions have an address."""
    for gpu in gpus_to_drive(host):
        entry = host.files.get(f"{gpu.folder}/resource")
        rows = re.findall(r"0x(\w+) 0x\w+ 0x(\w+)", entry.text or "")[:_BARS] if entry else []
        starts = [int(start, 16) for start, flags in rows if int(flags, 16) & _MEMORY_RESOURCE]
        # A region that found no room is shown at zero, or not at all.
        if _is_taken(host, gpu) or (len(starts) >= _MEMORY_BARS and all(starts)):
            yield passed("every region has an address")
        elif rows:
            in_vm = "# Give the VM UEFI, and a 64-bit MMIO window of twice its GPUs' memory."
            is_guest = host.exists("/proc/cpuinfo") and not is_bare_metal(host)
            message = f"a memory region (BAR) of {gpu.bus_id} has no address space"
            yield failed(message, in_vm if is_guest else "", [f"{gpu.folder}/resource"])


@check(
    id="gpus.free-for-driver",
    severity="critical",
    why="A PCI device has one driver, and the first to claim it keeps it.",
    fix="grep -rs -e vfio -e pci-stub /proc/cmdline /etc/modprobe.d /etc/initramfs-tools/modules",
    requires=["gpus.present"],
)
def free_for_driver(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No other driver holds a GPU, unless some are set aside for virtual machines."""
    cards = gpus.pci_gpus(host)
    if cards and all(gpu.is_passed_through for gpu in cards) and driver.is_installed(host):
        yield failed(
            f"every GPU is bound to {cards[0].driver}, so the nvidia module has none",
            f"# Unless they are meant for virtual machines, remove what this finds:\n"
            f"{free_for_driver.fix}\n{rebuild_initramfs(host)} && {REBOOT}",
        )
    for gpu in cards:
        if gpu.is_passed_through or gpu.driver in _DRIVERS_JUDGED_ELSEWHERE:
            yield passed("no other driver holds a GPU")
            continue
        ban = shlex.quote(f"blacklist {_MODULES.get(str(gpu.driver), gpu.driver)}")
        yield failed(
            f"{gpu.bus_id} is bound to {gpu.driver}",
            f"echo {ban} >>/etc/modprobe.d/gpu-drivers.conf\n{rebuild_initramfs(host)} && {REBOOT}",
        )


@check(
    id="driver.libraries-found",
    severity="critical",
    why="The toolkit, enroot and Apptainer all find the driver's libraries in the linker's cache.",
    fix="ldconfig",
    requires=["driver.installed", "driver.loaded-matches-installed"],
)
def libraries_found(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The linker's cache leads to the driver's own libcuda and libnvidia-ml."""
    version = driver.library_version(host)
    if not (version and driver.owns_its_modules(host)):
        yield skipped("there is no driver of this system's own")
        return
    cache = host.text(needs.LINKER_CACHE) if host.seen(needs.LINKER_CACHE) else None
    if cache == needs.UNREADABLE_CACHE and host.live:
        yield failed(f"{needs.LINKER_CACHE} is damaged")
    elif cache is not None and cache != needs.UNREADABLE_CACHE:
        for name in needs.LIBRARIES:
            first = next((path for path in cache.split() if path.endswith(f"/{name}")), None)
            yield _cached_library(host, name, first, version)
    else:
        # An image may leave its cache to the first boot, which makes it from these folders.
        for name in needs.LIBRARIES:
            pattern = f"{name.removesuffix('.1')}*"
            folders = map(glob.escape, driver.linker_folders(host))
            paths = (path for folder in folders for path in host.seen(f"{folder}/{pattern}")[-1:])
            if first := next(filter(host.exists, paths), None):
                yield _shadow(host, first, version) or passed(f"programs will get {first}")


@check(
    id="gpus.coherent-memory",
    severity="critical",
    why="On a Grace system the driver adds the GPU's memory to the kernel's, as movable only.",
    fix="# Boot with memhp_default_state=online_movable.",
    requires=["driver.installed"],
)
def coherent_memory(host: Snapshot, policy: HostPolicy) -> Verdict:
    """A Grace system brings new memory online as movable, or leaves that to the driver."""
    if not host.seen(needs.AUTO_ONLINE):
        return skipped("the kernel adds no memory while it runs")
    if not any(gpu.device_id in _GRACE_GPUS for gpu in gpus_to_drive(host)):
        return skipped("this is no Grace system")
    state = (host.text(needs.AUTO_ONLINE) or "").strip()
    is_drivers = 'CoherentGPUMemoryMode: "driver"' in (host.text(PARAMS) or "")
    if state in ("online", "online_kernel") and not is_drivers:
        return failed(f"{needs.AUTO_ONLINE} is {state}; the GPUs' memory needs online_movable")
    return passed(f"new memory is {state}")


@check(
    id="driver.known-faults",
    severity="high",
    why="With some kernels every CUDA program fails, while nvidia-smi and the logs look well.",
    fix="gpuready verify  # shows whether this host is affected",
    requires=["driver.loaded"],
)
def known_faults(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The module's HMM support is not known to stop CUDA on this kernel."""
    module, entry = driver.loaded_driver(host), host.files.get(needs.HMM_DISABLED)
    if not (module and entry):
        return
    kernel, known = kernel_in_play(host) or "", vendor.table("known_faults")["hmm"]
    is_exposed = module.flavour == "open" and (entry.text or "").strip() == "N"
    is_exposed &= "nokaslr" not in (host.text("/proc/cmdline") or "").split()
    if (
        is_exposed
        and re.match(known["kernels"], kernel)
        and module.version.major <= known["branch"]
    ):
        yield warned(
            f"nvidia_uvm has HMM on, with which cuInit gives error 3 on some hosts with {kernel}",
            "# gpuready verify shows whether this host is affected. This applies after a reboot:\n"
            "echo 'options nvidia_uvm uvm_disable_hmm=1' >/etc/modprobe.d/nvidia-uvm-hmm.conf",
            known["sources"],
        )
    else:
        yield passed("no known fault of this kernel and module applies")


@check(
    id="nodes.imex-channel",
    severity="high",
    why="A job shares GPU memory with other nodes only through an IMEX channel that it can open.",
    fix="echo 'options nvidia NVreg_CreateImexChannel0=1' >>/etc/modprobe.d/nvidia-imex.conf\n"
    "nvidia-modprobe -i 0  # on a shared cluster, give each user a channel of their own",
    requires=["driver.loaded"],
)
def imex_channel(host: Snapshot, policy: HostPolicy) -> Verdict:
    """A host that runs IMEX has a channel, or a scheduler that makes one for each job."""
    if host.live:
        runs = any("kubepods" not in each.cgroup for each in daemons(host, "nvidia-imex"))
    else:
        has_peers = any(host.files[path].size for path in host.seen(needs.IMEX_PEERS))
        runs = has_peers and host.exists(PARAMS)
    if not runs or in_container(host):
        return skipped("the host runs no nvidia-imex")
    if any(node.driver == "nvidia-caps-imex-channels" for node in nodes(host)):
        return passed("there is a channel")
    if not host.live and "CreateImexChannel0: 1" in (host.text(PARAMS) or ""):
        return passed("the module makes a channel")
    if unit_files(host, "slurmd.service").fragment:
        return skipped("Slurm can make a channel for each job")
    return warned("IMEX is set up, and /dev/nvidia-caps-imex-channels has no channel")


def _is_taken(host: Snapshot, gpu: gpus.PciDevice) -> bool:
    return bool(gpu.driver or host.seen(f"/proc/driver/nvidia/gpus/{gpu.bus_id}/information"))


def _declares_firmware(host: Snapshot) -> bool:
    path = driver.module_path(host, running_kernel(host)) if host.live else None
    return path is not None and "firmware" in driver.module_fields(host, path)


def _cached_library(host: Snapshot, name: str, path: str | None, version: Version) -> Verdict:
    if path is None:
        on_disk = driver.library(host, name.removesuffix(".1"))
        if on_disk is None:
            return failed(f"{name} is not installed", _reinstall(host, "libraries"))
        folder = posixpath.dirname(on_disk.path)
        listed = f"echo {shlex.quote(folder)} >>/etc/ld.so.conf.d/nvidia-driver.conf && ldconfig"
        is_searched = re.fullmatch(r"(/usr)?/lib(64|/\w+-linux-gnu)?", folder)
        message = f"{needs.LINKER_CACHE} does not list {on_disk.path}"
        return failed(message, "" if is_searched else listed)
    if not host.exists(path):
        return failed(f"{needs.LINKER_CACHE} lists {path}, which is gone")
    if host.files[path].kind == "dir":
        message = f"{path} is a folder, as Docker makes one for a volume that is not there"
        return failed(message, f"rmdir {shlex.quote(path)} && ldconfig")
    if host.files[path].size == 0:
        return failed(f"{host.files[path].real or path} is empty", _reinstall(host, "libraries"))
    return _shadow(host, path, version) or passed("the cache has the driver's libraries")


def _shadow(host: Snapshot, path: str, version: Version) -> Verdict | None:
    """A newer libcuda ahead of the driver's is none: that sets up forward compatibility."""
    real = host.files[path].real or path
    found = Version.find(real.rpartition(".so.")[2]) if re.search(r"\.so\.\d{3}", real) else None
    if "/stubs/" not in real and not (found and found < version):
        return None
    what = f"of version {found}" if found else "a stub"
    message = f"programs get {real}, which is {what}; the driver is {version}"
    return failed(message, _unlist(host, posixpath.dirname(path), path))


def _unlist(host: Snapshot, folder: str, path: str) -> str:
    for config in (each for pattern in needs.LINKER_CONFIGS for each in host.seen(pattern)):
        if folder in (host.text(config) or "").split() and re.search("compat|stubs", folder):
            script = shlex.quote(f"\\|^\\s*{folder}/*\\s*$|d")
            return f"sed -i {script} {shlex.quote(config)} && ldconfig"
    return f"# Remove {path}, or the package that brought it, then:\nldconfig"


def _reinstall(host: Snapshot, part: str) -> str:
    """At the installed version, since another would not suit the module."""
    holders = [each for each in driver.driver_packages(host) if re.match(_HOLDERS[part], each.name)]
    if not holders:
        return f"# Install the driver's {part} at this version, or run its installer again."
    return reinstall(host, [each.name for each in holders])
