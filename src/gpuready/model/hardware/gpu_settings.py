"""The settings that nvidia-smi can change on a GPU."""

from typing import NamedTuple

from gpuready.parsers.nvidia_smi import SmiGpu

POWER_LIMIT_SERVICE = "gpuready-power-limit.service"


class PowerLimits(NamedTuple):
    """In whole watts."""

    enforced: int | None
    asked: int | None
    """What nvidia-smi last set. The BMC can enforce less."""
    default: int | None
    least: int | None
    most: int | None


def power_limits(gpu: SmiGpu) -> PowerLimits:
    def watts(name: str, before_535: str) -> int | None:
        return gpu.number(f"gpu_power_readings/{name}", f"power_readings/{before_535}")

    enforced = watts("current_power_limit", "enforced_power_limit")
    asked = watts("requested_power_limit", "power_limit")
    bounds = (
        watts(f"{each}_power_limit", f"{each}_power_limit") for each in ("default", "min", "max")
    )
    return PowerLimits(enforced or asked, asked or enforced, *bounds)


def ecc_mode(gpu: SmiGpu) -> tuple[str | None, str | None]:
    """`enabled` or `disabled`: now, and after the next reset."""
    now, pending = gpu.text("ecc_mode/current_ecc"), gpu.text("ecc_mode/pending_ecc")
    return now and now.lower(), pending and pending.lower()
