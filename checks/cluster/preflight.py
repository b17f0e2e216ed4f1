"""What any cluster asks of a host that is about to join. Only `gpuready preflight` runs these.

None of the preflight checks skips itself: where it cannot pass, the host does not go.
"""

import shlex
from collections.abc import Iterator

from gpuready.checks.cluster.slurm import node_name
from gpuready.checks.common.driver_fixes import REBOOT
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, unknown, warned
from gpuready.model.cluster.slurm import UNIT, slurm_files, slurmd
from gpuready.model.driver import driver
from gpuready.model.families import family
from gpuready.model.hardware.gpus import driver_gpus, smi_report
from gpuready.model.host import boot, modprobe
from gpuready.model.host.clock import is_synchronised
from gpuready.model.host.system import cgroup_version, running_kernel
from gpuready.model.host.units import unit_files
from gpuready.policy.host import HostPolicy

KUBERNETES, SLURM = "kubernetes", "slurm"
EITHER = (KUBERNETES, SLURM)


@check(
    id="preflight.gpus",
    severity="critical",
    why="A node that joins with no working GPU takes GPU work and fails it, or sits idle.",
    fix="nvidia-smi -L",
    requires=["driver.installed", "driver.loaded", "driver.answers"],
    profiles=EITHER,
)
def gpus(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The driver reports at least one GPU, so that its health could be judged."""
    found = smi_report(host).gpus if driver_gpus(host) else ()
    return passed(f"GPUs: {len(found)}") if found else failed("the driver has no GPU to offer")


@check(
    id="preflight.no-reboot-pending",
    severity="high",
    why="The host would join in one state and come back from its first reboot in another.",
    fix=REBOOT,
    requires=[
        "preflight.next-boot-keeps-driver",
        "driver.loaded-matches-installed",
        "cgroup.version",
        "cgroup.version-next-boot",
    ],
    profiles=EITHER,
)
def no_reboot_pending(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The host is running the kernel and the cgroup version that it would boot next."""
    host.require_live("the running kernel")
    yield passed("no reboot is pending")
    entry, kernel = boot.next_boot(host), running_kernel(host)
    if entry.kernel != kernel:
        yield failed(f"the host runs kernel {kernel}, and boots {entry.kernel} next")
    elif host.exists("/run/reboot-required"):
        yield failed("an upgrade has asked for a reboot (/run/reboot-required)")
    elif (version := boot.cgroup_version_with(host, entry.arguments)) != cgroup_version(host):
        yield failed(f"the host uses cgroup v{cgroup_version(host)}, and boots v{version} next")


@check(
    id="preflight.next-boot-keeps-driver",
    severity="critical",
    why="The first reboot after the join would bring the node back with no GPUs.",
    fix="gpuready apply",
    requires=["driver.installed"],
    profiles=EITHER,
)
def next_boot_keeps_driver(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The kernel that boots next has an nvidia module that matches the libraries."""
    if driver.managed_by_operator(host):
        return passed("a driver container builds the module at each boot")
    entry = boot.next_boot(host)
    module, libraries = driver.module_for(host, entry.kernel), driver.library_version(host)
    if module is None:
        return failed(
            f"the host boots {entry.kernel} next ({entry.source}), which has no nvidia module",
            "# Install that kernel's headers. Then:\n"
            f"dkms autoinstall -k {shlex.quote(entry.kernel)}",
        )
    if libraries and module.version != libraries:
        return failed(
            f"{entry.kernel} boots next with nvidia {module.version}, and the libraries are"
            f" {libraries}"
        )
    for each in filter(modprobe.disables, modprobe.about(host, "install", "nvidia")):
        return failed(f"{each.path} keeps nvidia from loading", "# Remove that `install` line.")
    return passed(f"{entry.kernel} boots next, with nvidia {module.version}")


@check(
    id="preflight.clock",
    severity="high",
    why="Certificates, leases and MUNGE credentials all depend on the time.",
    fix="timedatectl set-ntp true  # or start chrony; then wait for it to synchronise",
    profiles=EITHER,
)
def clock(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The kernel's clock is synchronised."""
    if is_synchronised(host):
        return passed("the clock is synchronised")
    return failed("no time service has synchronised the kernel's clock")


@check(
    id="preflight.slurm-node",
    severity="critical",
    why="slurmd exits on a host that slurm.conf does not name.",
    fix="# Add a NodeName line for the host, or set cluster.slurm.node_name in the policy.",
    requires=["slurm.config-parses"],
    profiles=[SLURM],
)
def slurm_node(host: Snapshot, policy: HostPolicy) -> Verdict:
    """slurmd is installed, and slurm.conf names this host."""
    files = slurm_files(host)
    if not slurmd(host).program and not unit_files(host, UNIT).fragment:
        host.require_live("slurmd")
        if policy.cluster.prepares_slurm:
            return warned("slurmd is yet to be installed", "# Install it, and run preflight again.")
        system = family(host)
        return failed("slurmd is not installed", system.install_command([system.slurmd_package]))
    if slurmd(host).dynamic_node:
        return passed("slurmd registers as a dynamic node")
    if not (files and files.slurm):
        return unknown(
            "there is no slurm.conf where slurmd would look",
            "# A configless node has a copy once slurmd has reached the controller.",
        )
    name = node_name(host, policy)
    node = files.node(name)
    if node is None:
        return failed(f"no NodeName line in {files.folder}/slurm.conf names {name}")
    return passed(f"{node.where} names {name}")
