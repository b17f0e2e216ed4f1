"""The runtimes that a kubelet talks to: containerd, CRI-O, and those inside k3s and MicroK8s."""

import os
import re
from typing import Any, Dict, List, Set

from .. import sockets
from ..encoding import without_bom
from ..engine_table import BUNDLED, ENGINES, cri_probe
from ..gatherer import Gatherer
from .engines import read_with_named_paths
from .system import PROGRAM_FOLDERS

CONTAINERD_CONFIG = "/etc/containerd/config.toml"
# Talos runs two containerds, and the usual file is that of the one for its own services.
TALOS_CONFIG = "/etc/cri/containerd.toml"
CRIO_CONFIG, CRIO_DROP_INS = "/etc/crio/crio.conf", "/etc/crio/crio.conf.d"
CRIO_UNREAD_FOLDER = "/etc/crio/conf.d"
BUNDLED_CONFIGS = {engine.name: engine.bundled_config for engine in BUNDLED}
[MICROK8S_TEMPLATE] = ENGINES["microk8s"].config_files
SOCKETS = {
    name: engine.cri_socket
    for name, engine in ENGINES.items()
    if engine.cri_socket and cri_probe(name) == name + "-cri"
}
# The rest of the live configuration includes registry credentials.
CRI_CONFIG_FIELDS = ("containerd", "enableCDI", "cdiSpecDirs", "enableSelinux")
# A template with none of these cannot give an nvidia handler.
HANDLER_SOURCES = re.compile(r'nvidia|template\s+"base"|ExtraRuntimes|imports')
WRITTEN_DEFAULT = re.compile(r"""(?m)^([^#\n]*\bdefault_runtime_name\s*=\s*["'])([\w.-]+)""")
BUNDLED_TASKS = "/run/k3s/containerd/io.containerd.runtime.v2.task/*/*/init.pid"
MAX_FILES = 256


def files(gatherer: Gatherer) -> None:
    for path in (CONTAINERD_CONFIG, *BUNDLED_CONFIGS.values()):
        _read_containerd_config(gatherer, path)
        gatherer.read(os.path.dirname(path) + "/*.tmpl", keep=_handler_sources)
    _read_containerd_config(gatherer, TALOS_CONFIG)
    read_with_named_paths(gatherer, "/etc/containerd/*/*.toml", CRIO_CONFIG)
    _read_folder(gatherer, CRIO_DROP_INS)
    _read_folder(gatherer, CRIO_UNREAD_FOLDER)
    gatherer.stat("/run/containerd/io.containerd.runtime.v2.task/*/*/init.pid", *SOCKETS.values())
    gatherer.stat(BUNDLED_TASKS)


def after_files(gatherer: Gatherer) -> None:
    """Follows flags, once the units and environment files that hold them have been read."""
    for path in gatherer.files.copy():
        if re.search(r"/containerd(\.service|$)", path):
            # Flatcar's unit passes this variable to the flag.
            for config in paths_after("--config|-config|-c|CONTAINERD_CONFIG", gatherer.text(path)):
                _read_containerd_config(gatherer, config)
        elif re.search(r"/crio(\.service|$)", path):
            text = gatherer.text(path)
            read_with_named_paths(gatherer, *paths_after("--config|-c|CONTAINER_CONFIG", text))
            for folder in paths_after("--config-dir|-d|CONTAINER_CONFIG_DIR", text):
                _read_folder(gatherer, folder)


def live(gatherer: Gatherer) -> None:
    for name in SOCKETS:
        _ask(gatherer, name)


def paths_after(flags: str, text: str) -> List[str]:
    """The absolute paths given to any of these flags in a unit or an environment file."""
    pattern = r"""(?<![\w-])(?:{})(?:=|[\s\\"']+)["']?(/[^\s"']+)""".format(flags)
    return [os.path.normpath(path) for path in re.findall(pattern, text)]


def _handler_sources(template: str) -> str:
    """A template may hold registry passwords, so only these words of it are kept."""
    template = re.sub(r"(?m)^[ \t]*#(?!.*\{\{).*", "", template)
    words = HANDLER_SOURCES.findall(template) + re.findall(r"\.DefaultRuntime", template)
    return " ".join(words + ["default=" + name for _, name in WRITTEN_DEFAULT.findall(template)])


def _ask(gatherer: Gatherer, name: str) -> None:
    def status() -> Dict[str, Any]:
        path = gatherer.tree.local_path(socket_of(gatherer, name))
        answer = sockets.cri_status(path, gatherer.time_limit)
        config = answer.pop("info").get("config", {})
        if name == "crio":
            text = sockets.http_get(path, "/config", gatherer.time_limit)
            return dict(answer, toml=text)
        if ENGINES[name].bundled_config:
            answer["version"] = sockets.cri_version(path, gatherer.time_limit)
        return dict(answer, config={key: config[key] for key in CRI_CONFIG_FIELDS if key in config})

    gatherer.probe(cri_probe(name), status)


def socket_of(gatherer: Gatherer, name: str) -> str:
    if name == "containerd":
        moved = re.search(
            r"""(?m)^[ \t]*\[(?:grpc|plugins\..io\.containerd\.server\.v1\.grpc.)\][^[]*?"""
            r"""^[ \t]*address\s*=\s*["'](/[^"']+)""",
            gatherer.text(CONTAINERD_CONFIG),
        )
        if moved:
            return moved.group(1)
    return SOCKETS[name]


def _read_containerd_config(gatherer: Gatherer, main: str) -> None:
    pending = [main]
    seen: Set[str] = set()
    while pending and len(seen) <= MAX_FILES:
        for path in read_with_named_paths(gatherer, pending.pop()):
            if path in seen:
                continue
            seen.add(path)
            for name in re.findall(r"""(?i)BinaryName\W*=\s*["']([\w.+-]+)""", gatherer.text(path)):
                gatherer.stat(*(folder + "/" + name for folder in PROGRAM_FOLDERS))
            listed = re.search(
                r"""(?m)^[ \t]*["']?imports["']?\s*=\s*"""
                r"""\[((?:"[^"]*"|'[^']*'|#.*|[^\]"'#])*)""",
                re.sub(r"(?m)^[ \t]*#.*", "", without_bom(gatherer.text(path))),
            )
            for _, name in re.findall(r"""#.*|(["'])(.*?)\1""", listed.group(1) if listed else ""):
                # Older releases look for a relative pattern under the root folder.
                folders = [os.path.dirname(path)] + ["/"] * ("*" in name)
                pending += [os.path.normpath(os.path.join(f, name)) for f in folders if name]


def _read_folder(gatherer: Gatherer, folder: str) -> None:
    """Every file at any depth, whatever its name, as CRI-O reads its drop-ins."""
    pattern = folder + "/*"
    while pattern.count("*") < 8 and gatherer.stat(pattern):
        read_with_named_paths(gatherer, pattern)
        pattern += "/*"
