"""The policy's section for the cluster that a host is in, or is to join."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from gpuready.policy import device_plugin
from gpuready.policy.device_plugin import DevicePluginPolicy, Image
from gpuready.policy.fields import (
    OPTIONAL_SECTION,
    OneOrMany,
    Section,
    SplitIntoWords,
    Text,
    as_text,
    matching,
)
from gpuready.policy.mig import MigPolicy
from gpuready.policy.software import ToolkitPolicy
from gpuready.text.yaml_file import NestedValueError

_WORD = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = rf"(?=[^/]{{1,253}}(?:/|$)){_WORD}(?:\.{_WORD})*"
_LABEL = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"

KubernetesVersion = Annotated[
    Text, matching(r"[vV]?1\.\d{1,3}(\.\d{1,3}([-+][\w.+-]+)?)?", "a version such as 1.34")
]
TimeServer = Annotated[Text, matching(r"[\w:][\w.:-]*", "a host name or an address")]
Namespace = Annotated[Text, matching(_WORD, "a name of lower-case letters, digits and dashes")]
SecretName = Annotated[Text, matching(_DOMAIN, "the name of a Secret, in lower case")]
LabelKey = Annotated[str, matching(rf"(?:{_DOMAIN}/)?{_LABEL}", "a label such as example.org/gpu")]
LabelValue = Annotated[
    Text,
    # To Kubernetes a bare `true` means the word.
    BeforeValidator(
        lambda value: str(value).lower() if isinstance(value, bool) else as_text(value)
    ),
    matching(rf"(?:{_LABEL})?", "at most 63 letters, digits, dots, dashes and underscores"),
]


class DcgmExporterPolicy(Section):
    enabled: bool = True
    """Whether `gpuready manifests` includes the exporter."""
    image: Image | None = None
    """An image to use in place of NVIDIA's."""


class KubernetesPolicy(Section):
    version: KubernetesVersion | None = None
    """The cluster's version, such as `1.34`. The kubelet's own version when not given."""
    prepare: bool = False
    """Let `apply` set what the join needs: swap, sysctls, modules, locked memory and the time."""
    runtime_class: bool = False
    """GPU pods and the device plugin name a RuntimeClass, so nvidia need not be the default."""
    device_plugin: Annotated[DevicePluginPolicy | None, OPTIONAL_SECTION] = None
    """How the node offers its GPUs. If not given, `manifests` prints the defaults, and `check`
    accepts any way."""
    dcgm_exporter: DcgmExporterPolicy = Field(default_factory=DcgmExporterPolicy)
    """NVIDIA's exporter of GPU metrics."""
    namespace: Namespace = "kube-system"
    """Where the device plugin and the exporter run. It must exist and allow privileged pods."""
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """The labels of the nodes that run them. Every node when not given."""
    image_pull_secrets: Annotated[tuple[SecretName, ...], OneOrMany] = ()
    """Secrets in that namespace with which to pull their images."""


class SlurmPolicy(Section):
    node_name: Text | None = None
    """The host's NodeName. Its short host name when not given."""
    prepare: bool = False
    """Let `apply` set what the join needs: locked memory and the time."""


class AssumedSlurmPolicy(SlurmPolicy):
    """Stands in for a section that the policy does not have, during a preflight."""


class ClusterPolicy(Section):
    kubernetes: Annotated[KubernetesPolicy | None, OPTIONAL_SECTION] = None
    """Judge the host as a Kubernetes node, even before it has a kubelet."""
    slurm: Annotated[SlurmPolicy | None, OPTIONAL_SECTION] = None
    """Judge the host as a Slurm node."""
    time_servers: Annotated[tuple[TimeServer, ...], SplitIntoWords] = ()
    """NTP servers to add to those that the host's time service has."""

    @property
    def prepares_kubernetes(self) -> bool:
        return bool(self.kubernetes and self.kubernetes.prepare)

    @property
    def prepares_slurm(self) -> bool:
        return bool(self.slurm and self.slurm.prepare)

    @property
    def keeps_time(self) -> bool:
        return self.prepares_kubernetes or self.prepares_slurm or bool(self.time_servers)

    def refuse_conflicts(
        self, toolkit: ToolkitPolicy | None, mig: MigPolicy | None, host_mps: bool
    ) -> None:
        """Raises NestedValueError where the device plugin cannot work with the other sections."""
        if not (self.kubernetes and (plugin := self.kubernetes.device_plugin)):
            return
        version = self.kubernetes.version
        conflicts = {
            "sharing": device_plugin.sharing_conflict(plugin, mig, host_mps),
            "mig_strategy": device_plugin.mig_conflict(plugin, mig),
            "device_list": device_plugin.device_list_conflict(plugin, toolkit, version),
        }
        for key, problem in conflicts.items():
            if problem:
                raise NestedValueError(("cluster", "kubernetes", "device_plugin", key), problem)
