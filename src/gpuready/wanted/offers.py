"""What a node should offer to the scheduler: its GPUs and MIG instances, times the replicas."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.cluster.cluster import checkpoint
from gpuready.model.sharing import mig
from gpuready.policy.host import HostPolicy
from gpuready.wanted.device_plugin import (
    GPU,
    SHARED,
    PluginConfiguration,
    mig_resource,
    plugin_configuration,
)


class Offer(NamedTuple):
    devices: int
    replicas: int

    @property
    def total(self) -> int:
        return self.devices * self.replicas


def named_configuration(policy: HostPolicy) -> PluginConfiguration | None:
    """None where the policy leaves the device plugin as found."""
    kubernetes = policy.cluster.kubernetes
    return plugin_configuration(policy) if kubernetes and kubernetes.device_plugin else None


def offers(host: Snapshot, policy: HostPolicy, offered: Mapping[str, int]) -> dict[str, Offer]:
    """By resource. Where the policy does not say how, in the way that the node has chosen."""
    plugin = named_configuration(policy)
    if plugin is None:
        return _as_found(host, offered)
    wanted = {}
    for resource, count in _devices(host, plugin.mig_strategy == "mixed").items():
        is_shared = resource in plugin.shared_resources
        name = resource + SHARED if is_shared and plugin.rename_shared else resource
        wanted[name] = Offer(count, plugin.replicas if is_shared else 1)
    return wanted


def registered_replicas(host: Snapshot, resource: str) -> int:
    devices = Counter(map(physical, checkpoint(host).registered.get(resource, ())))
    return max(devices.values(), default=1)


def physical(device: str) -> str:
    return device.partition("::")[0]


def _as_found(host: Snapshot, offered: Mapping[str, int]) -> dict[str, Offer]:
    # Only `single` offers instances as GPUs, and then it registers them by their own UUIDs.
    whole = [each for name in (GPU, GPU + SHARED) for each in _registered(host, offered, name)]
    is_single = any(device.startswith("MIG-") for device in whole)
    wanted = {}
    for resource, count in _devices(host, by_profile=not is_single).items():
        name = resource + SHARED if offered.get(resource + SHARED) else resource
        wanted[name] = Offer(count, registered_replicas(host, name))
    return wanted


def _registered(host: Snapshot, offered: Mapping[str, int], resource: str) -> list[str]:
    return checkpoint(host).registered.get(resource, []) if offered.get(resource) else []


def _devices(host: Snapshot, by_profile: bool) -> Counter[str]:
    devices: Counter[str] = Counter()
    for gpu in mig.gpus(host).values():
        if not gpu.is_on:
            devices[GPU] += 1
        for instance in mig.instances(host, gpu):
            devices[mig_resource(instance.profile) if by_profile else GPU] += len(instance.compute)
    return +devices
