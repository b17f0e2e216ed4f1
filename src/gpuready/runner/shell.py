"""Runs a run's scripts on its host, each only while the lock is still the run's."""

from pyinfra.api import Host

from gpuready.remote.shell import run_script
from gpuready.runner.endings import ScriptFailed
from gpuready.runner.lock import LEASE_SECONDS, Lock


class Shell:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.lock: Lock | None = None
        self._queued: list[str] = []

    def take_lock(self) -> Lock:
        self.lock = Lock.take(self._host)
        return self.lock

    def unlock(self) -> None:
        self._queued.clear()
        if self.lock:
            self.lock.release()
            self.lock = None

    def with_next_script(self, script: str) -> None:
        self._queued.append(script)

    def run(
        self, script: str, *, purpose: str, timeout: int = 600, lease: int = LEASE_SECONDS
    ) -> str:
        script, self._queued = "\n".join([*self._queued, script]), []
        if self.lock:
            script = self.lock.around(script, lease)
        result = run_script(self._host, script, timeout)
        if result.status:
            raise ScriptFailed(purpose, result.text)
        return result.text

    def renew_lock(self, timeout: int = 600) -> None:
        """Also runs whatever waits for the next script."""
        self.run(":", purpose="renew the lock", timeout=timeout)
