"""Can an engine stack an image's layers on this host."""

import re
from collections.abc import Iterator

from gpuready.checks.common.causes import fault
from gpuready.collector.topics.engine_needs import FILE_SYSTEMS
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed
from gpuready.model.engines import containerd, docker
from gpuready.model.engines.engine import model_of
from gpuready.model.host import modprobe
from gpuready.model.host.kernel_modules import is_in_kernel
from gpuready.policy.host import HostPolicy
from gpuready.wanted.engines_in_use import is_in_use

# The first release of Docker without each.
_REMOVED_DRIVERS = {"aufs": 24, "overlay": 24, "devicemapper": 25}
_NO_UPPER_LAYER = ("nfs", "nfs4", "cifs", "smb3", "lustre", "vfat", "exfat", "fuseblk", "9p")
_LAYERS_OF_THEIR_OWN = ("zfs", "btrfs")
# Its table depends on the version, and each handler may name its own.
_OTHER_SNAPSHOTTER = re.compile(r"""(?m)^\s*snapshotter\s*=\s*["'](?!overlayfs|["'])""")


@check(
    id="engines.layers",
    severity="critical",
    why="An engine builds each container's root with overlayfs. Hardening guides ban its module,"
    " and the large disk that CUDA images are moved to is often one that it cannot use.",
    fix="# Move the engine's data folder to a local ext4 or XFS disk.",
    requires=["docker.config-valid", "containerd.config-parses"],
)
def layers(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Docker and containerd have their storage driver, and a file system that suits it."""
    if is_in_use(host, policy, "docker") and docker.runs_rootful(host):
        driver = str(docker.effective_settings(host).get("storage-driver") or "")
        version = docker.docker_version(host) if driver in _REMOVED_DRIVERS else None
        if version and version.major >= _REMOVED_DRIVERS[driver]:
            yield failed(
                f"storage-driver is {driver}, which Docker {version} no longer has",
                "# Set it to overlay2. Docker then does not see its old images and containers.",
            )
        elif driver in ("", "overlay2", "overlayfs"):
            # Left to choose, Docker can fall back to copying every layer.
            yield from _overlay(host, "docker", "Docker", is_only_choice=bool(driver))
    if is_in_use(host, policy, "containerd"):
        texts = (host.text(path) or "" for path in containerd.config_files(host))
        if not any(map(_OTHER_SNAPSHOTTER.search, texts)):
            yield from _overlay(host, "containerd", "containerd", is_only_choice=True)


def _overlay(host: Snapshot, name: str, title: str, *, is_only_choice: bool) -> Iterator[Verdict]:
    folder = model_of(name).data_folders(host)[0]
    probe = host.probes.get(FILE_SYSTEMS)
    kind = ((probe.data if probe else None) or {}).get(folder)
    effect = f"{title} starts no container" + ("" if is_only_choice else ", or copies each image")
    ban = next(filter(modprobe.disables, modprobe.about(host, "install", "overlay")), None)
    if kind in _NO_UPPER_LAYER:
        message = f"{folder} is on {kind}, where overlayfs does not work, so {effect}"
        yield fault(is_only_choice, message)
    elif ban and kind not in _LAYERS_OF_THEIR_OWN and not is_in_kernel(host, "overlay"):
        yield fault(
            is_only_choice,
            f"{ban.where} keeps the overlay module from loading, so {effect}",
            "# Remove that line, and any that blacklists overlay. Then:\nmodprobe overlay",
        )
    else:
        yield passed("nothing keeps the engines from using overlayfs")
