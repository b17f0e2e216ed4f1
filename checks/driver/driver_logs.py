"""The reasons that a build and the kernel gave for a driver that does not work."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from gpuready.checks.common.container_errors import container_causes
from gpuready.checks.common.signatures import Cause, causes, explained, first_cause, unsearched
from gpuready.checks.driver.driver_module import NOT_OURS, ban_nouveau, kernel_in_play
from gpuready.checks.driver.started import driver_fails
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped
from gpuready.model.driver import driver
from gpuready.model.hardware.gpus import loaded_modules, pci_gpus
from gpuready.model.host import boot, logs
from gpuready.model.host.system import in_container
from gpuready.parsers.modprobe import module_name
from gpuready.policy.host import HostPolicy

_BUS_ID = re.compile(r"\b[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d")
_ANOTHER_IMAGE = "# Choose a driver image that suits this node's kernel."
_DRIVER_POD = "nvidia-driver"
_IN_THE_LAST_BOOT = "in the last boot"
_MODULES_FOR_COMPUTE = ("nvidia", "nvidia_uvm")


@check(
    id="driver.module-build",
    severity="critical",
    why="A build that failed fails again until its cause is removed.",
    fix="dkms autoinstall",
)
def module_build(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No failed build has left the running or the next kernel without the nvidia module."""
    if not driver.owns_its_modules(host):
        yield NOT_OURS
        return
    yield from unsearched(host, policy, "build")
    for build in logs.builds(host):
        cause = first_cause(policy, build.matches)
        if cause is None:
            continue
        running, entry = kernel_in_play(host), boot.readable_entry(host)
        kernel = build.kernel or running
        unfinished = not all(package.configured for package in driver.driver_packages(host))
        is_wanted = kernel in (running, entry.kernel if entry else None)
        if kernel and (unfinished or (is_wanted and _lacks_module(host, kernel, build))):
            is_stopped = kernel == running and not host.exists(driver.LOADED_VERSION)
            yield explained(
                host,
                policy,
                cause,
                f"the module was not built for {kernel}, says {build.where}",
                stops_work=unfinished or is_stopped or policy.managed_driver,
                then=_build_again(build, kernel) + ("\ndpkg --configure -a" if unfinished else ""),
                kernel=kernel,
                compiler=build.compiler,
            )
    if "build-logs" in host.probes:
        yield passed("no kernel lacks the module because of a failed build")


@check(
    id="driver.container",
    severity="critical",
    why="Where the GPU Operator brings the driver, only its pod's log says why there is none.",
    fix="kubectl logs -n gpu-operator -l app.kubernetes.io/component=nvidia-driver --tail 50",
)
def driver_container(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No driver container has failed and left the node without the nvidia module."""
    if host.exists(driver.LOADED_VERSION):
        yield passed("the module is loaded")
        return
    for cause, errors in container_causes(host, policy):
        if cause.signature.symptom or any(_DRIVER_POD in each.where for each in errors):
            subject = f"the driver container did not load the module ({errors[0].where})"
            if cause.is_general and any(gpu.driver == "nouveau" for gpu in pci_gpus(host)):
                yield failed(f"{subject}: nouveau holds the GPUs", ban_nouveau(host))
                continue
            compiler = errors[0].compiler
            verdict = explained(host, policy, cause, subject, stops_work=True, compiler=compiler)
            # Nothing on the host takes part in that build.
            yield replace(verdict, fix=_ANOTHER_IMAGE) if cause.is_of_a_build else verdict


@check(
    id="logs.kernel",
    severity="critical",
    why="When the module or a GPU does not start, only the kernel log says why.",
    fix="dmesg | grep -i -e nvrm -e nvidia",
)
def kernel_log(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The kernel log shows no current fault."""
    host.kernel_text("/proc/modules")
    try:
        found = causes(policy, logs.kernel_matches(host))
    except Unknown:
        if policy.logs.signatures and not in_container(host):
            raise
        yield skipped("the kernel log could not be read; see health.xid")
        return
    yield from unsearched(host, policy, "kernel")
    explained_already = set()
    for cause in found:
        module = module_name(cause.match.values.get("module") or "nvidia")
        subject = _standing_symptom(host, cause, module)
        if subject and cause.signature.outcome != "ignore" and subject not in explained_already:
            explained_already.add(subject)
            is_seen = cause.signature.symptom and subject != _IN_THE_LAST_BOOT
            stops_work = is_seen and module in _MODULES_FOR_COMPUTE
            yield explained(host, policy, cause, subject, stops_work=stops_work, module=module)
    yield (
        passed("the kernel log shows no current fault")
        if host.live
        else skipped("needs a live host")
    )


def _build_again(build: logs.Excerpt, kernel: str) -> str:
    if "installer" in build.where:
        return "# Then run the installer again."
    if "akmods" in build.where:
        return f"akmods --force --kernels {shlex.quote(kernel)}"
    return f"dkms autoinstall -k {shlex.quote(kernel)}"


def _standing_symptom(host: Snapshot, cause: Cause, module: str) -> str | None:
    """None for an old line about a fault that has been cured."""
    if cause.signature.symptom is None:
        return f"the kernel logged {cause.signature.id}"
    if cause.match.superseded:
        return None
    if module not in loaded_modules(host):
        return f"{module} is not loaded"
    if cause.signature.symptom == "module-not-loaded":
        return None
    named = _BUS_ID.search(cause.match.text)
    if not driver_fails(host, named[0] if named else None):
        # A tree cannot show that a GPU started, so the line stands unless a check can tell.
        can_tell = host.live or set(cause.checks) - {"health.xid"}
        return None if can_tell else _IN_THE_LAST_BOOT
    return f"GPU {named[0]} has not started" if named else "a GPU has not started"


def _lacks_module(host: Snapshot, kernel: str, build: logs.Excerpt) -> bool:
    """Or has only an older one, where the build was of the installed version."""
    if driver.module_path(host, kernel) is None:
        return driver.is_installed(host) or "installer" in build.where
    wanted = driver.library_version(host)
    module = driver.module_for(host, kernel) if f"/{wanted}/" in build.where else None
    return module is not None and module.version != wanted
