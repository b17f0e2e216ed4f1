"""Can the node's runtime give a pod a network."""

import posixpath
import shlex
from collections.abc import Iterator

from gpuready.checks.cluster import agents
from gpuready.checks.common.causes import fault
from gpuready.checks.common.handlers import KUBELET_CONFIG
from gpuready.collector.engine_table import ENGINES, cri_probe
from gpuready.collector.topics.cluster import CNI_PLUGIN_FOLDERS, FLANNEL_LEASE
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, warned
from gpuready.model.absence import is_whole
from gpuready.model.cluster.kubelet import has_joined
from gpuready.model.cluster.pod_network import PodNetwork, pod_network
from gpuready.model.engines import containerd
from gpuready.policy.host import HostPolicy
from gpuready.wanted.cluster import pod_runtime

# A network add-on writes its files some time after the node has started.
_SETTLE_SECONDS = 300
_ADD_ON = "# Look at the network add-on's pod on this node: kubectl get pods -A -o wide"


@check(
    id="kubernetes.pod-network",
    severity="critical",
    why="Without a network the node stays NotReady, or its pods stay in ContainerCreating. The"
    " device plugin is one of them.",
    fix="# Install the CNI plugins, or point the runtime at their folder.",
    requires=[KUBELET_CONFIG, "containerd.config-parses", "crio.config-parses"],
)
def pod_network_works(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The runtime has a CNI network, and finds each of its plugins."""
    runtime = pod_runtime(host, policy)
    network = pod_network(host, runtime)
    if not (runtime and network):
        return
    if network.config and not (network.is_stock and not has_joined(host)):
        yield from _configured(host, runtime, network)
    elif has_joined(host):
        if _runtime_lacks_a_network(host, runtime):
            message = f"there is no network in {network.config_folder}, so the node is NotReady"
            yield fault(_has_settled(host), message, _ADD_ON)
    elif runtime == "containerd" and CNI_PLUGIN_FOLDERS[0] not in network.plugin_folders:
        yield warned(
            f"containerd looks for CNI plugins in {', '.join(network.plugin_folders)}, but network"
            f" add-ons install theirs in {CNI_PLUGIN_FOLDERS[0]}",
            _point_at(CNI_PLUGIN_FOLDERS[0]),
        )
    else:
        yield passed("the cluster's network add-on comes with the join")


def _configured(host: Snapshot, runtime: str, network: PodNetwork) -> Iterator[Verdict]:
    if not network.plugins:
        # CRI-O passes over such a file, and containerd does not.
        message = f"{network.config} is not a CNI network in JSON, and is the first by name"
        yield fault(runtime != "crio", message, "# Correct it, or move it away.")
        return
    yield passed(f"{network.config} gives pods their network")
    needed = [*network.plugins, *(["loopback"] if _calls_loopback(host, runtime) else [])]
    missing = [name for name in needed if not _folder_of(host, name, network.plugin_folders)]
    if missing and is_whole(host):
        elsewhere = _folder_of(host, missing[0], CNI_PLUGIN_FOLDERS)
        yield failed(
            f"{network.config} needs the CNI plugin {', '.join(missing)}, which is not in"
            f" {', '.join(network.plugin_folders)}" + (f" but in {elsewhere}" if elsewhere else ""),
            _link(host, missing, elsewhere, network.plugin_folders[0]) if elsewhere else "",
        )
    elif "flannel" in needed and host.live and has_joined(host) and not host.exists(FLANNEL_LEASE):
        yield fault(_has_settled(host), f"flannel has not written {FLANNEL_LEASE}", _ADD_ON)


def _calls_loopback(host: Snapshot, runtime: str) -> bool:
    if runtime != "containerd":
        return False
    own = containerd.effective_config(host).cri.get("cni", "use_internal_loopback")
    return not (own and own.value is True)


def _folder_of(host: Snapshot, plugin: str, folders: tuple[str, ...]) -> str | None:
    entries = {folder: host.entry(posixpath.join(folder, plugin)) for folder in folders}
    return next(
        (folder for folder, entry in entries.items() if entry and entry.is_executable), None
    )


def _runtime_lacks_a_network(host: Snapshot, runtime: str) -> bool:
    """Where the runtime gave no answer, its own checks say so."""
    host.require_live("the runtime's status")
    probe = host.probes.get(cri_probe(runtime))
    status = (probe.data if probe else None) or {}
    return status.get("conditions", {}).get("NetworkReady") is False


def _has_settled(host: Snapshot) -> bool:
    names = ("kubelet", *filter(None, (engine.program for engine in ENGINES.values())))
    return not any(agents.started_within(host, name, _SETTLE_SECONDS) for name in names)


def _link(host: Snapshot, missing: list[str], source: str, folder: str) -> str:
    """The plugins that the folder has already stay."""
    found = [f"{source}/{name}" for name in missing if _folder_of(host, name, (source,))]
    return f"mkdir -p {shlex.quote(folder)} && ln -sf {shlex.join([*found, folder])}"


def _point_at(folder: str) -> str:
    return f'# Set bin_dir = "{folder}" in the cni table of its config.toml, and restart it.'
