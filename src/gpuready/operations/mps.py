"""The MPS control daemon as a service."""

from collections.abc import Iterator

from gpuready.collector.topics.mps import CONTROL, MPS_SERVICE
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.host.system import find_program, runs_systemd
from gpuready.model.sharing.mps import foreign_daemons, own_daemons
from gpuready.model.usage.gpu_processes import require_whole_view
from gpuready.model.usage.holders import holders
from gpuready.operations import own_services, units
from gpuready.policy.mps import MpsPolicy
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change, step
from gpuready.text.escaping import counted
from gpuready.wanted import mps as wanted
from gpuready.wanted.caps import lists_gpus


def refuse_obstacles(context: Context) -> None:
    host, policy = context.snapshot, context.policy
    if policy.enabled_mps is None or not lists_gpus(host):
        return
    if obstacle := wanted.obstacle(host, policy, policy.enabled_mps):
        raise Stop(obstacle)
    if (others := foreign_daemons(host)) and not own_daemons(host):
        raise Stop(
            f"another MPS control daemon is running (pid {others[0].pid}), and two would fight"
            " over the GPUs. Stop it or, if it is the device plugin's, leave mps out of the policy"
        )
    if not (policy.installs_driver or find_program(host, CONTROL)):
        raise Stop(wanted.NOT_INSTALLED)


@step
def daemon(context: Context, mps: MpsPolicy) -> Iterator[Change]:
    """It starts at boot, and is sent its limits at each start."""
    host = context.snapshot
    if context.executing and lists_gpus(host) and not find_program(host, CONTROL):
        raise Stop(wanted.NOT_INSTALLED)
    yield from own_services.written(context, wanted.files(mps), read_by=MPS_SERVICE)
    yield from units.enabled(context, MPS_SERVICE, when=lambda host: _can_serve(host, mps))
    service = context.agenda.service(MPS_SERVICE)
    service.cured_by_restart = lambda host: _lacking(host, mps)
    service.work = lambda host: _work(host, mps)


@step
def no_daemon(context: Context) -> Iterator[Change]:
    """Stopping it also gives back the GPUs that it made exclusive."""
    if not wanted.leftovers(context.snapshot):
        return
    host = context.recent()
    work = _work(host, None) if runs_systemd(host) and own_daemons(host) else None
    if context.allows(f"remove {MPS_SERVICE}", work):
        yield from own_services.removed(context, MPS_SERVICE, wanted.leftovers(host), work)


def _can_serve(host: Snapshot, mps: MpsPolicy) -> bool:
    return lists_gpus(host) and bool(wanted.served_gpus(host, mps))


def _lacking(host: Snapshot, mps: MpsPolicy) -> list[str]:
    try:
        return wanted.differences(host, mps) if _can_serve(host, mps) else []
    except Unknown as error:
        # A restart is also the cure for a daemon that hangs.
        return [str(error)]


def _work(host: Snapshot, mps: MpsPolicy | None) -> str | None:
    """Clients die with their server, and exclusive mode turns the next context of others away.

    nvidia-smi tells who the clients are even when the daemon hangs or has moved.
    """
    try:
        require_whole_view(host)
        users = [each for each in holders(host) if each.has_context and not each.is_mps_server]
        exclusive = wanted.served_gpus(host, mps) if mps and mps.exclusive else []
    except Unknown as error:
        return f"its clients could not be counted ({error})"
    if clients := {each.pid for each in users if each.is_mps_client}:
        return f"it has {counted(len(clients), 'client')}"
    others = [each for each in users if each.bus_id in {gpu.bus_id for gpu in exclusive}]
    return f"{others[0].label} uses a GPU that would become exclusive" if others else None
