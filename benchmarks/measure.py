"""Runs a command, and takes the time and memory that it and its children use."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

SAMPLE_SECONDS = 0.5


@dataclass(frozen=True)
class Run:
    wall: float
    cpu: float
    peak_mb: float
    status: int
    stdout: str
    stderr: str


def measure(
    argv: Sequence[object], env: Mapping[str, str] | None = None, limit: float | None = None
) -> Run:
    """Past `limit` seconds, the command is interrupted."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start, ended, samples = time.perf_counter(), threading.Event(), [0]
        process = subprocess.Popen(
            list(map(str, argv)),
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            env={**os.environ, **(env or {})},
        )

        def watch() -> None:
            while not ended.wait(SAMPLE_SECONDS):
                samples.append(_family_kb(process.pid))
                if limit and time.perf_counter() - start > limit:
                    os.killpg(process.pid, signal.SIGINT)

        threading.Thread(target=watch, daemon=True).start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGINT)
            raise
        wall = time.perf_counter() - start
        ended.set()
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        peak_mb = max(*samples, usage.ru_maxrss) * 1024 / 1e6
        cpu = usage.ru_utime + usage.ru_stime
        return Run(wall, cpu, peak_mb, process.returncode, stdout.read(), stderr.read())


def show(label: str, run: Run) -> None:
    figures = f"{run.wall:8.2f} s wall {run.cpu:8.2f} s CPU {run.peak_mb:6.0f} MB"
    print(f"{label:<44}{figures}", flush=True)


def _family_kb(first: int) -> int:
    """Proportional set sizes, so that a page which two processes share counts once."""
    children: dict[str, list[str]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(parent.decode(), []).append(pid)
    total, family = 0, [str(first)]
    for pid in family:
        family += children.get(pid, [])
        with contextlib.suppress(OSError):
            rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
            total += sum(map(int, re.findall(r"(?m)^Pss: +(\d+)", rollup)))
    return total
