"""Empties a host before it is disrupted, and returns it to service."""

from collections.abc import Iterator
from contextlib import contextmanager

import gevent

from gpuready.drain import DrainError, DrainTimedOut, Scheduler, UnknownNode, scheduler_of
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.cluster import slurm
from gpuready.model.cluster.kubelet import has_joined
from gpuready.model.devices.containers import running_containers
from gpuready.model.host.boot_id import boot_id
from gpuready.model.host.units import live_unit
from gpuready.model.usage.holders import gpu_work
from gpuready.runner import opening
from gpuready.runner.endings import Deferred, Stop
from gpuready.runner.lock import LEASE_SECONDS
from gpuready.runner.session import Session
from gpuready.runner.turns import turns_of
from gpuready.runs.outcome import Event
from gpuready.text.escaping import some


def make_way(session: Session, change: str) -> None:
    """Comes before each disruptive change. Raises Deferred if GPU work would be lost."""
    try:
        _empty(session)
    except Deferred as reason:
        raise Deferred(f"{reason}. Not done: {change}") from None


def _empty(session: Session) -> None:
    if session.executing:
        turns_of(session.host.state).take(session.host.name)
        if session.progress.before_disruption is None:
            session.progress.before_disruption = session.gate.outcomes(
                session.snapshots.caught_up()
            )
    if session.policy.rollout.drain:
        _drain(session)
        if not session.executing:
            return
    if not session.consent.allow_gpu_loss:
        _require_no_gpu_work(session)


def resume(session: Session) -> None:
    """Only what a run of ours has drained. Raises Stop unless that is back in service."""
    history = session.records.history
    if not history.drained:
        return
    if not (drain := session.policy.rollout.drain):
        raise Stop(
            "an earlier run drained this host, and the policy no longer has rollout.drain to"
            " return it to service. Put that back for one run"
        )
    if not session.executing:
        session.events.tell(Event("change", "return the host to service, if it passes its audit"))
        return
    scheduler = _scheduler(session)
    summary = f"return {scheduler.node} to service"
    with _holding_the_lock(session, summary):
        # The site's commands cannot say whose drain it is.
        if not drain.commands and scheduler.state() == "drained-by-others":
            _note_drained_in(session, None)
            raise DrainError("something else drained it during the change, and it stays so")
        session.events.tell(Event("change", summary))
        scheduler.resume(rebooted=boot_id(session.snapshots.current) != history.drained_in)
        if scheduler.state() != "in-service":
            raise DrainError("it is still drained")
    if session.progress.record:
        session.records.log(session.progress.record, summary)
    session.progress.is_drained = False
    _note_drained_in(session, None)


def _drain(session: Session) -> None:
    if session.progress.is_drained:
        return
    scheduler = _scheduler(session)
    summary = f"drain {scheduler.node}" if session.executing else "drain the host"
    session.events.tell(Event("change", summary, disruptive=True))
    if not session.executing:
        session.progress.is_drained, session.records.history.drained_in = True, ""
        return
    # If this is the run's first change, the host is verified now, while it is still in service.
    opening.note(session, summary)
    session.progress.is_drained = True
    with _holding_the_lock(session, summary):
        try:
            state, is_noted = scheduler.state(), session.records.history.drained
        except UnknownNode:
            if _may_run_jobs(session.snapshots.current):
                raise
            said = f"{scheduler.node} has not joined the cluster, so there is nothing to drain"
            session.events.tell(Event("change", said))
            return
        # Noted first, so that the next run resumes what an interrupted one drained.
        if state == "in-service" or (state == "drained-by-us" and not is_noted):
            _note_drained_in(session, boot_id(session.snapshots.current))
        try:
            scheduler.drain()
        except DrainTimedOut as error:
            raise Deferred(f"the drain timed out, and nothing was forced: {error}") from None
    session.snapshots.forget()


def _may_run_jobs(host: Snapshot) -> bool:
    """Then a name that the cluster does not know is a mistake in the name."""
    slurmd = live_unit(host, slurm.UNIT)
    return has_joined(host) or bool(slurmd and slurmd.is_active) or bool(running_containers(host))


def _note_drained_in(session: Session, boot: str | None) -> None:
    session.records.history.drained_in = boot
    session.records.save()


def _require_no_gpu_work(session: Session) -> None:
    drains = session.policy.rollout.drain
    advice = "pass --allow-gpu-loss (host data: gpuready_allow_gpu_loss)"
    advice = f"Stop it, or {advice}" if drains else f"Stop it, set rollout.drain, or {advice}"
    try:
        snapshots = session.snapshots
        work = gpu_work(snapshots.recent() if session.executing else snapshots.current)
    except Unknown as error:
        raise Deferred(f"GPU work may be running ({error}). {advice}") from None
    if work:
        state = "still running after the drain" if drains else "running"
        raise Deferred(f"GPU work is {state}: {some(work, 5)}. {advice}")


def _scheduler(session: Session) -> Scheduler:
    try:
        return scheduler_of(session.policy, session.host.name, session.host.data.dict())
    except DrainError as error:
        raise Stop(str(error)) from None


@contextmanager
def _holding_the_lock(session: Session, purpose: str) -> Iterator[None]:
    """A drain can take days, and the host's lease would lapse."""

    def renew() -> None:
        while True:
            gevent.sleep(LEASE_SECONDS / 4)
            try:
                session.shell.renew_lock()
            except (Stop, Unknown):
                return  # The run's next script says why.

    renewing = gevent.spawn(renew)
    try:
        yield
    except DrainError as error:
        raise Stop(f"could not {purpose}: {error}") from None
    finally:
        renewing.kill()
