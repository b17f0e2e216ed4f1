"""What the kubelet's own settings demand of the host."""

import posixpath
import re
import shlex
from collections.abc import Iterator

from gpuready import vendor
from gpuready.checks.common.handlers import KUBELET_CONFIG
from gpuready.checks.common.presence import is_known_missing
from gpuready.collector.engine_table import ENGINES
from gpuready.collector.topics.cluster import KUBELET_FOLDER
from gpuready.collector.topics.host_settings import sysctl_path
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed
from gpuready.model.cluster.kubelet import Kubelet, Value, find_kubelet
from gpuready.model.engines.engine import model_of
from gpuready.policy.host import HostPolicy
from gpuready.wanted.cluster import pod_runtime

_IMAGES = "imagefs.available"
_DEFAULT_EVICTION = {_IMAGES: "15%"}
_DEFAULT_POLICIES = {"cpu": "none", "memory": "None"}


@check(
    id="kubernetes.kubelet-needs",
    severity="critical",
    why="The kubelet exits, or starts no pod, when the host lacks what its settings name. One"
    " that is running finds out at its next start.",
    fix="# Restore the file or correct the setting, then restart the kubelet.",
    requires=[KUBELET_CONFIG],
)
def kubelet_needs(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The host has the files, saved state and kernel settings that the kubelet expects."""
    kubelet = find_kubelet(host)
    if not (kubelet and kubelet.distribution == "kubelet" and kubelet.is_configured):
        return
    yield passed("the host has what the kubelet's settings ask for")
    yield from _manager_states(host, kubelet)
    yield from _reserved_cpus(kubelet)
    yield from _kernel_defaults(host, kubelet)
    providers = (f"image-credential-provider-{part}" for part in ("config", "bin-dir"))
    for named in (kubelet.settings.get("resolvConf"), *map(kubelet.flags.get, providers)):
        if named and host.live and is_known_missing(host, named.value):
            yield failed(f"{named.where} names {named.value}, which does not exist")


@check(
    id="kubernetes.disk-pressure",
    severity="high",
    why="Long before a disk is full the kubelet evicts pods and admits no new ones. A few CUDA"
    " images are enough to get there.",
    fix="crictl rmi --prune  # or give the runtime a larger disk",
    requires=[KUBELET_CONFIG, "engines.room"],
)
def disk_pressure(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The disk that holds the pods' images has more free space than the kubelet demands."""
    kubelet = find_kubelet(host)
    if not (kubelet and kubelet.distribution == "kubelet" and kubelet.is_configured):
        return
    host.require_live("the disks' free room")
    runtime = ENGINES.get(pod_runtime(host, policy) or "")
    if runtime is None or "engine-disks" not in host.probes:
        return
    least = _least_free_percent(kubelet)
    folders = model_of(runtime.name).data_folders(host) or runtime.data_folders
    disk = (host.probe("engine-disks") or {}).get(folders[0])
    if least and disk and disk["bytes"]:
        free = 100 * disk["free_bytes"] / disk["bytes"]
        room = f"{disk['mount']}, which holds {folders[0]}, has {int(free)}% free"
        if free < least:
            yield failed(f"{room}, and the kubelet evicts pods below {least:g}% ({_IMAGES})")
        else:
            yield passed("the images' disk has the room that the kubelet demands")


def missing_credentials(host: Snapshot, kubelet: Kubelet) -> str | None:
    """The file without which it cannot reach its cluster, or cannot start."""
    either = [
        kubelet.flags[f].value for f in ("kubeconfig", "bootstrap-kubeconfig") if f in kubelet.flags
    ]
    if either and all(is_known_missing(host, path) for path in either):
        return str(either[0])
    authority = kubelet.get("authentication")
    for key in ("x509", "clientCAFile"):
        authority = authority.get(key) if isinstance(authority, dict) else None
    named = kubelet.flags.get("client-ca-file", Value(authority, "")).value
    return str(named) if is_known_missing(host, named) else None


def _least_free_percent(kubelet: Kubelet) -> float | None:
    """None where the limit is off, an amount, or in a flag."""
    limits = kubelet.get("evictionHard", _DEFAULT_EVICTION)
    if "eviction-hard" in kubelet.flags or not isinstance(limits, dict):
        return None
    # 100% turns the limit off.
    percent = re.fullmatch(r"(\d\d?(?:\.\d+)?)%", str(limits.get(_IMAGES)))
    return float(percent[1]) if percent else None


def _manager_states(host: Snapshot, kubelet: Kubelet) -> Iterator[Verdict]:
    folder = kubelet.flags["root-dir"].value if "root-dir" in kubelet.flags else KUBELET_FOLDER
    for manager, default in _DEFAULT_POLICIES.items():
        wanted = kubelet.get(f"{manager}ManagerPolicy") or default
        for path in host.seen(posixpath.normpath(f"{folder}/{manager}_manager_state")):
            fix = f"# Drain the node. Then:\nrm {shlex.quote(path)} && systemctl restart kubelet"
            if (saved := host.text(path)) == "":
                yield failed(f"{path} is empty or damaged, as after a power cut", fix)
            elif saved and saved != wanted:
                message = f"{manager}ManagerPolicy is {wanted}, but {path} was saved under {saved}"
                yield failed(message, fix)


def _reserved_cpus(kubelet: Kubelet) -> Iterator[Verdict]:
    reserved = [str(kubelet.get(key)) for key in ("kubeReserved", "systemReserved")]
    has_some = kubelet.get("reservedSystemCPUs") not in (None, "") or "cpu" in "".join(reserved)
    if kubelet.get("cpuManagerPolicy") == "static" and not has_some:
        yield failed(
            f"{kubelet.settings['cpuManagerPolicy'].where} is static, and no CPU is reserved",
            "# Set reservedSystemCPUs, or cpu under kubeReserved. Then restart the kubelet.",
        )


def _kernel_defaults(host: Snapshot, kubelet: Kubelet) -> Iterator[Verdict]:
    if kubelet.get("protectKernelDefaults") is not True:
        return
    for name, wanted in vendor.table("kubernetes")["kernel_defaults"].items():
        for path in host.seen(sysctl_path(name)):
            if (found := (host.text(path) or "").strip()) != wanted:
                yield failed(
                    f"protectKernelDefaults is on, and {name} is {found}; wanted {wanted}",
                    f"echo '{name} = {wanted}' | tee -a /etc/sysctl.d/90-kubelet.conf"
                    f" && sysctl -w {name}={wanted}",
                )
