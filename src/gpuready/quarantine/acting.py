"""Carries decisions out. Each host is examined again first, since the plan may be old by now."""

import fcntl
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from gpuready.drain import DrainError, DrainTimedOut, Scheduler
from gpuready.errors import Unknown
from gpuready.quarantine import decisions
from gpuready.quarantine.decisions import Decision
from gpuready.quarantine.diagnosis import Diagnosis
from gpuready.runner.endings import Stop
from gpuready.text.state_folder import state_folder


@dataclass(frozen=True)
class Quarantine:
    schedulers: Mapping[str, Scheduler]
    """By host."""
    most: int
    examine: Callable[[str], Diagnosis]
    verify: Callable[[str], Diagnosis]
    locked: Callable[[str], AbstractContextManager[object]]
    """Holds a host's lock, as a rollout does."""

    def held(self) -> tuple[dict[str, str], int]:
        """The reasons of these hosts, and how many nodes their clusters have in quarantine."""
        clusters = {each.cluster: each for each in self.schedulers.values()}
        listed = {cluster: each.quarantined() for cluster, each in clusters.items()}
        reasons = {
            name: listed[each.cluster][each.node]
            for name, each in self.schedulers.items()
            if each.node in listed[each.cluster]
        }
        return reasons, sum(map(len, listed.values()))

    def carry_out(self, plan: Mapping[str, Decision]) -> Iterator[tuple[str, Decision]]:
        """Returns come first, since they make room."""
        with _one_run_at_a_time():
            for action, act in (("return", self._return), ("take", self._take)):
                for name in (name for name in plan if plan[name].action == action):
                    try:
                        yield name, act(name, plan[name])
                    except DrainError as error:
                        yield name, Decision("error", f"could not {action} it: {error}")

    def evict(self, name: str, decision: Decision) -> Decision:
        try:
            self.schedulers[name].drain()
        except DrainTimedOut as error:
            return Decision(decision.action, f"{decision.why}; {error}")
        except DrainError as error:
            return Decision("error", f"it is in quarantine, and could not be emptied: {error}")
        return decision

    def _return(self, name: str, planned: Decision) -> Decision:
        # A rollout that found the node drained must not have it returned in the middle.
        try:
            with self.locked(name):
                if kept := decisions.unless_sound(self.verify(name)):
                    return kept
                self.schedulers[name].release()
        except (Stop, Unknown) as error:
            return Decision("keep", str(error))
        return planned

    def _take(self, name: str, planned: Decision) -> Decision:
        scheduler, check, now = (
            self.schedulers[name],
            decisions.check_in(planned.why),
            self.examine(name),
        )
        fault = next((each for each in now.faults if each.id == check), None)
        if fault is None:
            return Decision("leave", f"a second audit did not find that it fails {check}")
        decision = decisions.for_failing(scheduler, now, fault)
        if decision.action != "take":
            return decision
        if self.held()[1] >= self.most:
            return decisions.over_the_limit(check, self.most)
        if not scheduler.quarantine(decision.why):
            return Decision("leave", "it is out of service already")
        # A run on another controller may have taken the last place at the same moment.
        if self.held()[1] > self.most:
            scheduler.release()
            return decisions.over_the_limit(check, self.most)
        return decision


@contextmanager
def _one_run_at_a_time() -> Iterator[None]:
    state_folder().mkdir(parents=True, exist_ok=True)
    with (state_folder() / "quarantine.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
