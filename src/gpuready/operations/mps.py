"""The MPS control daemon as a service."""

from collections.abc import Iterator

from gpuready.collector.topics.mps import CONTROL, MPS_SERVICE
from gpuready.errors import Unknown
from gpuready.model.holders import holders, require_whole_view
from gpuready.model.mps import foreign_daemons, own_daemons
from gpuready.model.system import find_program
from gpuready.operations import files, units
from gpuready.operations.session import Session, Stop
from gpuready.operations.steps import Change, step
from gpuready.policy.mps import MpsPolicy
from gpuready.snapshot import Snapshot
from gpuready.text import counted
from gpuready.wanted import mps as wanted
from gpuready.wanted.caps import lists_gpus


def refuse_obstacles(session: Session) -> None:
    host, policy = session.snapshot, session.policy
    if policy.mps is None or not lists_gpus(host):
        return
    if obstacle := wanted.obstacle(host, policy, policy.mps):
        raise Stop(obstacle)
    if (others := foreign_daemons(host)) and not own_daemons(host):
        raise Stop(
            f"another MPS control daemon is running (pid {others[0].pid}), and two would fight"
            " over the GPUs. Stop it or, if it is the device plugin's, leave mps out of the policy"
        )
    brings_packages = policy.driver is not None and policy.driver.source != "existing"
    if not (brings_packages or find_program(host, CONTROL)):
        raise Stop(wanted.NOT_INSTALLED)


@step
def daemon(session: Session, mps: MpsPolicy) -> Iterator[Change]:
    """It starts at boot, and is sent its limits at each start."""
    host = session.snapshot
    if session.executing and lists_gpus(host) and not find_program(host, CONTROL):
        raise Stop(wanted.NOT_INSTALLED)
    yield from service_files(session, MPS_SERVICE, wanted.files(mps))
    yield from units.enabled(session, MPS_SERVICE, when=lambda host: _can_serve(host, mps))
    service = session.agenda.service(MPS_SERVICE)
    service.cured_by_restart = lambda host: _lacking(host, mps)
    service.work = lambda host: _work(host, mps)


def service_files(session: Session, unit: str, texts: dict[str, str]) -> Iterator[Change]:
    """A unit, and the shell script that it runs."""
    reader = files.Reader(unit)
    for path, text in texts.items():
        before = session.read(path)
        if path.endswith(unit):
            yield from units.unit_file(session, path, before, text, reader)
        else:
            yield from files.replace(
                session, path, before, text, validate='sh -n "$staged"', reader=reader
            )


def _can_serve(host: Snapshot, mps: MpsPolicy) -> bool:
    return lists_gpus(host) and bool(wanted.served_gpus(host, mps))


def _lacking(host: Snapshot, mps: MpsPolicy) -> list[str]:
    try:
        return wanted.differences(host, mps) if _can_serve(host, mps) else []
    except Unknown as error:
        # A restart is also the cure for a daemon that hangs.
        return [str(error)]


def _work(host: Snapshot, mps: MpsPolicy) -> str | None:
    """Clients die with their server, and exclusive mode turns the next context of others away.

    nvidia-smi tells who the clients are even when the daemon hangs or has moved.
    """
    try:
        require_whole_view(host)
        users = [each for each in holders(host) if each.has_context and not each.is_mps_server]
        served = {gpu.bus_id for gpu in wanted.served_gpus(host, mps)}
    except Unknown as error:
        return f"its clients could not be counted ({error})"
    if clients := {each.pid for each in users if each.is_mps_client}:
        return f"it has {counted(len(clients), 'client')}"
    others = [each for each in users if mps.exclusive and each.bus_id in served]
    return f"{others[0].label} uses a GPU that would become exclusive" if others else None
