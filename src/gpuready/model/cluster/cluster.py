"""What a Kubernetes API server said of this host's node, and what its kubelet has handed out."""

import json
import posixpath
import re
from typing import NamedTuple

from pydantic import Field

from gpuready import vendor
from gpuready.collector.topics.cluster import PLUGIN_CHECKPOINT
from gpuready.errors import Malformed, Unknown
from gpuready.evidence.snapshot import Record, Snapshot, derived

NODE_PROBE = "cluster-node"
CLASSES_PROBE = "cluster-runtime-classes"
PODS_PROBE = "cluster-pods"
UNSCHEDULED_PROBE = "cluster-unscheduled-pods"

_PLUGIN_RESOURCE = re.compile(r"nvidia\.com/(gpu(\.shared)?|mig-\d+g\.\d+gb[a-z.-]*)")


class ClusterNode(Record):
    name: str
    not_ready: str = ""
    """Why not, if its kubelet is not ready or has stopped reporting."""
    capacity: dict[str, int] = Field(default_factory=dict)
    allocatable: dict[str, int] = Field(default_factory=dict)

    @property
    def gpu_capacity(self) -> dict[str, int]:
        """A resource that is no longer offered stays in the list, at 0."""
        return {name: n for name, n in self.capacity.items() if n and is_plugin_resource(name)}


class PodContainer(Record):
    name: str
    image: str = ""
    """The last part of its name, without registry or tag."""
    program: str = ""
    """Its command, if that is one of the device plugin's."""
    resources: dict[str, int] = Field(default_factory=dict)
    visible_devices: str = ""
    device_list: str = ""
    """The device plugin's strategy, where the pod's spec shows it."""
    admin: bool = False
    privileged: bool = False


class Pod(Record):
    namespace: str
    name: str
    uid: str = ""
    app: str = ""
    leaving: bool = False
    not_ready: str = ""
    runtime_class: str = ""
    in_daemon_set: bool = False
    has_claims: bool = False
    configuration: str = ""
    containers: tuple[PodContainer, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def resources(self) -> set[str]:
        return {name for each in self.containers for name, count in each.resources.items() if count}

    def container_of(self, program: str) -> PodContainer | None:
        return next((each for each in self.containers if each.program == program), None)

    @property
    def serves_the_node(self) -> bool:
        """The plugin, the exporter and their like see every GPU, and take none."""
        images = vendor.table("kubernetes_addons")["system_images"]
        return self.in_daemon_set and any(
            each.program or each.privileged or each.image in images or self.app in images
            for each in self.containers
        )


class Checkpoint(NamedTuple):
    registered: dict[str, list[str]]
    """The healthy devices of each resource. A replica is `<uuid>::<number>`."""
    assigned: dict[str, set[str]]
    """The uids of the pods that each device was given to."""


def was_asked(host: Snapshot) -> bool:
    return NODE_PROBE in host.probes


def is_plugin_resource(name: str) -> bool:
    return bool(_PLUGIN_RESOURCE.fullmatch(name))


def plugin_socket(resource: str) -> str:
    return f"{posixpath.dirname(PLUGIN_CHECKPOINT)}/nvidia-{resource.partition('/')[2]}.sock"


def names_tried(host: Snapshot) -> list[str]:
    return list(host.probe(NODE_PROBE)["names"])


@derived
def cluster_node(host: Snapshot) -> ClusterNode | None:
    found = host.probe(NODE_PROBE)["node"]
    return ClusterNode.model_validate(found) if found else None


def runtime_classes(host: Snapshot) -> dict[str, str]:
    """Each one's handler, by its name."""
    return dict(host.probe(CLASSES_PROBE))


@derived
def node_pods(host: Snapshot) -> list[Pod]:
    """Those that have not ended."""
    return [Pod.model_validate(each) for each in host.probe(PODS_PROBE)]


def unscheduled_pods(host: Snapshot) -> dict[str, list[str]]:
    """Some of the pods that wait for each resource that no node has."""
    return dict(host.probe(UNSCHEDULED_PROBE))


@derived
def checkpoint(host: Snapshot) -> Checkpoint:
    text = host.text(PLUGIN_CHECKPOINT)
    if text is None:
        raise Unknown(f"the kubelet has not written {PLUGIN_CHECKPOINT}")
    try:
        data = json.loads(text)["Data"]
        assigned: dict[str, set[str]] = {}
        for entry in data["PodDeviceEntries"] or ():
            # By NUMA node, where a device near two is under both.
            for devices in entry["DeviceIDs"].values():
                for device in devices if is_plugin_resource(entry["ResourceName"]) else ():
                    assigned.setdefault(device, set()).add(entry["PodUID"])
        registered = {name: ids or [] for name, ids in (data["RegisteredDevices"] or {}).items()}
        return Checkpoint(registered, assigned)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Malformed(PLUGIN_CHECKPOINT, "not a kubelet's record of devices") from None
