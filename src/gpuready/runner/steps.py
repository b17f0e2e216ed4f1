"""A step compares a host with one wanted state, and yields the changes that close the gap.

Nothing changes until a yielded Change is executed, so a plan is the same steps left unexecuted.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec

from pyinfra.api import Host, State, operation
from pyinfra.api.arguments import ConnectorArguments
from pyinfra.api.command import PyinfraCommand

from gpuready.policy.host import HostPolicy
from gpuready.runner import closing, draining, opening, pyinfra_output
from gpuready.runner.context import Context
from gpuready.runner.endings import Deferred, reason_for
from gpuready.runner.session import Session
from gpuready.runner.turns import turns_of
from gpuready.runs.outcome import Event

Parameters = ParamSpec("Parameters")
Operation = Callable[..., object]
_STEPS = "gpuready_steps"


class Change(PyinfraCommand):
    """A `self_contained` one is not worth a new snapshot: no later deploy step looks at it."""

    def __init__(
        self,
        summary: str,
        make: Callable[[], object],
        *,
        diff: str = "",
        disruptive: bool = False,
        self_contained: bool = False,
    ) -> None:
        super().__init__()
        self.event = Event.masked("change", summary, diff, disruptive)
        self._make = make
        self._self_contained = self_contained

    def __repr__(self) -> str:
        return self.event.summary

    def execute(self, state: State, host: Host, connector_arguments: ConnectorArguments) -> bool:
        session = Session.current()
        try:
            opening.note(session, self.event.summary)
            session.events.tell(self.event)
            self._make()
        except Deferred as reason:
            session.halt(str(reason))
        except Exception as error:
            session.snapshots.forget()
            closing.abandon(session, reason_for(error))
            return False
        if not self._self_contained:
            session.snapshots.forget()
        return True


class Failure(PyinfraCommand):
    """Fails one host. An exception would make pyinfra abandon all of them."""

    def execute(self, state: State, host: Host, connector_arguments: ConnectorArguments) -> bool:
        return False


def step(changes: Callable[Concatenate[Context, Parameters], Iterator[Change]]) -> Operation:
    """Makes a pyinfra operation of a generator whose first argument is the context."""
    return _operation(_given_context(changes), closing.end_turn)


def first_step(changes: Callable[[Context], Iterator[Change]]) -> Operation:
    """As `step`, but it starts a run and takes its policy. The lock is taken when it ends."""
    opened = _given_context(changes)

    @functools.wraps(changes)
    def begin(session: Session, policy: HostPolicy) -> Iterator[Change]:
        session.policy = policy
        return opened(session)

    return _operation(begin, opening.take_over, starts_run=True)


def last_step(changes: Callable[[Context], Iterator[Change]]) -> Operation:
    """As `step`. The host's gate and return to service follow, within its turn."""
    return _operation(_given_context(changes), closing.close)


def runner_step(changes: Callable[Concatenate[Session, Parameters], Iterator[Change]]) -> Operation:
    """As `step`, for the runner's own use: the generator is given the session."""
    return _operation(changes, closing.end_turn)


def is_step(host: Host, op_hash: str) -> bool:
    """Otherwise the operation is a site's own."""
    return op_hash in host.connector_data.get(_STEPS, ())


def _given_context(changes: Callable[..., Iterator[Change]]) -> Callable[..., Iterator[Change]]:
    @functools.wraps(changes)
    def with_context(session: Session, *args: Any, **kwargs: Any) -> Iterator[Change]:
        return changes(Context(session), *args, **kwargs)

    return with_context


def _operation(
    changes: Callable[..., Iterator[Change]],
    afterwards: Callable[[Session], None],
    *,
    starts_run: bool = False,
) -> Operation:
    def commands(*args: Any, **kwargs: Any) -> Any:
        session = Session.current()
        _begin_step(session, starts_run)
        steps = _commands(session, lambda: changes(session, *args, **kwargs), afterwards)
        # pyinfra's preview asks only for the first command, and later steps need all of this one.
        yield from steps if session.executing else list(steps)

    functools.update_wrapper(commands, changes)
    # pyinfra checks the caller's arguments against this, and the caller passes no context.
    del commands.__wrapped__  # type: ignore[attr-defined]
    add_operation = operation()(commands)

    @functools.wraps(commands)
    def add_step(*args: Any, **kwargs: Any) -> object:
        host = Session.current().host
        added = add_operation(*args, **kwargs)
        host.connector_data.setdefault(_STEPS, set()).add(host.op_hash_order[-1])
        return added

    return add_step


def _begin_step(session: Session, starts_run: bool) -> None:
    host, was_executing = session.host, session.executing
    if starts_run or host.state.is_executing != was_executing:
        # An earlier run of the same deploy file may have left work that this one knows nothing of.
        has_deferred = session.progress.has_deferred and was_executing
        session.start_over(executing=host.state.is_executing)
        session.progress.has_deferred = has_deferred
        if session.executing and not session.terms.is_rollout:
            # pyinfra's preview is old by now, and the site's own operations may have run.
            session.snapshots.forget()
            pyinfra_output.forgive(host)
    session.progress.to_remember.clear()
    pyinfra_output.remark(host, None)


def _commands(
    session: Session, changes: Callable[[], Iterator[Change]], afterwards: Callable[[Session], None]
) -> Iterator[PyinfraCommand]:
    progress, had_to_wait = session.progress, set(session.agenda.before_reboot)
    try:
        if progress.is_halted:
            pyinfra_output.remark(session.host, "deferred")
        elif not progress.stop:
            yield from _while_allowed(session, changes())
        if not progress.stop:
            afterwards(session)
    except Exception as error:  # pyinfra would leave every host locked, and the others waiting.
        closing.abandon(session, reason_for(error))
    if progress.stop and session.executing:
        yield Failure()
    if session.agenda.before_reboot.keys() - had_to_wait:
        words = "waits for the reboot" if session.consent.reboot else "deferred"
        pyinfra_output.remark(session.host, words)
    turns_of(session.host.state).end(session.host.name, failed=False)


def _while_allowed(session: Session, changes: Iterator[Change]) -> Iterator[Change]:
    try:
        for change in changes:
            if change.event.disruptive:
                draining.make_way(session, change.event.summary)
            if not session.executing:
                session.events.tell(change.event)
                session.progress.has_changed = True
            yield change
            if session.progress.is_halted or session.progress.stop:
                return
    except Deferred as reason:
        session.halt(str(reason))
