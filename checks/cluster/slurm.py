"""Slurm's idea of this node's GPUs, against the devices that it has."""

import re
from collections import Counter
from collections.abc import Iterator

from gpuready.checks.common.each_gpu import reported_gpus
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, check, failed, passed, skipped, warned
from gpuready.model.absence import is_whole
from gpuready.model.cluster import gres
from gpuready.model.cluster.slurm import SlurmFiles, own_node_name, setting, slurm_files, slurmd
from gpuready.model.hardware.gpus import driver_gpus, pci_gpus
from gpuready.model.host.system import cgroup_version, daemons
from gpuready.model.sharing import mig
from gpuready.parsers.slurm import Line, gpu_counts
from gpuready.policy.cluster import AssumedSlurmPolicy
from gpuready.policy.host import HostPolicy

RESTART = "systemctl restart slurmd"


def node_name(host: Snapshot, policy: HostPolicy) -> str:
    in_policy = policy.cluster.slurm.node_name if policy.cluster.slurm else None
    return in_policy or slurmd(host).node_name or own_node_name(host)


@check(
    id="slurm.config-parses",
    severity="high",
    why="slurmd does not start with a line that it cannot read.",
    fix=f"# Correct the line. Then:\n{RESTART}",
)
def config_parses(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The GPU settings in slurm.conf, gres.conf and cgroup.conf can be read."""
    try:
        files = slurm_files(host)
        for line in files.slurm + files.gres if files else ():
            for key in ("nodename", "nodehostname", "file", "multiplefiles"):
                line.names(key)
    except Malformed as error:
        yield failed(str(error))
    else:
        if files:
            yield passed(f"the files in {files.folder} parse")


@check(
    id="slurm.gres-matches-devices",
    severity="high",
    judges=["cluster.slurm", "cluster.slurm.node_name"],
    why="slurmd exits when a File is missing, and the controller drains a node that has fewer"
    " GPUs than slurm.conf says. The number in /dev/nvidiaN is the minor, not the index.",
    fix=f"# Correct the line; `gpuready gpus` lists the minors. Then:\n{RESTART}",
    requires=[config_parses.id, "slurm.plugins"],
)
def gres_matches_devices(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """gres.conf and the node's Gres name the GPUs that the driver has."""
    files = of_compute_node(host, policy)
    if files is None:
        return
    name = node_name(host, policy) if _names_nodes(files) else ""
    lines = files.gres_for(name)
    gpu_lines = gres.gpu_lines(lines)
    node = files.node(name)
    types = setting(files.slurm, "grestypes")
    if node and gpu_counts(node) and "gpu" not in (types[0].split(",") if types else ()):
        yield failed(f"{node.where} gives the node GPUs, but GresTypes does not list gpu")

    listed = Counter(path for line in gpu_lines for path in line.names("file"))
    # slurmd minds a file that is named twice only if it comes to use both.
    in_use = Counter(gres.files_in_use(gpu_counts(node), gpu_lines)) if node else listed
    for line in gpu_lines:
        yield from _line_faults(line, in_use)
    yield from _mixed_lines(gpu_lines)

    on_bus = pci_gpus(host) if host.live or host.seen("/sys/bus/pci/devices/*/vendor") else []
    if not driver_gpus(host) and not on_bus:
        yield caused_by("gpus.present", "the node has no GPU")
        return
    if len(driver_gpus(host)) < sum(not gpu.is_passed_through for gpu in on_bus):
        yield caused_by("gpus.seen-by-driver", "the driver does not have every GPU")
        return
    present = {f"/dev/nvidia{gpu.minor}": gpu.name for gpu in driver_gpus(host) if not gpu.excluded}
    if missing := list(_missing_files(host, gpu_lines, set(present))):
        yield from missing
    elif any("multiplefiles" in line.values for line in gpu_lines):
        yield passed("the device files in gres.conf exist")
    elif _uses_mig(host):
        yield _mig_shortfall(host, node) or passed("the node has the devices that Slurm is told of")
    else:
        detected = present if gres.detection(lines) else {}
        short = _shortfall(files, node, gpu_lines, detected) if node else None
        must_offer = bool(policy.cluster.slurm) and not (node and node is files.dynamic_node)
        offered = len(detected or listed)
        yield short or _left_out(files, node, offered, len(present), must_offer=must_offer)


@check(
    id="slurm.devices-constrained",
    severity="medium",
    why="Otherwise only CUDA_VISIBLE_DEVICES keeps a job off the GPUs of others, and the job can"
    " change that.",
    fix="# Set ConstrainDevices=yes in cgroup.conf, and add task/cgroup to TaskPlugin in"
    f" slurm.conf. Then:\n{RESTART}",
    requires=[config_parses.id],
)
def devices_constrained(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """A job can open only the GPUs that it was given."""
    files = of_compute_node(host, policy)
    if files is None:
        return
    say = failed if _must_confine(host, policy) else warned
    constrains = setting(files.cgroup, "constraindevices")
    tasks = setting(files.slurm, "taskplugin")
    if not (is_whole(host) or host.exists(f"{files.folder}/cgroup.conf")):
        yield skipped("the tree has no cgroup.conf")
    elif not constrains or constrains[0].lower() not in ("yes", "up", "true", "1"):
        where = constrains[1].where if constrains else f"{files.folder}/cgroup.conf"
        found = constrains[0] if constrains else "not set"
        yield say(f"{where}: ConstrainDevices is {found}; wanted yes")
    elif not files.slurm:
        yield skipped("ConstrainDevices is on, but there is no slurm.conf to show TaskPlugin")
    elif "cgroup" not in (tasks[0] if tasks else ""):
        where = tasks[1].where if tasks else f"{files.folder}/slurm.conf"
        yield say(f"{where}: TaskPlugin lacks task/cgroup, so ConstrainDevices does nothing")
    else:
        yield passed("jobs are confined to their own GPUs")
    plugin = setting(files.cgroup, "cgroupplugin")
    if (
        plugin
        and plugin[0] in ("cgroup/v1", "cgroup/v2")
        and int(plugin[0][-1]) != cgroup_version(host)
    ):
        yield failed(
            f"{plugin[1].where}: CgroupPlugin is {plugin[0]}, but the host uses cgroup"
            f" v{cgroup_version(host)}",
            f"# Set CgroupPlugin=autodetect. Then:\n{RESTART}",
        )


def of_compute_node(host: Snapshot, policy: HostPolicy) -> SlurmFiles | None:
    """Login nodes, controllers and nodes without GPUs carry the same files."""
    files = slurm_files(host)
    if files is None or policy.cluster.slurm or not files.slurm:
        return files
    node = files.node(node_name(host, policy))
    return files if node and (gpu_counts(node) or (host.live and pci_gpus(host))) else None


def _must_confine(host: Snapshot, policy: HostPolicy) -> bool:
    """A node that already runs jobs shows how its cluster is meant to be, unless a policy says."""
    if isinstance(policy.cluster.slurm, AssumedSlurmPolicy):
        return not (host.live and daemons(host, "slurmd"))
    return policy.cluster.slurm is not None


def _names_nodes(files: SlurmFiles) -> bool:
    return any("nodename" in line.values for line in files.slurm + files.gres)


def _line_faults(line: Line, listed: Counter[str]) -> Iterator[Verdict]:
    paths, count = line.names("file"), line.values.get("count")
    if paths and count and count.lstrip("0") != str(len(paths)):
        yield failed(f"{line.where} has Count={count}, but its File names {len(paths)} devices")
    for path in paths:
        if listed[path] > 1:
            yield failed(f"{line.where} names {path}, and so does another line")
            break


def _missing_files(host: Snapshot, lines: list[Line], present: set[str]) -> Iterator[Verdict]:
    for line in lines:
        for path in line.names("file") + line.names("multiplefiles"):
            if re.fullmatch(r"/dev/nvidia\d+", path):
                is_there = path in present
            else:
                is_there = not path.startswith("/dev/nvidia") or host.exists(path)
            if not is_there:
                have = ", ".join(sorted(present))
                yield failed(f"{line.where} names {path}, which is no GPU here (there are: {have})")
                break


def _mixed_lines(lines: list[Line]) -> Iterator[Verdict]:
    for title, keys in {"Type": {"type"}, "File": {"file", "multiplefiles"}}.items():
        without = [line for line in lines if not keys & line.values.keys()]
        if 0 < len(without) < len(lines):
            yield failed(f"{without[0].where} has no {title}, though other Name=gpu lines have one")


def _shortfall(
    files: SlurmFiles, node: Line, lines: list[Line], detected: dict[str, str]
) -> Verdict | None:
    """Why the controller would drain the node."""
    declared = gpu_counts(node)
    gives = f"{node.where} gives the node"
    if (total := sum(declared.values())) and not (detected or any(e.names("file") for e in lines)):
        return failed(
            f"{gives} {total} GPUs, but {files.folder}/gres.conf has neither AutoDetect nor a"
            " Name=gpu line with a File for it",
            f"# Add `Name=gpu File=/dev/nvidia[0-N]` to gres.conf. Then:\n{RESTART}",
        )
    found = gres.registered(declared, lines, detected)
    kind = next((kind for kind, count in declared.items() if found[kind] < count), None)
    if kind is None:
        return None
    if not kind:
        return failed(f"{gives} {declared[kind]} GPUs, but slurmd finds {found[kind]}")
    names = [line.values.get("type") or "no Type" for line in lines]
    names += map(gres.slurm_name, detected.values())
    return failed(
        f"{gives} {declared[kind]} GPUs of type {kind}, but slurmd finds {found[kind]} (gres.conf"
        f" gives: {', '.join(dict.fromkeys(names))})",
        "# A type must equal the Type in gres.conf or, under AutoDetect, be part of the model's"
        f" name.\n{gres_matches_devices.fix}",
    )


def _left_out(
    files: SlurmFiles, node: Line | None, offered: int, present: int, *, must_offer: bool
) -> Verdict:
    declared = sum(gpu_counts(node).values()) if node else offered
    if declared >= present:
        return passed(f"Slurm offers the node's {present} GPUs")
    # One GPU may be out of service on purpose; a node that offers none is no GPU node.
    verdict = failed if must_offer and not declared else warned
    where = node.where if node and declared < offered else f"{files.folder}/gres.conf"
    return verdict(f"{where} leaves out {present - declared} of the node's {present} GPUs")


def _mig_shortfall(host: Snapshot, node: Line | None) -> Verdict | None:
    """Each MIG device counts as a GPU, and a GPU in MIG mode as none."""
    found = sum(
        len(gpu.smi.sections("mig_devices/mig_device")) if gpu.is_on else 1
        for gpu in mig.gpus(host).values()
    )
    if node is None or (declared := sum(gpu_counts(node).values())) <= found:
        return None
    return failed(
        f"{node.where} gives the node {declared} GPUs, but its MIG devices and whole GPUs"
        f" are {found}",
        f"# Create the missing MIG devices, or correct the node's Gres. Then:\n{RESTART}",
    )


def _uses_mig(host: Snapshot) -> bool:
    return bool(host.live and reported_gpus(host)) and any(
        gpu.is_on for gpu in mig.gpus(host).values()
    )
