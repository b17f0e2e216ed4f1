"""All that a step knows of a run. The lock, the history and the gate are not its business."""

from gpuready.evidence.snapshot import Snapshot
from gpuready.policy.host import HostPolicy
from gpuready.remote.shell import Result, run_script
from gpuready.runner import draining, opening, rebooting
from gpuready.runner.agenda import Agenda
from gpuready.runner.consent import RESTART_ADVICE, Consent
from gpuready.runner.records import backup_folder
from gpuready.runner.session import Session
from gpuready.runs.outcome import Event


class Context:
    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def policy(self) -> HostPolicy:
        return self._session.policy

    @property
    def consent(self) -> Consent:
        return self._session.consent

    @property
    def agenda(self) -> Agenda:
        return self._session.agenda

    @property
    def executing(self) -> bool:
        """False in a plan, where no change that a step yields is made."""
        return self._session.executing

    @property
    def is_shown_as_plan(self) -> bool:
        """Only such a pass is worth a command that learns details."""
        return not (self.executing or self._session.events.is_captured)

    @property
    def written(self) -> set[str]:
        """The files that this run has changed or, in a plan, would change."""
        return self._session.progress.written

    @property
    def snapshot(self) -> Snapshot:
        """The host since the last change that was not self-contained."""
        return self._session.snapshots.current

    def catch_up(self) -> Snapshot:
        """The host since the last change of any kind."""
        return self._session.snapshots.caught_up()

    def recent(self) -> Snapshot:
        """For a decision that running work depends on. A plan decides nothing."""
        return self._session.snapshots.recent() if self.executing else self.snapshot

    def look_again(self) -> Snapshot:
        return self._session.snapshots.new()

    def forget_snapshot(self) -> None:
        self._session.snapshots.forget()

    def read(self, path: str) -> str | None:
        """A file's exact text, secrets included, or None if it is absent."""
        return self._session.files.read(path)

    def query(self, script: str, timeout: int = 60) -> Result:
        """Runs a script that changes nothing, and that may fail."""
        return run_script(self._session.host, script, timeout)

    def run(
        self, script: str, *, purpose: str, timeout: int = 600, changes_host: bool = True
    ) -> str:
        """Runs a script under `set -eu`. `purpose` completes the words "could not"."""
        if changes_host:
            self._session.snapshots.fall_behind()
        return self._session.shell.run(script, purpose=purpose, timeout=timeout)

    def with_next_script(self, script: str) -> None:
        """For bookkeeping that is not worth a round trip."""
        self._session.shell.with_next_script(script)

    def reboot(self) -> None:
        """Returns once the host has finished starting."""
        rebooting.reboot(self._session)

    @property
    def backup_folder(self) -> str:
        """It exists from the run's first change on."""
        record = self._session.progress.record
        return backup_folder(record.id if record else self._session.terms.run_id)

    def remember(self, name: str, text: str) -> None:
        """Keeps a text for `Rollback.remembered`, if the step goes on to yield a change."""
        self._session.progress.to_remember[name] = text

    def may_disrupt(self, work: str | None) -> bool:
        """Whether something that `work` depends on may be restarted."""
        return not work or self.consent.restart

    def allows(self, change: str, work: str | None) -> bool:
        """As `may_disrupt`, and defers the change if not."""
        if not self.may_disrupt(work):
            self.defer(f"not done: {change}, because {work}. {RESTART_ADVICE}")
        return self.may_disrupt(work)

    def make_way(self, change: str) -> None:
        """Drains the host now. A disruptive Change does this by itself."""
        draining.make_way(self._session, change)

    def note(self, summary: str) -> None:
        """Reports and logs a detail of the change that is being made."""
        event = Event.masked("change", summary)
        opening.note(self._session, event.summary)
        self._session.events.tell(event)

    def defer(self, summary: str) -> None:
        """Reports work that waits for the operator's consent."""
        self._session.defer(summary)

    def leave(self, summary: str) -> None:
        """Reports something that the run will not put right."""
        self._session.events.tell(Event.masked("left", summary))
