"""What DKMS needs in order to build for a kernel, and for those that later updates bring."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver import driver_set
from gpuready.model.driver.driver import has_headers
from gpuready.model.families import family
from gpuready.model.software.packages import installed_packages
from gpuready.parsers.offers import Offer
from gpuready.text.versions import Version


class Compiler(NamedTuple):
    program: str
    package: str
    is_installed: bool


def kernel_compiler(host: Snapshot, config: str, offers: Sequence[Offer]) -> Compiler | None:
    """The one that a kernel's configuration names, if it is on offer and is not the default one."""
    named = re.search(r'(?m)^CONFIG_CC_VERSION_TEXT="?(\w[\w.+-]*) ', config)
    package = family(host).compiler_package(named[1]) if named else None
    defaults = (Version.find(each.version) for each in offers if each.name == "gcc")
    if package in {f"gcc-{each.major}" for each in defaults if each}:
        return None
    offer = next((each for each in offers if each.name == package), None)
    return Compiler(named[1], offer.name, offer.is_installed) if named and offer else None


def header_requests(
    host: Snapshot, kernels: Sequence[str], offers: Sequence[Offer]
) -> list[list[str]]:
    """Headers for these kernels and for later ones, then for these alone.

    A metapackage that is newer than the kernel may bring a kernel with it.
    """
    system, installed = family(host), installed_packages(host)
    lacking = [kernel for kernel in kernels if not has_headers(host, kernel)]
    request = [name for kernel in lacking for name in system.headers_for(kernel, offers)]
    versions = {name: each.version for name, each in installed.items()}
    request += system.kernel_companions(kernels[0], versions, offers)
    unfollowed = driver_set.unfollowed_kernels(
        host, "dkms", {*installed, *(each.partition("=")[0] for each in request)}
    )
    offered = {each.name for each in offers}
    newer = [name for name in map(system.headers_metapackage, unfollowed) if name in offered]
    return [request + newer, request] if newer else [request]


def missing_followers(host: Snapshot) -> list[str]:
    """The kernel's metapackages that are free to move, with nothing that brings a module along."""
    system, installed = family(host), installed_packages(host)
    free = [each for each in system.kernel_metapackages(installed) if not installed[each].held]
    if driver_set.module_build(host) == "dkms":
        return [name for name in free if not system.brings_headers(name, installed)]
    if not any(map(driver_set.BUILT_FOR_UBUNTU.match, installed)):
        return []
    followers = list(filter(driver_set.is_module_metapackage, installed))
    return [
        name
        for name in free
        if not any(each.endswith(f"-{system.kernel_flavour(name)}") for each in followers)
    ]
