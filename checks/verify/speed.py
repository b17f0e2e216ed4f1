"""Whether the GPUs are as fast as their limits, their like and the policy say."""

from collections.abc import Iterator, Sequence

from gpuready.checks.verify.common import PROFILE, each_tested
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, skipped, warned
from gpuready.model.hardware import pcie
from gpuready.model.verify.gpu_results import GpuResult, verification
from gpuready.model.verify.speeds import FROM_HOST, MEMORY, TENSOR, TO_HOST, Speed
from gpuready.parsers.nvidia_smi import canonical_bus_id
from gpuready.policy.host import HostPolicy

# Shares of a limit. Memory that spends bandwidth on ECC reaches two thirds of its own, and a
# cloud's virtual machine may hide a slower link above the one that it shows.
_OF_MEMORY_LIMIT, _OF_TENSOR_LIMIT = 0.5, 0.45
_OF_LINK_FAILS, _OF_LINK_WARNS = 0.05, 0.15
_OF_TOP_CLOCK = 0.35
_POWER_CAP, _SOFTWARE_THERMAL = 0x4, 0x20
_HARDWARE_SLOWDOWNS = {0x40: "heat", 0x80: "the power brake", 0x8: "a hardware slowdown"}
_LOOK_AT_CLOCKS = "nvidia-smi -q -d CLOCK,POWER,TEMPERATURE,PERFORMANCE  # then check the cooling"


def _of_its_model(host: Snapshot, gpu: GpuResult) -> list[GpuResult]:
    return [each for each in verification(host).gpus if each.model == gpu.model]


def _too_slow(
    gpu: GpuResult, alike: Sequence[GpuResult], speed: Speed, floor: int | None
) -> Iterator[Verdict]:
    """Against the fastest of its like, since no fault makes a GPU faster."""
    value = getattr(gpu, speed.name)
    best = max(getattr(each, speed.name) or 0 for each in alike)
    problem = speed.short_of(value, best or 1, "the best here,")
    yield Verdict(speed.outcome(value, best), f"{gpu.label}: {problem}")
    if floor and value < floor and not gpu.is_mig:
        yield failed(f"{gpu.label}: " + speed.short_of(value, floor, "the policy's"))


def _slowest(speed: Speed, judged: Sequence[GpuResult]) -> str:
    return f"{speed.title} {speed.shown(min(getattr(gpu, speed.name) for gpu in judged))} or more"


@check(
    id="verify.memory-speed",
    severity="high",
    why="Most of a job's kernels wait for memory, and a job on many GPUs runs at the pace of the"
    " slowest.",
    fix=_LOOK_AT_CLOCKS,
    profiles=[PROFILE],
    judges=["verify.min_memory_gbps"],
)
def memory_speed(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """Each GPU's memory bandwidth is near its limit, and that of the host's other GPUs."""

    def problems(gpu: GpuResult) -> Iterator[Verdict]:
        yield from _too_slow(gpu, _of_its_model(host, gpu), MEMORY, policy.verify.min_memory_gbps)
        value, limit = gpu.memory_gbps or 0, gpu.memory_limit_gbps
        # A small instance has too few SMs to fill its share of the bus.
        if value < _OF_MEMORY_LIMIT * limit and not gpu.is_mig:
            yield failed(f"{gpu.label}: " + MEMORY.short_of(value, limit, "its limit,"))

    return each_tested(
        host,
        lambda gpu: gpu.is_timed_alone and gpu.memory_gbps is not None,
        problems,
        lambda judged: _slowest(MEMORY, judged),
    )


@check(
    id="verify.tensor-speed",
    severity="high",
    why="A GPU can be right and still slow. In a job on many GPUs, all the others wait for it.",
    fix=_LOOK_AT_CLOCKS,
    profiles=[PROFILE],
    judges=["verify.min_tensor_tflops"],
)
def tensor_speed(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """Each GPU's tensor throughput is near its limit, and that of the host's other GPUs."""

    def problems(gpu: GpuResult) -> Iterator[Verdict]:
        yield from _too_slow(gpu, _of_its_model(host, gpu), TENSOR, policy.verify.min_tensor_tflops)
        value, limit = gpu.tensor_tflops or 0, gpu.tensor_limit_tflops or 0
        if value < _OF_TENSOR_LIMIT * limit:
            yield failed(f"{gpu.label}: " + TENSOR.short_of(value, limit, "its limit,"))

    return each_tested(
        host,
        lambda gpu: gpu.is_timed_alone and gpu.tensor_tflops is not None,
        problems,
        lambda judged: _slowest(TENSOR, judged),
    )


@check(
    id="verify.host-copies",
    severity="high",
    why="A PCIe link that is damaged or badly seated stays slow under load, and starves the GPU of"
    " data. An idle link is slow on purpose, so only a test can tell.",
    fix="Drain the host and power it off and on. If the link is still slow, tell the machine's"
    " vendor or provider.",
    profiles=[PROFILE],
    judges=["verify.min_host_copy_gbps"],
)
def host_copies(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """Copies to and from the host arrive whole, at the speed of a link that is fully up."""

    def problems(gpu: GpuResult) -> Iterator[Verdict]:
        if gpu.copy_damage and gpu.copy_damage.count:
            yield failed(f"{gpu.label}: a copy to the host and back gave {gpu.copy_damage}")
        if gpu.is_timed_alone:
            alike = _in_like_slots(host, gpu)
            for speed in (TO_HOST, FROM_HOST):
                yield from _too_slow(gpu, alike, speed, policy.verify.min_host_copy_gbps)
            yield from _link_problems(host, gpu)

    return each_tested(
        host,
        lambda gpu: gpu.copy_damage,
        problems,
        lambda judged: f"{_slowest(TO_HOST, judged)}, {_slowest(FROM_HOST, judged)}",
    )


def _in_like_slots(host: Snapshot, gpu: GpuResult) -> list[GpuResult]:
    """A GPU in a slot that is built narrow is not compared with those in wider ones."""
    lanes = pcie.slot_width(host, canonical_bus_id(gpu.bus_id))
    alike = _of_its_model(host, gpu)
    return [each for each in alike if not lanes or (each.link_width or 0) <= lanes] or [gpu]


def _link_problems(host: Snapshot, gpu: GpuResult) -> Iterator[Verdict]:
    limit, now, most = gpu.link_limit_gbps, gpu.link_generation, gpu.max_link_generation
    speeds = {speed: getattr(gpu, speed.name) for speed in (TO_HOST, FROM_HOST)}
    # Faster than the link means that copies go another way, as between Grace and its GPU.
    if not (limit and now) or max(speeds.values()) > limit:
        return
    others = [each.link_generation for each in _of_its_model(host, gpu)]
    if most and now < most and not pcie.may_be_an_older_slot(host, now, others):
        say = failed if now < most - 1 else warned
        yield say(f"{gpu.label}: its link stays at Gen{now} under load, and can do Gen{most}")
    for speed, value in speeds.items():
        if value < _OF_LINK_WARNS * limit:
            say = failed if value < _OF_LINK_FAILS * limit else warned
            yield say(f"{gpu.label}: " + speed.short_of(value, limit, "its link's"))


@check(
    id="verify.clocks",
    severity="high",
    why="A GPU that is short of cooling or power looks healthy while idle, and slows down as soon"
    " as it works. Running at its power limit is normal.",
    fix=_LOOK_AT_CLOCKS,
    profiles=[PROFILE],
)
def clocks(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """Under load, no GPU is slowed by heat or by its power supply."""

    def problems(gpu: GpuResult) -> Iterator[Verdict]:
        assert gpu.load
        load, reasons = gpu.load, gpu.load.throttle_reasons
        state = f"{load.clock_mhz} of {gpu.max_clock_mhz} MHz"
        is_low = (load.clock_mhz or 0) < _OF_TOP_CLOCK * (gpu.max_clock_mhz or 0)
        if causes := [name for bit, name in _HARDWARE_SLOWDOWNS.items() if reasons & bit]:
            yield failed(f"{gpu.label}: {causes[0]} holds it at {state} under load")
        elif reasons & _SOFTWARE_THERMAL:
            yield warned(f"{gpu.label}: at {load.temperature_c} C, heat holds it at {state}")
        # The reading lags by more than a brief test takes.
        elif is_low and not (reasons & _POWER_CAP or verification(host).in_service):
            yield failed(f"{gpu.label}: it runs at only {state} under load")

    def fine(judged: Sequence[GpuResult]) -> str:
        lowest = min(gpu.load.clock_mhz or 0 for gpu in judged if gpu.load)
        return f"{lowest} MHz or more under load"

    return each_tested(host, lambda gpu: gpu.load and gpu.load.clock_mhz, problems, fine)


@check(
    id="verify.fleet",
    severity="high",
    why="A fault that slows all of a host's GPUs, such as poor cooling or a low power limit, shows"
    " only beside other hosts.",
    fix="Compare the host's power limit, clocks and firmware with another's: `gpuready diff`.",
    profiles=[PROFILE],
)
def fleet(host: Snapshot, policy: HostPolicy) -> Verdict:
    """Each GPU is as fast as those of its model on the run's other hosts."""
    # The suite replaces this once it has every host's figures.
    return skipped("no other host of this run has figures for these GPUs")
