"""The runtimes that start a job's container as its user, with no engine."""

from typing import NamedTuple

from gpuready.collector.topics.job_containers import MOUNTS, SINGULARITIES, with_parents
from gpuready.collector.topics.system import PROGRAM_FOLDERS
from gpuready.evidence.snapshot import Snapshot


class EnrootFolder(NamedTuple):
    key: str
    path: str
    """The part of it that is the same for every user."""
    config: str


class Mount(NamedTuple):
    point: str
    type: str
    is_noexec: bool


def installed_at(host: Snapshot, program: str) -> str | None:
    """None also in a snapshot from before these were looked for."""
    paths = (f"{folder}/{program}" for folder in PROGRAM_FOLDERS)
    return next((path for path in paths if path in host.files and host.exists(path)), None)


def has_apptainer(host: Snapshot) -> bool:
    """It brings GPUs into a container without NVIDIA's toolkit."""
    return any(installed_at(host, name) for name in SINGULARITIES)


def enroot_folders(host: Snapshot) -> dict[str, EnrootFolder]:
    """Those that its settings name, by key. enroot keeps the first value that it reads."""
    enroot = installed_at(host, "enroot")
    main = f"{enroot_settings(enroot)}/enroot.conf" if enroot else None
    found: dict[str, EnrootFolder] = {}
    for config in host.seen(main) + host.seen(f"{main}.d/*.conf") if main else ():
        for key, path in map(str.split, (host.text(config) or "").splitlines()):
            found.setdefault(key, EnrootFolder(key, path, config))
    return found


def enroot_settings(program: str) -> str:
    """The folder, which for a build from source lies under its prefix."""
    prefix = "/usr/local" if program.startswith("/usr/local/") else ""
    return f"{prefix}/etc/enroot"


def nearest_existing(host: Snapshot, path: str) -> str:
    """The folder itself, or else the one in which `mkdir -p` would begin."""
    return next(filter(host.exists, with_parents(path)), "/")


def mount_of(host: Snapshot, path: str) -> Mount | None:
    nearest = nearest_existing(host, path)
    real = path.replace(nearest, host.files[nearest].real or nearest, 1)
    rows = map(str.split, (host.kernel_text(MOUNTS) or "").splitlines())
    mounts = {point: Mount(point, kind, option == "noexec") for point, kind, option in rows}
    return next((mounts[each] for each in with_parents(real) if each in mounts), None)
