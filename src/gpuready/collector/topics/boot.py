"""What later kernels and initramfs images are made from, systemd-boot's state, and SELinux."""

import functools
import os
from typing import Dict

from ..gatherer import Gatherer
from .system import LOADER_FOLDERS

KERNEL_COMMAND_LINES = ("/etc/kernel/cmdline", "/usr/lib/kernel/cmdline")
DRACUT_FILE = "/etc/dracut.conf.d/gpuready.conf"
EFI_VARIABLES = "/sys/firmware/efi/efivars"
SELINUX_BOOLEANS = "/sys/fs/selinux/booleans"
SELINUX_CONFIG = "/etc/selinux/config"
SELINUX_STORES = ("/var/lib/selinux", "/etc/selinux")


def files(gatherer: Gatherer) -> None:
    gatherer.read(*KERNEL_COMMAND_LINES)
    gatherer.read(DRACUT_FILE, SELINUX_CONFIG, SELINUX_BOOLEANS + "/container_use_*devices")
    gatherer.read(EFI_VARIABLES + "/LoaderInfo-*", EFI_VARIABLES + "/LoaderEntryLastBooted-*")
    for partition in map(os.path.dirname, LOADER_FOLDERS):
        gatherer.stat(partition + "/*/*/initr*", partition + "/EFI/Linux/*.efi")
    gatherer.read(*(store + "/*/active/booleans.local" for store in SELINUX_STORES))


def live(gatherer: Gatherer) -> None:
    if "/sys/fs/selinux/enforce" in gatherer.files:
        gatherer.probe("selinux-labels", functools.partial(_labels, gatherer))


def _labels(gatherer: Gatherer) -> Dict[str, str]:
    return {
        path: os.getxattr(gatherer.tree.local_path(path), "security.selinux").decode().rstrip("\0")
        for path, entry in gatherer.files.copy().items()
        if path.startswith("/dev/nvidia") and entry["kind"] == "char"
    }
