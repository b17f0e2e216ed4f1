"""The GPUs' health: the driver's kernel messages, NVLink, and what an NVSwitch fabric needs."""

import os
import re

from .. import kernel_log
from ..gatherer import Gatherer
from ..log_matching import signatures_for
from .driver import start_nvidia_smi

MELLANOX_VENDOR = "0x15b3"
SWITCH_MANAGEMENT = "SW_MNG"
NVLSM = "/opt/nvidia/nvlsm/sbin/nvlsm"

LAST_BOOT = "gpus-of-last-boot"

# journalctl has these fields indexed, so the rest of the log is not read.
_PCI_SCAN = ("--boot=-1", "--output=cat", "--no-pager", "_KERNEL_SUBSYSTEM=pci", "PRIORITY=6")
# A card is device 00.0 of its own bus, unlike its virtual functions.
_FOUND_GPU = re.compile(r"(?m)^pci ([0-9a-f:]+:00\.0): \[10de:\w+\] type 00 class 0x030")


def files(gatherer: Gatherer) -> None:
    # The PCI bus shows these adapters before any InfiniBand driver is installed.
    for vendor in gatherer.read("/sys/bus/pci/devices/*/vendor"):
        if gatherer.text(vendor).strip().lower() == MELLANOX_VENDOR:
            device = os.path.dirname(vendor)
            gatherer.stat(device + "/driver")
            gatherer.background(_read_product_data, gatherer, device + "/vpd")
    gatherer.background(_read_product_data, gatherer, "/sys/class/infiniband/*/device/vpd")
    gatherer.stat(NVLSM)


def live(gatherer: Gatherer) -> None:
    signatures = signatures_for(gatherer.request, "kernel")
    gatherer.probe("kernel-log", lambda: kernel_log.read(gatherer.deadline, signatures=signatures))
    gatherer.start("fabric-manager-version", ["nv-fabricmanager", "--version"])
    start_nvidia_smi(gatherer, "nvlink-status", "nvlink", "--status")
    # A virtual machine may have been given another size.
    if "/run/systemd/system" in gatherer.files and "hypervisor" not in gatherer.text(
        "/proc/cpuinfo"
    ):
        gatherer.start(LAST_BOOT, ["journalctl", *_PCI_SCAN], keep=gpus_found)


def gpus_found(kernel_messages: str) -> str:
    return " ".join(sorted(set(_FOUND_GPU.findall(kernel_messages))))


def _read_product_data(gatherer: Gatherer, pattern: str) -> None:
    gatherer.read(pattern, keep=lambda vpd: SWITCH_MANAGEMENT if SWITCH_MANAGEMENT in vpd else "")
