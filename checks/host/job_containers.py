"""enroot, which pyxis drives, and Apptainer: what they need to give a user's job a GPU."""

import re
import shlex
import stat
from collections.abc import Iterator

from gpuready.collector.topics import job_containers as topic
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, warned
from gpuready.model.absence import is_whole, lacks_program
from gpuready.model.cluster.slurm import setting, slurm_files
from gpuready.model.families import family
from gpuready.model.host import modprobe
from gpuready.model.host.job_containers import (
    EnrootFolder,
    enroot_folders,
    enroot_settings,
    installed_at,
    mount_of,
    nearest_existing,
)
from gpuready.model.host.kernel_modules import is_in_kernel
from gpuready.policy.host import HostPolicy

_NO_ENROOT = skipped("enroot is not installed")
_NO_APPTAINER = skipped("neither Apptainer nor Singularity is installed")
_SHARED_FILE_SYSTEMS = ("nfs", "nfs4", "lustre", "gpfs", "cifs")
_CLI = "nvidia-container-cli"
_NAMESPACES = "A job's user starts the container, and may mount nothing outside a user namespace."
*_QUOTAS, _RESTRICTED = topic.NAMESPACE_SETTINGS


@check(
    id="enroot.user-namespaces",
    severity="critical",
    why=_NAMESPACES,
    fix="sysctl user.max_user_namespaces",
)
def enroot_namespaces(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Ordinary users may create the namespaces that enroot needs."""
    if enroot := installed_at(host, "enroot"):
        yield from _namespaces(host, "enroot", f"{enroot}-nsenter")
    else:
        yield _NO_ENROOT


@check(
    id="enroot.gpu-hook",
    severity="critical",
    why="enroot gives a container its GPUs by a hook that runs nvidia-container-cli.",
    fix="# Restore 98-nvidia.sh from enroot's package, and make it executable.",
    requires=["gpus.present"],
)
def enroot_hook(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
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
def enroot_helpers(host: Snapshot, policy: HostPolicy) -> Verdict:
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
def enroot_folder(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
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
def enroot_folders_usable(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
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


@check(
    id="apptainer.user-namespaces",
    severity="critical",
    why=_NAMESPACES,
    fix="sysctl user.max_user_namespaces",
)
def apptainer_namespaces(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Apptainer has its setuid starter, or ordinary users may create namespaces."""
    name = _apptainer(host)
    if name is None:
        yield _NO_APPTAINER
        return
    if _is_setuid(host, name):
        yield passed(f"{name} has its setuid starter")
    else:
        starter = min(_starters(host, name), default=f"/usr/libexec/{name}/bin/starter")
        yield from _namespaces(host, name, starter)


@check(
    id="apptainer.image-mounts",
    severity="high",
    why="Hardening guides ban squashfs and FUSE, and an image is mounted with one of them.",
    fix="# Remove that line.",
)
def apptainer_mounts(host: Snapshot, policy: HostPolicy) -> Verdict:
    """Nothing bans the file system with which Apptainer or Singularity mounts an image."""
    name = _apptainer(host)
    if name is None:
        return _NO_APPTAINER
    module = "squashfs" if name == "singularity" and _is_setuid(host, name) else "fuse"
    ban = next(filter(modprobe.disables, modprobe.about(host, "install", module)), None)
    if ban and not is_in_kernel(host, module):
        return warned(f"{ban.path} keeps {module} from loading, so {name} can mount no image")
    return passed(f"{name} can mount images with {module}")


@check(
    id="apptainer.gpu-route",
    severity="high",
    why="With `use nvidia-container-cli`, --nv runs that program in place of binding libraries.",
    fix="# Set `use nvidia-container-cli = no`, or install libnvidia-container-tools.",
    requires=["driver.libraries-found"],
)
def apptainer_route(host: Snapshot, policy: HostPolicy) -> Verdict:
    """What Apptainer's --nv is set to use is installed."""
    name = _apptainer(host)
    if name is None:
        return _NO_APPTAINER
    if _setting(host, name, f"use {_CLI}") != "yes":
        return passed("--nv binds the libraries that the linker's cache lists")
    if lacks_program(host, _CLI):
        return failed(f"{name}.conf asks for {_CLI}, which is not installed")
    return passed(f"--nv runs {_CLI}")


def _said(folder: EnrootFolder) -> str:
    return f"{folder.config}: {folder.key} is in {folder.path}"


def _edit(folder: EnrootFolder) -> str:
    return f"sudoedit {shlex.quote(folder.config)}"


def _has_prolog(host: Snapshot) -> bool:
    """Many sites have Slurm's prolog make the folders for each job."""
    files = slurm_files(host)
    return bool(files and setting(files.slurm, "prolog"))


def _apptainer(host: Snapshot) -> str | None:
    return next((name for name in topic.SINGULARITIES if installed_at(host, name)), None)


def _starters(host: Snapshot, name: str) -> list[str]:
    return [path for path in host.files if f"/{name}/bin/starter" in path]


def _is_setuid(host: Snapshot, name: str) -> bool:
    has_starter = any(host.files[path].mode & stat.S_ISUID for path in _starters(host, name))
    return has_starter and _setting(host, name, "allow setuid") != "no"


def _setting(host: Snapshot, name: str, key: str) -> str | None:
    for path in (f"/etc/{name}/{name}.conf", f"/usr/local/etc/{name}/{name}.conf"):
        if values := re.findall(rf"(?m)^\s*{key}\s*=\s*(\w+)", host.text(path) or ""):
            return str(values[0]).lower()
    return None


def _namespaces(host: Snapshot, name: str, program: str) -> Iterator[Verdict]:
    values = {key: host.text(topic.setting_path(key)) for key in topic.NAMESPACE_SETTINGS}
    if not any(values.values()):
        host.require_live("the kernel's limits on namespaces")
    for key in _QUOTAS:
        if (values[key] or "").strip() == "0":
            setting = f"{key}={1 if key.endswith('clone') else 65536}"
            file = "/etc/sysctl.d/zz-user-namespaces.conf"
            yield failed(
                f"{key} is 0, so {name} can create no user namespace",
                f"echo {setting} >>{file} && sysctl -p {file}",
            )
    if (values[_RESTRICTED] or "").strip() == "1" and not _has_profile(host, name):
        profile = ["abi <abi/4.0>,", f"profile {name} {program} flags=(unconfined) {{ userns, }}"]
        file = f"/etc/apparmor.d/{name}"
        yield failed(
            f"AppArmor denies {name} a user namespace: {_RESTRICTED} is 1, and no profile"
            f" exempts {program}",
            f"printf '%s\\n' {shlex.join(profile)} >{file} && apparmor_parser -r {file}",
        )
    yield passed("users may create namespaces")


def _has_profile(host: Snapshot, name: str) -> bool:
    return any(name in (host.files[path].text or "") for path in host.seen(topic.APPARMOR_PROFILES))
