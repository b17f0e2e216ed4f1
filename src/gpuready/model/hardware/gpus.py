"""The GPUs, as the PCI bus, the driver and nvidia-smi each see them."""

import posixpath
from typing import NamedTuple

from gpuready.collector.topics.driver import LOADED_VERSION, NVIDIA_VENDOR, bridges_above
from gpuready.errors import Malformed, Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.parsers.nvidia_smi import SmiReport, canonical_bus_id, parse_lost_gpus, parse_report
from gpuready.parsers.proc import parse_character_majors, parse_fields, parse_module_names

_DISPLAY_CLASS, _OTHER_BRIDGE_CLASS = "0x03", "0x0680"


class PciDevice(NamedTuple):
    bus_id: str
    device_id: int
    pci_class: str
    driver: str | None

    @property
    def folder(self) -> str:
        return f"/sys/bus/pci/devices/{self.bus_id}"

    @property
    def is_passed_through(self) -> bool:
        return is_set_aside(self.driver or "")


class DriverGpu(NamedTuple):
    """A GPU that the kernel module has taken. Its UUID is unknown until it is first opened."""

    bus_id: str
    minor: int | None
    uuid: str | None
    name: str
    excluded: bool


def is_set_aside(driver: str) -> bool:
    """Whether a PCI driver only keeps its device for a virtual machine."""
    return driver == "pci-stub" or "vfio" in driver


@derived
def pci_gpus(host: Snapshot) -> list[PciDevice]:
    return [device for device in _nvidia_pci(host) if device.pci_class.startswith(_DISPLAY_CLASS)]


def pci_switches(host: Snapshot) -> list[PciDevice]:
    """NVSwitches up to NVLink 4. Later ones are not on the PCI bus."""
    return [each for each in _nvidia_pci(host) if each.pci_class.startswith(_OTHER_BRIDGE_CLASS)]


def bridges(host: Snapshot, device: PciDevice) -> list[str]:
    """The bus ids of the bridges between the processor and a device, root port first."""
    return bridges_above(host.files[f"{device.folder}/vendor"].real or "")


@derived
def driver_gpus(host: Snapshot) -> list[DriverGpu]:
    paths = host.glob("/proc/driver/nvidia/gpus/*/information")
    if not paths:
        host.require_live("/proc/driver/nvidia/gpus")
    gpus = []
    for path in paths:
        fields = parse_fields(host.text(path) or "")
        minor, uuid = fields.get("Device Minor", ""), fields.get("GPU UUID", "?")
        if host.live and not minor.isdecimal():
            raise Malformed(path, "states no Device Minor")
        gpus.append(
            DriverGpu(
                canonical_bus_id(fields.get("Bus Location") or path.split("/")[-2]),
                int(minor) if minor.isdecimal() else None,
                None if "?" in uuid else uuid,
                fields.get("Model", ""),
                fields.get("GPU Excluded") == "Yes",
            )
        )
    return gpus


@derived
def smi_report(host: Snapshot) -> SmiReport:
    """Raises Unknown, with what nvidia-smi said, where it gave no report."""
    if host.live and not host.exists(LOADED_VERSION):
        raise Unknown("the nvidia module is not loaded")
    command = host.command("nvidia-smi")
    # With one GPU lost it exits non-zero, and still reports on the others.
    if command.status == "ok" or "</nvidia_smi_log>" in command.stdout:
        return parse_report(command.stdout)
    raise Unknown(f"nvidia-smi {command.complaint}")


def unreachable_gpus(host: Snapshot) -> list[str]:
    """The bus ids for which nvidia-smi said that it could get no handle."""
    command = host.commands.get("nvidia-smi")
    return parse_lost_gpus(command.stdout + command.stderr) if command else []


@derived
def character_majors(host: Snapshot) -> dict[str, int]:
    """By the names in /proc/devices, where up to driver 535 `nvidia` is `nvidia-frontend`."""
    if majors := parse_character_majors(_required(host, "/proc/devices")):
        return majors
    # Most tools copy a file of /proc as an empty one.
    host.require_live("/proc/devices")
    raise Malformed("/proc/devices", "lists no character device")


@derived
def loaded_modules(host: Snapshot) -> set[str]:
    """Names as /proc/modules spells them, with underscores."""
    return parse_module_names(_required(host, "/proc/modules"))


def _required(host: Snapshot, path: str) -> str:
    text = host.kernel_text(path)
    if text is None:
        raise Unknown(f"{path} is not there")
    return text


@derived
def _nvidia_pci(host: Snapshot) -> list[PciDevice]:
    vendors = host.glob("/sys/bus/pci/devices/*/vendor")
    if not vendors:
        host.require_live("/sys/bus/pci")
    devices = []
    for path in vendors:
        if (host.text(path) or "").strip().lower() != NVIDIA_VENDOR:
            continue
        folder = posixpath.dirname(path)
        try:
            device_id = int(host.text(f"{folder}/device") or "", 16)
        except ValueError:
            raise Malformed(f"{folder}/device", "not a PCI device id") from None
        driver = host.entry(f"{folder}/driver")
        devices.append(
            PciDevice(
                posixpath.basename(folder),
                device_id,
                # A sparse tree may lack it, and nearly every NVIDIA function in a server is a GPU.
                (host.text(f"{folder}/class") or _DISPLAY_CLASS).strip().lower(),
                posixpath.basename(driver.link) if driver and driver.link else None,
            )
        )
    return devices
