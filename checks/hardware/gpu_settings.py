"""The GPUs' power limit and ECC mode."""

import shlex
from collections.abc import Iterator

from gpuready.checks.common.each_gpu import ANSWERS, NO_REPORT, each_gpu, reported_gpus
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, unknown, warned
from gpuready.model.hardware.gpu_settings import POWER_LIMIT_SERVICE, ecc_mode, power_limits
from gpuready.model.host.units import unit_files
from gpuready.parsers.nvidia_smi import SmiGpu
from gpuready.policy.host import HostPolicy
from gpuready.wanted.units import unit_path

_SERVER_BRANDS = ("NVIDIA", "Tesla")


@check(
    id="gpus.power-limit",
    severity="medium",
    judges=["gpus.power_limit"],
    why="A power limit that someone lowered and forgot slows the GPU, and every job that spans it.",
    fix="gpuready apply --restart",
    requires=[ANSWERS],
    awaits_restart=True,
)
def power_limit(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """Each GPU has the policy's power limit, or else no less than its default."""
    wanted = policy.gpus.power_limit

    def problems(gpu: SmiGpu) -> Iterator[Verdict]:
        limits = power_limits(gpu)
        has = f"GPU {gpu.bus_id} has a power limit of {limits.enforced} W"
        if limits.enforced is None:
            yield unknown(f"GPU {gpu.bus_id} reports no power limit")
        elif wanted and limits.enforced != wanted:
            advice = "# The BMC or the board holds it lower." if limits.asked == wanted else ""
            yield failed(f"{has}; gpus.power_limit is {wanted}", advice)
        elif not wanted and limits.enforced < (limits.default or 0):
            yield warned(
                f"{has}, and its default is {limits.default} W",
                "# If that is on purpose, set gpus.power_limit in the policy. Otherwise:\n"
                f"nvidia-smi -i {shlex.quote(gpu.bus_id)} --power-limit={limits.default}",
            )

    at_boot = list(_at_boot(host, wanted)) if wanted else []
    return at_boot + each_gpu(
        host,
        lambda gpu: wanted or power_limits(gpu).enforced,
        problems,
        subject="a power limit",
        fine=f"the limit is {wanted} W" if wanted else "no limit is lowered",
    )


@check(
    id="gpus.ecc-mode",
    severity="high",
    judges=["gpus.ecc"],
    why="Without ECC a flipped bit changes a result, and nothing reports it.",
    fix="gpuready apply --reboot",
    requires=[ANSWERS],
    awaits_restart=True,
)
def ecc(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Each GPU has the policy's ECC mode. With none given, a server's GPU has ECC on."""
    wanted, gpus = policy.gpus.ecc, reported_gpus(host)
    if gpus is None:
        yield NO_REPORT
        return
    for gpu in gpus:
        now, pending = ecc_mode(gpu)
        if wanted and (now or "disabled") != wanted:
            state = f"has ECC {now}" if now else "reports no ECC mode"
            until = " until the next reboot" if pending == wanted else ""
            yield failed(f"GPU {gpu.bus_id} {state}{until}; gpus.ecc is {wanted}")
        elif wanted and pending not in (None, wanted):
            yield failed(f"GPU {gpu.bus_id} gets ECC {pending} at the next reboot")
        elif not wanted and now == pending == "disabled" and _is_meant_for_ecc(gpu, gpus):
            yield warned(
                f"GPU {gpu.bus_id} has ECC disabled",
                "# If that is on purpose, set gpus.ecc in the policy. Otherwise, before a reboot:\n"
                f"nvidia-smi -i {shlex.quote(gpu.bus_id)} --ecc-config=1",
            )
        elif now or wanted:
            yield passed(f"ECC is {now or wanted}")


def _at_boot(host: Snapshot, watts: int) -> Iterator[Verdict]:
    """Without gpuready's unit, the site may set the limit in a way of its own."""
    if not host.seen(unit_path(POWER_LIMIT_SERVICE)):
        return
    unit = unit_files(host, POWER_LIMIT_SERVICE)
    if not unit.enabled:
        yield failed(f"{POWER_LIMIT_SERVICE} is not enabled, so the next boot loses the limit")
    elif f"--power-limit={watts}" not in " ".join(unit.values("Service", "ExecStart")).split():
        yield failed(f"{POWER_LIMIT_SERVICE} does not set {watts} W at the next boot")


def _is_meant_for_ecc(gpu: SmiGpu, gpus: tuple[SmiGpu, ...]) -> bool:
    """Workstation cards come with it off, and a virtual GPU's mode is its host's to set."""
    if gpu.text("gpu_virtualization_mode/virtualization_mode") == "VGPU":
        return False
    like = [ecc_mode(other)[0] for other in gpus if other.name == gpu.name]
    return gpu.text("product_brand") in _SERVER_BRANDS or "enabled" in like
