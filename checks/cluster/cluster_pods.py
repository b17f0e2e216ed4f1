"""After a join: do pods get GPUs only from the scheduler, and each GPU only once."""

import shlex
from collections.abc import Iterator

from gpuready.checks.cluster.asking import of_the_node
from gpuready.checks.cluster.cluster import allocatable, node_ready
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, warned
from gpuready.model.cluster import cluster, pod_runtimes
from gpuready.model.cluster.cluster import ClusterNode, Pod, PodContainer, is_plugin_resource
from gpuready.model.cluster.gpu_routes import uses_dra
from gpuready.model.devices.containers import (
    REQUEST_VARIABLE,
    given_nodes,
    require_spec,
    running_containers,
)
from gpuready.model.devices.device_nodes import Node
from gpuready.model.engines import toolkit
from gpuready.model.sharing import mig
from gpuready.policy.device_plugin import ENVIRONMENT_KEY
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import some
from gpuready.wanted.cluster import pod_runtime
from gpuready.wanted.offers import physical, registered_replicas


@check(
    id="cluster.gpus-requested",
    severity="high",
    why=f"A pod with {REQUEST_VARIABLE}, from its spec or its image, takes GPUs unseen by the"
    " scheduler, which gives the same GPUs to others.",
    fix=f"# Ask for nvidia.com/gpu under resources.limits, and take {REQUEST_VARIABLE} out of the"
    " spec. To prevent this, see kubernetes.gpus-isolated.",
    requires=[node_ready.id, "toolkit.config-parses"],
)
@of_the_node
def gpus_requested(host: Snapshot, policy: HostPolicy, node: ClusterNode) -> Iterator[Verdict]:
    """No pod on the node takes GPUs through its environment."""
    pods = [pod for pod in cluster.node_pods(host) if not pod.serves_the_node]
    named = [(pod, each) for pod in pods for each in pod.containers if each.visible_devices]
    obeyed = [pair for pair in named if _is_obeyed(host, policy, *pair)]
    if obeyed:
        yield failed(f"{REQUEST_VARIABLE} gives GPUs to {_listed(obeyed)}")
    if ignored := [pair for pair in named if pair not in obeyed]:
        yield warned(f"{REQUEST_VARIABLE} is set for {_listed(ignored)}, and this node ignores it")
    reported = {pod.label for pod, _ in obeyed}
    unasked = [
        pod.label
        for pod, _ in _gpus_in_pods(host)
        if not (pod.label in reported or _asks_for_gpus(pod) or pod.has_claims)
    ]
    if unasked:
        yield failed(
            f"without asking the scheduler, {some(unasked)} got GPUs, as by an image's"
            f" {REQUEST_VARIABLE}"
        )
    yield passed(f"no pod takes a GPU that it did not ask for ({len(pods)} on the node)")


@check(
    id="cluster.gpus-assigned-once",
    severity="critical",
    why="Two pods that each believe a GPU their own run out of memory or slow each other down."
    " It happens when the kubelet loses its record, or sharing changes under running pods.",
    fix="# Delete one of the pods, or drain the node.",
    requires=[allocatable.id, gpus_requested.id],
)
@of_the_node
def gpus_assigned_once(host: Snapshot, policy: HostPolicy, node: ClusterNode) -> Iterator[Verdict]:
    """No GPU, MIG instance or replica is in more pods than it has replicas."""
    if uses_dra(host) and not node.gpu_capacity:
        yield skipped("claims may share a GPU, and the DRA driver keeps their record")
        return
    pods, record = {pod.uid: pod for pod in cluster.node_pods(host)}, cluster.checkpoint(host)
    replicas = {
        physical(device): count
        for resource in node.gpu_capacity
        for count in [registered_replicas(host, resource)]
        for device in record.registered.get(resource, ())
    }
    holders: dict[str, set[str]] = {}
    # The kubelet forgets a pod that has ended only when it next hands something out.
    for device, uids in record.assigned.items():
        for name in (device, physical(device)):
            holders.setdefault(name, set()).update(pods[uid].label for uid in uids & pods.keys())
    # The containers show what the kubelet has forgotten. MIG instances share their GPU's node.
    for pod, gpu in _gpus_in_pods(host):
        is_partitioned = gpu.bus_id in mig.gpus(host) and mig.gpus(host)[gpu.bus_id].is_on
        if _asks_for_gpus(pod) and not is_partitioned:
            holders.setdefault(gpu.uuid or gpu.name, set()).add(pod.label)
    usual = max(replicas.values(), default=1)  # An unhealthy device is not among the registered.
    for device, names in sorted(holders.items()):
        most = 1 if device != physical(device) else replicas.get(device, usual)
        if len(names) > most:
            limit = "one" if most == 1 else f"at most {most}"
            yield failed(
                f"{device} is in {len(names)} pods ({some(sorted(names))}); wanted {limit}"
            )
    in_use = {physical(device) for device, names in holders.items() if names}
    yield passed(f"none of the {len(in_use)} devices in use is in too many pods")


@check(
    id="cluster.resources-exist",
    severity="medium",
    why="Guides have pods ask for resources such as nvidia.com/memory, which no plugin offers."
    " Such a pod stays Pending. Patched onto a node, the resource is counted and caps nothing.",
    fix="# Ask for nvidia.com/gpu. To cap its memory, use MIG or MPS.",
    requires=[node_ready.id],
)
@of_the_node
def resources_exist(host: Snapshot, policy: HostPolicy, node: ClusterNode) -> Iterator[Verdict]:
    """No pod asks for an NVIDIA resource that no device plugin stands behind."""
    # One that waits is on no node, and no fault of this one.
    for resource, names in cluster.unscheduled_pods(host).items():
        yield warned(f"no node has {resource}, for which {some(names)} will wait for ever")
    for resource, count in node.capacity.items():
        # NVIDIA's network and virtual machine plugins register other names under nvidia.com.
        if (
            not count
            or is_plugin_resource(resource)
            or resource in cluster.checkpoint(host).registered
        ):
            continue
        users = [pod.label for pod in cluster.node_pods(host) if resource in pod.resources]
        patch = f'[{{"op": "remove", "path": "/status/capacity/{resource.replace("/", "~1")}"}}]'
        yield (failed if users else warned)(
            f"{resource} was patched onto {node.name} and limits nothing"
            + (f", yet is asked for by {some(users)}" if users else ""),
            f"{resources_exist.fix}\nkubectl patch node {shlex.quote(node.name)}"
            f" --subresource=status --type=json -p {shlex.quote(patch)}",
        )
    yield passed("every NVIDIA resource that a pod asks for exists")


def _asks_for_gpus(pod: Pod) -> bool:
    return any(map(is_plugin_resource, pod.resources))


def _listed(containers: list[tuple[Pod, PodContainer]]) -> str:
    return some(f"{pod.label} ({each.name}: {each.visible_devices})" for pod, each in containers)


def _is_obeyed(host: Snapshot, policy: HostPolicy, pod: Pod, container: PodContainer) -> bool:
    found = pod_runtimes.handlers_on_disk(host, pod_runtime(host, policy))
    if found:
        name = cluster.runtime_classes(host).get(pod.runtime_class) if pod.runtime_class else None
        handler = found.by_name.get(name or pod.runtime_class or found.default_name)
        if not (handler and handler.is_nvidia):
            return False
        if handler.is_operators:
            return True
    is_admin = container.admin or container.privileged
    return is_admin or bool(toolkit.toolkit_config(host)[ENVIRONMENT_KEY])


def _gpus_in_pods(host: Snapshot) -> Iterator[tuple[Pod, Node]]:
    """From the containers on the host. A privileged one has every device, wanted or not."""
    pods = {pod.label: pod for pod in cluster.node_pods(host) if not pod.serves_the_node}
    for container in running_containers(host):
        pod = pods.get(container.name.rpartition("/")[0])
        if container.unread and "kubepods" in container.cgroup:
            require_spec(host, container)
        if pod and container.in_pod and not (container.sandbox or container.is_privileged):
            yield from ((pod, gpu) for gpu in given_nodes(host, container) if gpu.role == "gpu")
