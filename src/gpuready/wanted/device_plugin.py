"""How the device plugin should be configured on a node, given that node's policy."""

import hashlib
from typing import Any, NamedTuple

from gpuready.model.engines.toolkit import MODE
from gpuready.policy.cluster import KubernetesPolicy
from gpuready.policy.device_plugin import (
    ENVIRONMENT_KEY,
    MOUNTS_KEY,
    DevicePluginPolicy,
    has_cdi_cri,
    toolkit_value,
)
from gpuready.policy.host import HostPolicy
from gpuready.wanted import injection

GPU = "nvidia.com/gpu"
SHARED = ".shared"
RUNTIME_CLASS = "nvidia"
# NVIDIA's chart chooses a node's configuration by the same label.
NODE_LABEL = "nvidia.com/device-plugin.config"


class PluginConfiguration(NamedTuple):
    sharing: str = "none"
    replicas: int = 1
    rename_shared: bool = False
    mig_strategy: str = "none"
    shared_profiles: tuple[str, ...] = ()
    device_list: str = "envvar"
    pass_device_specs: bool = False
    needs_admin: bool = False
    """The toolkit gives GPUs by environment variable only to containers with SYS_ADMIN."""
    driver_root: str = "/"

    @property
    def name(self) -> str:
        """The same for the same settings, so that a node's label says what it runs."""
        words = [] if self.sharing == "none" else [f"{self.sharing}-{self.replicas}"]
        words += ["renamed"] if self.rename_shared else []
        words += [] if self.mig_strategy == "none" else [f"mig-{self.mig_strategy}"]
        rest = (*self.shared_profiles, self.device_list, self.driver_root)
        switches = (self.pass_device_specs, self.needs_admin)
        is_usual = rest == ("envvar", "/") and not any(switches)
        digest = hashlib.sha256(repr((rest, switches)).encode()).hexdigest()[:6]
        return "-".join([*(words or ["whole"]), *([] if is_usual else [digest])])

    @property
    def uses_cdi(self) -> bool:
        return self.device_list.startswith("cdi-")

    @property
    def is_privileged(self) -> bool:
        """Only the legacy hook can grant the node that MIG is read through, and a reload of
        systemd takes away whatever that hook granted."""
        return self.mig_strategy != "none" or self.pass_device_specs

    @property
    def shared_resources(self) -> list[str]:
        return [] if self.sharing == "none" else [GPU, *map(mig_resource, self.shared_profiles)]

    def document(self) -> dict[str, Any]:
        """The plugin's configuration file."""
        flags = {
            "migStrategy": self.mig_strategy,
            "failOnInitError": True,
            "nvidiaDriverRoot": self.driver_root,
            "plugin": {
                "deviceListStrategy": self.device_list,
                "deviceIDStrategy": "uuid",
                "passDeviceSpecs": self.pass_device_specs,
            },
        }
        shared = {
            "renameByDefault": self.rename_shared,
            # Two replicas may be the same GPU, and are no larger a share of it.
            "failRequestsGreaterThanOne": True,
            "resources": [
                {"name": name, "replicas": self.replicas} for name in self.shared_resources
            ],
        }
        key = {"time-slicing": "timeSlicing", "mps": "mps"}.get(self.sharing)
        return {"version": "v1", "flags": flags} | ({"sharing": {key: shared}} if key else {})


def mig_resource(profile: str) -> str:
    return f"nvidia.com/mig-{profile.replace('+', '.')}"


def plugin_configuration(policy: HostPolicy) -> PluginConfiguration:
    kubernetes = policy.cluster.kubernetes or KubernetesPolicy()
    plugin = kubernetes.device_plugin or DevicePluginPolicy()
    profiles = sorted({name for each in policy.mig.layouts for name in each}) if policy.mig else []
    is_shared = plugin.sharing != "none"
    mig_strategy: str = plugin.mig_strategy
    if mig_strategy == "auto":
        mig_strategy = "mixed" if profiles else "none"
    device_list = _device_list(policy) if plugin.device_list == "auto" else plugin.device_list
    keys = injection.toolkit_keys(policy) | (policy.toolkit.config if policy.toolkit else {})
    return PluginConfiguration(
        sharing=plugin.sharing,
        replicas=(plugin.replicas or 1) if is_shared else 1,
        rename_shared=is_shared and plugin.rename_shared,
        mig_strategy=mig_strategy,
        shared_profiles=tuple(profiles) if is_shared and mig_strategy == "mixed" else (),
        device_list=device_list,
        # The hook grants GPUs behind systemd's back. Named in the spec too, they survive a reload.
        pass_device_specs=keys.get(MODE) == "legacy" and not device_list.startswith("cdi-"),
        needs_admin=not toolkit_value(policy.toolkit, ENVIRONMENT_KEY),
        driver_root=toolkit_value(policy.toolkit, "nvidia-container-cli.root") or "/",
    )


def _device_list(policy: HostPolicy) -> str:
    """The nvidia runtime reads the variable and the mounts in every mode, the CDI modes too.

    The plugin's own CDI strategies come last: containerd before 2.0 ignores them by default.
    """
    if toolkit_value(policy.toolkit, MOUNTS_KEY):
        return "volume-mounts"
    if toolkit_value(policy.toolkit, ENVIRONMENT_KEY):
        return "envvar"
    version = (policy.cluster.kubernetes or KubernetesPolicy()).version
    return "cdi-cri" if has_cdi_cri(version) else "cdi-annotations"
