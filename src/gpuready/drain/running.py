"""Runs a scheduler's programs and waits for it, while other hosts' greenlets go on."""

import contextlib
import os
import re
import signal
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import gevent
from gevent import subprocess

from gpuready.collector.redact import redact
from gpuready.drain.scheduler import DrainError

ANSWER_SECONDS = 120
_LONGEST_PAUSE = 15.0
# A control plane that fails over must not end a wait of hours.
_FAILURES_BORNE = 5


@dataclass(frozen=True)
class Ended:
    status: int | None
    """None if it was stopped at the time limit."""
    out: str
    err: str

    @property
    def last_words(self) -> str:
        lines = redact((self.err.strip() or self.out.strip())[-20_000:]).splitlines()
        # kubectl logs each retry before it says what went wrong.
        lines = [line for line in lines if not re.match(r"[EWI]\d{4} \d", line)] or lines
        return "; ".join(dict.fromkeys(filter(None, map(str.strip, lines[-3:]))))[-600:]


def run(argv: Sequence[str], seconds: float, env: Mapping[str, str] | None = None) -> Ended:
    # Files, because a pipe stays open as long as any daemon that the command leaves behind.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            raise DrainError(f"cannot run {argv[0]} on the controller: {error.strerror}") from None
        status = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = process.wait(timeout=seconds)
        finally:
            if status is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        out.seek(0)
        err.seek(0)
        return Ended(status, *(file.read().decode(errors="replace") for file in (out, err)))


def output_of(what: str, argv: Sequence[str], env: Mapping[str, str] | None = None) -> str:
    ended = run(argv, ANSWER_SECONDS, env)
    if ended.status != 0:
        raise failure(what, ended)
    return ended.out


def failure(what: str, ended: Ended) -> DrainError:
    how = "did not end in time" if ended.status is None else f"failed with status {ended.status}"
    return DrainError(f"{what} {how}" + (f": {ended.last_words}" if ended.last_words else ""))


def outlast(obstacle: Callable[[], str | None], seconds: float) -> str | None:
    """Asks until nothing is in the way. Returns what still is when the time is up."""
    deadline = time.monotonic() + seconds
    pause, failures = 0.5, 0
    while True:
        try:
            found = obstacle()
            if not found or time.monotonic() >= deadline:
                return found or None
            failures = 0
        except DrainError:
            failures += 1
            if failures > _FAILURES_BORNE or time.monotonic() >= deadline:
                raise
        gevent.sleep(max(0, min(pause, deadline - time.monotonic())))
        pause = min(pause * 2, _LONGEST_PAUSE)
