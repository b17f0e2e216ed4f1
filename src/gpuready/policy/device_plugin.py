"""The policy's section for NVIDIA's Kubernetes device plugin, and what that plugin cannot do."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gpuready import vendor
from gpuready.policy.fields import LowerCase, Section, matching
from gpuready.policy.mig import OFF, MigPolicy
from gpuready.policy.software import ToolkitPolicy
from gpuready.text.versions import Version
from gpuready.text.yaml_file import NestedValueError

ENVIRONMENT_KEY = "accept-nvidia-visible-devices-envvar-when-unprivileged"
MOUNTS_KEY = "accept-nvidia-visible-devices-as-volume-mounts"
MOST_REPLICAS = 1000

# The Helm charts join a repository and a tag, so a digest alone will not do.
Image = Annotated[
    str,
    matching(
        r"(?:[A-Za-z0-9][A-Za-z0-9.-]*(?::\d{1,5})?/)?[a-z0-9][a-z0-9._/-]{0,200}"
        r":\w[\w.-]{0,127}(?:@sha256:[0-9a-f]{64})?",
        "an image with its tag, such as registry.example.org/nvidia/name:v1",
    ),
]
OffIsNone = BeforeValidator(lambda value: "none" if value is False else value)


class DevicePluginPolicy(Section):
    sharing: Annotated[Literal["none", "time-slicing", "mps"], LowerCase, OffIsNone] = "none"
    """How pods share a GPU. Time-slicing isolates nothing; MPS gives each replica an equal part."""
    replicas: Annotated[int, Field(ge=2, le=MOST_REPLICAS)] | None = None
    """How many pods may share each GPU or MIG instance."""
    rename_shared: bool = False
    """Offer shared GPUs as `nvidia.com/gpu.shared`, so that no pod gets one unawares."""
    mig_strategy: Annotated[Literal["auto", "none", "single", "mixed"], LowerCase, OffIsNone] = (
        "auto"
    )
    """`mixed` offers MIG instances by profile, and `single` as plain GPUs. `auto` is `mixed` if
    the policy has a MIG layout."""
    device_list: Annotated[
        Literal["auto", "envvar", "volume-mounts", "cdi-annotations", "cdi-cri"], LowerCase
    ] = "auto"
    """How the runtime is told which GPUs a pod has. `auto` follows `toolkit.config`."""
    image: Image | None = None
    """An image to use in place of NVIDIA's."""

    @model_validator(mode="after")
    def _says_how_and_how_many(self) -> Self:
        most = vendor.table("kubernetes_addons")["device_plugin"]["most_mps_replicas"]
        if self.sharing != "none" and not self.replicas:
            raise NestedValueError(("sharing",), "also give replicas: how many pods share a GPU")
        # An override can turn sharing off, but cannot take the base's replicas away.
        if self.replicas and "sharing" not in self.model_fields_set:
            raise NestedValueError(("replicas",), "also give sharing: time-slicing or mps")
        if self.sharing == "mps" and (self.replicas or 0) > most:
            raise NestedValueError(("replicas",), f"MPS serves at most {most} clients on a GPU")
        return self


def toolkit_value(toolkit: ToolkitPolicy | None, key: str) -> Any:
    default = vendor.table("toolkit_keys")["defaults"][key]
    return toolkit.config.get(key, default) if toolkit else default


def has_cdi_cri(kubernetes_version: str | None) -> bool:
    since = vendor.table("kubernetes_addons")["device_plugin"]["cdi_cri_since"]
    return kubernetes_version is None or Version.of(kubernetes_version) >= Version.of(since)


def sharing_conflict(plugin: DevicePluginPolicy, mig: MigPolicy | None, host_mps: bool) -> str:
    if plugin.sharing != "none" and host_mps:
        return (
            "the policy's `mps` section runs an MPS daemon on the host, which pods cannot reach"
            " and the plugin would compete with; set `mps: {enabled: false}` for these hosts"
        )
    uses_mig = (mig and any(mig.layouts)) or plugin.mig_strategy in ("single", "mixed")
    if plugin.sharing == "mps" and uses_mig:
        return "the device plugin cannot share by MPS on a node with MIG; use time-slicing"
    return ""


def mig_conflict(plugin: DevicePluginPolicy, mig: MigPolicy | None) -> str:
    profiles = sorted({profile for layout in mig.layouts for profile in layout}) if mig else []
    if not (mig and profiles):
        return ""
    if plugin.mig_strategy == "none":
        return "the plugin would offer GPUs in MIG mode whole, and no pod could use them; use mixed"
    # Layouts by model may each be for another host, so only these are sure to meet on one.
    together = [*([] if mig.layout is None else [mig.layout]), *mig.gpus.values()]
    for layouts in (together, *([each] for each in mig.models.values())):
        kinds = sorted({kind for each in layouts for kind in (each if each != OFF else ["off"])})
        if plugin.mig_strategy == "single" and len(kinds) > 1:
            return f"single needs one profile on every GPU, not {' and '.join(kinds)}; use mixed"
    return ""


def device_list_conflict(
    plugin: DevicePluginPolicy, toolkit: ToolkitPolicy | None, kubernetes_version: str | None
) -> str:
    if plugin.device_list == "envvar" and not toolkit_value(toolkit, ENVIRONMENT_KEY):
        return f"pods would get no GPU, since toolkit.config sets {ENVIRONMENT_KEY} to false"
    if plugin.device_list == "volume-mounts" and not toolkit_value(toolkit, MOUNTS_KEY):
        return f"pods would get no GPU unless toolkit.config sets {MOUNTS_KEY} to true"
    if plugin.device_list == "cdi-cri" and not has_cdi_cri(kubernetes_version):
        return f"Kubernetes {kubernetes_version} passes no CDI devices on; use cdi-annotations"
    return ""
