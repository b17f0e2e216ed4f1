"""Drains a Slurm node with scontrol. Jobs are waited for, and never cancelled or requeued."""

import os
import re
from collections.abc import Hashable
from dataclasses import dataclass

from gpuready.drain.running import outlast, output_of
from gpuready.drain.scheduler import DrainError, DrainTimedOut, NodeState, UnknownNode
from gpuready.policy.rollout import DrainPolicy, SlurmDrain
from gpuready.text.escaping import some

# One word, so that it also passes through ssh.
REASON = "gpuready-rollout"
QUARANTINE = "gpuready-quarantine:"
# slurmctld appends these to the reason that a node already has.
_SLURMS_NOTES = r"Not responding|ResumeTimeout reached|reboot (?:issued|complete|timed out)"
# It replaces the reason with one of these when it refuses a registration.
_REFUSAL = re.compile(
    r"gres/\S+ (?:count|type|GRES) |Low (?:RealMemory|CPUs|TmpDisk|socket\*core)|CoreSpec differ"
)
_CLOSED = {"DRAIN", "DOWN", "FAIL"}
_RESUMABLE = ("drained-by-us", "rejected")
_BUSY = {"ALLOCATED", "MIXED", "COMPLETING"}
# A suspended job keeps its GPU memory, though its node shows as idle.
_HOLDING = "RUNNING,SUSPENDED,STOPPED,COMPLETING,CONFIGURING"
_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d"


@dataclass(frozen=True)
class _Node:
    flags: frozenset[str]
    reason: str
    reason_time: str
    boot_time: str

    @property
    def state(self) -> NodeState:
        if not self.flags & _CLOSED:
            return "in-service"
        if "INVALID_REG" in self.flags or _REFUSAL.match(self.reason):
            return "rejected"
        is_ours = re.fullmatch(rf"{REASON}(?: : (?:{_SLURMS_NOTES}))*", self.reason)
        return "drained-by-us" if is_ours else "drained-by-others"

    @property
    def is_quarantined(self) -> bool:
        return self.state == "drained-by-others" and self.reason.startswith(QUARANTINE)

    @property
    def fault(self) -> str | None:
        """Why it could run no job, even if it were in service."""
        if "INVALID_REG" in self.flags:
            return f"has an invalid registration ({self.reason})"
        return "is not responding" if self.flags & {"NOT_RESPONDING", "UNKNOWN"} else None


@dataclass(frozen=True)
class Slurm:
    policy: DrainPolicy
    settings: SlurmDrain
    node: str

    @property
    def cluster(self) -> Hashable:
        return ("slurm", *self.settings.prefix)

    def state(self) -> NodeState:
        return self._show().state

    def drain(self) -> None:
        node = self._show()
        if node.state == "in-service":
            self._close(REASON)
        elif not node.flags & {"DRAIN", "FAIL"}:
            # ReturnToService can bring a node that is only down back in the middle of the change.
            self._close(node.reason or "down")
        if left := outlast(self._work, self.policy.timeout):
            raise DrainTimedOut(f"{self.node} still runs {left} after {self.policy.timeout} s")
        if self.state() == "in-service":
            raise DrainError(f"someone returned {self.node} to service while it was draining")

    def resume(self, *, rebooted: bool = False) -> None:
        if self.state() not in _RESUMABLE:
            return
        seconds = self.policy.resume_timeout
        if why := outlast(lambda: self._unfit(rebooted), seconds):
            raise DrainError(f"{self.node} {why} after {seconds} s")
        if self.state() in _RESUMABLE:
            self._open(REASON)

    def quarantined(self) -> dict[str, str]:
        listing = self._ask("scontrol", "--all", "show", "nodes")
        nodes = {
            name: _parse(text)
            for name, text in re.findall(r"(?m)^NodeName=(\S+).*((?:\n .*)*)", listing)
        }
        return {
            name: node.reason.removeprefix(QUARANTINE).lstrip(" _")
            for name, node in nodes.items()
            if node.is_quarantined
        }

    def quarantine(self, reason: str) -> bool:
        if self.state() != "in-service":
            return False
        # A host's words must not pass for a field of scontrol's output.
        self._close(" ".join([QUARANTINE, *re.findall(r"[\w.,:/%()-]+", reason)]))
        return True

    def release(self) -> None:
        node = self._show()
        if not node.is_quarantined:
            raise DrainError(f"someone else has taken {self.node} over: {node.reason}")
        if node.fault:
            raise DrainError(f"{self.node} {node.fault}")
        self._open(node.reason)

    def _close(self, reason: str) -> None:
        # A prefix may be ssh, which hands its words to a shell.
        words = re.sub(r"[^\w.:-]", "_", reason) if self.settings.prefix else reason
        self._update("State=DRAIN", f"Reason={words}")

    def _open(self, reason: str) -> None:
        """If the node then does not answer, it is closed again with this reason."""
        seconds = self.policy.resume_timeout
        # slurmctld now asks the node to register again, and may still refuse it.
        self._update("State=RESUME")
        fault = outlast(lambda: self._show().fault, seconds)
        node = self._show()
        if node.state != "in-service":
            raise DrainError(f"{self.node} left service as soon as it was resumed: {node.reason}")
        if fault:
            self._close(reason)
            raise DrainError(f"{self.node} {fault} {seconds} s after it was resumed")
        if node.reason:
            # Without accounting, Slurm keeps it, and its own next drain would pass for ours.
            self._update("Reason=none")

    def _work(self) -> str | None:
        options = ["--noheader", "--all", f"--nodelist={self.node}", f"--states={_HOLDING}"]
        if jobs := self._ask("squeue", *options, "--format=%i").split():
            return some([f"job {job}" for job in jobs])
        return "jobs that squeue does not show" if self._show().flags & _BUSY else None

    def _unfit(self, rebooted: bool) -> str | None:
        node = self._show()
        # Resumed before slurmd registers, it would go down as "unexpectedly rebooted". A reason
        # that slurmctld has touched has a later time, and then only a registration clears a fault.
        is_stale = rebooted and node.reason == REASON and node.boot_time < node.reason_time
        return node.fault or ("has not registered since its reboot" if is_stale else None)

    def _show(self) -> _Node:
        try:
            text = self._ask("scontrol", "show", "node", self.node)
        except DrainError as error:
            if f"Node {self.node} not found" in str(error):
                raise UnknownNode(error) from None
            raise
        # ALL and the name of a node set stand for many nodes.
        if re.findall(r"^NodeName=(\S+)", text, re.MULTILINE) != [self.node]:
            raise DrainError(f"scontrol does not show {self.node} as one node")
        return _parse(text)

    def _update(self, *settings: str) -> None:
        self._ask("scontrol", "update", f"NodeName={self.node}", *settings)

    def _ask(self, *words: str) -> str:
        # An operator's own settings would hide jobs, or change how times are printed.
        env = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
        env |= {"SLURM_TIME_FORMAT": "standard", "TZ": "UTC"}
        return output_of(f"{words[0]} for {self.node}", [*self.settings.prefix, *words], env)


def _parse(text: str) -> _Node:
    state = re.search(r"^\s+State=(\S+)", text, re.MULTILINE)
    if not state:
        raise DrainError("scontrol shows a node without its state")
    flags = set(re.findall(r"[A-Z_]+", state[1]))
    if "*" in state[1]:  # Before Slurm 21.08.
        flags.add("NOT_RESPONDING")
    reason = re.search(r"^\s+Reason=(.*?)(?: \[\S+@([^]]+)\])?$", text, re.MULTILINE)
    booted = re.search(rf"\bBootTime=({_TIME})", text)
    return _Node(
        frozenset(flags),
        reason[1] if reason else "",
        (reason[2] or "") if reason else "",
        booted[1] if booted else "",
    )
