"""One run at a time changes a host.

The lock is a lease, in a file that outlives a reboot. Each script renews it, and does not run if
another run has had it since. So a lease may lapse under a slow run without two runs mixing.
"""

import getpass
import os
import posixpath
import re
import shlex
import socket
from dataclasses import dataclass
from datetime import UTC, datetime

from pyinfra.api import Host

from gpuready.errors import Unknown
from gpuready.evidence.framing import last_words
from gpuready.remote.shell import run_script
from gpuready.runner.endings import Stop
from gpuready.runner.process_marker import ProcessMarker, died_here
from gpuready.templates import render

LOCK_FILE = "/var/lib/gpuready/lock"
LEASE_SECONDS = 600
LONGEST_LEASE_SECONDS = 3600
# A dead run's package install goes on without it.
_ORPHAN_SECONDS = 3600


def operator() -> str:
    return f"{getpass.getuser()}@{socket.gethostname()}"


def other_run(lock_text: str | None) -> str | None:
    """The run that has not given the lock up. Only taking the lock tells whether it is alive."""
    holder = (lock_text or "").strip()
    return None if holder in ("", "free") else _described(holder)


def _described(holder: str) -> str:
    return last_words(holder.partition(" ")[2].rpartition(", ")[0] or "starting now")


_THIS_PROCESS = ProcessMarker()


@dataclass(frozen=True)
class Lock:
    host: Host
    holder: str
    quiet_seconds: int
    """How long no run had been at work on the host when the lock was taken."""

    @classmethod
    def take(cls, host: Host) -> "Lock":
        when = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"
        who = f"{_THIS_PROCESS.token} {operator()}, pid {os.getpid()}"
        holder = f"{who}, since {when}, {os.urandom(2).hex()}"
        _THIS_PROCESS.join()
        try:
            taken, left, before = _try_lock(host, holder, dead="free")
            if not taken and died_here(token := before.partition(" ")[0]):
                taken, left, before = _try_lock(host, holder, dead=token)
            if not taken:
                raise Stop(
                    f"another run is changing this host ({_described(before)}). If that run is"
                    f" dead, its lock lapses in {-(-(left or LEASE_SECONDS) // 60)} minutes"
                )
        except Stop:
            _THIS_PROCESS.leave()
            raise
        return cls(host, holder, -left if before == "free" else 0)

    def around(self, script: str, lease: int = LEASE_SECONDS) -> str:
        """`lease` is how long the host stays ours after the script."""
        return render(
            "scripts/under-lock.sh",
            path=LOCK_FILE,
            folder=posixpath.dirname(LOCK_FILE),
            holder=self.holder,
            lease=lease,
            script=script,
        )

    def release(self) -> None:
        """A host that cannot be reached keeps the lease, which lapses."""
        path = shlex.quote(LOCK_FILE)
        script = (
            f"exec 9<{shlex.quote(posixpath.dirname(LOCK_FILE))}\nflock -w 10 9\n"
            f'[ "$(cat {path})" != {shlex.quote(self.holder)} ] || echo free >{path}'
        )
        try:
            if not run_script(self.host, script, 30).status:
                _THIS_PROCESS.leave()
        except Unknown:
            pass


def _try_lock(host: Host, holder: str, dead: str) -> tuple[bool, int, str]:
    """Whether it was taken, the seconds that were left of the earlier lease, and its holder."""
    script = render(
        "scripts/take-lock.sh",
        path=LOCK_FILE,
        holder=holder,
        dead=dead,
        wait=30 if dead == "free" else _ORPHAN_SECONDS,
        lease=LEASE_SECONDS,
        longest=LONGEST_LEASE_SECONDS,
    )
    said = run_script(host, script, _ORPHAN_SECONDS + 60).text
    answer = re.search(r"(?m)^(taken|held) (-?\d+) (.*)", said)
    if not answer:
        raise Stop(f"could not take the lock, {LOCK_FILE}: {last_words(said)}")
    return answer[1] == "taken", int(answer[2]), answer[3]
