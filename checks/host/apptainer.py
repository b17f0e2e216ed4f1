"""What Apptainer and Singularity need to give a user's job a GPU."""

import re
import stat
from collections.abc import Iterator

from gpuready.checks.common.user_namespaces import WHY, may_create_namespaces
from gpuready.collector.topics import job_containers as topic
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, warned
from gpuready.model.absence import lacks_program
from gpuready.model.host import modprobe
from gpuready.model.host.job_containers import installed_at
from gpuready.model.host.kernel_modules import is_in_kernel
from gpuready.policy.host import HostPolicy

_NO_APPTAINER = skipped("neither Apptainer nor Singularity is installed")
_CLI = "nvidia-container-cli"


@check(
    id="apptainer.user-namespaces",
    severity="critical",
    why=WHY,
    fix="sysctl user.max_user_namespaces",
)
def namespaces(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Apptainer has its setuid starter, or ordinary users may create namespaces."""
    name = _apptainer(host)
    if name is None:
        yield _NO_APPTAINER
        return
    if _is_setuid(host, name):
        yield passed(f"{name} has its setuid starter")
    else:
        starter = min(_starters(host, name), default=f"/usr/libexec/{name}/bin/starter")
        yield from may_create_namespaces(host, name, starter)


@check(
    id="apptainer.image-mounts",
    severity="high",
    why="Hardening guides ban squashfs and FUSE, and an image is mounted with one of them.",
    fix="# Remove that line.",
)
def image_mounts(host: Snapshot, policy: HostPolicy) -> Verdict:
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
def gpu_route(host: Snapshot, policy: HostPolicy) -> Verdict:
    """What Apptainer's --nv is set to use is installed."""
    name = _apptainer(host)
    if name is None:
        return _NO_APPTAINER
    if _setting(host, name, f"use {_CLI}") != "yes":
        return passed("--nv binds the libraries that the linker's cache lists")
    if lacks_program(host, _CLI):
        return failed(f"{name}.conf asks for {_CLI}, which is not installed")
    return passed(f"--nv runs {_CLI}")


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
