"""After a join: does the cluster offer this node's GPUs, all of them and no more."""

import shlex
from collections.abc import Iterator

from gpuready.checks.cluster.asking import NOT_ASKED, kubectl, of_the_node
from gpuready.checks.cluster.kubernetes import gpu_runtime_chosen
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped
from gpuready.model.cluster import cluster, gpu_routes, pod_runtimes
from gpuready.model.cluster.cluster import ClusterNode, Pod
from gpuready.model.engines import toolkit
from gpuready.model.sharing import mig
from gpuready.parsers.kubernetes import MPS_DAEMON, PLUGIN
from gpuready.policy.device_plugin import ENVIRONMENT_KEY, MOUNTS_KEY
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import some
from gpuready.wanted.cluster import is_kubernetes_node, pod_runtime
from gpuready.wanted.device_plugin import RUNTIME_CLASS
from gpuready.wanted.offers import named_configuration, offers

_DEPLOY = (
    "gpuready manifests INVENTORY --node-labels | sh\n"
    "gpuready manifests INVENTORY | kubectl apply -f -"
)


@check(
    id="cluster.node-ready",
    severity="high",
    why="What the cluster says of a node that is not ready may be long out of date.",
    fix="journalctl -u kubelet -n 50",
)
def node_ready(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The host is a node of the cluster, and is ready."""
    if not cluster.was_asked(host):
        yield skipped(NOT_ASKED)
    elif node := cluster.cluster_node(host):
        if node.not_ready:
            yield failed(f"the node {node.name} is not ready ({node.not_ready})")
        yield passed(f"the node {node.name} is ready")
    elif host.node or is_kubernetes_node(host, policy):
        yield failed(
            f"the cluster has no node {' or '.join(cluster.names_tried(host))}",
            "# Join the host, or give its node's name as the host data gpuready_node.",
        )


@check(
    id="cluster.runtime-class",
    severity="high",
    judges=["cluster.kubernetes.runtime_class"],
    why="A pod that names a RuntimeClass which does not exist is refused, and one whose handler"
    " the node lacks never starts.",
    fix="gpuready manifests --only runtime-class | kubectl apply -f -",
    requires=[node_ready.id, gpu_runtime_chosen.id],
)
@of_the_node
def runtime_class(host: Snapshot, policy: HostPolicy, node: ClusterNode) -> Iterator[Verdict]:
    """A RuntimeClass leads to this node's nvidia handler, where one is needed."""
    runtime = pod_runtime(host, policy)
    classes, found = cluster.runtime_classes(host), pod_runtimes.handlers_on_disk(host, runtime)
    if runtime == "docker":
        return
    ours = [each.name for each in found.nvidia] if found else [RUNTIME_CLASS]
    section = policy.cluster.kubernetes
    leading = [name for name, handler in classes.items() if handler in ours]
    if RUNTIME_CLASS in classes and RUNTIME_CLASS not in leading:
        yield failed(
            f"the RuntimeClass {RUNTIME_CLASS} has the handler {classes[RUNTIME_CLASS]}; wanted"
            f" {' or '.join(ours) or 'a handler on this node that runs the nvidia runtime'}",
            f"kubectl delete runtimeclass {RUNTIME_CLASS}  # a handler cannot be changed\n"
            + runtime_class.fix,
        )
    elif leading:
        yield passed(f"the RuntimeClass {leading[0]} has the handler {classes[leading[0]]}")
    elif section and (section.runtime_class or section.device_plugin):
        yield failed(f"the cluster has no RuntimeClass {RUNTIME_CLASS}, which the policy relies on")
    elif route := gpu_routes.route_without_handler(host):
        yield passed(f"none is needed, since {route}")
    elif found and found.default and found.default.is_nvidia:
        yield passed(f"none is needed, since the default handler is {found.default_name}")
    else:
        yield failed(
            "the cluster has no RuntimeClass for the nvidia runtime, which is not the default"
        )


@check(
    id="cluster.plugin-ready",
    severity="critical",
    why="Without the device plugin the node offers no GPU. Two of them take each other's socket.",
    fix=_DEPLOY,
    requires=[runtime_class.id, "driver.answers"],
)
@of_the_node
def plugin_ready(host: Snapshot, policy: HostPolicy, node: ClusterNode) -> Iterator[Verdict]:
    """One device plugin runs on the node and is ready, as is its MPS daemon if it needs one."""
    wanted = named_configuration(policy)
    if route := _other_route(host, policy):
        yield passed(f"NVIDIA's device plugin is not needed, since {route}")
        return
    programs = {PLUGIN: "device plugin"}
    if wanted and wanted.sharing == "mps":
        programs[MPS_DAEMON] = "MPS control daemon"
    for program, title in programs.items():
        pods = _pods_of(host, program)
        if not pods:
            yield failed(f"no {title} runs on {node.name}")
        elif pods[1:]:
            names = some(pod.label for pod in pods)
            yield failed(f"{node.name} has more than one {title}: {names}", "# Remove all but one.")
        elif pods[0].not_ready:
            yield failed(f"{pods[0].label} is {pods[0].not_ready}", kubectl("logs", pods[0]))
        else:
            yield passed(f"{pods[0].label} is ready")


@check(
    id="cluster.plugin-configured",
    severity="high",
    judges=["cluster.kubernetes.device_plugin.device_list"],
    why="If the plugin names a pod's GPUs in a way that the toolkit ignores, the pod is scheduled"
    " and starts with none. If it has another node's configuration, GPUs are shared wrongly.",
    fix=_DEPLOY,
    requires=[plugin_ready.id, "toolkit.config-parses"],
)
@of_the_node
def plugin_configured(host: Snapshot, policy: HostPolicy, node: ClusterNode) -> Iterator[Verdict]:
    """The device plugin has this node's configuration, and a device list that the toolkit reads."""
    wanted = named_configuration(policy)
    for pod in (*_pods_of(host, PLUGIN), *_pods_of(host, MPS_DAEMON)):
        if wanted and pod.configuration not in ("", wanted.name):
            yield failed(
                f"{pod.label} has the configuration {pod.configuration}; wanted {wanted.name}",
                f"{_DEPLOY}\n# Delete any DaemonSet that the policy no longer renders.",
            )
            return
    for pod in _pods_of(host, PLUGIN):
        listed = "".join(each.device_list for each in pod.containers)
        keys = {"envvar": ENVIRONMENT_KEY, "volume-mounts": MOUNTS_KEY}
        if not listed:
            yield skipped(f"{pod.label} takes its device list strategy from a file or a flag")
        elif any(
            each not in keys or toolkit.toolkit_config(host)[keys[each]]
            for each in listed.split(",")
        ):
            yield passed(f"the device list strategy is {listed}")
        elif not _has_operators_toolkit(host, policy):
            yield failed(
                f"{pod.label} lists devices by {listed}, but {keys[listed.split(',')[0]]} is false"
                f" in {toolkit.config_path(host)}, so pods get no GPU"
            )


@check(
    id="cluster.plugin-registered",
    severity="critical",
    why="A plugin that finds no GPU keeps running and counts as ready, but registers nothing.",
    fix="# Read the device plugin's log, then restart its pod.",
    requires=[plugin_ready.id],
)
@of_the_node
def plugin_registered(host: Snapshot, policy: HostPolicy, node: ClusterNode) -> Iterator[Verdict]:
    """The kubelet has taken the device plugin's resources, and each has its socket."""
    logs = "\n".join(kubectl("logs", pod) for pod in _pods_of(host, PLUGIN))
    resources = list(node.gpu_capacity)
    if (route := _other_route(host, policy)) and (resources or route == gpu_routes.DRA):
        yield passed(route)
        return
    if not resources:
        sockets = host.glob(cluster.plugin_socket("nvidia.com/*"))
        state = f"serves {some(sockets)}" if sockets else "has made no socket"
        yield failed(f"the device plugin {state}, and {node.name} lists no GPU resource", logs)
    for resource in resources:
        if host.exists(socket := cluster.plugin_socket(resource)):
            yield passed(f"{resource} is registered")
        else:
            yield failed(f"{node.name} lists {resource}, but there is no {socket}", logs)


@check(
    id="cluster.allocatable",
    severity="high",
    judges=[
        "cluster.kubernetes.device_plugin",
        "cluster.kubernetes.device_plugin.sharing",
        "cluster.kubernetes.device_plugin.replicas",
        "cluster.kubernetes.device_plugin.rename_shared",
        "cluster.kubernetes.device_plugin.mig_strategy",
    ],
    why="With too few, GPUs stand idle. With too many, pods share a GPU that should be their own.",
    fix="# The count lags for some seconds after the plugin starts. If it stays, restart that pod.",
    requires=[plugin_registered.id, plugin_configured.id, "health.xid", "mig.has-instances"],
)
@of_the_node
def allocatable(host: Snapshot, policy: HostPolicy, node: ClusterNode) -> Iterator[Verdict]:
    """The node offers each GPU and MIG instance as many times as it has replicas."""
    if _other_route(host, policy) == gpu_routes.DRA:
        yield skipped("the DRA driver offers GPUs in ResourceSlices, which gpuready does not read")
        return
    plugin = named_configuration(policy)
    partitioned = [str(gpu) for gpu in mig.gpus(host).values() if gpu.is_on]
    if plugin and plugin.mig_strategy == "none" and partitioned:
        yield failed(
            f"MIG is on for {some(partitioned)}, and the policy has the plugin offer GPUs whole",
            "# Give the policy a `mig` section, or set device_plugin.mig_strategy.",
        )
        return
    wanted = offers(host, policy, node.gpu_capacity)
    describe = f"{allocatable.fix}\nkubectl describe node {shlex.quote(node.name)}"
    for resource in dict.fromkeys([*wanted, *node.gpu_capacity]):
        offer, found = wanted.get(resource), node.allocatable.get(resource, 0)
        total = offer.total if offer else 0
        product = (
            f" ({offer.devices} x {offer.replicas} replicas)"
            if offer and offer.replicas > 1
            else ""
        )
        unhealthy = node.capacity.get(resource, 0) - found
        if found == total:
            yield passed(f"{resource}: {found}{product}")
        else:
            why = f", and the plugin has marked {unhealthy} unhealthy" if unhealthy > 0 else ""
            yield failed(
                f"{found} of {resource} are allocatable{why}; wanted {total}{product}", describe
            )


def _pods_of(host: Snapshot, program: str) -> list[Pod]:
    return [pod for pod in cluster.node_pods(host) if pod.container_of(program) and not pod.leaving]


def _other_route(host: Snapshot, policy: HostPolicy) -> str | None:
    """What stands in for NVIDIA's device plugin, unless the policy asks for that."""
    route = gpu_routes.route_without_handler(host)
    has_plugin = route == gpu_routes.PLUGIN_WITH_CDI or _pods_of(host, PLUGIN)
    return None if has_plugin or named_configuration(policy) else route


def _has_operators_toolkit(host: Snapshot, policy: HostPolicy) -> bool:
    """The GPU Operator's copy has a config.toml of its own."""
    found = pod_runtimes.handlers_on_disk(host, pod_runtime(host, policy))
    return bool(found and any(each.is_operators for each in found.nvidia))
