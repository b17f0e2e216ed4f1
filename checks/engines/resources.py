"""What an engine needs of its host: to answer, room on its disks, and limits that suit GPU jobs."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from gpuready.checks.common.edits import edit_fix
from gpuready.checks.common.engine_fixes import toolkit_set
from gpuready.collector.engine_table import ENGINES, Engine, cri_probe
from gpuready.collector.topics.engine_needs import MANAGER_CONFIGS, RDMA_PORTS
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, warned
from gpuready.model.engines import containerd, crio, injection, programs, toolkit
from gpuready.model.engines.engine import model_of
from gpuready.model.host.system import daemons
from gpuready.model.host.units import unit_files
from gpuready.policy.host import HostPolicy
from gpuready.wanted.cluster import pod_runtime
from gpuready.wanted.engines_in_use import engines_in_use

_SETTINGS_PARSE = ["docker.config-parses", "containerd.config-parses", "crio.config-parses"]
_NO_PIVOT = "nvidia-container-cli.no-pivot"
_MIB = 1024 * 1024
# A disk is full, or nearly so, below both the share and the amount.
_FULL = {"bytes": (0.01, 64 * _MIB), "inodes": (0.01, 256)}
_NEARLY_FULL = {"bytes": (0.05, 10 * 1024 * _MIB), "inodes": (0.02, 100_000)}
_ENOUGH_LOCKED_MEMORY = 1024 * _MIB


@check(
    id="engines.room",
    severity="critical",
    why="An engine writes each container's layers, settings and logs to its disks. On a full or"
    " read-only one it still answers, and no container starts.",
    fix="Free some disk space.",
)
def room(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The disks of the engines in use have free space and inodes, and are writable."""
    engines = engines_in_use(host, policy)
    if not engines:
        return
    host.require_live("the disks' free room")
    if "engine-disks" not in host.probes:
        yield skipped("this snapshot is from a release that did not measure the disks")
        return
    disks = host.probe("engine-disks") or {}
    by_mount: dict[str, tuple[Engine, str]] = {}
    for engine in engines:
        for folder in _data_folders(host, engine):
            if folder in disks:
                by_mount.setdefault(disks[folder]["mount"], (engine, folder))
    for engine, folder in by_mount.values():
        yield _room(engine, folder, disks[folder])


@check(
    id="engines.answer",
    severity="critical",
    why="A daemon that is stopped, frozen or stuck on a disk is still `active` to systemd, while"
    " every request to it hangs.",
    fix="Restart the engine.",
    requires=[room.id],
)
def answer(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Each engine that runs answers on its socket within the time limit."""
    probes = {name: cri_probe(name) for name, engine in ENGINES.items() if engine.cri_socket}
    # Docker waits for its containerd, so it is asked last.
    for name, probe_name in (probes | {"docker": "docker-info"}).items():
        probe = host.probes.get(probe_name)
        if probe is None or probe.status in ("absent", "denied"):
            continue
        if probe.status == "ok":
            yield passed("the running engines answer")
        elif "timed" in probe.status + probe.error and model_of(name).is_installed(host):
            yield _silent(host, ENGINES[name])
            return


@check(
    id="engines.locked-memory",
    severity="medium",
    why="A pod inherits its runtime's limit on locked memory, and cannot ask for more. Under"
    " systemd's default of 8 MiB, NCCL cannot register its buffers with an InfiniBand adapter.",
    fix="Give the runtime's unit LimitMEMLOCK=infinity.",
    requires=["containerd.config-parses", "crio.config-parses", "kubernetes.kubelet-config"],
    awaits_restart=True,
)
def locked_memory(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """On a node with InfiniBand, pods may lock enough memory."""
    engine = ENGINES.get(pod_runtime(host, policy) or "") if _has_infiniband(host) else None
    if not (engine and engine.cri_socket) or _sets_limits_itself(host, engine):
        return
    unit = _unit(host, engine)
    written = unit_files(host, unit).effective("Service", "LimitMEMLOCK") or _default_limit(host)
    daemon = programs.unit_daemon(host, unit, engine.program or "containerd")
    running = programs.process(host, daemon).get("locked_memory")
    restart = f"systemctl daemon-reload && systemctl restart {unit}"
    later = "# Only pods that start afterwards get the new limit.\n"
    if _is_enough(running or "".join(written)):
        yield passed(f"{unit} lets pods lock enough memory")
    elif _is_enough("".join(written)):
        yield warned(
            f"{unit} still runs with a limit of {running} on locked memory", later + restart
        )
    else:
        drop_in = {
            f"/etc/systemd/system/{unit}.d/zz-memlock.conf": "[Service]\nLimitMEMLOCK=infinity\n"
        }
        yield warned(
            f"{unit} has LimitMEMLOCK={running or ''.join(written) or '8M by default'}, so NCCL in"
            " a pod without IPC_LOCK cannot register memory with the InfiniBand adapter",
            later + (edit_fix(host, drop_in, restart) or f"systemctl edit {unit}"),
        )


@check(
    id="engines.root-in-ram",
    severity="critical",
    why="The kernel refuses pivot_root while / is the initramfs itself, as on some diskless nodes."
    " Every start then ends in `pivot_root: invalid argument`.",
    fix="Have the node's boot copy its image to a tmpfs, and switch_root to that.",
    requires=[*_SETTINGS_PARSE, "podman.config-parses", "toolkit.config-parses"],
)
def root_in_ram(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Where / is the initramfs, the engines and the toolkit's hook do without pivot_root."""
    kinds = re.findall(r"(?m)^\S+ / (\S+)", host.text("/proc/mounts") or "")
    if kinds[-1:] != ["rootfs"]:
        return
    for engine in engines_in_use(host, policy):
        if model_of(engine.name).pivots_root(host):
            yield failed(f"/ is the initramfs (rootfs), so {engine.title} starts no container")
        else:
            yield passed("the engines do without pivot_root")
    users = injection.rootful_hook_users(host) if toolkit.is_installed(host) else []
    if users and not toolkit.toolkit_config(host)[_NO_PIVOT]:
        problem = f"/ is the initramfs (rootfs) and {_NO_PIVOT} is false, so {users[0]} fails"
        yield failed(problem, toolkit_set(host, {_NO_PIVOT: True}))


def _data_folders(host: Snapshot, engine: Engine) -> Sequence[str]:
    """Settings that do not parse have a finding of their own, and must hide no other engine."""
    try:
        return model_of(engine.name).data_folders(host) or engine.data_folders
    except Malformed:
        return ()


def _room(engine: Engine, folder: str, disk: dict[str, Any]) -> Verdict:
    mount, holds = disk["mount"], f"which holds {engine.title}'s {folder}"
    if disk["read_only"]:
        return failed(
            f"{mount}, {holds}, is read-only",
            "# The kernel does that to a disk with errors. Its log says why:\n"
            "journalctl --dmesg --priority err --no-pager",
        )
    for limits, verdict, state in (
        (_FULL, failed, "is full"),
        (_NEARLY_FULL, warned, "is nearly full"),
    ):
        for kind, (share, amount) in limits.items():
            free = disk[f"free_{kind}"]
            if free < min(disk[kind] * share, amount):
                left = f"{free // _MIB} MiB" if kind == "bytes" else f"{free} inodes"
                option = "-h" if kind == "bytes" else "-h --inodes"
                return verdict(
                    f"{mount}, {holds}, {state}: {left} left",
                    "# Remove what is not needed, such as old images. These take the most:\n"
                    f"du -x {option} --max-depth=3 {shlex.quote(mount)} | sort -h | tail",
                )
    return passed("the engines' disks have room")


def _silent(host: Snapshot, engine: Engine) -> Verdict:
    unit = _unit(host, engine)
    # This raises if the collector could not even list processes, when no engine is to blame.
    running = daemons(host, engine.program or "containerd")
    if any(programs.process(host, each).get("frozen") for each in running):
        return failed(f"{unit} is frozen, and does not answer", f"systemctl thaw {unit}")
    harm = "  # stops containers, unless live-restore is on" if engine.name == "docker" else ""
    return failed(
        f"{engine.runtime_title} is running, but did not answer within the time limit",
        f"systemctl restart {unit}{harm}",
    )


def _unit(host: Snapshot, engine: Engine) -> str:
    found = [unit_files(host, unit) for unit in engine.daemon_units]
    return max(found, key=lambda files: (files.enabled, bool(files.fragment))).name


def _has_infiniband(host: Snapshot) -> bool:
    """An adapter in Ethernet mode may be no more than a cloud guest's network card."""
    return any(
        "InfiniBand" in (host.files[path].text or "")
        and "ACTIVE" in (host.text(path.replace("link_layer", "state")) or "")
        for path in host.seen(f"{RDMA_PORTS}/link_layer")
    )


def _sets_limits_itself(host: Snapshot, engine: Engine) -> bool:
    if engine.name == "crio":
        return "memlock" in str(crio.effective_config(host).plain.get("default_ulimits"))
    if engine.name != "containerd":
        return False
    config = containerd.effective_config(host)
    names = containerd.handlers(config).by_name
    specs = (containerd.handler_setting(config, name, "base_runtime_spec") for name in names)
    return any(spec and spec.value for spec in specs)


def _default_limit(host: Snapshot) -> list[str]:
    texts = (host.files[path].text or "" for each in MANAGER_CONFIGS for path in host.seen(each))
    return re.findall(r"(?m)^\s*DefaultLimitMEMLOCK\s*=\s*(\S+)", "\n".join(texts))[-1:]


def _is_enough(limit: str) -> bool:
    """Of `soft:hard`, a program starts with the first."""
    soft = limit.partition(":")[0]
    size = re.fullmatch(r"(\d{1,20})([KMGTPE]?)", soft)
    if size is None:
        return soft in ("infinity", "unlimited")
    return int(size[1]) << 10 * " KMGTPE".index(size[2] or " ") >= _ENOUGH_LOCKED_MEMORY
