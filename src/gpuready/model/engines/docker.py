"""The host's own Docker: what its files and flags say, and what the running daemon has."""

import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuready.collector.engine_table import ENGINES, Engine
from gpuready.collector.topics.engines import DAEMON_JSON, ROOTLESS_DAEMON_JSON, SNAP_DAEMON_JSON
from gpuready.errors import NeedsLiveHost
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.engines import containerd, programs, toolkit
from gpuready.model.engines.engine import EngineModel
from gpuready.model.engines.programs import RUNC_SHIM, Caller, Need
from gpuready.model.host.system import Daemon, cgroup_version, daemons, find_program, runs_systemd
from gpuready.model.host.units import command_line, environment, unit_files
from gpuready.model.software.packages import installed_packages
from gpuready.model.software.program_versions import program_version
from gpuready.parsers.dockerd import Flag, flag_settings, parse_daemon_json, parse_flags
from gpuready.text.listing import distinct
from gpuready.text.versions import Version

UNIT, SNAP_UNIT = ENGINES["docker"].daemon_units
PACKAGES = ENGINES["docker"].packages
STOCK_RUNTIMES = ("runc", RUNC_SHIM)
GPUS_FLAG_TRIES_CDI = Version.of("29.2")
_FIRST_WITH_CDI, _CDI_BY_DEFAULT = Version.of("25.0"), Version.of("28.2")
# dockerd takes the members of any other object for settings of their own.
_OPAQUE_OBJECTS = (
    "builder",
    "cluster-store-opts",
    "default-network-opts",
    "default-ulimits",
    "features",
    "log-opts",
    "nri-opts",
    "runtimes",
)
# A process's start is worked out from a boot time in whole seconds.
_CLOCK_SLACK = 1.0
_COMPARED_KEYS = ("cgroup-parent", "data-root", "default-shm-size", "log-driver", "storage-driver")


class Runtime(NamedTuple):
    path: str
    args: list[str]
    shim: str
    options: dict[str, Any]

    @property
    def program(self) -> str:
        """The OCI runtime that it calls. Empty for a shim of its own, such as Kata's."""
        return self.path or str(self.options.get("BinaryName", ""))

    @property
    def is_plain(self) -> bool:
        """Whether it is runc or crun themselves, which inject nothing."""
        return posixpath.basename(self.program) in ("", "runc", "crun")

    @property
    def is_nvidia(self) -> bool:
        return "nvidia" in posixpath.basename(self.program)


def model(engine: Engine) -> EngineModel:
    return EngineModel(
        is_installed=is_installed,
        version=docker_version,
        compared_settings=_compared_settings,
        needs=_needs,
        pivots_root=lambda host: "DOCKER_RAMDISK" not in environment(host, unit_name(host)),
        data_folders=_data_folders,
        uses_cdi=lambda host: (
            is_present(host) and reads_cdi(effective_settings(host), docker_version(host))
        ),
        labels_containers=lambda host: (
            is_present(host) and bool(effective_settings(host).get("selinux-enabled"))
        ),
    )


@derived
def is_installed(host: Snapshot) -> bool:
    return has_native_engine(host) or has_snap(host) or running_daemon(host) is not None


def is_present(host: Snapshot) -> bool:
    """Installed or, in a sparse tree, known by its files."""
    if host.live or is_installed(host):
        return is_installed(host)
    return host.exists(config_path(host)) or bool(unit_files(host, UNIT).settings)


def has_native_engine(host: Snapshot) -> bool:
    packages = installed_packages(host)
    program = find_program(host, "dockerd") or programs.unit_program(host, UNIT, "dockerd")
    return bool(program) or any(name in packages for name in PACKAGES)


def has_snap(host: Snapshot) -> bool:
    return host.exists(SNAP_DAEMON_JSON) or bool(
        host.entry("/snap/docker/current") or unit_files(host, SNAP_UNIT).fragment
    )


@derived
def is_snap(host: Snapshot) -> bool:
    """Whether the snap is the Docker in use: it is running, or it is the only one."""
    if any(map(_is_from_snap, _root_daemons(host))):
        return True
    return has_snap(host) and not has_native_engine(host)


def unit_name(host: Snapshot) -> str:
    return SNAP_UNIT if is_snap(host) else UNIT


def running_daemon(host: Snapshot) -> Daemon | None:
    """The rootful dockerd. A file tree has none."""
    return max(_root_daemons(host), key=_is_from_snap, default=None)


@derived
def rootless_homes(host: Snapshot) -> list[str]:
    """The homes that hold a rootless Docker's daemon.json."""
    paths = (path for path in host.files if path.endswith(ROOTLESS_DAEMON_JSON))
    return sorted(path.removesuffix(ROOTLESS_DAEMON_JSON) for path in paths)


def rootless_config_path(home: str) -> str:
    return home + ROOTLESS_DAEMON_JSON


@derived
def runs_rootless(host: Snapshot) -> bool:
    running = host.live and any(daemon.uid for daemon in daemons(host, "dockerd"))
    return running or bool(rootless_homes(host))


@derived
def runs_rootful(host: Snapshot) -> bool:
    """Rootless Docker comes with the rootful one's package, which is then usually disabled."""
    if not is_present(host):
        return False
    in_use = running_daemon(host) is not None or unit_files(host, unit_name(host)).enabled
    return in_use or not runs_rootless(host)


def defaults_to_nvidia(settings: dict[str, Any]) -> bool:
    default = runtimes(settings).get(str(settings.get("default-runtime")))
    return default is not None and default.is_nvidia


def reads_cdi(settings: dict[str, Any], version: Version | None) -> bool:
    on_by_default = version is not None and version >= _CDI_BY_DEFAULT
    is_able = version is None or version >= _FIRST_WITH_CDI
    return is_able and _member(settings, "features", dict).get("cdi", on_by_default) is True


@derived
def docker_version(host: Snapshot) -> Version | None:
    """Of the dockerd that the next start would run."""
    if is_snap(host) or not is_installed(host):
        info = host.probes.get("docker-info")
        return Version.find(info.data.get("ServerVersion", "")) if info and info.data else None
    return program_version(host, "dockerd", *PACKAGES)


@derived
def arguments(host: Snapshot) -> list[str]:
    """dockerd's arguments: the unit's, or the running daemon's where a script starts it."""
    daemon = running_daemon(host)
    for argv in (command_line(host, unit_name(host)) or [], daemon.argv if daemon else []):
        for position, word in enumerate(argv):
            if posixpath.basename(word) == "dockerd":
                return argv[position + 1 :]
    return []


@derived
def flags(host: Snapshot) -> list[Flag]:
    return parse_flags(arguments(host))


@derived
def config_path(host: Snapshot) -> str:
    if is_snap(host):
        return SNAP_DAEMON_JSON
    named = [flag.value for flag in flags(host) if flag.name == "config-file"]
    return posixpath.normpath(posixpath.join("/", named[-1])) if named else DAEMON_JSON


@derived
def file_settings(host: Snapshot) -> dict[str, Any]:
    """daemon.json, redacted. Raises Malformed."""
    return parse_daemon_json(host.text(config_path(host)) or "", config_path(host))


@derived
def effective_settings(host: Snapshot) -> dict[str, Any]:
    """daemon.json with the flags added under their keys. Raises Malformed."""
    return combined(file_settings(host), flags(host))


def combined(file: dict[str, Any], flags: list[Flag]) -> dict[str, Any]:
    settings = flag_settings(flags)
    for key, value in file.items():
        both = isinstance(value, dict) and isinstance(settings.get(key), dict)
        if value is not None:
            settings[key] = settings[key] | value if both else value
    return settings


def directives(settings: dict[str, Any]) -> Iterator[str]:
    """The names that dockerd looks up among its options."""
    for key, value in settings.items():
        yield from value if isinstance(value, dict) and key not in _OPAQUE_OBJECTS else [key]


def flag_conflicts(host: Snapshot, settings: dict[str, Any]) -> list[str]:
    """The keys that dockerd would refuse to start with, because a flag gives them too."""
    return conflicts(settings, flags(host))


def conflicts(settings: dict[str, Any], flags: list[Flag]) -> list[str]:
    given = {flag.key for flag in flags} - {"runtimes", ""}
    return [key for key in directives(settings) if key in given]


def runtimes(settings: dict[str, Any]) -> dict[str, Runtime]:
    """The runtimes in daemon.json's settings. A member of the wrong type counts as not given."""
    entries = settings.get("runtimes")
    if not isinstance(entries, dict):
        return {}
    return {
        name: Runtime(
            _member(entry, "path", str),
            _member(entry, "runtimeArgs", list),
            _member(entry, "runtimeType", str),
            _member(entry, "options", dict),
        )
        for name, entry in entries.items()
    }


def cgroup_driver_option(settings: dict[str, Any]) -> str | None:
    """What exec-opts sets native.cgroupdriver to."""
    pairs = (str(option).partition("=") for option in _member(settings, "exec-opts", list))
    named = {name.strip().lower(): value.strip() for name, _, value in pairs}
    return named.get("native.cgroupdriver")


def default_cgroup_driver(host: Snapshot) -> str:
    """Of an image without /sys, what it would be on cgroup v2, which systemd boots by default."""
    try:
        is_unified = cgroup_version(host) == 2
    except NeedsLiveHost:
        is_unified = True
    return "systemd" if is_unified and (runs_systemd(host) or not host.live) else "cgroupfs"


def docker_info(host: Snapshot) -> dict[str, Any] | None:
    """Some fields of `docker info`; None if Docker is not running."""
    info: dict[str, Any] | None = host.probe("docker-info")
    return info


@derived
def gpus_flag_is_wired(host: Snapshot) -> bool:
    """Whether `docker run --gpus` works. dockerd looks for the toolkit once, as it starts."""
    hooks = [host.entry(path) for path in gpus_flag_hooks(host)]
    daemon = running_daemon(host)
    if not hooks or daemon is None:
        return bool(hooks)
    # An upgrade replaces the hook, so its age alone would raise a false alarm.
    times = [hook.ctime for hook in hooks if hook] + [toolkit_born(host) or float("inf")]
    return min(times) <= daemon.started + _CLOCK_SLACK


def gpus_flag_hooks(host: Snapshot) -> list[str]:
    """The installed programs by which this Docker can tell that there is a toolkit."""
    version = docker_version(host)
    tries_cdi = version is not None and version >= GPUS_FLAG_TRIES_CDI
    names = [toolkit.HOOK, "nvidia-cdi-hook"] if tries_cdi else [toolkit.HOOK]
    return [path for name in names if (path := find_program(host, name))]


def toolkit_born(host: Snapshot) -> int | None:
    """When the toolkit was first installed, if the file system records it."""
    printed = host.commands.get("toolkit-born")
    first = printed.stdout.partition("\n")[0] if printed else ""
    return int(first) or None if first.isdecimal() else None


def shim_caller(host: Snapshot) -> Caller:
    """The system's containerd starts Docker's shims, unless dockerd runs one of its own."""
    system = containerd.caller(host)
    is_named = "containerd" in effective_settings(host) and unit_files(host, system.unit).fragment
    own = _own_caller(host)
    is_stopped = not own.is_running and unit_files(host, system.unit).enabled
    return system if is_named or is_stopped or system.is_running else own


@derived
def _own_caller(host: Snapshot) -> Caller:
    return programs.caller_of(host, UNIT, running_daemon(host))


def _needs(host: Snapshot) -> Iterator[Need]:
    if is_snap(host) or not runs_rootful(host):
        return
    settings, caller = effective_settings(host), shim_caller(host)
    listed, default = runtimes(settings), str(settings.get("default-runtime") or "runc")
    for name in dict.fromkeys([default, "nvidia"]):
        runtime = listed.get(name)
        if runtime or name in STOCK_RUNTIMES:
            shim, program = (runtime.shim, runtime.program) if runtime else ("", "")
            yield from programs.shim_needs(
                host, caller, shim or RUNC_SHIM, program, is_only_for_gpus=name != default
            )
    if defaults_to_nvidia(settings):
        yield from toolkit.low_level_runtime(host, caller)
    if gpus_flag_hooks(host):
        names = tuple(map(posixpath.basename, gpus_flag_hooks(host)))
        yield Need(names, _own_caller(host), is_only_for_gpus=True)


@derived
def _data_folders(host: Snapshot) -> list[str]:
    usual, state = ENGINES["docker"].data_folders
    root = posixpath.normpath(str(effective_settings(host).get("data-root") or usual))
    uses_system = shim_caller(host).unit == containerd.UNIT
    return [root, state, *(containerd.data_folders(host) if uses_system else ())]


def _compared_settings(host: Snapshot) -> dict[str, Any]:
    if not is_present(host):
        return {}
    written = effective_settings(host)
    return {
        "default-runtime": written.get("default-runtime") or "runc",
        "runtimes": distinct(runtimes(written)),
        "cgroup-driver": cgroup_driver_option(written) or default_cgroup_driver(host),
        "cdi": reads_cdi(written, docker_version(host)),
        "live-restore": bool(written.get("live-restore")),
    } | {key: written.get(key) for key in _COMPARED_KEYS}


@derived
def _root_daemons(host: Snapshot) -> list[Daemon]:
    return [each for each in daemons(host, "dockerd") if each.uid == 0] if host.live else []


def _is_from_snap(daemon: Daemon) -> bool:
    return "snap.docker" in daemon.cgroup or any("/snap/docker/" in word for word in daemon.argv)


def _member(entry: Any, name: str, kind: type) -> Any:
    """Go matches a struct's members in any letter case."""
    members = entry.items() if isinstance(entry, dict) else ()
    found = [value for key, value in members if key.lower() == name.lower()]
    return found[-1] if found and isinstance(found[-1], kind) else kind()
