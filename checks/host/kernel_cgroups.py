"""The cgroup version, now and at the next boot, and the kernel's support for it."""

from collections.abc import Iterator, Sequence

from gpuready.checks.common.causes import fault
from gpuready.checks.common.driver_fixes import REBOOT
from gpuready.checks.host.kernel import APPLY, NEEDS_MENU, RUNNING, command_lines
from gpuready.errors import NeedsLiveHost
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped
from gpuready.model.host import boot
from gpuready.model.host.boot_sources import later_kernels
from gpuready.model.host.system import cgroup_version, running_kernel
from gpuready.parsers.proc import argument_name
from gpuready.policy.host import HostPolicy


@check(
    id="cgroup.version",
    severity="high",
    judges=["cgroup.version"],
    why="Device rules, GPU memory limits and new kubelets all depend on the cgroup version.",
    fix=APPLY,
)
def version(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The host runs the cgroup version that the policy asks for."""
    running, wanted = _running_cgroup_version(host), policy.cgroup.version
    if wanted in (None, running):
        return passed(f"cgroup v{running}")
    message = f"/sys/fs/cgroup is v{running}; cgroup.version is {wanted}"
    entry = boot.readable_entry(host)
    if entry and _cgroup_version_with(host, entry.arguments) == wanted:
        return failed(f"{message}, which the next boot gives", REBOOT)
    if wanted == 1 and boot.systemd_version(host) >= boot.V1_REMOVED:
        return failed(f"{message}, which this systemd no longer has", "# Ask for cgroup.version 2.")
    return failed(message)


@check(
    id="cgroup.version-next-boot",
    severity="high",
    judges=["cgroup.version"],
    why="A change of cgroup version at some later reboot changes every container's device rules.",
    fix="gpuready apply  # with cgroup.version in the policy",
    requires=["cgroup.version", *NEEDS_MENU],
    awaits_restart=True,
)
def version_next_boot(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The next boot gives the policy's cgroup version, or else the present one."""
    views = {view: have for view, have in command_lines(host).items() if view != RUNNING}
    views |= later_kernels(host)
    if not views:
        yield skipped("there is no boot loader here")
        return
    asked = policy.cgroup.version
    wanted = asked or _running_cgroup_version(host)
    against = f"cgroup.version is {asked}" if asked else f"the host runs v{wanted}"
    for view, have in views.items():
        try:
            found = _cgroup_version_with(host, have)
        except NeedsLiveHost as error:
            yield skipped(str(error))
            continue
        if found == wanted:
            yield passed(f"the next boot gives cgroup v{found}")
        else:
            given = " ".join(_about_cgroups(have)) or "no cgroup argument"
            yield fault(asked, f"{view} gives cgroup v{found} ({given}); {against}")


@check(
    id="kernel.cgroup-bpf",
    severity="critical",
    why="cgroup v2 grants devices through BPF, so without it no container can be given a GPU.",
    fix="# Boot a kernel that was built with CONFIG_CGROUPS=y and CONFIG_CGROUP_BPF=y.",
)
def cgroup_bpf(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The kernel can filter devices on cgroup v2."""
    path = f"/boot/config-{running_kernel(host)}"
    config = host.text(path)
    if config is None or cgroup_version(host) == 1:
        return skipped(f"applies to cgroup v2, where there is a {path}")
    if "CONFIG_CGROUP_BPF=y" not in config.split():
        return failed(f"{path} lacks CONFIG_CGROUP_BPF=y")
    return passed("CONFIG_CGROUP_BPF=y")


def _running_cgroup_version(host: Snapshot) -> int:
    """Of a tree without /sys, an argument that chose it may still tell."""
    try:
        return cgroup_version(host)
    except NeedsLiveHost:
        if not _about_cgroups(have := boot.running_arguments(host)):
            raise
        return boot.cgroup_version_with(host, have)


def _cgroup_version_with(host: Snapshot, have: Sequence[str]) -> int:
    """With no argument either time, what systemd chose at this boot is the best evidence."""
    if host.live and not _about_cgroups([*have, *boot.running_arguments(host)]):
        return cgroup_version(host)
    return boot.cgroup_version_with(host, have)


def _about_cgroups(have: Sequence[str]) -> list[str]:
    names = (boot.UNIFIED, boot.FORCE_LEGACY, "cgroup_no_v1")
    return [each for each in have if argument_name(each) in names]
