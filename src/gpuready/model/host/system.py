"""The operating system, its programs and its running daemons."""

import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

from gpuready.collector.topics.system import PROGRAM_FOLDERS
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot, derived


class Daemon(NamedTuple):
    pid: int
    parent: int
    name: str
    uid: int
    started: float
    argv: list[str]
    cgroup: str


def running_kernel(host: Snapshot) -> str:
    release = host.kernel_text("/proc/sys/kernel/osrelease")
    if not release:
        raise Unknown("/proc is not mounted")
    return release.strip()


def runs_systemd(host: Snapshot) -> bool:
    return host.exists("/run/systemd/system")


@derived
def in_container(host: Snapshot) -> bool:
    """Whether the audit ran where the kernel, its modules and its boot belong to another system."""
    if not host.live:
        return False
    signs_of_a_host = (runs_systemd(host), bool(host.glob("/lib/modules/*")))
    if host.exists("/.dockerenv"):
        # A machine's image that was exported from a container keeps this file for ever.
        scan = host.probes.get("gpu-holders")
        return not (all(signs_of_a_host) and scan and scan.data and scan.data["host_pids"])
    return host.exists("/run/.containerenv") or not any(signs_of_a_host)


def is_bare_metal(host: Snapshot) -> bool:
    """Known only of x86, whose processor flags tell."""
    flags = host.text("/proc/cpuinfo")
    return bool(flags) and "hypervisor" not in str(flags)


@derived
def find_program(host: Snapshot, program: str) -> str | None:
    """Where a service would find it, by absolute path or on systemd's PATH."""
    folders = [""] if program.startswith("/") else [f"{folder}/" for folder in PROGRAM_FOLDERS]
    for path in (folder + program for folder in folders):
        entry = host.entry(path)
        if entry and entry.is_executable:
            return path
    return None


@derived
def daemons(host: Snapshot, name: str) -> list[Daemon]:
    running = host.probe("processes")
    if running is None:
        raise Unknown("could not look for running daemons: /proc is not mounted")
    return [Daemon(**found) for found in running if found["name"] == name]


def drop_ins_in_effect(paths: Iterable[str]) -> list[str]:
    """Of the files of several *.d folders, by name. The first with a name hides the others."""
    by_name: dict[str, str] = {}
    for path in paths:
        by_name.setdefault(posixpath.basename(path), path)
    return [by_name[name] for name in sorted(by_name) if name[0] != "."]


def cgroup_version(host: Snapshot) -> int:
    """The version that controls devices now. A hybrid host does that the v1 way."""
    if host.exists("/sys/fs/cgroup/cgroup.controllers"):
        return 2
    markers = ("devices", "memory", "systemd", "unified/cgroup.controllers")
    if any(host.exists(f"/sys/fs/cgroup/{name}") for name in markers):
        return 1
    mounts = "" if host.live else host.text("/proc/mounts") or ""
    if mounted := re.search(r" /sys/fs/cgroup(?: cgroup(2)|/\S+ cgroup) ", mounts):
        return 2 if mounted[1] else 1
    host.require_live("/sys/fs/cgroup")
    raise Unknown("no cgroup file system is mounted at /sys/fs/cgroup")
