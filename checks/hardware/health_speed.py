"""Faults that leave a GPU working, but slow."""

import shlex
from collections.abc import Iterator

from gpuready.checks.common.each_gpu import ANSWERS, each_gpu
from gpuready.checks.common.hardware import RESEAT, hands_on, over_limits
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, warned
from gpuready.model.hardware import health, pcie
from gpuready.parsers.nvidia_smi import SmiGpu
from gpuready.policy.host import HostPolicy

_SLOWDOWNS = {
    "hw_slowdown": "the hardware has cut its clocks",
    "hw_thermal_slowdown": "it is too hot",
    "hw_power_brake_slowdown": "the power supply has applied the brake",
    "sw_thermal_slowdown": "it is above its working temperature",
}
_COOLING_AND_POWER = (
    "# Check the fans, the airflow and the power supplies.\n"
    "nvidia-smi -q -d TEMPERATURE,POWER,PERFORMANCE"
)
_SLOWED_TIMES = "clocks_event_reasons_counters"


@check(
    id="health.pcie-width",
    severity="medium",
    why="A link that trained on fewer lanes slows every copy, and every job that spans the GPU.",
    fix=RESEAT,
    requires=[ANSWERS],
)
def pcie_width(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """Each GPU's PCIe link uses all its lanes."""
    return each_gpu(
        host,
        lambda gpu: (link := pcie.gpu_links(host)[gpu.bus_id]).width and link.max_width,
        lambda gpu: _short_link(host, gpu, pcie.narrow_gpu_link(host, gpu)),
        parts=health.LINK_WIDTHS,
        subject="a link width",
        fine="no link is narrower than expected",
    )


@check(
    id="health.pcie-speed",
    severity="medium",
    why="Each PCIe generation that a link falls back halves the speed of every copy.",
    fix=RESEAT,
    requires=[ANSWERS],
)
def pcie_speed(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """Each GPU that is under load runs its PCIe link at full speed."""

    def can_tell(gpu: SmiGpu) -> bool:
        link = pcie.gpu_links(host)[gpu.bus_id]
        is_known = bool(link.generation and link.max_generation)
        return is_known and (link.generation == link.max_generation or pcie.is_busy(gpu))

    return each_gpu(
        host,
        can_tell,
        lambda gpu: _short_link(host, gpu, pcie.slow_gpu_link(host, gpu)),
        subject="the speed that its link has under load",
        fine="no link is slower than expected",
    )


@check(
    id="health.pcie-replays",
    severity="medium",
    why="A link sends a damaged packet again. Many replays slow it, and come before a lost GPU.",
    fix=RESEAT,
    requires=[ANSWERS],
)
def pcie_replays(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """No GPU's PCIe link replays more packets than a healthy one does."""

    def problems(gpu: SmiGpu) -> Iterator[Verdict]:
        totals = {"replay_counter": gpu.number("pci/replay_counter") or 0}
        return over_limits(host, "replays", f"GPU {gpu.index}", totals, _name(gpu), RESEAT)

    return each_gpu(
        host,
        lambda gpu: gpu.number("pci/replay_counter") is not None,
        problems,
        subject="replays",
        fine="replays are within the limit",
    )


@check(
    id="health.slowdown",
    severity="medium",
    why="Heat or a power fault can halve a GPU's clocks, and the slowest GPU paces a whole job.",
    fix=_COOLING_AND_POWER,
    requires=[ANSWERS],
)
def slowdown(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """No GPU is being slowed by heat or by its power supply, or has been for long."""

    def problems(gpu: SmiGpu) -> Iterator[Verdict]:
        active = [name for name in _SLOWDOWNS if _reason(gpu, name) == "Active"]
        if active:
            reasons = ", ".join(f"{_SLOWDOWNS[name]} ({name})" for name in active)
            yield warned(f"{_name(gpu)} is slowed: {reasons}", hands_on(host, _COOLING_AND_POWER))
        times = {
            each.element.tag: gpu.number(f"{_SLOWED_TIMES}/{each.element.tag}") or 0
            for each in gpu.sections(f"{_SLOWED_TIMES}/*")
        }
        part = f"GPU {gpu.index}"
        yield from over_limits(host, "clocks", part, times, _name(gpu), _COOLING_AND_POWER)

    return each_gpu(
        host,
        lambda gpu: any(_reason(gpu, name) for name in _SLOWDOWNS),
        problems,
        parts=health.CLOCK_EVENTS,
        subject="clock events",
        fine="no slowdown is active",
    )


def _name(gpu: SmiGpu) -> str:
    return f"GPU {gpu.bus_id}"


def _short_link(host: Snapshot, gpu: SmiGpu, shortfall: str | None) -> Iterator[Verdict]:
    if shortfall:
        advice = f"{RESEAT}\nlspci -vv -s {shlex.quote(gpu.bus_id)} | grep Lnk"
        yield warned(f"{_name(gpu)}: its PCIe link is {shortfall}", hands_on(host, advice))


def _reason(gpu: SmiGpu, name: str) -> str | None:
    return gpu.text(
        f"clocks_event_reasons/clocks_event_reason_{name}",
        f"clocks_throttle_reasons/clocks_throttle_reason_{name}",
    )
