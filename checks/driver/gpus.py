"""The hardware: the GPUs on the bus, against the policy's and the driver's."""

import math
import re
import shlex
from collections.abc import Iterator

from gpuready.checks.common.causes import first_failing
from gpuready.checks.common.each_gpu import ANSWERS, reported_gpus
from gpuready.checks.driver import driver_logs, driver_needs
from gpuready.checks.driver.started import expected_gpus, reported_names, unstarted_gpus
from gpuready.collector.topics.health import LAST_BOOT
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import (
    Verdict,
    caused_by,
    check,
    failed,
    passed,
    skipped,
    unknown,
    warned,
)
from gpuready.model.hardware import gpus, health
from gpuready.model.host.system import is_bare_metal
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import counted

LIST_GPUS = "lspci -nnk -d 10de:"
CAUSES = (
    driver_needs.free_for_driver,
    driver_needs.address_space,
    driver_needs.firmware,
    driver_needs.coherent_memory,
    driver_logs.kernel_log,
)
"""Why a module that is whole and suits the GPUs may still not start one."""
_GPUS_OF_A_BOARD = 8
_REDIRECTS_REQUESTS = 0b100


@check(
    id="gpus.present",
    severity="critical",
    why="No software can make up for a GPU that the PCI bus does not show.",
    fix=f"{LIST_GPUS}  # check the card's seating and power, or the VM's instance type",
)
def present(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The host has an NVIDIA GPU."""
    if found := _bus_ids(host):
        return passed(f"{counted(len(found), 'GPU')}: {', '.join(found)}")
    if policy.gpus.count == 0:
        return caused_by("gpus.count", "the policy expects no GPU, and there is none")
    host.require_live("the whole PCI bus")
    return failed("there is no NVIDIA GPU in /sys/bus/pci/devices")


@check(
    id="gpus.count",
    severity="critical",
    judges=["gpus.count"],
    why="A GPU that has dropped off the bus leaves no error behind, only a smaller number.",
    fix=f"{LIST_GPUS}  # if one is missing, drain the host and power-cycle it",
)
def count(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The host has as many GPUs as the policy says."""
    if policy.gpus.count is None:
        return skipped("the policy sets no gpus.count")
    found = _bus_ids(host)
    if len(found) == policy.gpus.count:
        return passed(counted(len(found), "GPU"))
    if not found and host.live:
        return caused_by("gpus.present", "there is no GPU")
    message = f"the PCI bus has {counted(len(found), 'GPU')}; gpus.count is {policy.gpus.count}"
    return failed(message, evidence=found)


@check(
    id="gpus.board-complete",
    severity="critical",
    why="An NVSwitch board has eight GPUs, and its fabric does not come up with one missing.",
    fix=f"{LIST_GPUS}  # drain the host and power-cycle it; if it is still gone, call the vendor",
)
def board_complete(host: Snapshot, policy: HostPolicy) -> Verdict:
    """A board with NVSwitches shows all its GPUs."""
    found = [gpu.bus_id for gpu in gpus.pci_gpus(host)]
    if not gpus.pci_switches(host) or policy.gpus.count is not None:
        return skipped("there is no NVSwitch, or the policy gives the number of GPUs")
    # A virtual machine may be given one, two or four of them.
    if len(found) % _GPUS_OF_A_BOARD > _GPUS_OF_A_BOARD // 2:
        expected = math.ceil(len(found) / _GPUS_OF_A_BOARD) * _GPUS_OF_A_BOARD
        return failed(f"the PCI bus shows {len(found)} of the {expected} GPUs", evidence=found)
    return passed(counted(len(found), "GPU"))


@check(
    id="gpus.none-lost",
    severity="high",
    why="A GPU that does not come back from a reboot leaves no error, and the next reboot loses"
    " this trace too.",
    fix=f"{LIST_GPUS}  # drain the host and power-cycle it\n"
    "# If the card was taken out on purpose, set gpus.count in the policy.",
    requires=[present.id, board_complete.id],
)
def none_lost(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The PCI bus shows as many GPUs as it did in the previous boot."""
    journal = host.commands.get(LAST_BOOT)
    before = journal.stdout.split() if journal else []
    if not before or policy.gpus.count is not None:
        return skipped("no journal shows the previous boot, or the policy gives the number of GPUs")
    now = _bus_ids(host)
    if len(now) >= len(before):
        return passed(f"the previous boot had {counted(len(before), 'GPU')}")
    return warned(
        f"the PCI bus has {counted(len(now), 'GPU')}, and had {len(before)} in the previous boot;"
        f" missing: {', '.join(bus_id for bus_id in before if bus_id not in now)}"
    )


@check(
    id="gpus.open-to-work",
    severity="critical",
    why="nvidia-smi reports on a GPU in these states as on any other, and CUDA cannot use it.",
    fix="nvidia-smi -q",
    requires=[ANSWERS],
)
def open_to_work(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No GPU's compute mode forbids work, and no vGPU lacks its licence."""
    for gpu in reported_gpus(host) or ():
        if gpu.text("compute_mode") == "Prohibited":
            fix = f"nvidia-smi --compute-mode=DEFAULT -i {shlex.quote(gpu.bus_id)}"
            yield warned(f"GPU {gpu.bus_id} has the compute mode Prohibited", fix)
        elif (gpu.text("vgpu_software_licensed_product/license_status") or "").startswith("Unlic"):
            yield warned(
                f"vGPU {gpu.bus_id} is unlicensed, so the driver slows it down and then stops CUDA",
                "journalctl -b -u nvidia-gridd  # and check /etc/nvidia/ClientConfigToken",
            )
        else:
            yield passed("every GPU takes work")


@check(
    id="gpus.model",
    severity="high",
    judges=["gpus.model"],
    why="Jobs are sized for one model's memory and architecture.",
    fix="nvidia-smi -L  # move the host to the right group, or correct gpus.model",
    requires=["driver.loaded"],
)
def model(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Every GPU is of the model that the policy names."""
    if policy.gpus.model is None:
        yield skipped("the policy sets no gpus.model")
        return
    names = {gpu.bus_id: gpu.name for gpu in gpus.driver_gpus(host) if not gpu.excluded}
    names |= {bus_id: name for bus_id, name in (reported_names(host) or {}).items() if name}
    for bus_id, name in names.items():
        if name in ("", "Unknown"):
            yield unknown(f"the driver gives no name for {bus_id}")
        # By whole words: a GH200 is no H200, and an A100 no A10.
        elif _words(policy.gpus.model) <= _words(name):
            yield passed(name)
        else:
            yield failed(f"{bus_id} is {name!r}; gpus.model is {policy.gpus.model!r}")


@check(
    id="gpus.seen-by-driver",
    severity="critical",
    why="nvidia-smi lists the GPUs that work and is silent about the rest.",
    fix="dmesg | grep -i -e nvrm -e nvidia  # if no cause shows, drain and power-cycle the host",
    requires=["driver.loaded", "driver.loaded-matches-installed", "driver.supports-gpus"],
)
def seen_by_driver(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The driver has started every GPU on the bus."""
    unstarted = unstarted_gpus(host)
    cause = first_failing(host, policy, *CAUSES) if unstarted else None
    for bus_id, problem in unstarted.items():
        message = f"{bus_id} is on the PCI bus, but {problem}"
        if found := cause or logged_fault(host, policy, bus_id):
            yield caused_by(found, message)
        else:
            yield failed(message, evidence=last_words(host, bus_id.rpartition(".")[0]))
    if host.live and reported_names(host) is None:
        yield caused_by("driver.answers", "nvidia-smi gave no list of GPUs")
    elif expected := expected_gpus(host):
        yield passed(f"the driver has {counted(len(expected), 'GPU')}")


@check(
    id="gpus.peer-to-peer",
    severity="medium",
    why="Traffic between GPUs that must pass through the IOMMU is slow, and NCCL can hang on it.",
    fix="# Unless this host runs VMs, add iommu=pt to kernel.arguments in the policy, then:\n"
    "gpuready apply --reboot",
    requires=["gpus.present"],
)
def peer_to_peer(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Neither the IOMMU nor PCIe access control stands between the GPUs."""
    cards = gpus.pci_gpus(host)
    if len(cards) < 2 or gpus.pci_switches(host) or any(gpu.is_passed_through for gpu in cards):
        yield skipped("this host's GPUs do not talk to each other over PCIe")
        return
    if host.exists("/proc/cpuinfo") and not is_bare_metal(host):
        yield skipped("applies only to x86 hosts that are not virtual machines")
        return
    yield passed("no IOMMU translation or ACS redirection between the GPUs")
    modes = {gpu.bus_id: host.text(f"{gpu.folder}/iommu_group/type") or "" for gpu in cards}
    if translated := [bus_id for bus_id, mode in modes.items() if mode.startswith("DMA")]:
        yield warned(f"the IOMMU translates for {', '.join(translated)} (iommu_group/type is DMA)")
    elif not (host.live or any(modes.values())) and _boots_with_translation(host):
        yield warned("/proc/cmdline has intel_iommu=on without iommu=pt, so the IOMMU translates")
    # GPUs under different root ports meet at the processor anyway.
    routes = [route for gpu in cards if (route := gpus.bridges(host, gpu))]
    shared = [route for route in routes if sum(other[0] == route[0] for other in routes) > 1]
    for bridge in sorted({bridge for route in shared for bridge in route[1:]}):
        control = host.text(f"/sys/bus/pci/devices/{bridge}/config")
        if control == "":
            yield unknown("the PCI bridges' ACS settings can be read only by root")
        elif control and int(control, 16) & _REDIRECTS_REQUESTS:
            yield warned(
                f"bridge {bridge} redirects peer traffic to the processor (ACS ReqRedir+)",
                f"setpci -s {bridge} ECAP_ACS+0x6.w=0000  # to last, turn ACS off in the BIOS",
            )


def _boots_with_translation(host: Snapshot) -> bool:
    line = host.text("/proc/cmdline") or ""
    is_untranslated = re.search(r"(?<!\S)iommu(=pt|=off|\.passthrough=1)", line)
    return bool(re.search(r"intel[_-]iommu=on", line)) and not is_untranslated


def _bus_ids(host: Snapshot) -> list[str]:
    """Some sandboxes and trees lack the bus and still show the driver's list."""
    has_bus = host.live or host.seen("/sys/bus/pci/devices/*/vendor")
    on_bus = [gpu.bus_id for gpu in gpus.pci_gpus(host)] if has_bus else []
    return on_bus or [gpu.bus_id for gpu in gpus.driver_gpus(host)]


def logged_fault(host: Snapshot, policy: HostPolicy, bus_id: str | None = None) -> str | None:
    """The id of the Xids' check, if an Xid has put that GPU, or any, out of use."""
    try:
        events = health.xids(host, policy.logs.xids)
    except Unknown:
        return None
    is_faulty = any(each.stops_gpu and bus_id in (None, each.event.bus_id) for each in events)
    return "health.xid" if is_faulty else None


def last_words(host: Snapshot, about: str = "") -> list[str]:
    """The driver's last messages, for a fault that no signature explains."""
    try:
        return [line for line in health.kernel_log(host) if about in line][-3:]
    except Unknown:
        return []


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.casefold()))
