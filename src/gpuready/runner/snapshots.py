"""The latest snapshot of a host, and when it is worth taking another."""

import posixpath
import time
from collections.abc import Callable, Collection

from gpuready.collector.topics import cgroups, mig, mps, usage
from gpuready.collector.topics.units import UNITS
from gpuready.evidence.snapshot import Snapshot

# A snapshot this young is as good as another, which would itself take seconds.
RECENT_SECONDS = 5
# Asked for from the start, since a service that a snapshot lacks costs another.
OWN_UNITS = (
    *cgroups.CDI_UNITS,
    cgroups.LINKS_SERVICE,
    mig.MIG_SERVICE,
    mps.MPS_SERVICE,
    mps.CAPS_SERVICE,
    usage.TIMER,
)


class Snapshots:
    def __init__(
        self, take: Callable[[list[str]], Snapshot], units: Callable[[], Collection[str]]
    ) -> None:
        """`take` is given the units to describe. `units` names those that the run now needs."""
        self._take, self._units = take, units
        self._snapshot: Snapshot | None = None
        self._units_asked: set[str] = set()
        self._asked_at = self._taken_at = 0.0
        self._is_behind = False

    @property
    def current(self) -> Snapshot:
        """The host since the last change that was not self-contained."""
        needed = {*UNITS, *OWN_UNITS, *self._units()}
        if self._snapshot is None or not needed <= self._units_asked:
            self._units_asked, self._asked_at = needed, time.monotonic()
            self._snapshot = self._take(sorted(needed))
            # The collector describes these unasked.
            installed = self._snapshot.seen("/etc/systemd/system/gpuready-*")
            self._units_asked |= set(map(posixpath.basename, installed))
            self._taken_at, self._is_behind = time.monotonic(), False
        return self._snapshot

    def caught_up(self) -> Snapshot:
        """The host since the last change of any kind."""
        return self.new() if self._is_behind else self.current

    def recent(self) -> Snapshot:
        return self.new() if time.monotonic() - self._taken_at > RECENT_SECONDS else self.current

    def new(self) -> Snapshot:
        self.forget()
        return self.current

    def fall_behind(self) -> None:
        self._is_behind = True

    def forget(self) -> None:
        self._snapshot = None

    def forget_if_older_than(self, seconds: float) -> None:
        if time.monotonic() - self._asked_at >= seconds:
            self.forget()
