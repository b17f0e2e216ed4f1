"""enroot and Apptainer, which run a job's container as its user, and the kernel's quotas."""

import contextlib
import functools
import glob
import os
import re
from typing import List

from ..gatherer import Gatherer, lines_matching
from .system import PROGRAM_FOLDERS

PREFIXES = ("/usr", "/usr/local")
SINGULARITIES = ("apptainer", "singularity")
_LIBEXEC = ("libexec", "lib/*-linux-gnu")
NAMESPACE_SETTINGS = (
    "user.max_user_namespaces",
    "user.max_mnt_namespaces",
    "kernel.unprivileged_userns_clone",
    "kernel.apparmor_restrict_unprivileged_userns",
)
INOTIFY_LIMIT = "/proc/sys/fs/inotify/max_user_instances"
MOUNTS = "/proc/1/mounts"
KEY_USERS = "/proc/key-users"
UNPRIVILEGED_HELPERS = "enroot-helpers-without-capabilities"
APPARMOR_PROFILES = "/etc/apparmor.d/*"
# Counting walks every open file, and nobody reaches a limit that has been raised past this.
_INOTIFY_LIMIT_WORTH_COUNTING = 1024
_RUNTIME_PATH = re.compile(r"/\S*(?:enroot|apptainer|singularity)\S*")


def files(gatherer: Gatherer) -> None:
    gatherer.read(INOTIFY_LIMIT)
    gatherer.read(KEY_USERS, keep=lambda text: "".join(re.findall(r"(?m)^ *0: .*\n?", text)))
    names = ("enroot", *SINGULARITIES)
    if not gatherer.stat(*(folder + "/" + name for folder in PROGRAM_FOLDERS for name in names)):
        return
    for folder in PROGRAM_FOLDERS:
        gatherer.stat(folder + "/enroot-*", folder + "/*squashfs")
    for prefix in ("", *PREFIXES[1:]):
        gatherer.stat(prefix + "/etc/enroot/hooks.d/*")
        _read_enroot_folders(gatherer, prefix + "/etc/enroot/enroot.conf")
        for name in SINGULARITIES:
            config = "{0}/etc/{1}/{1}.conf".format(prefix, name)
            gatherer.read(config, keep=lines_matching("allow setuid", "use nvidia-container-cli"))
    for prefix in PREFIXES:
        for name in SINGULARITIES:
            gatherer.stat(*("{}/{}/{}/bin/starter*".format(prefix, top, name) for top in _LIBEXEC))
    gatherer.read(MOUNTS, keep=_mount_types)
    gatherer.read(*map(setting_path, NAMESPACE_SETTINGS))
    if gatherer.text(setting_path(NAMESPACE_SETTINGS[-1])).strip() == "1":
        gatherer.read(APPARMOR_PROFILES, keep=_paths_given_namespaces)


def live(gatherer: Gatherer) -> None:
    helpers = [path for path in gatherer.files.copy() if re.search(r"/enroot-\w+ovlfs$", path)]
    if helpers:
        gatherer.probe(UNPRIVILEGED_HELPERS, functools.partial(without_capabilities, helpers))
    limit = gatherer.text(INOTIFY_LIMIT).strip()
    runs_pods = os.path.isdir("/var/lib/kubelet/pods")
    if runs_pods and limit.isdigit() and int(limit) <= _INOTIFY_LIMIT_WORTH_COUNTING:
        gatherer.probe("inotify-instances", functools.partial(inotify_instances, "/proc", 0))


def setting_path(name: str) -> str:
    return "/proc/sys/" + name.replace(".", "/")


def without_capabilities(programs: List[str]) -> List[str]:
    return [each for each in sorted(programs) if "security.capability" not in os.listxattr(each)]


def with_parents(folder: str) -> List[str]:
    """From the folder itself up to the root."""
    return [folder[: end.start()] or "/" for end in re.finditer("/|$", folder)][::-1]


def inotify_instances(proc: str, uid: int) -> int:
    if os.geteuid() not in (0, uid):
        raise PermissionError
    count = 0
    for folder in glob.glob(proc + "/[0-9]*/fd"):
        with contextlib.suppress(OSError):  # A process may end while we look.
            for name in os.listdir(folder) if os.stat(folder).st_uid == uid else ():
                with contextlib.suppress(OSError):
                    count += os.readlink(folder + "/" + name) == "anon_inode:inotify"
    return count


def _read_enroot_folders(gatherer: Gatherer, config: str) -> None:
    for path in gatherer.read(config, config + ".d/*.conf", keep=_enroot_folders):
        for folder in gatherer.text(path).split()[1::2]:
            gatherer.stat(*with_parents(folder))


def _enroot_folders(config: str) -> str:
    """Each key, and its path up to the first name that the shell fills in."""
    setting = r"""(?m)^\s*(ENROOT_(?:RUNTIME|CACHE|DATA|TEMP)_PATH)[ \t=]+["']?([\w./+-]*)(\$?)"""
    return "".join(
        "{} {}\n".format(key, os.path.normpath(os.path.dirname(path) if variable else path))
        for key, path, variable in re.findall(setting, config)
        if path.startswith("/")
    )


def _mount_types(mounts: str) -> str:
    """Of the options, which can hold a password, only noexec. None of the containers' mounts."""
    rows = (line.split() for line in mounts.splitlines())
    return "".join(
        "{} {} {}\n".format(row[1], row[2], "noexec" if "noexec" in row[3].split(",") else "exec")
        for row in rows
        if len(row) > 3 and not re.match(r"/(run|var/lib)/(?!enroot).+/", row[1])
    )


def _paths_given_namespaces(profile: str) -> str:
    rules = re.sub(r"(?m)^\s*#.*", "", profile)
    is_granted = re.search(r"(?<!deny )\buserns\b", rules)
    return " ".join(_RUNTIME_PATH.findall(rules)) if is_granted else ""
