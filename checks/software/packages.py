"""The driver's packages: whole, from one source, and kept from moving by themselves."""

import re
from collections.abc import Iterator

from gpuready.checks.common.causes import fault
from gpuready.checks.common.driver_fixes import hold
from gpuready.collector.topics.driver import MODULE_ARCHIVES
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, unknown, warned
from gpuready.model.absence import is_whole
from gpuready.model.driver import driver, driver_set
from gpuready.model.families import family
from gpuready.model.package_managers import apt, dnf
from gpuready.model.package_managers.database import DPKG_STATUS, package_format
from gpuready.model.software import driver_names
from gpuready.model.software.packages import (
    Package,
    has_dpkg_journal,
    installed_packages,
    unfinished_transactions,
)
from gpuready.policy.host import HostPolicy
from gpuready.wanted.kernel_packages import missing_followers

_PUBLISHERS_OF = {"nvidia": (), "distribution": ("Debian", "Ubuntu")}
# Versioned or sourced apart from the rest, left behind by design, or empty.
_STANDS_APART = re.compile(
    r"fabric|nscq|imex|nvsdm|firmware|-common|local-repo|^kmod-nvidia-\d"
    r"|^(nvidia-open|cuda-drivers)(-\d+)?$"
)


@check(
    id="packages.configured",
    severity="high",
    why="After an interrupted install or a failed module build, apt installs nothing more.",
    fix="dpkg --configure -a && apt-get install -f",
    requires=["driver.module-build"],
)
def configured(host: Snapshot, policy: HostPolicy) -> Verdict:
    """No driver, kernel or container package is half installed."""
    if package_format(host) is None:
        return skipped("there is no package database")
    if begun := unfinished_transactions(host):
        message = f"gpuready's change of the {', '.join(begun)} packages has not ended"
        return failed(message, "gpuready apply --reboot")
    if names := [name for name, each in installed_packages(host).items() if not each.configured]:
        message = f"these packages are half installed: {', '.join(names)}"
        return failed(message, family(host).repair_command)
    if has_dpkg_journal(host):
        message = "dpkg is running or was interrupted: /var/lib/dpkg/updates is not empty"
        return unknown(message, "dpkg --configure -a  # if it is not running")
    if not installed_packages(host):
        if host.live and host.text(DPKG_STATUS) == "":
            return unknown(f"{DPKG_STATUS} is empty")
        return skipped("the package database has no such package")
    return passed("none is unfinished")


@check(
    id="packages.driver-held",
    severity="high",
    why="An upgrade under a loaded driver stops all new GPU work until the host is rebooted.",
    fix="gpuready apply",
    requires=["driver.installed", "packages.configured"],
)
def driver_held(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The driver's packages are held, or at least out of reach of automatic upgrades."""
    packages = driver_set.own_packages(host)
    loose = [each for each in packages if not each.held]
    if not packages:
        return skipped("no driver package is installed")
    if not loose:
        return passed(
            f"{len(packages)} packages are held",
            [f"{each.name} {each.version}" for each in packages],
        )
    # A held driver must not be left behind by the kernel.
    kernel = [each.name for each in driver_set.held_with_kernel(host) if not each.held]
    if policy.installs_driver:
        names = [each.name for each in loose]
        return failed(f"not held: {', '.join(names)}", hold(host, names + kernel))
    upgrader = family(host).automatic_upgrader(host, installed_packages(host))
    exposed = [each for each in loose if not _is_spared(host, each)]
    if upgrader and exposed:
        names = [each.name for each in exposed]
        message = f"{upgrader} may upgrade these under the loaded driver: {', '.join(names)}"
        return warned(message, hold(host, names + kernel))
    return passed("not held, but nothing upgrades them by itself")


@check(
    id="packages.kernel-updates",
    severity="high",
    why="An update may bring a kernel with no nvidia module, and then the next boot has no GPU.",
    fix="gpuready apply",
    requires=["driver.installed", "packages.configured"],
)
def kernel_updates(host: Snapshot, policy: HostPolicy) -> Verdict:
    """A routine kernel update brings an nvidia module along, or is held back."""
    system, build = family(host), driver_set.module_build(host)
    packages = driver.driver_packages(host)
    if not (build and packages and system.kernel_metapackages(installed_packages(host))):
        return skipped("no update can replace the kernel under a packaged driver")
    names, is_asked = missing_followers(host), policy.installs_driver
    installed = installed_packages(host)
    held = [name for name in system.kernel_metapackages(installed) if installed[name].held]
    well = "a new kernel comes with its module"
    if held:
        well = f"the kernel gets no security updates by itself, because {', '.join(held)} is held"
    if build == "dkms":
        if not names:
            return passed(well)
        headers = [system.headers_metapackage(name) for name in names]
        message = f"the next kernel of {', '.join(names)} will have no headers, and so no module"
        return fault(is_asked, message, system.install_command(headers))
    loose = [each.name for each in driver_set.held_with_kernel(host) if not each.held]
    if loose and any(each.held for each in packages):
        message = (
            f"the driver is held, and {', '.join(loose)} is not: the next kernel's module may need"
            " another driver"
        )
        return fault(is_asked, message, hold(host, loose))
    if names:
        message = f"no metapackage brings a module for the next kernel of {', '.join(names)}"
        return fault(is_asked, message, hold(host, names))
    return passed(well)


@check(
    id="packages.driver-one-source",
    severity="medium",
    judges=["driver.source"],
    why="Each source upgrades only its own part of the driver, and the parts must match.",
    fix="# Purge the packages that do not belong, then: gpuready apply --reboot",
    requires=["driver.installed", "driver.module-matches-libraries"],
)
def driver_one_source(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The driver comes from one place, at one version."""
    core = [each for each in driver.driver_packages(host) if not _STANDS_APART.search(each.name)]
    traces = driver_set.runfile_in_use(host)
    if traces and (core or policy.installs_driver):
        rival = f"package {core[0].name}" if core else "the policy, which asks for packages"
        yield fault(
            policy.installs_driver,
            f"a .run installer's driver ({traces[0]}) conflicts with {rival}",
            "# To keep that driver, set driver.source: existing. To replace it, drain the host and"
            "\n# run: nvidia-uninstall && gpuready apply --reboot",
        )
    elif traces:
        yield passed("NVIDIA's .run installer")
    versions = {str(each.upstream): each.name for each in core}
    publishers = {
        publisher: each.name for each in core if (publisher := driver_names.publisher(each.version))
    }
    if len(versions) > 1:
        found = ", ".join(f"{name} is {version}" for version, name in versions.items())
        yield warned(f"the driver's packages differ in version: {found}")
    # Debian's own revisions can look like NVIDIA's.
    elif len(publishers) > 1 and set(publishers) != {"Debian", "NVIDIA"}:
        found = ", ".join(f"{name} is from {publisher}" for publisher, name in publishers.items())
        yield warned(f"the driver's packages differ in source: {found}")
    elif core:
        yield _from_the_source(policy, core[0])
    elif policy.driver and not traces and is_whole(host):
        yield passed("no package provides the driver")


def _from_the_source(policy: HostPolicy, package: Package) -> Verdict:
    """Only a warning, since `apply` does not replace a driver that fits."""
    publisher = driver_names.publisher(package.version)
    wanted = policy.managed_driver if policy.installs_driver else None
    source = wanted.source if wanted and "source" in wanted.model_fields_set else None
    # Debian's own revisions can look like NVIDIA's, so that name proves nothing.
    if source and publisher not in (None, "NVIDIA", *_PUBLISHERS_OF[source]):
        return warned(
            f"{package.name} is from {publisher}, and the policy's driver.source is {source}",
            "# To keep this driver, set driver.source to distribution or existing. To replace it,"
            "\n# drain the host and purge its packages, then run: gpuready apply --reboot",
        )
    return passed(f"all packages are {package.upstream}")


@check(
    id="packages.driver-stream",
    severity="medium",
    why="dnf upgrades within the enabled module stream, whatever is installed now.",
    fix="dnf module reset nvidia-driver && dnf module enable nvidia-driver:STREAM",
    requires=["driver.installed", "driver.version"],
)
def driver_stream(host: Snapshot, policy: HostPolicy) -> Verdict:
    """dnf's nvidia-driver stream is that of the installed driver."""
    stream = dnf.driver_stream(host)
    packages = driver.driver_packages(host) if stream else []
    modules = [each for each in packages if each.name.startswith("kmod-nvidia")]
    if not stream or not modules or not modules[0].upstream:
        return skipped("the driver is not from a dnf module stream")
    branch, endings = str(modules[0].upstream.major), _stream_endings(host, modules[0].name)
    fitting = branch + endings[0]
    # Neither command changes a package.
    fix = f"dnf module reset nvidia-driver && dnf module enable nvidia-driver:{fitting}"
    named = stream.partition("-")[0]
    fits_flavour = ("open" in stream) in [end == "-open" for end in endings]
    if not fits_flavour or (named.isdecimal() and named != branch):
        return warned(f"{dnf.STREAM_FILE} enables {stream}; the installed driver is {fitting}", fix)
    if not named.isdecimal() and not all(each.held for each in packages):
        return warned(f"{dnf.STREAM_FILE} enables {stream}, which follows each new branch", fix)
    return passed(f"stream {stream}")


def _stream_endings(host: Snapshot, package: str) -> list[str]:
    """How the name of a fitting stream may end. Some images swap the packaged module at boot."""
    modules = [driver.loaded_driver(host)] if host.exists(driver.LOADED_VERSION) else []
    flavours = [each.flavour for each in modules if each]
    names = [*host.seen(MODULE_ARCHIVES), package]
    flavours += ["open" if "open" in name else "proprietary" for name in names]
    return [
        "-open" if flavour == "open" else "-dkms" if "dkms" in package else ""
        for flavour in flavours
    ]


def _is_spared(host: Snapshot, package: Package) -> bool:
    """Whether the settings of unattended-upgrades keep it away from the package."""
    if apt.is_blacklisted(host, package.name):
        return True
    # Only the distribution's own archives are allowed, unless the site has added NVIDIA's.
    has_vendor_source = any("/compute/cuda/" in each.url for each in apt.readable_sources(host))
    origins = apt.unattended_origins(host)
    return (
        has_vendor_source
        and driver_names.publisher(package.version) == "NVIDIA"
        and not any(re.search(r"(?i)nvidia|=\*|^\*", each) for each in origins)
    )
