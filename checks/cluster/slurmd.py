"""Does slurmd have what it needs to start and to register, and is it running."""

import posixpath
import re
from collections.abc import Iterator

from gpuready.checks.cluster import agents
from gpuready.checks.cluster.slurm import (
    RESTART,
    config_parses,
    gres_matches_devices,
    node_name,
    of_compute_node,
)
from gpuready.checks.common.causes import fault
from gpuready.checks.common.signatures import journal_cause
from gpuready.collector.topics.slurm import CPUS_ONLINE
from gpuready.collector.topics.units import UNIT_FOLDERS
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped
from gpuready.model.absence import lacks_path
from gpuready.model.cluster import gres, slurm
from gpuready.model.cluster.slurm import UNIT, SlurmFiles
from gpuready.model.host.system import cgroup_version, daemons
from gpuready.model.host.units import live_unit, unit_files
from gpuready.parsers.slurm import Line, count_of, cpu_spans, size_of
from gpuready.policy.host import HostPolicy

_MUNGE = "munge.service"
_CLOUD_MEMORY_PERCENT = 90


@check(
    id="slurm.plugins",
    severity="critical",
    why="slurmd exits without a plug-in that its files name, or else registers with no GPU."
    " Most packages of Slurm are built without NVML.",
    fix=f"# Install the plug-in, or take out the line that names it. Then:\n{RESTART}",
    requires=[config_parses.id],
)
def plugins(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Slurm has the plug-ins for AutoDetect, for the host's cgroups and of plugstack.conf."""
    files = of_compute_node(host, policy)
    if files is None:
        return
    stack = files.value("plugstackconfig") or f"{files.folder}/plugstack.conf"
    for where, path in _required_plugins(host, stack, set()):
        if lacks_path(host, path):
            yield failed(f"{where} requires {path}, which does not exist, so no job starts")
    folder = slurm.plugin_folder(host, files)
    if folder is None:
        yield skipped(
            "Slurm's plug-ins are not beside slurmd, and no PluginDir says where they are"
        )
        return
    yield passed(f"{folder} has the plug-ins that Slurm's files name")
    lines = files.gres_for(node_name(host, policy))
    if (found := gres.detection(lines)) and not host.exists(f"{folder}/gpu_{found[0]}.so"):
        # A build that never had the plug-in carries on with the files that are listed.
        gets_by = host.live and daemons(host, "slurmd") and any("file" in e.values for e in lines)
        has_own = host.exists(f"{folder}/gpu_nvidia.so")
        instead = "AutoDetect=nvidia" if has_own else "`Name=gpu File=/dev/nvidia[0-N]`"
        yield fault(
            not gets_by,
            f"{found[1].where} has AutoDetect={found[0]}, but there is no gpu_{found[0]}.so in"
            f" {folder}",
            f"# Install Slurm's NVML plug-in, or write {instead} in gres.conf. Then:\n{RESTART}",
        )
    uses_cgroups = "cgroup" in files.value("proctracktype") + files.value("taskplugin")
    has_only_v1 = host.seen(f"{folder}/cgroup_v*.so") == [f"{folder}/cgroup_v1.so"]
    if uses_cgroups and has_only_v1 and cgroup_version(host) == 2:
        yield failed(
            f"the host uses cgroup v2, but there is no cgroup_v2.so in {folder}",
            "# Install a Slurm that was built with the dbus and BPF headers.",
        )


@check(
    id="slurm.node-resources",
    severity="high",
    why="The controller drains a node that has less memory or fewer CPUs than slurm.conf says."
    " A new kernel or firmware can take a few MiB.",
    fix="# Correct the line on the controller. `slurmd -C` prints what the node has.",
    requires=[config_parses.id],
)
def node_resources(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The node has the memory and the CPUs that its line in slurm.conf promises."""
    files = of_compute_node(host, policy)
    node = files.node(node_name(host, policy)) if files else None
    if not (files and node) or "config_overrides" in files.value("slurmdparameters").lower():
        return
    memory = re.search(r"MemTotal:\s*(\d+)", host.kernel_text("/proc/meminfo") or "")
    found, promised = int(memory[1]) // 1024 if memory else 0, count_of(node, "realmemory")
    if memory and found * 100 < promised * _memory_percent(files, node):
        yield failed(f"{node.where} has RealMemory={promised}, but the host has {found} MiB")
    cpus = size_of(cpu_spans(host.kernel_text(CPUS_ONLINE) or ""))
    threads = count_of(node, "corespersocket") * count_of(node, "threadspercore")
    promised = max(count_of(node, "cpus"), slurm.sockets(node) * threads)
    if 0 < cpus < promised:
        yield failed(f"{node.where} gives the node {promised} CPUs, but the host has {cpus}")
    if memory and cpus:
        yield passed("the node has the memory and CPUs that slurm.conf gives it")


@check(
    id="slurm.job-scripts",
    severity="high",
    why="Slurm drains a node whose prolog or epilog cannot run, at its first job.",
    fix="# Restore the script and make it executable, or take its line out of slurm.conf.",
    requires=[config_parses.id],
)
def job_scripts(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The prologs and epilogs in slurm.conf can run."""
    files = of_compute_node(host, policy)
    for line in files.slurm if files else ():
        for key in line.values.keys() & {"prolog", "epilog", "taskprolog", "taskepilog"}:
            # They often lie on a shared file system, which an image does not show.
            host.require_live("shared file systems")
            if re.fullmatch(r"/[^*?[%]+", path := line.values[key]):
                entry = host.entry(path)
                if entry and entry.is_executable:
                    yield passed("the prologs and epilogs can run")
                else:
                    yield failed(f"{line.where} names {path}, which is missing or not executable")


@check(
    id="slurm.slurmd-running",
    severity="critical",
    why="Without slurmd the node is down, and its GPUs take no work.",
    fix=f"journalctl -u {UNIT} -n 50",
    requires=[config_parses.id, plugins.id, gres_matches_devices.id, "preflight.slurm-node"],
    judges=["cluster.slurm"],
)
def slurmd_running(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """slurmd is running, and so is the MUNGE that it needs, unless it has yet to be started."""
    if not (slurm.slurmd(host).program or unit_files(host, UNIT).fragment):
        if policy.cluster.prepares_slurm:
            host.require_live("slurmd")
            yield passed("slurmd is yet to be installed")
        return
    live, files = live_unit(host, UNIT), of_compute_node(host, policy)
    crash = agents.crash(host, live, "slurmd") if live else None
    is_running = daemons(host, "slurmd") or (live and live.is_active)
    if (crash or is_running) and files and _lacks_munge(host, files):
        yield failed(
            f"{_MUNGE} is not running, so slurmd cannot talk to the controller",
            f"systemctl enable --now {_MUNGE} && {RESTART}",
        )
    elif crash and not (live and not live.is_active and daemons(host, "slurmd")):
        cause = journal_cause(host, policy, UNIT)
        yield cause or failed(f"{UNIT} {crash}{_unnamed(host, policy)}")
    elif is_running:
        yield passed("slurmd is running")
    elif files and (slurm.has_run(host, files) or (live and live["InvocationID"])):
        yield failed("slurmd is not running", f"systemctl enable --now {UNIT}")
    elif files or policy.cluster.slurm:
        yield passed("slurmd has not been started yet")


def _lacks_munge(host: Snapshot, files: SlurmFiles) -> bool:
    # An older snapshot has no word of it.
    is_installed = any(host.seen(f"{folder}/{_MUNGE}") for folder in UNIT_FOLDERS)
    live = live_unit(host, _MUNGE) if is_installed else None
    return files.value("authtype") in ("", "auth/munge") and live is not None and not live.is_active


def _unnamed(host: Snapshot, policy: HostPolicy) -> str:
    files, name = slurm.slurm_files(host), node_name(host, policy)
    is_unnamed = files and files.slurm and files.node(name) is None
    return f", and no NodeName line in slurm.conf names {name}" if is_unnamed else ""


def _required_plugins(host: Snapshot, stack: str, seen: set[str]) -> Iterator[tuple[str, str]]:
    """Those that are named by their whole path, each with the line that names it."""
    for path in sorted(set(host.seen(posixpath.normpath(stack))) - seen):
        seen.add(path)
        for number, line in enumerate((host.text(path) or "").split("\n"), 1):
            kind, _, named = line.partition(" ")
            if kind == "include":
                included = posixpath.join(posixpath.dirname(path), named)
                yield from _required_plugins(host, included, seen)
            elif kind == "required" and named.startswith("/"):
                yield f"{path}:{number}", named


def _memory_percent(files: SlurmFiles, node: Line) -> float:
    given = re.search(r"node_reg_mem_percent=(\d+(\.\d+)?)", files.value("slurmctldparameters"))
    is_cloud = "cloud" in node.values.get("state", "").lower()
    return float(given[1]) if given else _CLOUD_MEMORY_PERCENT if is_cloud else 100
