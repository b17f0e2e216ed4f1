"""The packages that move and are held with the driver, and which of them bring its module."""

import re
from collections.abc import Collection

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver.driver import (
    HELPER_PACKAGE,
    driver_packages,
    installed_version,
    is_driver_package,
    runfile_traces,
)
from gpuready.model.families import family
from gpuready.model.software.packages import Package, installed_packages
from gpuready.text.versions import Version

_PREBUILT = re.compile(
    r"linux-modules-nvidia-\d|kmod(-64k)?-nvidia(-open)?(-\d|$)|nvidia-open-kmod"
)
_FOR_ONE_KERNEL = re.compile(r"(linux-modules|kmod(-64k)?)-nvidia-.*-\d+\.\d+\.\d+-\d")
BUILT_FOR_UBUNTU = re.compile(r"linux-(modules|objects)-nvidia-\d")


def is_held_with(version: Version, package: Package) -> bool:
    """Whether a package that comes with that driver is held. A helper of another version is not."""
    if package.name == "nvlsm" or is_module_metapackage(package.name):
        return True
    is_helper = HELPER_PACKAGE.match(package.name) and package.upstream != version
    return is_driver_package(package) and not is_helper


def own_packages(host: Snapshot) -> list[Package]:
    """The driver's packages and NVLSM, which has version numbers of its own."""
    packages = driver_packages(host)
    nvlsm = installed_packages(host).get("nvlsm")
    return [*packages, nvlsm] if packages and nvlsm else packages


def held_with_driver(host: Snapshot) -> list[Package]:
    """Without the kernel, whose hold has a step of its own."""
    return own_packages(host) + list(filter(is_of_driver_set, held_with_kernel(host)))


def held_with_kernel(host: Snapshot) -> list[Package]:
    """Those whose update would bring a kernel for which a held, prebuilt driver has no module."""
    installed = installed_packages(host)
    if module_build(host) != "prebuilt" or not driver_packages(host):
        return []
    names = unfollowed_kernels(host, "prebuilt", installed)
    names += filter(is_module_metapackage, installed)
    return [installed[name] for name in names]


def unfollowed_kernels(host: Snapshot, build: str, packages: Collection[str]) -> list[str]:
    """The kernel's metapackages whose next kernel would get no module from these packages.

    A module that comes built needs one exact driver, and the next kernel's may need another.
    """
    system = family(host)
    metapackages = system.kernel_metapackages(installed_packages(host))
    if build == "dkms":
        return [name for name in metapackages if not system.brings_headers(name, packages)]
    return metapackages if any(map(_FOR_ONE_KERNEL.match, packages)) else []


def is_module_metapackage(name: str) -> bool:
    """Ubuntu's, which leads to the module for the newest kernel of one flavour."""
    return bool(re.match(r"linux-modules-nvidia-\d", name)) and not _FOR_ONE_KERNEL.match(name)


def is_of_driver_set(package: Package) -> bool:
    """Also Ubuntu's built modules, which bear a kernel's version and are tied to the driver's."""
    name = package.name
    return is_driver_package(package) or name == "nvlsm" or bool(BUILT_FOR_UBUNTU.match(name))


def brings_module(package: Package) -> bool:
    name = package.name
    return bool(_PREBUILT.match(name)) or (is_by_dkms(name) and is_driver_package(package))


def is_by_dkms(name: str) -> bool:
    return "nvidia" in name and "dkms" in name and "no-dkms" not in name


def runfile_in_use(host: Snapshot) -> list[str]:
    """The traces of NVIDIA's .run installer, unless packages provide the driver that is in use.

    Some images run the installer for one file. Its uninstaller would delete the packages' files.
    """
    traces = runfile_traces(host)
    modules = filter(brings_module, installed_packages(host).values()) if traces else ()
    versions = {each.upstream for each in driver_packages(host)} if any(modules) else set()
    return [] if versions and installed_version(host) in versions else traces


def module_build(host: Snapshot) -> str | None:
    """`dkms` or `prebuilt`, by the packages. Where there are both, modprobe takes DKMS's."""
    names = [each.name for each in installed_packages(host).values() if brings_module(each)]
    return None if not names else "dkms" if any("dkms" in name for name in names) else "prebuilt"
