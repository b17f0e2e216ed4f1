"""How GPUs get into containers: the toolkit's mode, and the CDI spec."""

from collections.abc import Iterator

from gpuready import templates
from gpuready.collector.topics.cgroups import (
    CDI_UNITS,
)
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.engines import cdi, toolkit
from gpuready.model.host.system import find_program
from gpuready.operations import files, own_services, units
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change, step
from gpuready.wanted import injection
from gpuready.wanted import toolkit as wanted_toolkit
from gpuready.wanted.driver import driver_answers

SPEC_SERVICE, _WATCH, _ = CDI_UNITS
_NO_SPEC = "no CDI spec offers the GPUs"


@step
def cdi_spec(context: Context) -> Iterator[Change]:
    """Units write the spec before any engine starts, and again when the driver changes."""
    yield from own_services.written(context, injection.cdi_files(context.snapshot, context.policy))
    yield from units.enabled(context, SPEC_SERVICE, when=_can_generate)
    yield from units.enabled(context, _WATCH)
    service = context.agenda.service(SPEC_SERVICE)
    service.restart_is_harmless, service.cured_by_restart = True, _lacks_spec
    if _lacks_spec(context.snapshot):
        script = templates.render("scripts/first-cdi-spec.sh")
        yield Change(
            "write a CDI spec",
            lambda: context.run(script, purpose="write a CDI spec"),
            self_contained=True,
        )


@step
def injection_mode(context: Context) -> Iterator[Change]:
    """A toolkit that the policy does not otherwise manage injects GPUs in the chosen way."""
    host = context.snapshot
    if not toolkit.is_installed(host) or toolkit.is_operator_managed(host):
        raise Stop("devices.injection needs the packaged toolkit: add a toolkit section")
    before = context.read(toolkit.CONFIG_PATH)
    after = wanted_toolkit.edit(before, injection.toolkit_keys(context.policy))
    yield from files.replace(context, toolkit.CONFIG_PATH, before, after)


def _can_generate(host: Snapshot) -> bool:
    return driver_answers(host) and find_program(host, "nvidia-ctk") is not None


def _lacks_spec(host: Snapshot) -> list[str]:
    return [_NO_SPEC] if _can_generate(host) and not cdi.offers_gpus(cdi.registry(host)) else []
