"""What the engines need in order to start a container: programs that run, room, and limits."""

import contextlib
import glob
import os
import re
import struct
from typing import Any, Dict, Iterable, List, Optional, Set

from .. import commands
from ..engine_table import DAEMON_PROGRAMS, DAEMON_UNITS, ENGINES, Engine
from ..gatherer import MAX_FILTERED_FILE_BYTES, Gatherer, lines_matching
from .job_containers import with_parents
from .system import PROGRAM_FOLDERS

CHAIN = ("containerd*", "dockerd", "runc*", "crun*", "crio", "conmon*", "nvidia-c*")
PODMAN_HELPER_FOLDERS = (
    "/usr/libexec/podman",
    "/usr/local/libexec/podman",
    "/usr/local/lib/podman",
)
STORAGE_CONFIG = "/etc/containers/storage.conf"
MANAGER_CONFIGS = (
    "/etc/systemd/system.conf",
    "/usr/lib/systemd/system.conf.d/*.conf",
    "/etc/systemd/system.conf.d/*.conf",
)
FILE_SYSTEMS = "engine-file-systems"
NAMESPACE_QUOTA = "/proc/sys/user/max_{}_namespaces"
RDMA_PORTS = "/sys/class/infiniband/*/ports/*"
# They need shared libraries, and answer --version without touching anything.
_LINKED = ("runc", "crun", "conmon", "nvidia-container-cli")
_NOT_RUNNABLE = (126, 127)
_FOLDER_SETTING = re.compile(
    r"""(?m)(?:^[ \t]*(?:root|state|runroot|graphroot)[ \t]*=|"data-root"\s*:|--data-root=?)"""
    r"""[ \t]*["']?(/[^"'\s]*)"""
)


def files(gatherer: Gatherer) -> None:
    gatherer.stat(*(folder + "/conmon*" for folder in PROGRAM_FOLDERS + PODMAN_HELPER_FOLDERS))
    gatherer.read(STORAGE_CONFIG, keep=lines_matching("graphroot", "runroot"))
    gatherer.read(*MANAGER_CONFIGS, keep=lines_matching("DefaultLimitMEMLOCK"))
    gatherer.read(RDMA_PORTS + "/state", RDMA_PORTS + "/link_layer")
    gatherer.read(NAMESPACE_QUOTA.format("*"))


def after_files(gatherer: Gatherer) -> None:
    _stat_own_folders(gatherer)
    gatherer.probe(FILE_SYSTEMS, lambda: _file_systems(gatherer))


def _stat_own_folders(gatherer: Gatherer) -> None:
    """Looks beside each daemon's own program, and on any PATH that a unit or its variables set."""
    folders = [os.path.dirname(program_of(gatherer, engine)) for engine in ENGINES.values()]
    for path in gatherer.files.copy():
        text = gatherer.text(path)
        for value in re.findall(r"""\bPATH=["']?([^\s"']+)""", text) if "PATH=" in text else ():
            folders += value.split(":")
    _stat_chain(gatherer, folders)


def live(gatherer: Gatherer) -> None:
    gatherer.probe("engine-disks", lambda: _disks(gatherer))


def program_of(gatherer: Gatherer, engine: Engine) -> str:
    """The path by which its unit starts it; else the program's name alone."""
    found = engine.program
    for path in _unit_files(gatherer, engine.daemon_units[:1]):
        for start in re.findall(
            r"(?m)^[ \t]*ExecStart[ \t]*=[ \t@+!-]*(/\S+)", gatherer.text(path)
        ):
            found = start if os.path.basename(start) == engine.program else found
    return found


def programs(gatherer: Gatherer, daemons: List[Dict[str, Any]]) -> Dict[str, Any]:
    """What the running daemons hand down to containers, and the programs that cannot run."""
    _stat_own_folders(gatherer)
    running = {}
    for daemon in daemons:
        # Only root may look, and a daemon may end meanwhile.
        with contextlib.suppress(OSError):
            if daemon["name"] in DAEMON_PROGRAMS and daemon["uid"] == 0:
                found = running[str(daemon["pid"])] = _process(daemon["pid"], daemon["cgroup"])
                _stat_chain(
                    gatherer, [*found["path"].split(":"), os.path.dirname(found["program"])]
                )
    faults = {path: _fault(gatherer, path) for path in _chain_programs(gatherer)}
    return {"daemons": running, "faults": {path: why for path, why in faults.items() if why}}


def _unit_files(gatherer: Gatherer, units: Iterable[str]) -> List[str]:
    """The vendor's before the site's, and units before their drop-ins."""
    names = {name for unit in units for name in (unit, unit + ".d")}
    paths = [path for path in gatherer.files.copy() if names.intersection(path.split("/")[-2:])]
    return sorted(paths, key=lambda path: (path.endswith(".conf"), path.startswith("/etc/"), path))


def _stat_chain(gatherer: Gatherer, folders: Iterable[str]) -> None:
    named = {os.path.normpath(folder) for folder in folders if folder.startswith("/")}
    for folder in named.difference(PROGRAM_FOLDERS):
        gatherer.stat(*(os.path.join(glob.escape(folder), name) for name in CHAIN))


def _process(pid: int, cgroup: str) -> Dict[str, Any]:
    folder = "/proc/{}/".format(pid)
    search_path = re.search(r"(?:^|\0)PATH=([^\0]*)", _text(folder + "environ"))
    locked = re.search(r"Max locked memory +(\S+)", _text(folder + "limits"))
    events = "/sys/fs/cgroup{}/cgroup.events".format(cgroup.strip().rpartition("0::")[2])
    return {
        "program": re.sub(r" \(deleted\)$", "", os.readlink(folder + "exe")),
        "path": search_path.group(1) if search_path else "",
        "locked_memory": locked.group(1) if locked else "",
        "frozen": os.path.exists(events) and "frozen 1" in _text(events),
    }


def _text(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def _chain_programs(gatherer: Gatherer) -> List[str]:
    """Each once, by the path that has no link in it."""
    is_in_chain = re.compile(r"containerd-shim|runc$|crun$|conmon|nvidia-c").match
    return sorted(
        {
            entry.get("real", path)
            for path, entry in gatherer.files.copy().items()
            if entry.get("mode", 0) & 0o111 and entry["kind"] == "file" and entry["size"]
            if is_in_chain(os.path.basename(path))
        }
    )


def _fault(gatherer: Gatherer, path: str) -> Optional[str]:
    try:
        head, status = gatherer.tree.read(path, 64), os.stat(gatherer.tree.local_path(path))
    except OSError:
        return None
    if head.startswith(b"\x7fELF\x02\x01") and len(head) == 64:
        # The table of sections is the last thing in the file.
        start, each, count = struct.unpack_from("<Q10xHH", head, 40)
        if start + each * count > status.st_size:
            return "is cut short"
    elif not head.startswith((b"#!", b"\x7fELF")):
        return "is not a program"
    if os.path.basename(path) not in _LINKED or status.st_uid != 0:
        return None
    result = commands.run([gatherer.tree.local_path(path), "--version"], gatherer.deadline)
    said = " ".join(result.get("stderr", "").split())[:200]
    is_refused = result["status"] == "denied" and os.geteuid() == 0
    if is_refused or result.get("exit") in _NOT_RUNNABLE or result.get("exit", 0) < 0:
        return "does not run ({})".format(said or "it crashes")
    return None


def _data_folders(gatherer: Gatherer) -> Set[str]:
    folders = {folder for engine in ENGINES.values() for folder in engine.data_folders}
    paths = _unit_files(gatherer, DAEMON_UNITS)
    paths += [p for p in gatherer.files.copy() if re.search(r"docker|containerd|crio|storage", p)]
    for path in paths:
        folders.update(map(os.path.normpath, _FOLDER_SETTING.findall(gatherer.text(path))))
    return folders


def _file_systems(gatherer: Gatherer) -> Dict[str, str]:
    """The type of the one that holds each data folder."""
    table = gatherer.tree.read("/proc/mounts", MAX_FILTERED_FILE_BYTES).decode("utf-8", "replace")
    types = dict(re.findall(r"(?m)^\S+ (\S+) (\S+)", table))
    found = {}
    for folder in _data_folders(gatherer):
        real = folder
        with contextlib.suppress(OSError):  # An engine makes its folder when it starts.
            real = gatherer.tree.describe(folder).get("real", folder)
        found[folder] = next((types[each] for each in with_parents(real) if each in types), "")
    return found


def _disks(gatherer: Gatherer) -> Dict[str, Any]:
    disks = {}
    for folder in _data_folders(gatherer):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            disks[folder] = _disk(gatherer.tree.local_path(folder))
    return disks


def _disk(folder: str) -> Dict[str, Any]:
    usage, device, top = os.statvfs(folder), os.stat(folder).st_dev, folder
    while top != "/" and os.stat(os.path.dirname(top)).st_dev == device:
        top = os.path.dirname(top)
    return {
        "mount": top,
        "bytes": usage.f_blocks * usage.f_frsize,
        "free_bytes": usage.f_bavail * usage.f_frsize,
        "inodes": usage.f_files,
        "free_inodes": usage.f_favail,
        "read_only": bool(usage.f_flag & os.ST_RDONLY),
    }
