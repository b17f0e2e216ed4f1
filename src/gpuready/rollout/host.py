"""Takes one host through the deploys, or back, with a pyinfra state of its own."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cache

from pyinfra.api import Host
from pyinfra.api.exceptions import DeployError

from gpuready.deploys import entrance
from gpuready.deploys.entrance import Definition
from gpuready.deploys.site import DEPLOYS
from gpuready.errors import Unknown
from gpuready.inventory.target import Target
from gpuready.judging.audit import unreachable
from gpuready.policy.host import BASELINE
from gpuready.remote.unreachable import fix_for
from gpuready.rollout import deploys, rollback
from gpuready.runner import closing
from gpuready.runner.consent import Consent
from gpuready.runner.endings import reason_for
from gpuready.runner.session import Session
from gpuready.runner.terms import Terms, Trial
from gpuready.runs.history import new_run_id
from gpuready.runs.outcome import Event, HostRun
from gpuready.suite.run import Suite


@dataclass(frozen=True)
class Runner:
    consents: dict[str, Consent]
    """By host name."""
    suite: Suite
    connected: Callable[[Target], AbstractContextManager[Host]]
    time_limit: int
    run_id: str = field(default_factory=new_run_id)
    undo: Collection[str] | None = None
    """The runs to roll back, in place of the deploys."""
    own_deploys: Sequence[Definition] = DEPLOYS
    site_deploys: Sequence[Definition] = ()
    trial: Trial | None = None
    listener: Callable[[str, Event], None] = lambda name, event: None
    snapshot_slots: AbstractContextManager[object] = field(default_factory=nullcontext)
    """They bound the unpacked snapshots in memory. A dead or hung host takes none."""

    def plan(self, target: Target) -> HostRun:
        """Walks the same steps as `apply`, and executes none of them."""
        return self._visit(target, lambda session, _: self._preview(session))

    def survey(self, target: Target) -> HostRun:
        """A plan which, if it is empty, has the audit and is all that the host needs."""

        def work(session: Session, run: HostRun) -> None:
            self._survey(session, run.events)
            if not run.events and self.undo is None:
                _audit(session, run)

        return self._visit(target, work)

    def apply(self, target: Target) -> HostRun:
        """A host that needs nothing is neither locked nor written to."""

        def work(session: Session, run: HostRun) -> None:
            with session.events.captured() as planned:
                self._survey(session, planned)
            if planned:
                deploys.execute(session, self._deploy)
            _audit(session, run)

        return self._visit(target, work)

    def history(self, target: Target) -> HostRun:
        return self._visit(target, lambda session, _: session.records.load())

    def logs(self, target: Target) -> HostRun:
        def work(session: Session, run: HostRun) -> None:
            session.records.load()
            run.logs = session.records.read_logs()

        return self._visit(target, work)

    def _survey(self, session: Session, told: list[Event]) -> None:
        self._preview(session)
        if not told:
            closing.loose_ends(session)

    def _preview(self, session: Session) -> None:
        deploys.read_ahead(session, self._deploy)
        deploys.preview(session, self._deploy)

    def _deploy(self) -> None:
        if self.undo is None:
            entrance.run(self.own_deploys, self.site_deploys)
        else:
            entrance.run([lambda: rollback.undone(self.undo, name="The last change is undone")])

    def _visit(self, target: Target, work: Callable[[Session, HostRun], None]) -> HostRun:
        run = HostRun(target.name)

        def record(event: Event) -> None:
            run.events.append(event)
            self.listener(target.name, event)

        policy = target.policy
        if self.undo is not None:
            # A rollback leaves the policy behind, except for how to reach packages and to drain.
            kept = {name: getattr(policy, name) for name in ("packages", "rollout", "cluster")}
            policy = BASELINE.model_copy(update=kept)
        terms = Terms(
            self.run_id,
            "apply" if self.undo is None else "rollback",
            is_rollout=True,
            suite=self.suite,
            trial=self.trial,
            time_limit=self.time_limit,
        )
        try:
            with self.connected(target) as host, ExitStack() as held:
                session = Session(
                    host,
                    policy,
                    self.consents[target.name],
                    record,
                    terms,
                    target=target,
                    before_unpacking=cache(lambda: held.enter_context(self.snapshot_slots)),
                )
                try:
                    work(session, run)
                finally:
                    run.history = session.records.history
        except Unknown as error:
            [run.unreachable] = unreachable(run.name, str(error), fix_for(error)).findings
        except DeployError as error:
            record(Event.masked("stopped", str(error)))
        except Exception as error:  # One host must not cost the report on the others.
            record(Event.masked("stopped", reason_for(error)))
        return run


def _audit(session: Session, run: HostRun) -> None:
    report = session.gate.report(session.snapshots.caught_up())
    run.findings, run.basis = (*report.findings, *session.trial_findings), report.basis
