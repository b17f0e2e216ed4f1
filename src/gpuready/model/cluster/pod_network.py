"""The CNI network that a node's runtime gives its pods."""

import posixpath
from typing import NamedTuple

from gpuready.collector.topics.cluster import CNI_CONFIG_FOLDER, CNI_PLUGIN_FOLDERS
from gpuready.collector.topics.cri import BUNDLED_CONFIGS
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.engines import containerd, crio
from gpuready.model.engines.bundled import bundled_config
from gpuready.parsers.toml_settings import Setting, parse_toml

# Packages leave these, and a cluster's own network sorts before them.
_STOCK_NETWORKS = ("podman", "crio")


class PodNetwork(NamedTuple):
    config_folder: str
    plugin_folders: tuple[str, ...]
    config: str | None = None
    """The first file by name, which is the only one that counts."""
    name: str = ""
    """Empty if that file is not JSON."""
    plugins: tuple[str, ...] = ()

    @property
    def is_stock(self) -> bool:
        return self.name in _STOCK_NETWORKS


@derived
def pod_network(host: Snapshot, runtime: str | None) -> PodNetwork | None:
    """None for a runtime that is not there, or whose settings are not known."""
    folders = _folders(host, runtime)
    if folders is None:
        return None
    config_folder, plugin_folders = folders
    patterns = (f"{config_folder}/*.{ending}" for ending in ("conf", "conflist", "json"))
    configs = sorted(path for pattern in patterns for path in host.seen(pattern))
    config = next((path for path in configs if host.files[path].kind == "file"), None)
    name, *plugins = ((host.text(config) or "").split() if config else []) or [""]
    return PodNetwork(config_folder, plugin_folders, config, name, tuple(dict.fromkeys(plugins)))


def _folders(host: Snapshot, runtime: str | None) -> tuple[str, tuple[str, ...]] | None:
    if runtime == "crio" and crio.is_present(host):
        table: dict[str, object] = {}
        for path in crio.in_load_order(host, crio.config_files(host)):
            whole = Setting.of(parse_toml(host.text(path) or "", path), path, ())
            table |= _plain(whole.get("crio", "network"))
        # Distributions build it with their own folder beside the first.
        return _chosen(table.get("network_dir"), table.get("plugin_dirs") or CNI_PLUGIN_FOLDERS)
    if runtime in BUNDLED_CONFIGS:
        config = bundled_config(host, str(runtime))
    else:
        is_there = runtime == "containerd" and containerd.is_present(host)
        config = containerd.effective_config(host) if is_there else None
    if config is None:
        return None
    table = _plain(config.cri.get("cni"))
    named = table.get("bin_dir") or table.get("bin_dirs")
    return _chosen(table.get("conf_dir"), named or CNI_PLUGIN_FOLDERS[0])


def _plain(table: Setting | None) -> dict[str, object]:
    return dict(table.plain) if table and isinstance(table.value, dict) else {}


def _chosen(config_folder: object, plugin_folders: object) -> tuple[str, tuple[str, ...]]:
    several = plugin_folders if isinstance(plugin_folders, list | tuple) else [plugin_folders]
    return (
        posixpath.normpath(str(config_folder or CNI_CONFIG_FOLDER)),
        tuple(posixpath.normpath(str(each)) for each in several),
    )
