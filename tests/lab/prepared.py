"""Guests that take minutes to prepare, saved for many tests to start from."""

import fcntl
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from .guest import Guest, Image


def prepared(name: str, bare: Image, folder: Path, prepare: Callable[[Guest, Path], None]) -> Image:
    """Processes that name one GPUREADY_LAB_KEEP share the result."""
    folder = Path(os.environ.get("GPUREADY_LAB_KEEP") or folder, f"{bare.folder.name}-{name}")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if saved := next(folder.glob("*/saved.qcow2"), None):
            return Image(saved, bare.folder)
        with Guest.start(folder, bare) as guest, tempfile.TemporaryDirectory() as files:
            prepare(guest, Path(files))
            return guest.save()
