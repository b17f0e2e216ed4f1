"""Lets the next run on this controller tell that the one which holds a lock has died."""

import fcntl
import os
import re
import tempfile
from pathlib import Path
from typing import IO


class ProcessMarker:
    """A file that this process keeps locked while it has a host."""

    def __init__(self) -> None:
        self.token = os.urandom(8).hex()
        self._file: IO[bytes] | None = None
        self._hosts = 0

    def join(self) -> None:
        if self._file is None:
            self._file = _marker_path(self.token).open("xb")
            fcntl.flock(self._file, fcntl.LOCK_EX)
        self._hosts += 1

    def leave(self) -> None:
        self._hosts -= 1
        if self._file and not self._hosts:
            _marker_path(self.token).unlink(missing_ok=True)
            self._file.close()
            self._file = None


def _marker_path(token: str) -> Path:
    return Path(tempfile.gettempdir(), f"gpuready-run-{token}")


def died_here(token: str) -> bool:
    if not re.fullmatch(r"[0-9a-f]{16}", token):
        return False
    try:
        with _marker_path(token).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
