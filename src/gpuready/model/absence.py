"""What a missing file proves. A sparse tree holds only the files that someone chose to copy."""

import posixpath

from gpuready.collector.topics.system import PROGRAM_FOLDERS
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.engines import docker, toolkit
from gpuready.model.host.system import find_program
from gpuready.model.package_managers.database import DPKG_STATUS
from gpuready.model.software.packages import installed_packages

_MADE_AT_BOOT = ("/run/", "/var/run/", "/dev/", "/proc/", "/sys/", "/tmp/")


@derived
def is_whole(host: Snapshot) -> bool:
    """A live host, or a tree with the programs and the package database of a whole system."""
    managers = ("apt-get", "dnf", "rpm")
    return host.live or (
        bool(installed_packages(host)) and any(find_program(host, name) for name in managers)
    )


def shows(host: Snapshot, name: str) -> bool:
    """Whether a path or a program was seen, with any mode: a copy may have lost its own."""
    copies = (host.files.get(posixpath.join(folder, name)) for folder in PROGRAM_FOLDERS)
    return any(copy and copy.kind != "missing" for copy in copies)


def lacks_path(host: Snapshot, path: str) -> bool:
    if not host.live and path.startswith(_MADE_AT_BOOT):
        return False
    return is_whole(host) and not host.exists(path)


def lacks_program(host: Snapshot, program: str) -> bool:
    """For a program named by absolute path, or by name alone."""
    if "/" in program and not program.startswith("/"):
        return True
    if find_program(host, program):
        return False
    if is_whole(host):
        return host.live or not program.startswith(_MADE_AT_BOOT)
    if shows(host, program):
        return False
    # Of a sparse tree only the toolkit's programs are judged, where it shows what is installed.
    name = posixpath.basename(program)
    if not name.startswith("nvidia-") or toolkit.is_operator_managed(host):
        return False
    if toolkit.toolkit_packages(host):
        return program not in (name, f"/usr/bin/{name}") and _shows_programs(host)
    was_removed = "Package: nvidia-container-toolkit" in (host.text(DPKG_STATUS) or "")
    return was_removed or _shows_programs(host) or docker.has_native_engine(host)


def _shows_programs(host: Snapshot) -> bool:
    names = ("nvidia-c*", "docker*", "containerd*", "runc*", "podman")
    return any(host.seen(f"{folder}/{name}") for folder in PROGRAM_FOLDERS for name in names)
