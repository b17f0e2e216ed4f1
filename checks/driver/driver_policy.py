"""The driver is the one that the policy asks for."""

from collections.abc import Iterator

from gpuready import vendor
from gpuready.checks.common.driver_fixes import if_left_to_the_site
from gpuready.checks.driver.driver_module import modules_in_play
from gpuready.errors import Unknown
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
from gpuready.model.driver import driver, driver_set
from gpuready.model.hardware.gpus import smi_report
from gpuready.model.package_managers.database import package_format
from gpuready.policy.host import HostPolicy
from gpuready.text.versions import Version
from gpuready.wanted import driver as wanted

_APPLY = "gpuready apply --reboot"


@check(
    id="driver.version",
    severity="high",
    judges=["driver.version"],
    why="Hosts on different drivers behave differently, and a job may span them.",
    fix=_APPLY,
    requires=["driver.installed"],
)
def version(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The driver's version is in the policy's range."""
    if not (policy.driver and policy.driver.version):
        return skipped("the policy sets no driver.version")
    found, allowed = _version(host), policy.driver.version
    if found in allowed:
        return passed(f"{found} is in {allowed}")
    loaded = driver.loaded_driver(host) if host.exists(driver.LOADED_VERSION) else None
    if loaded and loaded.version in allowed:
        return caused_by("driver.loaded-matches-installed", f"{found} is waiting on disk")
    return failed(
        f"driver {found} is installed; driver.version is {allowed}", if_left_to_the_site(policy)
    )


@check(
    id="driver.flavour",
    severity="high",
    judges=["driver.flavour"],
    why="The open and the proprietary module differ in features, such as GPUDirect over DMA-BUF.",
    fix=_APPLY,
    requires=["driver.installed", "driver.supports-gpus"],
)
def flavour(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The kernel module is of the flavour that the policy names."""
    if not policy.driver or policy.driver.flavour == "auto":
        yield skipped("the policy leaves the flavour to the GPUs")
        return
    for name, module in modules_in_play(host).items():
        if module.flavour == policy.driver.flavour:
            yield passed(module.flavour)
        else:
            message = f"{name} is {module.flavour}; driver.flavour is {policy.driver.flavour}"
            yield failed(message, if_left_to_the_site(policy))


@check(
    id="driver.build",
    severity="medium",
    judges=["driver.build"],
    why="A DKMS module follows each new kernel; a prebuilt one is signed, and needs no compiler.",
    fix=_APPLY,
    requires=["driver.installed"],
)
def build(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The kernel module comes from DKMS, or prebuilt, as the policy says."""
    if not policy.driver or policy.driver.build == "auto":
        return skipped("the policy takes either kind of module")
    if package_format(host) is None:
        host.require_live("where the module came from, with no package database")
        return unknown("there is no package database to tell where the module came from")
    found = driver_set.module_build(host)
    if found == policy.driver.build:
        return passed(found)
    kind = f"the module's package is {found}" if found else "no package brings the module"
    return failed(f"{kind}; driver.build is {policy.driver.build}", if_left_to_the_site(policy))


@check(
    id="driver.cuda",
    severity="high",
    judges=["driver.cuda"],
    why="A CUDA image refuses to start on a driver that is older than its CUDA.",
    fix=f"{_APPLY}  # after raising driver.version",
    requires=["driver.installed", "driver.version"],
)
def cuda(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The driver and the GPUs support the CUDA version that workloads need."""
    if not (policy.driver and policy.driver.cuda):
        return skipped("the policy sets no driver.cuda")
    needed, found = Version.of(policy.driver.cuda), _version(host)
    for gpu in wanted.gpus_to_drive(host):
        generation = wanted.generation(gpu)
        if needed.major > generation.get("last_cuda", needed.major):
            return failed(
                f"CUDA {needed} has dropped {gpu.bus_id} ({generation['name']})",
                f"# Use images with CUDA {generation['last_cuda']} on this host.",
            )
    table = vendor.table("cuda_drivers")
    full = {Version.of(name).numbers[:2]: Version.of(v) for name, v in table["full"].items()}
    supported = [release for release, minimum in full.items() if found >= minimum]
    if needed.numbers[:2] <= max([*supported, _reported_cuda(host, found)]):
        return passed(f"driver {found} supports CUDA {needed}")
    minimum, floor = full.get(needed.numbers[:2]), table["compatible"].get(str(needed.major))
    shortfall = f"CUDA {needed} needs {f'driver {minimum}' if minimum else 'a newer driver'}"
    if needed.numbers[:2] > max(full) and found >= max(full.values()) and not host.live:
        return unknown(f"CUDA {needed} is newer than gpuready's table, of {table['as_of']}")
    if floor and found >= Version.of(floor):
        return warned(
            f"{shortfall}; {found} runs it only through minor version compatibility, without"
            " its newer PTX, and an image's NVIDIA_REQUIRE_CUDA may refuse that",
            if_left_to_the_site(policy),
        )
    return failed(f"{shortfall}; {found} is installed", if_left_to_the_site(policy))


def _version(host: Snapshot) -> Version:
    if found := driver.installed_version(host):
        return found
    if loaded := driver.loaded_driver(host):
        return loaded.version
    host.require_live("the driver's version")
    raise Unknown("no library, package or module states the driver's version")


def _reported_cuda(host: Snapshot, installed: Version) -> tuple[int, ...]:
    """The driver knows releases that the table does not."""
    try:
        report = smi_report(host)
    except Unknown:
        return ()
    said = Version.find(report.cuda_version or "")
    return (
        said.numbers[:2] if said and Version.find(report.driver_version or "") == installed else ()
    )
