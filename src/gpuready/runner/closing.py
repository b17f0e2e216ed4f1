"""The end of a host's run: the gate, the return to service, the record and the lock."""

from collections.abc import Sequence
from contextlib import suppress

from gpuready.errors import Unknown
from gpuready.findings import Finding, Outcome
from gpuready.runner import draining
from gpuready.runner.endings import Stop
from gpuready.runner.lock import LOCK_FILE, other_run
from gpuready.runner.session import Session
from gpuready.runner.turns import turns_of
from gpuready.runs.history import Record
from gpuready.runs.outcome import Event
from gpuready.text.escaping import some


def close(session: Session) -> None:
    """Raises Stop if the host fails its gate, or cannot be returned to service."""
    progress, record = session.progress, session.progress.record
    if not session.executing:
        if record:
            session.events.tell(Event("change", f"finish and audit the change of run {record.id}"))
        _resume(session)
        return
    if record:
        _refuse(_objections(session, record))
        _refuse(_trial_objections(session, record))
    _resume(session)
    if record:
        # Even if only its gate was left, one rollback must undo it with this run's other hosts.
        record.add_run(session.terms.run_id)
    if last := record or _no_longer_deferred(session):
        # Deferred work does not clear what an earlier run left unfinished.
        if not (progress.has_deferred and progress.was_unfinished):
            last.state = "deferred" if progress.has_deferred else "done"
        if last.state == "done":
            for each in progress.undoing:
                each.state = "undone"
        session.records.save()
    session.shell.unlock()


def loose_ends(session: Session) -> None:
    """Tells why a host whose plan is empty cannot be passed over."""
    tell = session.events.tell
    if other := other_run(session.files.read(LOCK_FILE)):
        tell(Event("change", f"take the lock from another run ({other}), if that is dead"))
    if record := _no_longer_deferred(session):
        tell(Event("change", f"note that the work deferred by run {record.id} is done"))


def end_turn(session: Session) -> None:
    """Stock pyinfra takes every host through a step before the next, so none may stay drained."""
    progress = session.progress
    if session.executing and len(session.host.state.inventory) > 1 and progress.is_drained:
        now = session.snapshots.caught_up()
        broken = session.gate.regressions(progress.before_disruption or {}, now)
        # The restarts come with the run's last step.
        _refuse(session.gate.without_awaited(broken))
        if not progress.was_drained:
            draining.resume(session)
        progress.is_drained = False


def abandon(session: Session, reason: str) -> None:
    """Fails the host. Its record stays unfinished, and if it is drained it stays so."""
    if session.progress.stop:
        return
    session.progress.stop = Stop(reason)
    stays = ". It stays drained" if session.executing and session.records.history.drained else ""
    event = Event.masked("stopped", reason + stays)
    session.events.tell(event)
    if session.shell.lock and session.progress.record and session.progress.has_changed:
        session.records.log(session.progress.record, f"stopped: {event.summary}")
        with suppress(Stop, Unknown):
            session.shell.renew_lock(timeout=30)
    session.shell.unlock()
    turns_of(session.host.state).end(session.host.name, failed=True)


def _no_longer_deferred(session: Session) -> Record | None:
    last = session.records.history.latest
    waited = last and last.state == "deferred" and last.kind == session.terms.kind
    return last if waited and not session.progress.has_deferred else None


def _objections(session: Session, record: Record) -> list[Finding]:
    is_drained = session.records.history.drained
    was_disrupted = session.progress.before_disruption is not None
    if not (session.terms.is_rollout or record.ran_every_deploy or was_disrupted or is_drained):
        return []  # One deploy may leave work for the next, and no scheduler waits for this host.
    gate, now = session.gate, session.snapshots.caught_up()
    if session.progress.has_deferred:
        return gate.without_awaited(gate.regressions(record.outcomes, now))
    if session.terms.is_rollout or (record.ran_every_deploy and is_drained):
        return gate.objections(record.outcomes, now)
    return gate.regressions(record.outcomes, now)


def _trial_objections(session: Session, record: Record) -> list[Finding]:
    session.trial_findings = session.try_out()
    # What could not be tried before may well fail until deferred work, or another deploy, is done.
    is_complete = session.terms.is_rollout and not session.progress.has_deferred
    excused = (Outcome.FAIL,) if is_complete else (Outcome.FAIL, Outcome.SKIP)
    failures = [each for each in session.trial_findings if each.outcome is Outcome.FAIL]
    objections = [each for each in failures if record.trial_outcomes.get(each.id) not in excused]
    if failures and not (objections or session.terms.is_rollout):
        # pyinfra ends with no report that would show them.
        said = f"the host fails its verification, and did not pass it before ({_listed(failures)})"
        session.events.tell(Event.masked("left", said))
    return objections


def _refuse(objections: Sequence[Finding]) -> None:
    if objections:
        raise Stop(f"the audit after the change failed ({_listed(objections)})")


def _listed(findings: Sequence[Finding]) -> str:
    return some((f"{each.id}: {each.message}" for each in findings), separator="; ")


def _resume(session: Session) -> None:
    progress = session.progress
    if session.terms.kind == "rollback" and not (progress.record or progress.undoing):
        return  # Whatever drained this host is not what is being undone.
    if progress.has_deferred and progress.was_drained:
        session.defer("it stays drained until the change that an earlier run began is finished")
    else:
        draining.resume(session)
