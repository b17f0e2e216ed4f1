"""Would the kubelet start with its files and flags, on this host."""

import functools
import json
from collections.abc import Iterator

from gpuready import vendor
from gpuready.checks.common.handlers import KUBELET_CONFIG
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, unknown, warned
from gpuready.model.absence import is_whole
from gpuready.model.cluster.kubelet import find_kubelet
from gpuready.model.engines.containerd import containerd_version
from gpuready.model.host.system import cgroup_version
from gpuready.policy.host import HostPolicy
from gpuready.text.versions import Version
from gpuready.wanted.cluster import (
    cluster_version,
    is_kubernetes_node,
    kubernetes_version,
    pod_runtime,
)

_GIVE_VERSION = "# Give --kubernetes-version, or cluster.kubernetes.version in the policy."
_HEADER = {"kind": "KubeletConfiguration", "apiVersion": "kubelet.config.k8s.io/"}
_ALLOWED = {
    "cgroupDriver": ("systemd", "cgroupfs"),
    "failSwapOn": (True, False),
    "failCgroupV1": (True, False),
    "cpuManagerPolicy": ("none", "static"),
    "memoryManagerPolicy": ("None", "Static"),
    "topologyManagerPolicy": ("none", "best-effort", "restricted", "single-numa-node"),
}


@check(
    id=KUBELET_CONFIG,
    severity="critical",
    why="The kubelet exits at once, and the node goes NotReady at its next restart.",
    fix="# Correct the file, then restart the kubelet.",
)
def kubelet_config(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The kubelet can read its configuration file and drop-ins."""
    try:
        kubelet = find_kubelet(host)
    except Malformed as error:
        yield failed(str(error))
        return
    if kubelet is None:
        return
    waiting = "kubeadm will write the kubelet's configuration when the node joins"
    yield passed(waiting if kubelet.awaits_join else "its files parse", list(kubelet.files))
    if kubelet.missing_config and not kubelet.awaits_join and is_whole(host):
        yield failed(f"the kubelet is given {kubelet.missing_config}, which does not exist")
    for path, settings in kubelet.files.items():
        for key, wanted in _HEADER.items():
            if not str(settings.get(key)).startswith(wanted):
                verdict = failed if is_whole(host) else warned
                example = f"{wanted}v1beta1" if wanted.endswith("/") else wanted
                yield verdict(f"{path}: {key} is {settings.get(key, 'missing')}; wanted {example}")
    for key, allowed in _ALLOWED.items():
        if kubelet.get(key) not in (*allowed, None, ""):
            choices = " or ".join(json.dumps(each).strip('"') for each in allowed)
            setting = kubelet.settings[key]
            yield failed(f"{setting.where} is {setting.value!r}; it must be {choices}")


@check(
    id="kubernetes.kubelet-flags",
    severity="high",
    why="The kubelet refuses a flag or feature gate that its release has removed. Old GPU guides"
    " still set DevicePlugins, CPUManager or TopologyManager, which need no gate now.",
    fix="# Remove it, then restart the kubelet. Device plugins need no feature gate.",
    requires=[KUBELET_CONFIG],
)
def kubelet_flags(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The kubelet is given no flag or feature gate that Kubernetes has removed."""
    kubelet = find_kubelet(host)
    if kubelet is None:
        return
    version = kubernetes_version(host, policy)
    turned_off = {name: gate for name, gate in kubelet.feature_gates.items() if not gate.value}
    is_decided = True
    for given, kind, says in (
        (kubelet.flags, "removed_flags", " was removed"),
        (kubelet.feature_gates, "removed_gates", " names {}, which was removed"),
        (turned_off, "locked_gates", " turns off {}, which was locked on"),
    ):
        removed, is_gate = _refused_from(kind), kind != "removed_flags"
        for name in sorted(given.keys() & removed.keys()):
            message = f"{given[name].where}{says.format(name)} in {removed[name]}"
            if version and version >= Version.of(removed[name]):
                yield failed(f"{message}, so kubelet {version} does not start")
            elif is_gate or (cluster_version(policy) or Version.of("0")) >= Version.of(
                removed[name]
            ):
                yield warned(f"{message}; from that release the kubelet does not start")
            elif version is None:
                is_decided = False
                message += ", and this kubelet's version is not known"
                yield unknown(message, _GIVE_VERSION) if host.live else skipped(message)
    if is_decided:
        yield passed("the kubelet is given nothing that its release has removed")


@check(
    id="kubernetes.cgroup-version",
    severity="critical",
    judges=["cluster.kubernetes", "cluster.kubernetes.version"],
    why="Kubernetes is dropping cgroup v1, and newer kubelets refuse to start on it.",
    fix="# Set cgroup.version to 2 in the policy. Then:\ngpuready apply --reboot",
    requires=[KUBELET_CONFIG, "cgroup.version"],
)
def cgroup_version_suits(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The kubelet accepts the host's cgroup version."""
    if not is_kubernetes_node(host, policy):
        return
    if cgroup_version(host) == 2:
        yield passed("the host uses cgroup v2")
        return
    kubelet = find_kubelet(host)
    refuses = kubelet.get("failCgroupV1") if kubelet else None
    since = Version.of(vendor.table("kubernetes")["refuses_cgroup_v1"])
    version = _newest_version(host, policy)
    if kubelet and refuses:
        yield failed(
            f"the host uses cgroup v1, and {kubelet.settings['failCgroupV1'].where} is true"
        )
    elif refuses is None and version and version >= since:
        yield failed(f"the host uses cgroup v1, which Kubernetes {version} refuses")
    elif refuses is None and version is None and policy.cluster.kubernetes:
        yield unknown(
            f"the host uses cgroup v1, which Kubernetes refuses from {since}",
            _GIVE_VERSION,
        )
    else:
        yield warned(f"the host uses cgroup v1, which Kubernetes refuses by default from {since}")


@check(
    id="kubernetes.runtime-version",
    severity="high",
    why="containerd 1.x cannot tell the kubelet its cgroup driver, and Kubernetes is dropping the"
    " kubelet's own setting.",
    fix="# Upgrade to containerd 2 before the cluster moves on.",
    requires=[KUBELET_CONFIG],
)
def runtime_version(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The node's containerd suits its release of Kubernetes."""
    daemon = containerd_version(host) if pod_runtime(host, policy) == "containerd" else None
    version = _newest_version(host, policy) if daemon else None
    if not (daemon and version):
        return
    data = vendor.table("kubernetes")
    refused = Version.of(data["containerd_1_refused"])
    if daemon.major > 1 or version < Version.of(data["containerd_1_deprecated"]):
        yield passed(f"containerd {daemon} suits Kubernetes {version}")
    elif version < refused:
        yield warned(f"containerd {daemon} is deprecated, and Kubernetes {refused} will refuse it")
    else:
        yield failed(f"Kubernetes {version} refuses containerd {daemon}; wanted 2.0 or later")


def _newest_version(host: Snapshot, policy: HostPolicy) -> Version | None:
    """The kubelet's or, if that is later, the cluster's."""
    known = (kubernetes_version(host, policy), cluster_version(policy))
    return max(filter(None, known), default=None)


@functools.cache
def _refused_from(kind: str) -> dict[str, str]:
    by_release = vendor.table("kubelet_options")[kind]
    return {name: release for release, names in by_release.items() for name in names.split()}
