"""The NVIDIA driver: loaded, on disk for each kernel, as libraries and as packages."""

import glob
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuready.collector.topics.driver import (
    COPIED_LIBRARY_FOLDERS,
    LIBRARY_FOLDERS,
    MAIN_MODULE,
    MODULE_ROOTS,
    OPERATOR_ROOT,
    OPERATOR_SMI,
    SYSFS_VERSION,
)
from gpuready.collector.topics.driver import LOADED_VERSION as LOADED_VERSION
from gpuready.collector.topics.driver_needs import LINKER_CONFIGS
from gpuready.errors import Malformed, NeedsLiveHost, Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.absence import is_whole
from gpuready.model.host import modprobe
from gpuready.model.host.system import find_program, in_container
from gpuready.model.os_release import os_release
from gpuready.model.software import driver_names
from gpuready.model.software.packages import Package, installed_packages
from gpuready.parsers.modprobe import module_name
from gpuready.parsers.proc import argument_values, parse_command_line, parse_fields
from gpuready.text.versions import Version, natural_order

_VERSION = r"\d{3}\.\d{1,4}(?:\.\d{1,4})?"
# Their /lib/modules is read-only or absent, and an installer of their own loads the driver.
_SYSTEMS_WITH_MODULES_ELSEWHERE = ("cos", "flatcar", "nixos")
_DRIVER_PACKAGE = re.compile(r"nvidia|^libcuda|^libnv|^cuda-drivers")
FABRIC_MANAGER_PACKAGE = re.compile(r"nvidia-fabric-?manager(-\d+)?")
# These are judged against the driver's version, so they cannot stand for it.
_FABRIC_PACKAGE = re.compile(r"nvidia-(fabric|imex)|libnvidia-nscq|libnvsdm")
# Open-source helpers, which distributions version apart from the driver.
HELPER_PACKAGE = re.compile(r"nvidia-(modprobe|persistenced|settings|xconfig)")


class Driver(NamedTuple):
    version: Version
    flavour: str
    """`open` or `proprietary`."""
    path: str = LOADED_VERSION


class Library(NamedTuple):
    version: Version
    path: str


@derived
def loaded_driver(host: Snapshot) -> Driver | None:
    """Of a file tree without /proc, this needs a live host."""
    text = host.text(LOADED_VERSION)
    if text is None:
        host.kernel_text("/proc/modules")
        return None
    match = re.search(rf"Kernel Module(?: for \S+)?\s+({_VERSION})\b", text)
    if not match:
        raise Malformed(LOADED_VERSION, f"no driver version in {text[:80]!r}")
    return Driver(Version.of(match[1]), "open" if "Open Kernel Module" in text else "proprietary")


def loaded_version(host: Snapshot) -> Version | None:
    """A tree may show it in /sys alone."""
    if not host.exists(LOADED_VERSION) and host.seen(SYSFS_VERSION):
        return Version.find(host.text(SYSFS_VERSION) or "")
    module = loaded_driver(host)
    return module.version if module else None


@derived
def kernels(host: Snapshot) -> list[str]:
    """The releases that have a folder of modules, oldest first."""
    paths = [path for root in MODULE_ROOTS for path in host.glob(f"{root}/*")]
    folders = {posixpath.basename(path) for path in paths if host.files[path].kind == "dir"}
    return sorted(folders, key=natural_order)


def has_headers(host: Snapshot, kernel: str) -> bool:
    return any(host.exists(f"{root}/{kernel}/build") for root in MODULE_ROOTS)


@derived
def module_files(host: Snapshot, kernel: str) -> dict[str, str]:
    """The paths of the nvidia and nouveau modules that modprobe can find for a kernel, by name."""
    paths: list[str] = []
    for root in MODULE_ROOTS:
        folder = f"{root}/{kernel}"
        index = host.text(f"{folder}/modules.dep")
        if index is not None:
            paths = [posixpath.join(folder, name) for name in re.findall(r"(?m)^[^:\n]+", index)]
            break
        # An image may leave depmod for its first boot.
        for depth in range(1, 5):
            paths += host.seen(glob.escape(folder) + "/*" * depth + "/nvidia*.ko*")
    return {
        module_name(posixpath.basename(path).partition(".ko")[0]): path
        for path in reversed(paths)
        # The index is small enough to copy, and the modules are not.
        if (host.files[path].kind == "file" if path in host.files else not is_whole(host))
    }


@derived
def module_path(host: Snapshot, kernel: str) -> str | None:
    files = module_files(host, kernel)
    renamed = (path for path in files.values() if MAIN_MODULE.search(path))
    return files.get(modprobe.real_name(host, "nvidia")) or min(renamed, default=None)


def unindexed_module(host: Snapshot, kernel: str) -> str | None:
    """A module's file, which modprobe finds only once depmod has listed it."""
    folders = tuple(f"{root}/{kernel}/" for root in MODULE_ROOTS)
    paths = (path for path in host.files if path.startswith(folders) and MAIN_MODULE.search(path))
    return next(filter(host.exists, paths), None)


def module_fields(host: Snapshot, path: str) -> dict[str, str]:
    """Its `version`, `license`, `vermagic` and, if it is signed, `signer`."""
    if path not in host.files:
        raise NeedsLiveHost(f"the tree lists {path}, and does not hold it")
    said = host.output(f"modinfo {host.files[path].real or path}")
    if said is None:
        raise Unknown(f"modinfo is not installed, so {path} was not read")
    return parse_fields(said)


@derived
def module_for(host: Snapshot, kernel: str) -> Driver | None:
    """The module that `modprobe nvidia` would load under that kernel."""
    path = module_path(host, kernel)
    if path is None:
        return None
    fields = module_fields(host, path)
    version = Version.find(fields.get("version", ""))
    if version is None:
        host.require_live(f"{path} states no version")
        raise Malformed(path, "the module states no version")
    flavour = "open" if "GPL" in fields.get("license", "") else "proprietary"
    return Driver(version, flavour, path)


@derived
def library(host: Snapshot, name: str = "libnvidia-ml.so") -> Library | None:
    """The file that programs get: the target of NAME.1, or else the one ldconfig would pick."""
    found = {}
    for path in _library_paths(host, f"{name}*"):
        real = host.files[path].real or path
        match = re.search(rf"\.so\.({_VERSION})$", real)
        # A copied link names the version even without its target.
        if match and (host.exists(path) or not is_whole(host)) and "/i386-" not in path:
            found[path] = Library(Version.of(match[1]), real)
    linked = (each for path, each in found.items() if path.endswith(".so.1"))
    return next(linked, None) or max(found.values(), key=lambda each: each.version, default=None)


@derived
def has_libraries(host: Snapshot) -> bool:
    """Even if, as in some containers, their names state no version."""
    names = ("libnvidia-ml.so.*", "libcuda.so.*")
    return any(host.exists(path) for name in names for path in _library_paths(host, name))


def library_version(host: Snapshot) -> Version | None:
    found = library(host) or library(host, "libcuda.so")
    return found.version if found else None


@derived
def is_installed(host: Snapshot) -> bool:
    """Whether any part of a driver is on disk."""
    modules = (module_path(host, kernel) for kernel in kernels(host))
    return has_libraries(host) or bool(driver_packages(host)) or any(modules)


@derived
def owns_its_modules(host: Snapshot) -> bool:
    """False where the files here have no say in which nvidia module is loaded, or how."""
    is_loaded_by_path = os_release(host).id in _SYSTEMS_WITH_MODULES_ELSEWHERE
    return not (in_container(host) or managed_by_operator(host) or is_loaded_by_path)


@derived
def installed_version(host: Snapshot) -> Version | None:
    """By the libraries, else the packages, else the newest kernel's module."""
    if version := library_version(host):
        return version
    versions = [
        each.upstream
        for each in driver_packages(host)
        if _has_driver_version(each) and not _FABRIC_PACKAGE.match(each.name)
    ]
    if versions:
        return max(filter(None, versions))
    modules = (module_for(host, kernel) for kernel in reversed(kernels(host)))
    return next((module.version for module in modules if module), None)


@derived
def driver_packages(host: Snapshot) -> list[Package]:
    """Those that must move together. Their version tells them from the toolkit's and CUDA's."""
    installed = installed_packages(host).values()
    packages = sorted(filter(is_driver_package, installed), key=lambda each: each.name)
    empty = driver_names.transitional(packages)
    packages = [each for each in packages if each.name not in empty]
    core = {each.upstream for each in packages if not HELPER_PACKAGE.match(each.name)}
    return [each for each in packages if each.upstream in core]


def is_driver_package(package: Package) -> bool:
    name = package.name
    return bool(FABRIC_MANAGER_PACKAGE.fullmatch(name)) or (
        bool(_DRIVER_PACKAGE.search(name))
        and _has_driver_version(package)
        and "pinning" not in name
    )


def is_fabric_package(name: str) -> bool:
    return bool(_FABRIC_PACKAGE.match(name))


def packaged_module(host: Snapshot) -> Driver | None:
    """By a package's name alone. Only the open flavour says so there."""
    for package in driver_packages(host):
        if package.upstream and "-open" in package.name and "opencl" not in package.name:
            return Driver(package.upstream, "open", f"the package {package.name}")
    return None


def enforces_signatures(host: Snapshot, next_arguments: Sequence[str] = ()) -> bool:
    """Whether the kernel refuses a module that no key it trusts has signed."""
    arguments = (*parse_command_line(host.text("/proc/cmdline") or ""), *next_arguments)
    variables = host.glob("/sys/firmware/efi/efivars/SecureBoot-*")
    return (
        (host.text("/sys/module/module/parameters/sig_enforce") or "").strip() == "Y"
        or bool({"", "1", "y", "Y", "on"} & {*argument_values(arguments, "module.sig_enforce")})
        or any((host.text(path) or "").endswith("\x01") for path in variables)
        or "[none]" not in (host.text("/sys/kernel/security/lockdown") or "[none]")
    )


def trusted_keys(host: Snapshot) -> list[str]:
    """The kernel's descriptions of the certificates that it holds."""
    return re.findall(r" asymmetri +(.*)", host.kernel_text("/proc/keys") or "")


def runfile_traces(host: Snapshot) -> list[str]:
    """Files that NVIDIA's .run installer leaves for as long as its driver is installed."""
    log = "/var/lib/nvidia/log"
    traces = (find_program(host, "nvidia-uninstall"), log if host.exists(log) else None)
    return [path for path in traces if path]


@derived
def managed_by_operator(host: Snapshot) -> bool:
    """Whether a driver container, such as the GPU Operator's, provides the driver."""
    return (
        host.exists(OPERATOR_SMI)
        or host.exists("/run/nvidia/nvidia-driver.pid")
        or any(
            path.startswith(f"{OPERATOR_ROOT}/") and "/libnvidia-ml" in path for path in host.files
        )
    )


def _library_paths(host: Snapshot, name: str) -> list[str]:
    folders = sorted(LIBRARY_FOLDERS, key=lambda folder: not folder.startswith(OPERATOR_ROOT))
    paths = [path for folder in folders for path in host.glob(f"{folder}/{name}")]
    # CUDA's stubs and compatibility libraries are not the driver's.
    added = (each for each in linker_folders(host) if not re.search("compat|stubs", each))
    more = (*COPIED_LIBRARY_FOLDERS, *map(glob.escape, added))
    return paths + [path for each in more for path in host.seen(f"{each}/{name}")]


@derived
def linker_folders(host: Snapshot) -> list[str]:
    """Those that ld.so.conf adds, in its order."""
    configs = (path for pattern in LINKER_CONFIGS for path in host.seen(pattern))
    return [folder for path in configs for folder in (host.files[path].text or "").split()]


def _has_driver_version(package: Package) -> bool:
    return bool(re.match(rf"(\d+:)?{_VERSION}", package.version))
