"""The programs that an engine calls to start a container, and where it looks for each."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuready.collector.topics.system import PROGRAM_FOLDERS
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.host.system import Daemon, daemons, find_program
from gpuready.model.host.units import command_line, environment

RUNC_SHIM = "io.containerd.runc.v2"


class Caller(NamedTuple):
    """The daemon whose PATH counts. An engine without a daemon has systemd's usual one."""

    unit: str = ""
    is_running: bool = False
    program: str = ""
    path: str = ""
    """This and `program` are the running daemon's, where they could be read."""


@dataclass(frozen=True)
class Need:
    programs: tuple[str, ...]
    """Any one will do. Each is a name or an absolute path."""
    caller: Caller
    also_in: tuple[str, ...] = ()
    is_only_for_gpus: bool = False
    is_in_settings: bool = False
    """The engine's files name it, and so its own checks say if it is nowhere on the host."""


class SearchPath(NamedTuple):
    folders: tuple[str, ...]
    is_running: bool = False
    """The daemon's now, rather than the one that its next start gets."""


def search_paths(host: Snapshot, caller: Caller) -> list[SearchPath]:
    """The next start's comes first. Where the unit sets none, it will be as the daemon's is now."""
    written = environment(host, caller.unit).get("PATH") if caller.unit else None
    running = caller.path
    found = [SearchPath(_folders(written))] if written is not None else []
    found += [SearchPath(_folders(running), is_running=True)] if running else []
    return found or [SearchPath(PROGRAM_FOLDERS)]


def locate(host: Snapshot, need: Need, search: SearchPath) -> str | None:
    """Raises Unknown for a folder in which the collector did not look."""
    folders = (*search.folders, *need.also_in)
    paths = (posixpath.join(folder, program) for program in need.programs for folder in folders)
    absolute = (program for program in need.programs if program.startswith("/"))
    return next((path for path in (*paths, *absolute) if find_program(host, path)), None)


def may_find(host: Snapshot, caller: Caller, program: str, also_in: tuple[str, ...] = ()) -> bool:
    """Whether the caller's own PATH has, or may have, a program that the usual one lacks."""
    need = Need((program,), caller, also_in)
    try:
        return any(locate(host, need, search) for search in search_paths(host, caller))
    except Unknown:
        return True


@derived
def fault(host: Snapshot, path: str) -> str | None:
    """Why a program that is there cannot run, in words that follow its path."""
    entry = host.files[posixpath.normpath(path)]
    found: str | None = _probed(host).get("faults", {}).get(entry.real or path)
    return found if entry.size else "is empty"


def process(host: Snapshot, daemon: Daemon | None) -> dict[str, Any]:
    """Its `program`, `path`, `locked_memory` and `frozen`; nothing where they could not be read."""
    return dict(_probed(host).get("daemons", {}).get(str(daemon.pid), {})) if daemon else {}


def caller_of(host: Snapshot, unit: str, daemon: Daemon | None) -> Caller:
    found = process(host, daemon)
    return Caller(unit, daemon is not None, found.get("program") or "", found.get("path") or "")


@derived
def unit_caller(host: Snapshot, unit: str, program: str) -> Caller:
    return caller_of(host, unit, unit_daemon(host, unit, program))


def unit_daemon(host: Snapshot, unit: str, program: str) -> Daemon | None:
    """Another engine may run a daemon of the same name, in its own unit."""
    running = daemons(host, program) if host.live else []
    own = (each for each in running if each.uid == 0 and (unit in each.cgroup or each.parent == 1))
    return next(own, None)


def unit_program(host: Snapshot, unit: str, program: str) -> str | None:
    """The program where the unit starts it, which may be on no PATH."""
    start = (command_line(host, unit) or [""])[0]
    entry = host.files.get(start) if posixpath.basename(start) == program else None
    return start if entry and entry.is_executable else None


def own_folders(host: Snapshot, caller: Caller) -> tuple[str, ...]:
    """Where the daemon's own program lies."""
    start = (command_line(host, caller.unit) or [""])[0]
    paths = (start, caller.program)
    return tuple({posixpath.dirname(path): None for path in paths if path.startswith("/")})


def shim_program(runtime_type: str) -> str:
    """containerd makes a shim's name from the last two words of its type."""
    if runtime_type.startswith("/"):
        return runtime_type
    return "-".join(["containerd-shim", *runtime_type.split(".")[-2:]])


def shim_needs(
    host: Snapshot, caller: Caller, runtime_type: str, runtime: str, *, is_only_for_gpus: bool
) -> Iterator[Need]:
    """containerd looks for a shim beside itself too. The shim has only the PATH for its runtime."""
    yield Need((shim_program(runtime_type),), caller, own_folders(host, caller), is_only_for_gpus)
    if runtime_type.startswith("io.containerd.runc."):
        yield Need((runtime or "runc",), caller, (), is_only_for_gpus, is_in_settings=bool(runtime))


def _folders(search_path: str) -> tuple[str, ...]:
    return tuple(posixpath.normpath(each) for each in search_path.split(":") if each[:1] == "/")


def _probed(host: Snapshot) -> dict[str, Any]:
    probe = host.probes.get("engine-programs")
    return probe.data if probe and probe.data else {}
