"""One run's dealings with one host."""

import functools
import logging
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from pyinfra import context, logger
from pyinfra.api import Host
from pyinfra.api.exceptions import DeployError

from gpuready.audit import audit
from gpuready.checks import builtin_checks
from gpuready.collector.redact import redact
from gpuready.collector.topics.units import UNITS
from gpuready.errors import InputError
from gpuready.findings import Finding, Outcome
from gpuready.operations.agenda import Agenda
from gpuready.operations.endings import Stop
from gpuready.operations.lock import LEASE_SECONDS, Lock
from gpuready.policy.document import Policy
from gpuready.policy.host import HostPolicy
from gpuready.remote.evidence import take_snapshot
from gpuready.remote.shell import last_words, run_script
from gpuready.runs.history import History, Kind, Record, new_run_id
from gpuready.runs.outcome import Event
from gpuready.snapshot import Snapshot

__all__ = ["BOOT_ID", "Consent", "Session", "Stop", "current_policy"]

BOOT_ID = "/proc/sys/kernel/random/boot_id"
MAX_FILE_BYTES = 4 * 1024 * 1024
# A snapshot this young is as good as another, which would itself take seconds.
RECENT_SECONDS = 5
_KEY = "gpuready_session"
_load_policy = functools.cache(Policy)
# Under stock pyinfra, one process is one rollout.
_THIS_ROLLOUT = new_run_id()


@dataclass(frozen=True)
class Consent:
    """The disruptions that the operator allows. In host data each is prefixed with `gpuready_`."""

    reboot: bool = False
    restart: bool = False
    allow_gpu_loss: bool = False

    @classmethod
    def from_data(cls, lookup: Callable[[str], object]) -> "Consent":
        given = {}
        for field in fields(cls):
            value = lookup(f"gpuready_{field.name}")
            try:
                # Inventories often hold text, and the text "false" must not allow a reboot.
                given[field.name] = TypeAdapter(bool).validate_python(value or False)
            except ValidationError:
                raise InputError(f"gpuready_{field.name}: {value!r} is not true or false") from None
        return cls(**given)


class Session:
    def __init__(
        self,
        host: Host,
        policy: HostPolicy,
        consent: Consent,
        listener: Callable[[Event], None] | None = None,
        time_limit: int = 30,
        rollout_id: str = _THIS_ROLLOUT,
    ) -> None:
        self.host = host
        self.policy = policy
        self.consent = consent
        self.rollout_id = rollout_id
        self.run_id = rollout_id
        """The folder of this run's backups, which is an earlier run's if it finishes that."""
        self.kind: Kind = "apply"
        self.is_whole = False
        """Every deploy is run, so the gate may ask for the whole policy."""
        self.judge: Callable[[Snapshot], tuple[Finding, ...]] = lambda now: (
            audit(now, self.policy, builtin_checks()).findings
        )
        self.lock: Lock | None = None
        self._listener = listener
        self._time_limit = time_limit
        self._snapshot: Snapshot | None = None
        self._asked_at = self._taken = 0.0
        self._is_behind = False
        self._units_asked: set[str] = set()
        self.executing = False
        self._start_over()
        host.connector_data[_KEY] = self

    def _start_over(self) -> None:
        self.agenda = Agenda()
        self.written: set[str] = set()
        """The files that this run has changed or, in a plan, would change."""
        self.history = History()
        self.record: Record | None = None
        self.undoing: list[Record] = []
        self.before_disruption: dict[str, Outcome] | None = None
        self.was_unfinished = self.was_drained = False
        """As an earlier run left the host."""
        self.has_changed = self.has_deferred = self.is_drained = self.is_halted = False
        self._queued: list[str] = []

    @classmethod
    def current(cls) -> "Session":
        """The session of the host that pyinfra is working on, made from its data if need be."""
        host: Host = context.ctx_host.get()
        session = host.connector_data.get(_KEY)
        if isinstance(session, cls):
            return session
        path = host.data.get("gpuready_policy")
        try:
            if not path:
                raise InputError(
                    f"{host.name} has no policy: set gpuready_policy in the inventory,"
                    " or pass --data gpuready_policy=FILE"
                )
            policy = _load_policy(Path(path)).for_host(host.name, host.groups)
            return cls(host, policy, Consent.from_data(host.data.get))
        except InputError as error:
            raise DeployError(str(error)) from None

    def begin_step(self) -> None:
        # What pyinfra's preview saw may be old by the time the operator has said yes.
        if self.host.state.is_executing and not self.executing:
            self.executing = True
            self._start_over()
            self.forget_snapshot()

    @property
    def snapshot(self) -> Snapshot:
        """The host since the last change that was not self-contained."""
        if self._snapshot is None or not self.agenda.services.keys() <= self._units_asked:
            self._units_asked = {*UNITS, *self.policy.unit_names, *self.agenda.services}
            request = {"units": sorted(self._units_asked), "time_limit": self._time_limit}
            self._asked_at = time.monotonic()
            self._snapshot = take_snapshot(self.host, request)
            self._taken, self._is_behind = time.monotonic(), False
        return self._snapshot

    def catch_up(self) -> Snapshot:
        """The host since the last change of any kind."""
        if self._is_behind:
            self.forget_snapshot()
        return self.snapshot

    def recent(self) -> Snapshot:
        """For a decision that running work depends on. A plan decides nothing."""
        if self.executing and time.monotonic() - self._taken > RECENT_SECONDS:
            self.forget_snapshot()
        return self.snapshot

    def forget_snapshot(self) -> None:
        self._snapshot = None

    def look_again(self) -> Snapshot:
        self.forget_snapshot()
        return self.snapshot

    def findings(self) -> tuple[Finding, ...]:
        return self.judge(self.catch_up())

    def take_lock(self) -> None:
        self.lock = Lock.take(self.host)
        if self.lock.quiet_seconds <= time.monotonic() - self._asked_at + 1:
            self.forget_snapshot()

    def unlock(self) -> None:
        if self.lock:
            self.lock.release()
            self.lock = None

    def with_next_script(self, script: str) -> None:
        """For bookkeeping that is not worth a round trip."""
        self._queued.append(script)

    def run(
        self,
        script: str,
        *,
        purpose: str,
        timeout: int = 600,
        changes_host: bool = True,
        lease: int = LEASE_SECONDS,
    ) -> str:
        """Runs a script under `set -eu`. `purpose` completes the words "could not"."""
        self._is_behind |= changes_host
        script, self._queued = "\n".join([*self._queued, script]), []
        if self.lock:
            script = self.lock.around(script, lease)
        result = run_script(self.host, script, timeout)
        if result.status:
            raise Stop(f"could not {purpose}: {last_words(result.text)}")
        return result.text

    def read(self, path: str) -> str | None:
        """A file's exact text, secrets included, or None if it is absent."""
        name = shlex.quote(path)
        script = (
            f"[ -e {name} ] || exit 44\n"
            f"[ -f {name} ] || {{ echo it is not a regular file; exit 1; }}\n"
            f"head -c {MAX_FILE_BYTES + 1} {name}"
        )
        result = run_script(self.host, script, 120)
        if result.status == 44:
            return None
        if result.status:
            raise Stop(f"could not read {path}: {last_words(result.text)}")
        if len(result.output) > MAX_FILE_BYTES:
            raise Stop(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return result.output.decode(errors="surrogateescape")

    def may_disrupt(self, work: str | None) -> bool:
        """Whether something that `work` depends on may be restarted."""
        return not work or self.consent.restart

    def defer(self, summary: str) -> None:
        """Reports work that waits for the operator's consent."""
        self.has_deferred = True
        self.tell(Event("deferred", redact(summary)))

    def halt(self, summary: str) -> None:
        """Defers all the steps that are left."""
        self.is_halted = True
        self.defer(summary)

    def tell(self, event: Event) -> None:
        if self._listener:
            self._listener(event)
        else:
            level = {"change": logging.INFO, "stopped": logging.ERROR}.get(
                event.kind, logging.WARNING
            )
            logger.log(level, "%s%s", self.host.print_prefix, event.summary)


def current_policy() -> HostPolicy:
    return Session.current().policy
