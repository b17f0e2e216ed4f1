"""What enroot, which pyxis drives, needs to give a user's job a GPU."""

import re
import shlex
import stat
from collections.abc import Iterator

from gpuready.checks.common.user_namespaces import WHY, may_create_namespaces
from gpuready.collector.topics import job_containers as topic
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, warned
from gpuready.model.absence import is_whole, lacks_program
from gpuready.model.cluster.slurm import setting, slurm_files
from gpuready.model.families import family
from gpuready.model.host.job_containers import (
    EnrootFolder,
    enroot_folders,
    enroot_settings,
    installed_at,
    mount_of,
    nearest_existing,
)
from gpuready.policy.host import HostPolicy

_NO_ENROOT = skipped("enroot is not installed")
_SHARED_FILE_SYSTEMS = ("nfs", "nfs4", "lustre", "gpfs", "cifs")
_CLI = "nvidia-container-cli"


@check(
    id="enroot.user-namespaces",
    severity="critical",
    why=WHY,
    fix="sysctl user.max_user_namespaces",
)
def namespaces(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Ordinary users may create the namespaces that enroot needs."""
    if enroot := installed_at(host, "enroot"):
        yield from may_create_namespaces(host, "enroot", f"{enroot}-nsenter")
    else:
        yield _NO_ENROOT


@check(
    id="enroot.gpu-hook",
    severity="critical",
    why="enroot gives a container its GPUs by a hook that runs nvidia-container-cli.",
    fix="# Restore 98-nvidia.sh from enroot's package, and make it executable.",
    requires=["gpus.present"],
)
def gpu_hook(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """enroot has its NVIDIA hook, and the programs that it and the hook run."""
    enroot = installed_at(host, "enroot")
    if enroot is None:
        yield _NO_ENROOT
        return
    install = family(host).install_command
    if lacks_program(host, _CLI):
        message = f"enroot's NVIDIA hook needs {_CLI}, which is not installed"
        yield failed(message, install(["libnvidia-container-tools"]))
    if host.live and not host.seen("/*/*bin/unsquashfs") + host.seen("/*/*/*bin/unsquashfs"):
        message = "enroot unpacks images with unsquashfs, which is not installed"
        yield failed(message, install(["squashfs-tools"]))
    folder = f"{enroot_settings(enroot)}/hooks.d"
    hooks = host.seen(f"{folder}/*")
    gpu_hooks = [path for path in hooks if re.search(r"nvidia.*\.sh$", path)]
    if hooks and is_whole(host) and not gpu_hooks:
        yield warned(f"{folder} has no NVIDIA hook, so jobs see no GPU")
    elif gpu_hooks and not any(host.files[path].is_executable for path in gpu_hooks):
        yield warned(f"{gpu_hooks[0]} is not executable", f"chmod +x {shlex.quote(gpu_hooks[0])}")
    yield passed(f"{enroot} has what it needs")


@check(
    id="enroot.import-helpers",
    severity="medium",
    why="To import an image, two helpers of enroot need capabilities that its own package omits.",
    fix="# Install the package enroot+caps, or for a build from source run `make setcap`.",
)
def import_helpers(host: Snapshot, policy: HostPolicy) -> Verdict:
    """Ordinary users can import an image with enroot."""
    if topic.UNPRIVILEGED_HELPERS not in host.probes:
        return skipped("no helper of enroot was looked at")
    lacking = (host.files[path] for path in host.probe(topic.UNPRIVILEGED_HELPERS) or ())
    if any(not helper.mode & stat.S_ISUID for helper in lacking):
        return warned("enroot's helpers have no capabilities, so only root can import an image")
    return passed("enroot's helpers have their capabilities")


@check(
    id="enroot.temporary-folder",
    severity="high",
    why="To import an image, enroot makes device nodes and extended attributes in this folder.",
    fix="sudoedit /etc/enroot/enroot.conf  # put ENROOT_TEMP_PATH on a local disk",
)
def temporary_folder(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """enroot unpacks images on a local file system."""
    if folder := enroot_folders(host).get("ENROOT_TEMP_PATH"):
        mount = mount_of(host, folder.path)
        if mount and mount.type in _SHARED_FILE_SYSTEMS:
            yield warned(
                f"{_said(folder)}, on {mount.type}, where imports fail",
                f"{_edit(folder)}  # name a local disk",
            )
        else:
            yield passed(f"{folder.path} is local")


@check(
    id="enroot.folders",
    severity="high",
    why="enroot makes its folders as the job's user, and runs a container from its data folder.",
    fix="sudoedit /etc/enroot/enroot.conf",
    requires=["slurm.config-parses"],
)
def folders(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Users can create enroot's folders, and run programs from the one for containers."""
    for folder in enroot_folders(host).values():
        host.require_live("enroot's folders")
        mount, nearest = mount_of(host, folder.path), nearest_existing(host, folder.path)
        above = host.files[nearest]
        is_closed = above.uid == 0 and not above.mode & (stat.S_IWGRP | stat.S_IWOTH)
        if folder.key == "ENROOT_DATA_PATH" and mount and mount.is_noexec:
            yield failed(
                f"{_said(folder)}, and {mount.point} is mounted noexec, so no container starts",
                f"{_edit(folder)}  # or mount {mount.point} without noexec",
            )
        elif nearest != folder.path and is_closed and not _has_prolog(host):
            line = shlex.quote(f"d {folder.path} 1777 root root")
            file = "/etc/tmpfiles.d/enroot-folders.conf"
            yield warned(
                f"{_said(folder)}, which is not there, and only root may write in {nearest}",
                f"echo {line} >>{file} && systemd-tmpfiles --create {file}",
            )
        else:
            yield passed("enroot's folders are usable")


def _said(folder: EnrootFolder) -> str:
    return f"{folder.config}: {folder.key} is in {folder.path}"


def _edit(folder: EnrootFolder) -> str:
    return f"sudoedit {shlex.quote(folder.config)}"


def _has_prolog(host: Snapshot) -> bool:
    """Many sites have Slurm's prolog make the folders for each job."""
    files = slurm_files(host)
    return bool(files and setting(files.slurm, "prolog"))
