"""What differs between distributions: one class for each family. Nothing else asks which it is."""

import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.os_release import OsRelease, os_release
from gpuready.model.package_managers import apt, dnf
from gpuready.model.package_managers.database import package_format
from gpuready.parsers.offers import Offer
from gpuready.text.package_versions import SortKey, deb_order, rpm_order

# 5.14.0-570.12.1.el9_6.aarch64+64k
_RPM_KERNEL = re.compile(r"(?P<version>.+)\.(?:x86_64|aarch64)(?:\+(?P<variant>[\w-]+))?")
# They need each other at one version, so dnf can hold back only all of them or none.
_RPM_KERNEL_PART = re.compile(r"kernel(-64k)?(-core|-modules(-\w+)?|-devel-matched|-uki-virt)?")
_DEB_KERNEL_METAPACKAGE = re.compile(r"linux-image-(?!unsigned-|extra-|uc-)[a-z].*(?<!-dbg)")


@dataclass(frozen=True)
class Family(ABC):
    system: OsRelease

    name: ClassVar[str]
    """As the tables in vendor/ and NVIDIA's URLs have it."""
    ids: ClassVar[tuple[str, ...]]
    """In os-release, as ID or among ID_LIKE."""
    releases: ClassVar[tuple[str, ...]]
    """Those that can be deployed to."""
    format: ClassVar[str]
    manager: ClassVar[str]
    """Its module in operations/packages."""
    source_folders: ClassVar[tuple[str, ...]]
    """Those that hold its sources and their keys."""
    lists_folder: ClassVar[str]
    """Where the package manager keeps what its sources offer."""
    engine_source: ClassVar[str]
    """Its key among each engine's `distribution_packages`."""
    build_packages: ClassVar[tuple[str, ...]]
    """Patterns for the names of those that DKMS may need."""
    driver_components: ClassVar[tuple[str, ...]] = ()
    """Those parts of the distribution's archive that its own driver needs."""
    needs_epel: ClassVar[bool] = False
    slurmd_package: ClassVar[str]

    hold_command: ClassVar[str]
    initramfs_command: ClassVar[str]
    boot_menu_command: ClassVar[str]
    repair_command: ClassVar[str]
    """Finishes an interrupted transaction."""

    @property
    def release(self) -> str:
        return self.system.major

    @property
    def repository_name(self) -> str:
        """NVIDIA's name for this release, such as `ubuntu2404`."""
        return re.sub(r"\W", "", self.name + self.release)

    def architecture(self, machine: str) -> str:
        """As packages name it."""
        return machine

    @abstractmethod
    def version_order(self, version: str) -> SortKey: ...

    @abstractmethod
    def install_command(self, names: Sequence[str], version: str = "", verb: str = "") -> str:
        """For a fix. `version` may leave out the revision. A `verb` says that they may be held."""

    @abstractmethod
    def remove_command(self, names: Sequence[str]) -> str:
        """They may be held. What they alone need stays."""

    @abstractmethod
    def update_command(self, names: Sequence[str]) -> str:
        """They may be held."""

    @abstractmethod
    def initramfs_name(self, kernel: str) -> str: ...

    @abstractmethod
    def headers_name(self, kernel: str) -> str: ...

    @abstractmethod
    def headers_for(self, kernel: str, offers: Sequence[Offer]) -> list[str]:
        """What to ask the package manager for. Empty if they are not on offer."""

    @abstractmethod
    def kernel_companions(
        self, kernel: str, installed: Mapping[str, str], offers: Sequence[Offer]
    ) -> list[str]:
        """What DKMS needs beside the headers, and the metapackage that brings later headers.

        `installed` has versions by name. At any other than the kernel's, that metapackage would
        bring a new kernel with it.
        """

    @abstractmethod
    def kernel_metapackages(self, installed: Collection[str]) -> list[str]:
        """Those through which a routine update brings a new kernel."""

    def kernel_flavour(self, metapackage: str) -> str:
        """How the kernels of a metapackage appear in the names of their modules' metapackages."""
        return metapackage

    def headers_metapackage(self, metapackage: str) -> str:
        """Empty where an update of the kernel also updates its headers."""
        return ""

    def brings_headers(self, metapackage: str, packages: Collection[str]) -> bool:
        """Whether, with these packages, the next kernel of a metapackage comes with headers."""
        return True

    def compiler_package(self, program: str) -> str | None:
        """None where the kernel is built with the compiler that DKMS brings."""
        return None

    def kernel_name_parts(self, kernel: str) -> dict[str, str]:
        """How a kernel appears in the name of a module that was built for it."""
        return {"kernel": kernel, "variant": ""}

    def is_locked(self, host: Snapshot, name: str, version: str) -> bool:
        """For rpms, whose database has no holds."""
        return False

    @abstractmethod
    def automatic_upgrader(self, host: Snapshot, installed: Collection[str]) -> str | None:
        """The name of what upgrades packages by itself, if anything does."""

    @abstractmethod
    def fabric_manager_name(self, branch: int, installed: Collection[str]) -> str: ...


class Debian(Family):
    name = "debian"
    ids: ClassVar[tuple[str, ...]] = ("debian",)
    releases: ClassVar[tuple[str, ...]] = ("12", "13")
    format = "deb"
    manager = "apt"
    source_folders = ("/etc/apt/",)
    lists_folder = "/var/lib/apt/lists"
    engine_source = "apt"
    build_packages = ("linux-headers-*", "gcc", "gcc-?", "gcc-??", "clang-??")
    driver_components: ClassVar[tuple[str, ...]] = ("contrib", "non-free", "non-free-firmware")
    slurmd_package = "slurmd"
    hold_command = "apt-mark hold"
    initramfs_command = "update-initramfs -u -k all"
    boot_menu_command = "update-grub"
    repair_command = "dpkg --configure -a && apt-get install -f"

    def architecture(self, machine: str) -> str:
        return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, "")

    def version_order(self, version: str) -> SortKey:
        return deb_order(version)

    def install_command(self, names: Sequence[str], version: str = "", verb: str = "") -> str:
        command = ["apt-get", verb or "install"]
        if version:
            command += ["--allow-downgrades", "--allow-change-held-packages"]
            names = [f"{name}={version}{'' if '-' in version else '*'}" for name in names]
        elif verb:
            command.append("--allow-change-held-packages")
        return shlex.join([*command, *names])

    def remove_command(self, names: Sequence[str]) -> str:
        return f"apt-get remove --ignore-hold --allow-change-held-packages {shlex.join(names)}"

    def update_command(self, names: Sequence[str]) -> str:
        return f"apt-get update && {self.install_command(names, verb='install')}"

    def initramfs_name(self, kernel: str) -> str:
        return f"initrd.img-{kernel}"

    def headers_name(self, kernel: str) -> str:
        return f"linux-headers-{kernel}"

    def headers_for(self, kernel: str, offers: Sequence[Offer]) -> list[str]:
        name = self.headers_name(kernel)
        return [name] if any(each.name == name for each in offers) else []

    def kernel_companions(
        self, kernel: str, installed: Mapping[str, str], offers: Sequence[Offer]
    ) -> list[str]:
        offered = {(each.name, each.version) for each in offers}
        wanted = {
            self.headers_metapackage(name): installed[name]
            for name in self.kernel_metapackages(installed)
        }
        return [
            f"{name}={version}"
            for name, version in wanted.items()
            if name not in installed and (name, version) in offered
        ]

    def kernel_metapackages(self, installed: Collection[str]) -> list[str]:
        return list(filter(_DEB_KERNEL_METAPACKAGE.fullmatch, installed))

    def kernel_flavour(self, metapackage: str) -> str:
        # Ubuntu's virtual kernel is the generic one, with fewer modules.
        return metapackage.removeprefix("linux-image-").replace("virtual", "generic")

    def headers_metapackage(self, metapackage: str) -> str:
        return metapackage.replace("linux-image-", "linux-headers-")

    def brings_headers(self, metapackage: str, packages: Collection[str]) -> bool:
        flavours = self.headers_name(self.kernel_flavour(metapackage))
        return self.headers_metapackage(metapackage) in packages or flavours in packages

    def compiler_package(self, program: str) -> str | None:
        versioned = re.search(r"(gcc|clang)-\d+$", program)
        return versioned[0] if versioned else None

    def automatic_upgrader(self, host: Snapshot, installed: Collection[str]) -> str | None:
        return "unattended-upgrades" if apt.upgrades_unattended(host, installed) else None

    def fabric_manager_name(self, branch: int, installed: Collection[str]) -> str:
        has_branch = branch < 580 or f"nvidia-utils-{branch}-server" in installed
        return f"nvidia-fabricmanager-{branch}" if has_branch else "nvidia-fabricmanager"


class Ubuntu(Debian):
    name = "ubuntu"
    ids = ("ubuntu",)
    releases = ("22.04", "24.04", "26.04")
    driver_components = ()

    @property
    def release(self) -> str:
        return self.system.version


class RedHat(Family):
    name = "rhel"
    ids: ClassVar[tuple[str, ...]] = ("rhel", "rocky", "almalinux")
    releases: ClassVar[tuple[str, ...]] = ("8", "9", "10")
    format = "rpm"
    manager = "dnf"
    source_folders = ("/etc/yum.repos.d/", "/etc/pki/rpm-gpg/")
    lists_folder = "/var/cache/dnf"
    engine_source = "rhel"
    build_packages = ("kernel*", "dkms")
    needs_epel = True
    slurmd_package = "slurm-slurmd"
    hold_command = "dnf versionlock add"
    initramfs_command = "dracut --force --regenerate-all"
    boot_menu_command = "grub2-mkconfig -o /boot/grub2/grub.cfg"
    repair_command = "dnf remove --duplicates  # drain the host first"

    def version_order(self, version: str) -> SortKey:
        return rpm_order(version)

    def install_command(self, names: Sequence[str], version: str = "", verb: str = "") -> str:
        specs = (f"{name}-{version}" if version else name for name in names)
        return f"{self.manager} {verb or 'install'} {shlex.join(specs)}"

    def remove_command(self, names: Sequence[str]) -> str:
        return f"dnf remove --noautoremove {shlex.join(name.replace(':', '.') for name in names)}"

    def update_command(self, names: Sequence[str]) -> str:
        return f"dnf upgrade --refresh --disableplugin=versionlock {shlex.join(names)}"

    def kernel_metapackages(self, installed: Collection[str]) -> list[str]:
        return list(filter(_RPM_KERNEL_PART.fullmatch, installed))

    def initramfs_name(self, kernel: str) -> str:
        return f"initramfs-{kernel}.img"

    def headers_name(self, kernel: str) -> str:
        return f"kernel-devel-{kernel}"

    def headers_for(self, kernel: str, offers: Sequence[Offer]) -> list[str]:
        return self._part_of(kernel, "devel", offers)

    def kernel_companions(
        self, kernel: str, installed: Mapping[str, str], offers: Sequence[Offer]
    ) -> list[str]:
        if any(name.endswith("-devel-matched") for name in installed):
            return []
        return self._part_of(kernel, "devel-matched", offers)

    def kernel_name_parts(self, kernel: str) -> dict[str, str]:
        found = _RPM_KERNEL.fullmatch(kernel)
        if not found:
            return super().kernel_name_parts(kernel)
        variant = f"-{found['variant']}" if found["variant"] else ""
        return {"kernel": re.sub(r"\.el\d.*", "", found["version"]), "variant": variant}

    def is_locked(self, host: Snapshot, name: str, version: str) -> bool:
        return dnf.is_locked(host, name, version)

    def automatic_upgrader(self, host: Snapshot, installed: Collection[str]) -> str | None:
        return dnf.automatic_updates(host)

    def fabric_manager_name(self, branch: int, installed: Collection[str]) -> str:
        return "nvidia-fabric-manager" if branch < 580 else "nvidia-fabricmanager"

    def _part_of(self, kernel: str, part: str, offers: Sequence[Offer]) -> list[str]:
        """Amazon names its later kernels after their series, as in kernel6.12-devel."""
        found = _RPM_KERNEL.fullmatch(kernel)
        if not found:
            return []
        name = re.compile(rf"kernel(\d+\.\d+)?{self.kernel_name_parts(kernel)['variant']}-{part}")
        return [
            f"{each.name}={each.version}"
            for each in offers
            if name.fullmatch(each.name) and each.version.rpartition(":")[2] == found["version"]
        ][:1]


class Amazon(RedHat):
    name = "amzn"
    ids = ("amzn",)
    releases = ("2023",)
    engine_source = "amzn"
    needs_epel = False

    def kernel_companions(
        self, kernel: str, installed: Mapping[str, str], offers: Sequence[Offer]
    ) -> list[str]:
        # It has the DRM modules that the driver's link against.
        extra = self._part_of(kernel, "modules-extra", offers)
        return super().kernel_companions(kernel, installed, offers) + extra


FAMILIES: tuple[type[Family], ...] = (Debian, Ubuntu, RedHat, Amazon)


@derived
def named_family(host: Snapshot) -> Family | None:
    """By os-release, which lists the closest relative first."""
    system = os_release(host)
    names = (system.id, *system.like)
    return next((each(system) for name in names for each in FAMILIES if name in each.ids), None)


@derived
def family(host: Snapshot) -> Family:
    """The nearest one, for a system that names none and for a tree that shows too little."""
    named, system, found = named_family(host), os_release(host), package_format(host)
    if named and found in (None, named.format):
        return named
    has_rpms = found == "rpm" if found else system.id or host.seen("/etc/yum.repos.d/*")
    return RedHat(system) if has_rpms else Debian(system)
