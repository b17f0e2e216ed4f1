"""The device nodes in /dev: there, with the kernel's numbers, usable, and made again at boot."""

import re
import shlex
from collections.abc import Iterator

from gpuready.checks.common.causes import fault
from gpuready.checks.common.driver_fixes import REBOOT
from gpuready.collector.topics.driver_needs import MODULES_DISABLED
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, check, failed, passed, skipped, warned
from gpuready.model.devices.device_nodes import NVIDIA_MAJOR
from gpuready.model.driver import driver
from gpuready.model.driver.nodes import (
    CONTROL,
    MODESET,
    UVM,
    Node,
    boot_rules,
    gpu_paths,
    major_of,
    node_at,
    nodes,
)
from gpuready.model.engines import toolkit
from gpuready.model.hardware.gpus import character_majors, loaded_modules
from gpuready.model.host import boot, modprobe
from gpuready.model.host.boot_units import boot_service_running
from gpuready.model.host.system import find_program, in_container
from gpuready.model.host.units import live_unit, unit_files
from gpuready.parsers.modprobe import parse_number
from gpuready.policy.host import HostPolicy
from gpuready.wanted.driver import PARAMS, running_options

UNIT = "gpuready-devices.service"
SECONDS_OF_BOOTING = 600
_MODE_OPTION = "NVreg_DeviceFileMode"
_READ_AND_WRITE_FOR_ALL, _READ_AND_WRITE_FOR_GROUP = 0o006, 0o060
_MAKES_UVM = re.compile(
    r"ub-device-create|nvidia-modprobe.* -u|mknod.*nvidia-uvm|create-device-nodes"
)
_MKNOD = re.compile(r"mknod\b[^;&|]{0,80}?(/dev/nvidia\S*) c (\d{1,9}) ")


@check(
    id="nodes.present",
    severity="critical",
    why="The driver makes no device nodes itself, and an unprivileged runtime cannot make them.",
    fix="nvidia-smi -L && nvidia-modprobe -u -c 0  # gpuready apply has it done at every boot",
    requires=["driver.loaded"],
)
def present(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """nvidia_uvm is loaded, and /dev has the control, UVM and GPU nodes."""
    if driver.managed_by_operator(host):
        yield skipped("the driver container keeps the nodes in its own /dev")
        return
    modules = loaded_modules(host) if host.live or host.exists("/proc/modules") else None
    if not (host.exists(driver.LOADED_VERSION) or "nvidia" in (modules or ())):
        host.require_live("the loaded driver")
    is_failure = policy.managed_driver or not _hook_makes_nodes(host)
    note = "" if is_failure else " (the toolkit's hook makes up for it, but CDI does not)"
    if modules is not None and "nvidia_uvm" not in modules:
        if obstacle := _uvm_cannot_load(host):
            yield obstacle
            return
        yield fault(is_failure, f"nvidia_uvm is not loaded{note}", _without_modprobe(host))
    if not (host.live or nodes(host)):
        return
    cards = list(gpu_paths(host).values()) if host.seen("/proc/driver/nvidia/gpus/*/*") else []
    if in_container(host):
        # It has only the GPUs that it was given.
        cards = [path for path in cards if host.exists(path)] or cards[:1]
    if missing := [path for path in (CONTROL, UVM, *cards) if not host.exists(path)]:
        yield fault(is_failure, f"missing: {', '.join(missing)}{note}", _without_modprobe(host))
    if "nvidia_modeset" in (modules or ()) and not (host.exists(MODESET) or in_container(host)):
        fix = _without_modprobe(host) or "nvidia-modprobe -m"
        yield warned(f"{MODESET} is missing, which graphics and video need", fix)
    yield passed(", ".join((CONTROL, UVM, *cards)))


@check(
    id="nodes.numbers",
    severity="critical",
    why="Most of the driver's majors are handed out at load; a node with an old one opens another"
    " device, or none.",
    fix="gpuready apply",
    requires=["driver.loaded"],
)
def numbers(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Every /dev/nvidia* node has the major and minor that the kernel gives it."""
    for node in nodes(host):
        entry = host.files[node.path]
        # A copied tree has plain files where the nodes were.
        if entry.kind == "file" and not host.live:
            continue
        major = major_of(host, node)
        if major is None:
            yield from _without_module(host, node)
        elif entry.kind != "char" or entry.device is None:
            kind = "a directory" if entry.kind == "dir" else "not a character device"
            yield failed(f"{node.path} is {kind}", _remake(host, node, major))
        elif entry.device != (major, node.minor):
            owner = [name for name, n in character_majors(host).items() if n == entry.device[0]]
            note = f" ({owner[0]})" if owner and entry.device[0] != major else ""
            yield failed(
                f"{node.path} is {entry.device[0]}:{entry.device[1]}{note};"
                f" by /proc/devices it must be {major}:{node.minor}",
                _remake(host, node, major),
            )
        else:
            yield passed("every node has the kernel's numbers")


@check(
    id="nodes.permissions",
    severity="medium",
    why="A rootless container, or a user in one, gets Insufficient Permissions while root works.",
    fix="# If it is meant, give containers that group (--group-add keep-groups), and set\n"
    '# user = "root:GROUP" under [nvidia-container-cli] in the toolkit\'s config.toml.',
    requires=["nodes.numbers"],
)
def permissions(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Users other than root can open the GPUs, or the policy says that they should not."""
    asked = parse_number(policy.driver.options.get(_MODE_OPTION, "") if policy.driver else "")
    option = modprobe.options(host, "nvidia").get(_MODE_OPTION)
    if not (option or host.live) and host.exists(PARAMS):
        loaded = running_options(host, {_MODE_OPTION: ""}).get(_MODE_OPTION)
        option = modprobe.Option(loaded, PARAMS) if loaded else None
    written = parse_number(option.value) if option else None
    cause = f", as {option.where} sets {_MODE_OPTION}={option.value}" if option else ""
    entries = {
        node.path: host.files[node.path]
        for node in nodes(host)
        if node.driver in ("nvidia", "nvidia-uvm") and host.files[node.path].kind == "char"
    }
    closed = {
        path: entry
        for path, entry in entries.items()
        if ~entry.mode & _READ_AND_WRITE_FOR_ALL and entry.mode != asked
    }
    is_open_to_a_group = all(
        each.gid and not ~each.mode & _READ_AND_WRITE_FOR_GROUP for each in closed.values()
    )
    if is_open_to_a_group and _group_is_arranged(host):
        yield passed("the toolkit is given a group with which to open the nodes")
    elif closed:
        found = (
            f"{path} is {each.mode:04o} {each.uid}:{each.gid}" for path, each in closed.items()
        )
        yield warned(f"closed to other users{cause}: {', '.join(found)}")
    elif written is not None and written != asked and ~written & _READ_AND_WRITE_FOR_ALL:
        yield warned(f"the nodes will be closed to other users{cause}")
    elif entries:
        yield passed("the nodes have the modes that they should")


@check(
    id="nodes.made-at-boot",
    severity="high",
    why="Nodes that a privileged test run made as a side effect are gone after the next reboot.",
    fix="gpuready apply  # with a driver section; `source: existing` installs nothing",
    requires=["driver.loaded"],
)
def made_at_boot(host: Snapshot, policy: HostPolicy) -> Verdict:
    """Something loads nvidia_uvm and makes the nodes at every boot."""
    if not (driver.owns_its_modules(host) and driver.is_installed(host)):
        return skipped("the driver is not this system's to load")
    files = unit_files(host, UNIT)
    if files.fragment and (files.masked or not files.enabled):
        fix = f"systemctl unmask {UNIT} && systemctl enable --now {UNIT}"
        return fault(
            policy.managed_driver, f"{UNIT} is {'masked' if files.masked else 'not enabled'}", fix
        )
    if files.fragment:
        running = live_unit(host, UNIT) if host.live else None
        if running and running["ActiveState"] == "failed":
            return failed(f"{UNIT} failed", f"journalctl -b -u {UNIT}; systemctl restart {UNIT}")
        return passed(f"{UNIT} is enabled")
    if policy.managed_driver:
        return failed(f"{UNIT} is not installed")
    if rule := next((where for where, line in boot_rules(host) if _MAKES_UVM.search(line)), None):
        return passed(f"{rule} makes them")
    if service := boot_service_running(host, _MAKES_UVM.pattern):
        return passed(f"{service} makes them")
    host.require_live("when the nodes were made")
    node, booted = host.entry(UVM), boot.booted_at(host)
    if node is None:
        return caused_by("nodes.present", f"{UVM} is missing")
    if booted is None:
        raise Unknown("/proc/stat does not say when the host booted")
    if node.ctime - booted < SECONDS_OF_BOOTING or "nvidia_uvm" in modprobe.loaded_at_boot(host):
        return passed("nvidia_uvm comes up with the host")
    minutes = (node.ctime - booted) // 60
    return warned(
        f"{UVM} dates from {minutes:.0f} minutes after boot, and no rule in sight makes it"
    )


@check(
    id="nodes.no-fixed-majors",
    severity="high",
    why="Only 195 is fixed. A number copied from a guide or another host can be any other device.",
    fix="# Replace that command with: nvidia-modprobe -u -c 0",
    requires=["nodes.numbers"],
)
def no_fixed_majors(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No udev rule or rc.local command makes a node with a major that can move."""
    for where, line in boot_rules(host):
        yield passed("no boot rule writes down a major that can move")
        for path, major in _MKNOD.findall(line):
            node = node_at(path)
            if node and node.driver != "nvidia":
                yield warned(f"{where} makes {path} with major {major}, which can change at boot")
            elif node and int(major) != NVIDIA_MAJOR:
                yield warned(
                    f"{where} makes {path} with major {major}; it is {NVIDIA_MAJOR}:{node.minor}",
                    f"# Write: mknod -m 666 {path} c {NVIDIA_MAJOR} {node.minor}",
                )


def _uvm_cannot_load(host: Snapshot) -> Verdict | None:
    """Not even for the toolkit's hook."""
    problem = "nvidia_uvm, which CUDA needs, is not loaded"
    lines = (each for each in modprobe.directives(host) if each.module == "nvidia_uvm")
    if ban := next(filter(modprobe.disables, lines), None):
        fix = "# Remove that line, then:\nmodprobe nvidia-uvm"
        return failed(f"{problem}: {ban.where} keeps it out", fix)
    if host.seen(MODULES_DISABLED) and (host.text(MODULES_DISABLED) or "").strip() == "1":
        return failed(
            f"{problem}, and kernel.modules_disabled=1 lets no module load",
            f"echo nvidia-uvm >>/etc/modules-load.d/nvidia-early.conf && {REBOOT}",
        )
    return None


def _without_modprobe(host: Snapshot) -> str:
    """Ubuntu's own packages have no nvidia-modprobe. Empty, for the check's own fix, elsewhere."""
    is_ubuntus = any("ub-device-create" in line for _, line in boot_rules(host))
    if is_ubuntus and not find_program(host, "nvidia-modprobe"):
        return "modprobe nvidia-uvm && ub-device-create"
    return ""


def _hook_makes_nodes(host: Snapshot) -> bool:
    return bool(find_program(host, toolkit.HOOK) and _toolkit_setting(host, "load-kmods"))


def _group_is_arranged(host: Snapshot) -> bool:
    return str(_toolkit_setting(host, "user") or "").partition(":")[2] not in ("", "root", "0")


def _toolkit_setting(host: Snapshot, key: str) -> object:
    try:
        return toolkit.toolkit_config(host)[f"nvidia-container-cli.{key}"]
    except Unknown:
        return None


def _without_module(host: Snapshot, node: Node) -> Iterator[Verdict]:
    """A node that outlived its module matters once another driver has its major."""
    device = host.files[node.path].device
    for name, major in character_majors(host).items():
        if device and device[0] == major:
            yield failed(f"{node.path} has major {major}, which is now {name}", f"rm {node.path}")


def _remake(host: Snapshot, node: Node, major: int) -> str:
    entry, path = host.files[node.path], shlex.quote(node.path)
    mode = entry.mode if entry.kind == "char" else 0o666
    remove = "rmdir" if entry.kind == "dir" else "rm"
    return f"{remove} {path} && mknod -m {mode:o} {path} c {major} {node.minor}"
