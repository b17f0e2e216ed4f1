"""What the GPUs' settings share: which GPUs to set, and how."""

import shlex
from collections.abc import Callable, Iterator, Mapping

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver import driver
from gpuready.model.hardware.gpus import smi_report
from gpuready.model.host.system import runs_systemd
from gpuready.operations import own_services, units
from gpuready.parsers.nvidia_smi import SmiGpu
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change
from gpuready.templates import render
from gpuready.wanted.driver import driver_answers
from gpuready.wanted.units import unit_path


def gpus(host: Snapshot) -> tuple[SmiGpu, ...]:
    """A chroot can see the GPUs of the machine that it is built on, and must leave them alone."""
    return smi_report(host).gpus if runs_systemd(host) and driver_answers(host) else ()


def require_own_driver(host: Snapshot) -> None:
    if driver.managed_by_operator(host):
        raise Stop(
            "the GPU Operator runs this host's driver, so gpuready leaves its GPUs' settings"
            " alone. Take them out of this host's gpus section"
        )


def commands(option: str, values: Mapping[str, object]) -> str:
    """`values` are by bus id."""
    return "\n".join(
        shlex.join(["nvidia-smi", "-i", bus_id, f"{option}={value}"])
        for bus_id, value in values.items()
    )


def set_at_each_boot(
    context: Context,
    unit: str,
    what: str,
    option: str,
    *,
    lacks: Callable[[Snapshot], list[str]],
    work: Callable[[Snapshot], str | None],
) -> Iterator[Change]:
    """A unit gives nvidia-smi the option. It runs now too, if no `work` or the operator allows."""
    text = render("gpu-setting.service", what=what, option=option)
    yield from own_services.written(context, {unit_path(unit): text})
    yield from units.enabled(context, unit, when=driver_answers)
    service = context.agenda.service(unit)
    service.cured_by_restart, service.work = lacks, work
