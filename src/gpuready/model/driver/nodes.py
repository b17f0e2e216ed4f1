"""The driver's device nodes: those that are there, and the numbers that the kernel gives them."""

import itertools
import re
from typing import NamedTuple

from gpuready.collector.topics.driver import MODPROBE_FOLDERS
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.hardware.gpus import character_majors, driver_gpus
from gpuready.model.host.system import drop_ins_in_effect

CONTROL, UVM, MODESET = "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-modeset"

# Each node's path under /dev, its name in /proc/devices, and its minor unless the path holds it.
_NODES = (
    (r"nvidia(\d{1,3})", "nvidia", None),
    (r"nvidiactl", "nvidia", 255),
    (r"nvidia-modeset", "nvidia", 254),
    (r"nvidia-uvm", "nvidia-uvm", 0),
    (r"nvidia-uvm-tools", "nvidia-uvm", 1),
    (r"nvidia-caps/nvidia-cap(\d{1,7})", "nvidia-caps", None),
    (r"nvidia-caps-imex-channels/channel(\d{1,7})", "nvidia-caps-imex-channels", None),
    (r"nvidia-nvswitch(\d{1,3})", "nvidia-nvswitch", None),
    (r"nvidia-nvswitchctl", "nvidia-nvswitch", 255),
    (r"nvidia-nvlink", "nvidia-nvlink", 0),
)


class Node(NamedTuple):
    path: str
    driver: str
    """Its name in /proc/devices."""
    minor: int


def node_at(path: str) -> Node | None:
    for pattern, driver, minor in _NODES:
        if match := re.fullmatch(f"/dev/{pattern}", path, re.ASCII):
            return Node(path, driver, int(match[1]) if minor is None else minor)
    return None


@derived
def nodes(host: Snapshot) -> list[Node]:
    """Whatever is at a path that the driver's programs would open."""
    paths = host.glob("/dev/nvidia*") + host.glob("/dev/nvidia-caps*/*")
    return [node for path in paths if (node := node_at(path)) and host.exists(path)]


def major_of(host: Snapshot, node: Node) -> int | None:
    """None while the module behind it is not loaded."""
    majors = character_majors(host)
    return majors.get(
        node.driver, majors.get("nvidia-frontend") if node.driver == "nvidia" else None
    )


def gpu_paths(host: Snapshot) -> dict[str, str]:
    """The path that each GPU should have, by bus id."""
    return {
        gpu.bus_id: f"/dev/nvidia{gpu.minor}"
        for gpu in driver_gpus(host)
        if gpu.minor is not None and not gpu.excluded
    }


@derived
def boot_rules(host: Snapshot) -> list[tuple[str, str]]:
    """The file:line and text of every udev rule and rc.local command that makes a node."""
    rules = (host.seen(f"{folder}/udev/rules.d/*.rules") for folder in MODPROBE_FOLDERS)
    return [
        (f"{path}:{number}", line.strip())
        for path in (*drop_ins_in_effect(itertools.chain(*rules)), "/etc/rc.local")
        for number, line in enumerate((host.text(path) or "").split("\n"), 1)
        if line and not line.lstrip().startswith("#")
    ]
