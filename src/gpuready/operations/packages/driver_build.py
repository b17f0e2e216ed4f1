"""Where the kernel module comes from: DKMS on the host, or a package that has it signed."""

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver import driver, driver_set
from gpuready.model.families import family
from gpuready.model.host.system import running_kernel, runs_systemd
from gpuready.model.os_release import os_release
from gpuready.operations.boot.reboot import next_kernel
from gpuready.operations.packages.scripts import INSTALL_TIMEOUT
from gpuready.policy.software import DriverPolicy
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.templates import render
from gpuready.wanted import packages as wanted

_DKMS_KEYS = ("/var/lib/shim-signed/mok/MOK.der", "/var/lib/dkms/mok.pub")


def choose(context: Context, policy: DriverPolicy, *, may_switch: bool) -> str:
    """`dkms` or `prebuilt`. Stops a host whose kernel would refuse the module."""
    host = context.snapshot
    installed = driver_set.module_build(host)
    builds: list[str] = [installed or "dkms"] if policy.build == "auto" else [policy.build]
    if policy.build == "auto" and may_switch:
        builds += {"dkms", "prebuilt"} - set(builds)
    if may_switch:
        known = {scheme["build"] for scheme in wanted.schemes(host, policy.source)}
        builds = [each for each in builds if each in known]
    if not builds:
        raise Stop(
            f"driver.source: {policy.source} has no {policy.build} modules for"
            f" {os_release(host).name}. Change driver.source or driver.build"
        )
    if not driver.enforces_signatures(host) or (installed == "prebuilt" and not may_switch):
        return builds[0]
    for build in builds:
        if _has_dkms_key(context) if build == "dkms" else _trusts_publisher(host, policy):
            return build
    cures = ["enrol the DKMS key at the console (mokutil --import)"] * ("dkms" in builds)
    cures += ["enrol NVIDIA's module key at the console"] * ("prebuilt" in builds)
    if any(each["build"] == "prebuilt" for each in wanted.schemes(host, "distribution")):
        cures.append("set driver.source: distribution and driver.build: prebuilt")
    raise Stop(
        "the kernel loads only signed modules (Secure Boot), and trusts no key that would sign"
        f" this one. To go on, {', or '.join(cures)}, or install signed modules yourself and set"
        " driver.source: existing"
    )


def kernels(host: Snapshot) -> list[str]:
    """The one that boots next, then the running one."""
    running = [running_kernel(host)] if runs_systemd(host) else []
    return list(dict.fromkeys([next_kernel(host), *running]))


def kernels_without_module(host: Snapshot) -> list[str]:
    """The running kernel's headers may no longer be on offer, and a reboot cures that."""
    following, *running = kernels(host)
    if driver_set.module_build(host) == "prebuilt":
        running = []
    wanted_for = [following, *(each for each in running if driver.has_headers(host, each))]
    return [kernel for kernel in wanted_for if not _has_module(host, kernel)]


def confirm_module(context: Context, compiler: str | None) -> None:
    """An install's success proves little: DKMS skips a kernel without headers, and says nothing."""
    for kernel in kernels_without_module(context.snapshot):
        host = context.snapshot
        if driver_set.module_build(host) == "prebuilt":
            raise Stop(f"the driver's packages brought no module for {kernel}")
        if not driver.has_headers(host, kernel):
            headers = family(host).headers_name(kernel)
            raise Stop(f"no module was built for {kernel}: {headers} is missing")
        own_compiler = compiler if kernel == next_kernel(host) else None
        context.run(
            render("scripts/packages-autoinstall.sh", kernel=kernel, compiler=own_compiler),
            purpose=f"build the module for {kernel}",
            timeout=INSTALL_TIMEOUT,
        )
        if not _has_module(context.look_again(), kernel):
            raise Stop(f"DKMS built no nvidia module for {kernel}; see make.log in /var/lib/dkms")
    host = context.snapshot
    path = driver.module_path(host, next_kernel(host))
    if (
        path
        and driver.enforces_signatures(host)
        and "signer" not in driver.module_fields(host, path)
    ):
        raise Stop(f"{path} is not signed, so the kernel would refuse it (Secure Boot)")


def _has_module(host: Snapshot, kernel: str) -> bool:
    """One that an earlier driver left behind is of no use to these libraries."""
    module = driver.module_for(host, kernel)
    return module is not None and module.version == driver.installed_version(host)


def _has_dkms_key(context: Context) -> bool:
    script = "\n".join(f"mokutil --test-key {key} || true" for key in _DKMS_KEYS)
    return "is already enrolled" in context.query(script).text


def _trusts_publisher(host: Snapshot, policy: DriverPolicy) -> bool:
    """A distribution's kernel has the distribution's key built in."""
    if policy.source == "distribution":
        return True
    if driver_set.module_build(host) == "prebuilt" and driver.loaded_driver(host):
        return True
    return any("nvidia" in key.lower() for key in driver.trusted_keys(host))
