"""The host's kubelet, alone or inside k3s, RKE2 or MicroK8s, as it would next start."""

import posixpath
import re
from dataclasses import dataclass, field
from typing import Any

from gpuready.collector.engine_table import STANDALONE
from gpuready.collector.topics.cluster import (
    KUBEADM_CONFIG,
    KUBEADM_ENVIRONMENT_FILES,
    KUBEADM_FOLDER,
    MICROK8S_KUBELET_FLAGS,
    RANCHER_KEYS,
)
from gpuready.collector.topics.cri import BUNDLED_CONFIGS, MICROK8S_TEMPLATE
from gpuready.collector.topics.units import DISTRIBUTION_UNITS
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.absence import is_whole
from gpuready.model.engines import containerd
from gpuready.model.host.system import daemons, find_program
from gpuready.model.host.units import command_line, environment, unit_files
from gpuready.model.software.packages import installed_packages
from gpuready.model.software.program_versions import program_version
from gpuready.parsers.flags import is_true, parse_flags
from gpuready.parsers.kubelet import parse_feature_gates, parse_mapping
from gpuready.parsers.systemd import parse_environment_file
from gpuready.text.versions import Version

UNIT = "kubelet.service"
# RKE2 runs a kubelet of its own, so the distributions come first.
_TRACES = {
    "k3s": (BUNDLED_CONFIGS["k3s"], "/etc/rancher/k3s/config.yaml"),
    "rke2": (BUNDLED_CONFIGS["rke2"], "/etc/rancher/rke2/config.yaml"),
    "microk8s": (BUNDLED_CONFIGS["microk8s"], MICROK8S_TEMPLATE),
    "kubelet": (KUBEADM_CONFIG, KUBEADM_ENVIRONMENT_FILES[0]),
}
_SETTINGS_BY_FLAG = {
    "cgroup-driver": "cgroupDriver",
    "container-runtime-endpoint": "containerRuntimeEndpoint",
    "fail-swap-on": "failSwapOn",
    "fail-cgroupv1": "failCgroupV1",
    "port": "port",
    "cpu-manager-policy": "cpuManagerPolicy",
    "memory-manager-policy": "memoryManagerPolicy",
    "topology-manager-policy": "topologyManagerPolicy",
    "reserved-cpus": "reservedSystemCPUs",
    "kube-reserved": "kubeReserved",
    "system-reserved": "systemReserved",
    "protect-kernel-defaults": "protectKernelDefaults",
    "resolv-conf": "resolvConf",
}
_RUNTIMES_BY_SOCKET = {
    "/k3s/": "k3s",
    "microk8s": "microk8s",
    **{each.cri_socket.rpartition("/")[2]: each.name for each in STANDALONE if each.cri_socket},
    "docker": "docker",
}


@dataclass(frozen=True)
class Value:
    value: Any
    where: str
    """The file and key, or the file and flag."""


@dataclass
class Kubelet:
    distribution: str
    """`kubelet` where it is a program of its own."""
    unit: str
    settings: dict[str, Value] = field(default_factory=dict)
    """By their names in the configuration file, or for k3s and RKE2 in theirs."""
    feature_gates: dict[str, Value] = field(default_factory=dict)
    flags: dict[str, Value] = field(default_factory=dict)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    missing_config: str | None = None

    @property
    def awaits_join(self) -> bool:
        """kubeadm writes the configuration when the node joins, and until then there is none."""
        return self.missing_config == KUBEADM_CONFIG

    @property
    def is_configured(self) -> bool:
        return self.distribution != "kubelet" or bool(
            not self.missing_config and (self.files or self.flags)
        )

    def get(self, name: str, default: Any = None) -> Any:
        return self.settings[name].value if name in self.settings else default


@derived
def find_kubelet(host: Snapshot) -> Kubelet | None:
    """Of several, one that is enabled. Raises Malformed for a file that does not parse."""
    found = _installed(host)
    if not found:
        return None
    name, unit = max(found, key=lambda each: unit_files(host, each[1]).enabled)
    kubelet = Kubelet(name, unit)
    if name == "kubelet":
        _add_own_files(host, kubelet)
    elif name == "microk8s":
        text = re.sub(r"(?m)^[ \t]*#.*|[\"']", "", host.text(MICROK8S_KUBELET_FLAGS) or "")
        _add_flags(host, kubelet, text.split(), MICROK8S_KUBELET_FLAGS)
    else:
        _add_rancher_files(host, kubelet)
    return kubelet


def is_installed(host: Snapshot) -> bool:
    return bool(_installed(host))


def has_joined(host: Snapshot) -> bool:
    """It has been given its configuration, or as a distribution it has run."""
    kubelet = find_kubelet(host)
    if kubelet and kubelet.distribution != "kubelet":
        return host.exists(BUNDLED_CONFIGS[kubelet.distribution])
    return kubelet is not None and kubelet.is_configured


def is_bundled(host: Snapshot) -> bool:
    kubelet = find_kubelet(host)
    return kubelet is not None and kubelet.distribution != "kubelet"


def accepts_swap(host: Snapshot) -> bool:
    kubelet = find_kubelet(host)
    return kubelet is not None and kubelet.get("failSwapOn", not is_bundled(host)) is False


def turns_swap_off(host: Snapshot) -> bool:
    commands = unit_files(host, UNIT).values("Service", "ExecStartPre")
    return any(re.search(r"\bswapoff\s+(-a|--all)\b", command) for command in commands)


def kubelet_version(host: Snapshot) -> Version | None:
    return program_version(host, "kubelet", "kubelet")


def runtime_in_use(host: Snapshot) -> str | None:
    """containerd, crio, docker, a distribution's name for its own containerd, or `other`.

    None where there is no kubelet, or kubeadm has yet to choose.
    """
    kubelet = find_kubelet(host)
    if kubelet is None:
        return None
    endpoint = str(kubelet.get("containerRuntimeEndpoint") or "")
    if kubelet.get("docker") in (True, "true"):
        return "docker"
    if kubelet.distribution != "kubelet" and (
        not endpoint or "/k3s/" in endpoint or "SNAP_COMMON" in endpoint
    ):
        return kubelet.distribution
    if not endpoint:
        # A sparse tree may lack the file that names another runtime.
        is_plausible = is_whole(host) or containerd.is_present(host)
        return "containerd" if kubelet.is_configured and is_plausible else None
    return next((name for part, name in _RUNTIMES_BY_SOCKET.items() if part in endpoint), "other")


def rancher_files(host: Snapshot, distribution: str) -> list[str]:
    """The settings of k3s or RKE2, in load order."""
    main = f"/etc/rancher/{distribution}/config.yaml"
    drop_ins = [path for path in host.glob(f"{main}.d/*.y*ml") if path.endswith((".yaml", ".yml"))]
    return [path for path in (main, *drop_ins) if host.exists(path)]


@derived
def _installed(host: Snapshot) -> list[tuple[str, str]]:
    found = []
    for name, files in _TRACES.items():
        units = DISTRIBUTION_UNITS.get(name, (UNIT,))
        present = [unit for unit in units if unit_files(host, unit).fragment]
        has_program = name == "kubelet" and (find_program(host, name) or _is_hinted_at(host))
        if not present and (has_program or _is_there_without_a_unit(host, name, files)):
            present = [units[0]]
        found += [(name, unit) for unit in present if not unit_files(host, unit).masked]
    return found


def _is_hinted_at(host: Snapshot) -> bool:
    """In a whole system, these without the program are what an uninstall left."""
    return not is_whole(host) and bool(
        "kubelet" in installed_packages(host)
        or any(map(host.exists, KUBEADM_ENVIRONMENT_FILES))
        or host.seen(KUBEADM_FOLDER)
        or any(f"/{UNIT}.d/" in path for path in unit_files(host, UNIT).drop_ins)
    )


def _is_there_without_a_unit(host: Snapshot, name: str, files: tuple[str, ...]) -> bool:
    """In a tree its files are enough. On a live host they may be what an uninstall left."""
    if not any(map(host.exists, files)):
        return False
    process = "kubelite" if name == "microk8s" else name
    return not host.live or any(
        each["name"].startswith(process) for each in host.probe("processes") or ()
    )


def _add_own_files(host: Snapshot, kubelet: Kubelet) -> None:
    """The configuration file, then its drop-ins, then the flags."""
    words = list(command_line(host, UNIT) or ())
    if host.live and words and not parse_flags(words):
        # A wrapper script has the flags.
        words = next((each.argv for each in daemons(host, "kubelet") if not each.uid), words)
    if not words:
        words = ["--config", KUBEADM_CONFIG] if host.exists(KUBEADM_CONFIG) else []
        words += " ".join(environment(host, UNIT).values()).split()
        for path in KUBEADM_ENVIRONMENT_FILES:
            words += " ".join(parse_environment_file(host.text(path) or "").values()).split()
    flags = dict(parse_flags(words))
    paths = [flags["config"]] if flags.get("config") else []
    if flags.get("config-dir"):
        paths += host.glob(posixpath.normpath(f"{flags['config-dir']}/*.conf"))
    for path in paths:
        text = host.text(path)
        if text is None:
            kubelet.missing_config = path
            continue
        kubelet.files[path] = parse_mapping(text, path)
        for key, value in kubelet.files[path].items():
            kubelet.settings[key] = Value(_patched(kubelet.get(key), value), f"{path}: {key}")
        gates = kubelet.files[path].get("featureGates")
        for gate, value in gates.items() if isinstance(gates, dict) else ():
            kubelet.feature_gates[gate] = Value(value, f"{path}: featureGates")
    _add_flags(host, kubelet, words)


def _patched(earlier: Any, later: Any) -> Any:
    """A drop-in is a JSON merge patch: it keeps the keys of a mapping that it does not name."""
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    merged = earlier | {key: _patched(earlier.get(key), value) for key, value in later.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _add_rancher_files(host: Snapshot, kubelet: Kubelet) -> None:
    given: list[tuple[str, Any, str]] = []
    for path in rancher_files(host, kubelet.distribution):
        for key, value in parse_mapping(host.text(path) or "", path).items():
            # A later file replaces a list, unless its key ends in a plus.
            given = [each for each in given if each[0] != key]
            given.append((str(key).removesuffix("+"), value, path))
    for flag, value in parse_flags(command_line(host, kubelet.unit) or []):
        given.append((flag, value, _file_with(host, kubelet.unit, f"--{flag}")))
    for key, value, path in given:
        if key == "kubelet-arg":
            items = value if isinstance(value, list) else [value]
            words = ["--" + item.lstrip("-") for item in items if isinstance(item, str)]
            _add_flags(host, kubelet, words, path)
        elif key in RANCHER_KEYS:
            kubelet.settings[_SETTINGS_BY_FLAG.get(key, key)] = Value(value, f"{path}: {key}")


def _add_flags(host: Snapshot, kubelet: Kubelet, words: list[str], path: str = "") -> None:
    for written, value in parse_flags(words):
        flag = written.replace("_", "-")
        where = f"{path or _file_with(host, kubelet.unit, f'--{written}')}: --{written}"
        kubelet.flags[flag] = Value(value, where)
        if flag == "feature-gates":
            for gate, is_on in parse_feature_gates(value).items():
                kubelet.feature_gates[gate] = Value(is_on, where)
        elif flag in _SETTINGS_BY_FLAG:
            typed = is_true(value) if flag.startswith(("fail-", "protect-")) else value
            kubelet.settings[_SETTINGS_BY_FLAG[flag]] = Value(typed, where)


def _file_with(host: Snapshot, unit: str, flag: str) -> str:
    files = unit_files(host, unit)
    named = [name.removeprefix("-") for name in files.values("Service", "EnvironmentFile")]
    paths = [files.fragment or unit, *files.drop_ins, *(named or KUBEADM_ENVIRONMENT_FILES)]
    pattern = re.compile(rf"(?m)^[^#\n]*{re.escape(flag)}(?![\w-])")
    holders = [p for p in paths if p in host.files and pattern.search(host.files[p].text or "")]
    return holders[-1] if holders else unit
