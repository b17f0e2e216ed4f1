"""Makes a site's own pyinfra operations part of a run: planned, logged, and under its lock."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from pyinfra.api import BaseStateCallback, Host, State
from pyinfra.api.arguments import AllArguments
from pyinfra.api.command import PyinfraCommand

from gpuready.errors import Unknown
from gpuready.evidence.complaints import complaint
from gpuready.runner import closing, opening
from gpuready.runner.endings import Stop
from gpuready.runner.pyinfra_log import complaints_from_now
from gpuready.runner.session import Session
from gpuready.runner.steps import Failure
from gpuready.runs.outcome import Event

REMEMBERED_AS = "site-operation"
"""The name of a change's first one."""
_KEY = "gpuready_site_operation"


class SiteOperation:
    def __init__(self, session: Session, op_hash: str, run_arguments: AllArguments) -> None:
        """`run_arguments` are those of the run. The operation's own may name another user."""
        self._session, self._run_arguments = session, run_arguments
        self.op_hash = op_hash
        self._complaints: Iterable[str] = ()
        state = session.host.state
        self._name = min(state.get_op_meta(op_hash).names).removeprefix("gpuready | ")
        self._data = state.get_op_data_for_host(session.host, op_hash)

    def adopt(self) -> None:
        state = self._session.host.state
        if _FAILURES not in state.callback_handlers:
            state.add_callback_handler(_FAILURES)
        own = self._data.command_generator
        self._data.command_generator = functools.partial(self._commands, own)

    def command_failed(self) -> None:
        if not self._data.global_arguments["_ignore_errors"]:
            self._fail("")

    def _fail(self, reason: str) -> None:
        said = complaint("\n".join([*self._complaints, reason]))
        with self._as_the_run():
            closing.abandon(self._session, f"{self._name} failed: {said}")

    def _commands(self, own: Callable[[], Iterator[PyinfraCommand]]) -> Iterator[PyinfraCommand]:
        session = self._session
        session.host.connector_data[_KEY] = self
        self._complaints = complaints_from_now(session.host)
        try:
            if not (session.progress.is_halted or session.progress.stop):
                commands = own()
                if first := next(commands, None):
                    self._announce()
                    yield from itertools.chain([first], commands) if session.executing else ()
        except (Stop, Unknown) as error:
            with self._as_the_run():
                closing.abandon(session, str(error))
        except Exception as error:  # pyinfra would abandon every host, and leave them locked.
            self._fail(f"{type(error).__name__}: {error}")
        if session.progress.stop and session.executing:
            yield Failure()

    def _announce(self) -> None:
        session, summary = self._session, self._name
        if session.executing:
            session.progress.to_remember[REMEMBERED_AS] = summary
            with self._as_the_run():
                opening.note(session, summary)
                session.shell.renew_lock()
            session.snapshots.forget()
        elif self._data.global_arguments["_if"]:
            summary += ", if its condition holds"
        session.events.tell(Event.masked("change", summary))

    @contextmanager
    def _as_the_run(self) -> Iterator[None]:
        host = self._session.host
        own, host.current_op_global_arguments = (
            host.current_op_global_arguments,
            self._run_arguments,
        )
        try:
            yield
        finally:
            host.current_op_global_arguments = own


class _Failures(BaseStateCallback):
    @staticmethod
    def operation_host_error(
        state: State, host: Host, op_hash: str, retry_count: int = 0, max_retries: int = 0
    ) -> None:
        operation: SiteOperation | None = host.connector_data.get(_KEY)
        if operation and operation.op_hash == op_hash:
            operation.command_failed()


_FAILURES = _Failures()
