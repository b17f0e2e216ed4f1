"""A process that tests GPUs step by step. A call that hangs in the driver costs only that."""

import contextlib
import json
import os
import select
import subprocess
import threading
import time
from typing import Any, Dict, List, Optional

from ..cuda_start import PYTHON, environment
from .gpu import cuda, main, nvml, one_gpu, patterns, peers, problems, solver

# In an order in which each finds the ones that it imports.
_MODULES = (cuda, nvml, patterns, problems, solver, one_gpu, peers, main)
_PROGRAM = """\
import sys
sys.modules["gpu"] = package = type(sys)("gpu")
package.__path__ = []
for name, source in {sources}:
    sys.modules[name] = module = type(sys)(name)
    module.__package__ = "gpu"
    exec(compile(source, name, "exec"), vars(module))
"""
_READ_PROGRAM = "import json, sys; exec(json.loads(sys.stdin.readline()))"
_POLL_SECONDS = 0.1
# The driver frees large allocations and, without persistence mode, stops one GPU after another.
_EXIT_SECONDS = 30


def program(call: str) -> str:
    """The source of the `gpu` package, ending in a call of a function in its `main`."""
    sources = [
        ("gpu." + each.__name__.rpartition(".")[2], each.__loader__.get_source(each.__name__))  # type: ignore[union-attr]
        for each in _MODULES
    ]
    return _PROGRAM.format(sources=ascii(sources)) + "module." + call


def last_reply(said: str) -> Dict[str, Any]:
    for line in reversed(said.split("\n")[:-1]):
        if line.startswith(main.REPLY):
            return dict(json.loads(line[len(main.REPLY) :]))
    return {}


class Worker:
    """Use it within one thread: the process is killed when the thread that started it ends."""

    def __init__(
        self, visible: List[str], arguments: List[Any], deadline: float, stop: threading.Event
    ) -> None:
        self.record: Dict[str, Any] = {}
        self._deadline, self._stop = deadline, stop
        self._process = subprocess.Popen(
            [*PYTHON, _READ_PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            env=dict(environment(), CUDA_VISIBLE_DEVICES=",".join(visible)),
            start_new_session=True,
        )
        self._send(program("serve(*{})".format(ascii(arguments))))

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *error: Any) -> None:
        assert self._process.stdin and self._process.stdout
        self._process.kill()
        self._process.stdin.close()
        self._process.stdout.close()
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.record["stuck_pid"] = self._process.pid

    @property
    def has_ended(self) -> bool:
        return "ending" in self.record

    def step(self, limit: float, name: str, *arguments: Any) -> None:
        """Does nothing once a step has gone wrong. The record's `ending` then says how."""
        if not self.has_ended:
            self._send([name, *arguments])
            ending = self._await_reply(limit)
            if ending:
                self.record["ending"] = dict(ending, step=name)

    def _send(self, message: Any) -> None:
        assert self._process.stdin
        data = json.dumps(message).encode() + b"\n"
        with contextlib.suppress(BrokenPipeError):
            while data:
                data = data[os.write(self._process.stdin.fileno(), data) :]

    def _await_reply(self, limit: float) -> Optional[Dict[str, Any]]:
        assert self._process.stdout
        said, started, poller = "", time.monotonic(), select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        while not self._stop.is_set():
            if poller.poll(_POLL_SECONDS * 1000):
                chunk = os.read(self._process.stdout.fileno(), 65536)
                if not chunk:
                    return self._death(said)
                said = said[-65536:] + chunk.decode("ascii", "replace")
                reply = last_reply(said)
                if reply:
                    self.record = reply
                    return None
            if time.monotonic() - started > limit:
                return {"kind": "hung", "seconds": round(limit)}
            if time.monotonic() > self._deadline:
                break
        return {"kind": "cut-short"}

    def _death(self, said: str) -> Dict[str, Any]:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        last_line = said.strip().rpartition("\n")[2][:300]
        return {"kind": "crashed", "code": self._process.returncode, "error": last_line}
