"""slurmd: its files and plug-ins, wherever its unit or its process says that they are."""

import os
import re
from typing import List, Optional, Set

from .. import processes
from ..gatherer import Filter, Gatherer, lines_matching
from ..reduction.host_files import slurm_config
from ..reduction.withholding import Reducer
from .cri import paths_after
from .system import PROGRAM_FOLDERS

SLURM_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc")
# Where a slurmd without files of its own keeps the controller's.
CACHE_FOLDERS = ("/run/slurm/conf", "/var/spool/slurmd/conf-cache")
SPOOL_FOLDERS = ("/var/spool/slurmd", "/var/spool/slurm/d", "/var/lib/slurm/slurmd")
SLURM_KEYS = (
    "include|nodename|grestypes|taskplugin|proctracktype|name|autodetect|constrain|cgroup"
    "|plugindir|plugstackconfig|authtype|slurmdspooldir|slurm(?:d|ctld)parameters|prolog=|epilog="
)
MAX_SLURM_FILES = 256
CPUS_ONLINE = "/sys/devices/system/cpu/online"
FIRST_SOCKET = "/sys/devices/system/cpu/cpu0/topology/core_siblings_list"


def files(gatherer: Gatherer) -> None:
    gatherer.stat(*(folder + "/slurmd" for folder in PROGRAM_FOLDERS))


def after_files(gatherer: Gatherer) -> None:
    """Follows slurmd's unit and process, then what its files name."""
    texts = [gatherer.text(path) for path in gatherer.files.copy() if "slurmd" in path]
    commands = "\n".join(texts + _running(gatherer))
    programs = gatherer.stat(*re.findall(r"(?m)(?:^|=)[-@+!]*(/\S*/slurmd)(?!\S)", commands))
    programs += [path for path in gatherer.files.copy() if path.endswith("bin/slurmd")]
    programs += [gatherer.files[path].get("real", path) for path in programs]

    folders = [folder for path in programs for folder in folders_beside(path)]
    mains = [folder + "/slurm.conf" for folder in (*folders, *SLURM_FOLDERS, *CACHE_FOLDERS)]
    found = _read_settings(gatherer, paths_after("-f|SLURM_CONF", commands) + mains)
    if not found:
        return
    settings = "\n".join(map(gatherer.text, found))
    _find_plugins(gatherer, programs, settings)
    stacks = [os.path.dirname(path) + "/plugstack.conf" for path in found]
    _read_plugin_stack(gatherer, _values("plugstackconfig", settings) + stacks)
    spools = _values("slurmdspooldir", settings) + list(SPOOL_FOLDERS)
    gatherer.stat(*(os.path.normpath(folder) + "/cred_state" for folder in spools))
    gatherer.stat(*map(os.path.normpath, _values("(?:task)?(?:prolog|epilog)", settings)))
    gatherer.read("/proc/meminfo", keep=lines_matching("MemTotal"))
    gatherer.read(CPUS_ONLINE, FIRST_SOCKET)


def live(gatherer: Gatherer) -> None:
    """Nothing: the controller is never asked."""


def folders_beside(program: str) -> List[str]:
    """Where a Slurm that was built with a prefix of its own keeps its settings."""
    prefix = os.path.dirname(os.path.dirname(program))
    return [] if prefix in ("/", "/usr") else [prefix + "/etc", prefix + "/etc/slurm"]


def plugin_patterns(program: str) -> List[str]:
    prefix = os.path.dirname(os.path.dirname(program))
    folders = ("/lib/*-linux-gnu/slurm*", "/lib*/slurm*")
    return [("/usr" if prefix == "/" else prefix) + folder for folder in folders]


def _running(gatherer: Gatherer) -> List[str]:
    """Its command line and its SLURM_CONF. Its plug-ins' folder is recorded on the way."""
    found = []
    for daemon in processes.daemons() if gatherer.live else ():
        if (daemon["name"], daemon["uid"]) == ("slurmd", 0):
            folder = "/proc/{}/".format(daemon["pid"])
            gatherer.read(folder + "environ", keep=_first(r"(?:^|\0)(SLURM_CONF=[^\0]*)"))
            gatherer.read(folder + "maps", keep=_first(r"(/\S+)/(?:auth|gres)_\w+\.so"))
            found += [" ".join(daemon["argv"]), gatherer.text(folder + "environ")]
    return found


def _find_plugins(gatherer: Gatherer, programs: List[str], settings: str) -> None:
    folders = ":".join(_values("plugindir", settings)).split(":")
    folders += [pattern for path in programs for pattern in plugin_patterns(path)]
    folders += [gatherer.text(path) for path in gatherer.files.copy() if path.endswith("/maps")]
    for folder in set(map(os.path.normpath, filter(None, folders))):
        gatherer.stat(folder + "/gpu_*.so", folder + "/gres_gpu.so", folder + "/cgroup_v*.so")


def _first(pattern: str) -> Filter:
    return lambda text: "".join(re.findall(pattern, text)[:1])


def _values(key: str, settings: str) -> List[str]:
    return re.findall(r'(?im)^[ \t]*{}\s*=\s*"?(/[^\s"#]*)'.format(key), settings)


def _read_settings(gatherer: Gatherer, mains: List[str]) -> Set[str]:
    others = ("/gres.conf", "/cgroup.conf")
    pending = mains + [os.path.dirname(path) + name for path in mains for name in others]
    return _read_with_includes(gatherer, pending, _slurm_settings, slurm_config)


def _read_plugin_stack(gatherer: Gatherer, stacks: List[str]) -> None:
    for path in _read_with_includes(gatherer, stacks, _without_arguments):
        gatherer.stat(*re.findall(r"(?m)^required (/\S+)", gatherer.text(path)))


def _read_with_includes(
    gatherer: Gatherer, pending: List[str], keep: Filter, reducer: Optional[Reducer] = None
) -> Set[str]:
    seen: Set[str] = set()
    while pending and len(seen) < MAX_SLURM_FILES:
        for path in set(gatherer.read(pending.pop(), keep=keep, reducer=reducer)) - seen:
            seen.add(path)
            for name in re.findall(r"(?im)^[ \t]*include\s+(\S+)", gatherer.text(path)):
                pending.append(os.path.normpath(os.path.join(os.path.dirname(path), name)))
    return seen


def _without_arguments(stack: str) -> str:
    """A plug-in's arguments may hold secrets."""
    entry = re.compile(r"\s*(?:required|optional|include)\s+[^\s#]+")
    entries = map(entry.match, stack.split("\n"))
    return "".join(" ".join(each.group().split() if each else ()) + "\n" for each in entries)


def _slurm_settings(config: str) -> str:
    return re.sub(
        r"(?:.*\\\r?\n)*.+",
        lambda line: (
            line.group()
            if re.search(r"(?i)^[^#]*?\b(?:task)?(?:{})".format(SLURM_KEYS), line.group())
            else "\n" * line.group().count("\n")
        ),
        config,
    )
