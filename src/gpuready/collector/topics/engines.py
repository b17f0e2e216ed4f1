"""Docker, Podman, the container toolkit and CDI."""

import contextlib
import glob
import os
import pwd
import re
from typing import Any, Dict, List

from .. import engine_table, processes, sockets
from ..encoding import BOM, decoded, is_marked_utf16
from ..gatherer import Gatherer
from ..reduction import settings
from ..reduction.files import reducer_for
from ..reduction.withholding import Reducer
from . import engine_needs
from .system import PROGRAM_FOLDERS

DAEMON_JSON = "/etc/docker/daemon.json"
SNAP_DAEMON_JSON = "/var/snap/docker/current/config/daemon.json"
ROOTLESS_DAEMON_JSON = "/.config/docker/daemon.json"
DOCKER_SOCKET = "/var/run/docker.sock"
DOCKER_INFO_FIELDS = (
    "ServerVersion Runtimes DefaultRuntime CgroupDriver CgroupVersion LiveRestoreEnabled "
    "CDISpecDirs DiscoveredDevices DockerRootDir ContainersRunning ContainersPaused "
    "SecurityOptions OperatingSystem LoggingDriver Debug ExperimentalBuild Labels"
)
TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
USER_TOOLKIT_CONFIG = "/.config/nvidia-container-runtime/config.toml"
OPERATOR_FOLDER = "/usr/local/nvidia/toolkit"
OPERATOR_CTK = OPERATOR_FOLDER + "/nvidia-ctk.real"
OPERATOR_LIBRARY = OPERATOR_FOLDER + "/libnvidia-container.so.1"
OPERATOR_CONFIG = OPERATOR_FOLDER + USER_TOOLKIT_CONFIG
DRIVER_ROOT_LIBRARIES = tuple(
    folder + "/libnvidia-ml.so*" for folder in ("/usr/lib*", "/usr/lib/*", "/lib*", "/lib/*")
)
CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
PODMAN_CONFIGS = (
    "/usr/share/containers/containers.conf",
    "/etc/containers/containers.conf",
    "/etc/containers/containers.conf.d/*.conf",
)
OCI_HOOK_FOLDERS = ("/usr/share/containers/oci/hooks.d", "/etc/containers/oci/hooks.d")
SELINUX_ENFORCE = "/sys/fs/selinux/enforce"
SELINUX_DEVICES = "/sys/fs/selinux/booleans/container_use_devices"
SELINUX_MODULES = "/var/lib/selinux/*/active/modules/*/*nvidia*"


def files(gatherer: Gatherer) -> None:
    engine_needs.files(gatherer)
    for engine in engine_table.ENGINES.values():
        for path in engine.config_files:
            read_with_named_paths(gatherer, path, reducer=reducer_for(path) or settings.toml)
    for program in engine_table.PROGRAMS:
        _stat_program(gatherer, program)
    _read_daemon_json(gatherer, DAEMON_JSON, SNAP_DAEMON_JSON)
    gatherer.stat(DOCKER_SOCKET, "/snap/docker/current", "/etc/nv_tegra_release")
    gatherer.stat(OPERATOR_FOLDER + "/nvidia-*", OPERATOR_LIBRARY)
    _read_toolkit_config(gatherer, TOOLKIT_CONFIG, OPERATOR_CONFIG)
    for folder in (*CDI_FOLDERS, "/run/cdi"):
        _read_cdi_specs(gatherer, folder)
    _stat_programs(gatherer, *PODMAN_CONFIGS)
    _read_oci_hooks(gatherer, *OCI_HOOK_FOLDERS)
    if gatherer.read(SELINUX_ENFORCE, SELINUX_DEVICES):
        gatherer.stat(SELINUX_MODULES)
    if not gatherer.live:
        _read_rootless_files(gatherer, "/home/*")


def after_files(gatherer: Gatherer) -> None:
    """Follows flags and settings that name more files, once every topic's files are in."""
    engine_needs.after_files(gatherer)
    for path in gatherer.files.copy():
        text = gatherer.text(path)
        if "docker" in path:
            _follow_flags(gatherer, text)
        for listed in re.findall(r"hooks_dir\s*=\s*\[([^\]]*)\]", text):
            _read_oci_hooks(gatherer, *re.findall(r"""["'](/[^"']*)""", listed))
        for listed in re.findall(r"""spec[-_]dirs["']?\s*[:=]\s*\[([^\]]*)\]""", text):
            for folder in re.findall(r"""["'](/[^"']*)""", listed):
                _read_cdi_specs(gatherer, folder)


def live(gatherer: Gatherer) -> None:
    engine_needs.live(gatherer)
    for engine in engine_table.STANDALONE:
        path = engine_needs.program_of(gatherer, engine)
        gatherer.start(engine.program + "-version", [path, "--version"])
    operators = [OPERATOR_CTK] if OPERATOR_CTK in gatherer.files else []
    for program in ("runc", "nvidia-ctk", *operators):
        gatherer.start(program + "-version", [program, "--version"])
    # A package's folders are born at its first install and outlive upgrades, unlike its programs.
    folders = ["/usr/share/doc/nvidia-container-toolkit", os.path.dirname(TOOLKIT_CONFIG)]
    gatherer.start("toolkit-born", ["stat", "-c", "%W", *folders])
    gatherer.probe("processes", processes.daemons)
    gatherer.probe("docker-info", lambda: _docker_info(gatherer))
    gatherer.background(_follow_daemons, gatherer)


def read_with_named_paths(
    gatherer: Gatherer, *patterns: str, reducer: Reducer = settings.toml
) -> List[str]:
    """Reads files, and notes whether each path in their judged settings exists."""
    found = gatherer.read(*patterns, reducer=reducer)
    for path in found:
        text = gatherer.text(path)
        named = re.findall(r"(?<![\w/:.])(?<!//)(/[\w.+-][\w./+@:-]*)", text)
        named += re.findall(r'"@?(/[^"\\\n\0/][^"\\\n\0]*)"', text)
        gatherer.stat(*{glob.escape(os.path.normpath(name)) for name in named})
    return found


def rootful_dockerd() -> List[Dict[str, Any]]:
    return [each for each in processes.daemons() if (each["name"], each["uid"]) == ("dockerd", 0)]


def docker_socket(gatherer: Gatherer) -> str:
    """Raises FileNotFoundError unless Docker runs: its activation socket would start it."""
    daemons = rootful_dockerd()
    if not daemons:
        raise FileNotFoundError
    given = " ".join(daemons[0]["argv"]) + gatherer.text(DAEMON_JSON)
    moved = None if "fd://" in given else re.search(r'unix://(/[^\s"]+)', given)
    return gatherer.tree.local_path(moved.group(1) if moved else DOCKER_SOCKET)


def _docker_info(gatherer: Gatherer) -> Dict[str, Any]:
    info = sockets.docker_get(docker_socket(gatherer), "/info", gatherer.time_limit)
    for runtime in (info.get("Runtimes") or {}).values():
        runtime.pop("status", None)
    kept = {field: info[field] for field in DOCKER_INFO_FIELDS.split() if field in info}
    registries = info.get("RegistryConfig") or {}
    kept["Mirrors"] = registries.get("Mirrors")
    kept["InsecureRegistries"] = (registries.get("InsecureRegistryCIDRs") or []) + [
        name
        for name, index in (registries.get("IndexConfigs") or {}).items()
        if not index["Secure"]
    ]
    kept["SwarmState"] = (info.get("Swarm") or {}).get("LocalNodeState")
    return kept


def _follow_daemons(gatherer: Gatherer) -> None:
    """Only the homes of those who run Docker: listing /home could mount a site's every home."""
    daemons = processes.daemons()
    gatherer.probe("engine-programs", lambda: engine_needs.programs(gatherer, daemons))
    for daemon in daemons:
        if daemon["name"] == "dockerd" and daemon["uid"]:
            with contextlib.suppress(KeyError):  # Its user may have no account here.
                _read_rootless_files(gatherer, glob.escape(pwd.getpwuid(daemon["uid"]).pw_dir))
        elif daemon["name"] == "dockerd":
            _follow_flags(gatherer, " ".join(daemon["argv"]))


def _read_rootless_files(gatherer: Gatherer, home: str) -> None:
    _read_daemon_json(gatherer, home + ROOTLESS_DAEMON_JSON)
    gatherer.read(home + USER_TOOLKIT_CONFIG)


def _follow_flags(gatherer: Gatherer, text: str) -> None:
    for flag, value in re.findall(r"""--([a-z-]+)[=\s\\"']+([^\s"'-][^\s"']*)""", text):
        if flag == "config-file":
            _read_daemon_json(gatherer, os.path.normpath(os.path.join("/", value)))
        elif flag == "cdi-spec-dir":
            _read_cdi_specs(gatherer, value)
        elif flag in ("add-runtime", "data-root"):
            _stat_program(gatherer, value.rpartition("=")[2])


def _read_daemon_json(gatherer: Gatherer, *patterns: str) -> None:
    gatherer.read(*patterns, keep=_from_utf16, reducer=settings.daemon_json)
    _stat_programs(gatherer, *patterns)


def _read_toolkit_config(gatherer: Gatherer, *patterns: str) -> None:
    for path in _stat_programs(gatherer, *patterns):
        text = gatherer.text(path)
        for ldconfig in re.findall(r"""["']@(/[^"'\n]*?)(?:\.real)?["']""", text):
            gatherer.stat(os.path.normpath(ldconfig), os.path.normpath(ldconfig) + ".real")
        for root in re.findall(r"""(?im)^[^#\n]*?\broot["']?\s*=\s*["'](/[^"'\n]*)""", text):
            gatherer.stat(*(os.path.normpath(root + each) for each in DRIVER_ROOT_LIBRARIES))


def _read_cdi_specs(gatherer: Gatherer, folder: str) -> None:
    read_with_named_paths(
        gatherer, glob.escape(os.path.normpath(folder)) + "/*", reducer=settings.cdi_spec
    )


def _read_oci_hooks(gatherer: Gatherer, *folders: str) -> None:
    patterns = [glob.escape(os.path.normpath(folder)) + "/*.json" for folder in folders]
    read_with_named_paths(gatherer, *patterns, reducer=settings.oci_hook)


def _stat_programs(gatherer: Gatherer, *patterns: str) -> List[str]:
    """As read_with_named_paths, and looks on the PATH for programs that are named without one."""
    found = read_with_named_paths(gatherer, *patterns)
    setting = r"""(?i)\b(?:path|BinaryName|runtimes?)["']?\s*[:=]\s*(\[[^\]]*\]|["'][^"']*["'])"""
    for path in found:
        for value in re.findall(setting, gatherer.text(path)):
            for name in re.findall(r"""["']([\w.+-]+)["']""", value):
                _stat_program(gatherer, name)
    return found


def _stat_program(gatherer: Gatherer, name: str) -> None:
    gatherer.stat(*{os.path.normpath(os.path.join(folder, name)) for folder in PROGRAM_FOLDERS})


def _from_utf16(text: str) -> str:
    """dockerd reads UTF-16, in which no secret would be recognised."""
    data = text.encode("utf-8", "surrogateescape")
    return BOM + decoded(data) if is_marked_utf16(data) else text
