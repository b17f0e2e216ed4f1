"""The values that checks read in the settings of the engines, the toolkit and the kubelet."""

import re

from ..masks import MASK
from . import commands, documents
from .urls import url
from .withholding import Withhold

_DOCKER = re.compile(
    r"(?:{})(?:\..*)?|hosts|runtimes\..+\.(?i:path|runtimeType|options\.BinaryName)".format(
        commands.DOCKER_SETTINGS
    )
)
_TOOLKIT = (
    r"swarm-resource|supported-driver-capabilities|nvidia-(?:container-[a-z-]+|ctk)\.(?:root|path"
    r"|debug|ldcache|user|ldconfig|log-level|mode|runtimes|modes\.[a-z-]+\.(?:default-kind"
    r"|spec-dirs|annotation-prefixes|mount-spec-path|compat-container-root|nvcdi-[a-z-]+"
    r"|cuda-compat-mode))"
)
_CONTAINERD = (
    r"version|imports|(?:disabled|required)_plugins|root|state|(?:.*\.)?grpc\.address"
    r"|.*\.(?:default_runtime_name|snapshotter|cdi_spec_dirs|cni\.(?:bin_dirs?|conf_dir)"
    r"|registry\.config_path)"
)
_CRIO = (
    r"crio\.(?:root|runroot|network\.(?:network_dir|plugin_dirs)"
    r"|runtime\.(?:default_runtime|cgroup_manager|conmon|hooks_dir|cdi_spec_dirs))"
)
_PODMAN = r"engine\.(?:runtime|runtimes\..+|cdi_spec_dirs|hooks_dir|conmon_path)"
# Those that no check reads are copied when a fix makes the nvidia handler from the usual one.
_HANDLER = (
    r"(?:runtime_(?:type|path|root|engine|config_path)|base_runtime_spec|snapshotter|sandboxer"
    r"|sandbox_mode|io_type|cni_conf_dir|(?:pod|container|allowed)_annotations"
    r"|monitor_(?:path|cgroup|exec_cgroup)|container_min_memory"
    r"|options\.(?i:BinaryName|Runtime|Root|ShimCgroup))"
)
_TOML = re.compile(
    "|".join(
        (
            _TOOLKIT,
            _CONTAINERD,
            _CRIO,
            _PODMAN,
            r".*\.(?:runtimes\..+|default_runtime)\." + _HANDLER,
        )
    ),
    re.IGNORECASE,
)
_LIVE_HANDLERS = re.compile(
    r"cdiSpecDirs|containerd\.defaultRuntimeName"
    r"|containerd\.runtimes\..+\.(?i:runtimeType|runtimePath|options\.(?:BinaryName|Runtime))"
)
_CDI = re.compile(
    r"cdiVersion|kind|devices\.name|(?:devices\.)?containerEdits\.(?:additionalGids"
    r"|(?:deviceNodes|mounts|hooks)\.(?:(?:host|container)?Path|type|permissions|hookName"
    r"|major|minor|fileMode|uid|gid|timeout))",
    re.IGNORECASE,
)
_KUBELET = re.compile(
    r"apiVersion|kind|cgroupDriver|containerRuntimeEndpoint|fail(?:SwapOn|CgroupV1)|resolvConf"
    r"|(?:cpu|memory|topology)ManagerPolicy|reservedSystemCPUs|(?:kube|system)Reserved.*"
    r"|evictionHard\.imagefs\.available"
    r"|authentication\.x509\.clientCAFile|(?:default-runtime|container-runtime-endpoint)\+?"
)
_CHECKPOINT = re.compile(
    r"Data\.(?:RegisteredDevices|PodDeviceEntries\.(?:PodUID|ResourceName|DeviceIDs))"
)
_NAMED_ITEMS = re.compile(r"labels|storage-opts|(?:.*[._])?env(?:ironment)?", re.IGNORECASE)


def daemon_json(text: str, withhold: Withhold) -> str:
    return documents.json_values(text, lambda key, value: docker_value(key, value, withhold))


def docker_value(key: str, value: str, withhold: Withhold) -> str:
    if key == "registry-mirrors":
        return url(value, withhold)
    return value if _DOCKER.fullmatch(key) else _unread(key, value, withhold)


def toml(text: str, withhold: Withhold) -> str:
    """A file of containerd's, CRI-O's, Podman's or the toolkit's."""
    return documents.toml_values(text, lambda key, value: toml_value(key, value, withhold))


def toml_value(key: str, value: str, withhold: Withhold) -> str:
    return value if _TOML.fullmatch(key) else _unread(key, value, withhold)


def live_containerd_value(key: str, value: str, withhold: Withhold) -> str:
    return value if _LIVE_HANDLERS.fullmatch(key) else _unread(key, value, withhold)


def oci_hook(text: str, withhold: Withhold) -> str:
    def rule(key: str, value: str) -> str:
        is_judged = key in ("hook", "hook.path") or re.fullmatch(r"nvidia-[a-z-]+", value)
        return value if is_judged else _unread(key, value, withhold)

    return documents.json_values(text, rule)


def cdi_spec(text: str, withhold: Withhold) -> str:
    return documents.yaml_values(
        text, lambda key, value: value if _CDI.fullmatch(key) else _unread(key, value, withhold)
    )


def kubelet_config(text: str, withhold: Withhold) -> str:
    """The kubelet's own file, or that of k3s or RKE2."""

    def rule(key: str, value: str) -> str:
        if key.rstrip("+") == "kubelet-arg":
            return commands.kubelet_argument(value, withhold)
        return value if _KUBELET.fullmatch(key) else _unread(key, value, withhold)

    return documents.yaml_values(text, rule)


def device_checkpoint(text: str, withhold: Withhold) -> str:
    """The kubelet's list of devices, and of the pods that have them."""
    return documents.json_values(
        text, lambda key, value: value if _CHECKPOINT.match(key) else value and MASK
    )


def _unread(key: str, value: str, withhold: Withhold) -> str:
    if _NAMED_ITEMS.fullmatch(key):
        return withhold.after_name(value)
    return withhold(value, key.rpartition(".")[2])
