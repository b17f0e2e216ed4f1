"""Where a report goes: stdout, another open descriptor, a device or pipe, or a file."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from gpuready.errors import InputError
from gpuready.text.whole_file import write_whole

STDOUT, STDERR = 1, 2
_STREAMS = {"-": STDOUT, "/dev/stdout": STDOUT, "/dev/stderr": STDERR}

Destination = Path | int
"""A number is a descriptor that the shell opened, which must not be opened again or replaced."""


def destination(file: str) -> Destination:
    """Raises InputError if it cannot be written."""
    path = Path(os.path.expanduser(file))
    if (descriptor := _descriptor(path)) is not None:
        return descriptor
    if not file or os.path.isdir(path):
        raise InputError(f"--format: '{file}' is not a file name")
    folder = Path(os.path.realpath(path)).parent
    if not (_is_device(path) or folder.is_dir()):
        raise InputError(f"--format: no such folder: {path.parent}")
    needed = ([path] if path.exists() else []) + ([] if _is_device(path) else [folder])
    if not all(os.access(each, os.W_OK) for each in needed):
        raise InputError(f"--format: cannot write {path}")
    return path


def write_to(place: Destination, pieces: Iterable[str]) -> None:
    if isinstance(place, int) or _is_device(place):
        with open(place, "w", encoding="utf-8", closefd=not isinstance(place, int)) as stream:
            stream.writelines(pieces)
    else:
        mode = stat.S_IMODE(place.stat().st_mode) if place.exists() else None
        write_whole(place.resolve(), pieces, mode)


def _is_device(path: Path) -> bool:
    return os.path.exists(path) and not path.is_file()


def _descriptor(path: Path) -> int | None:
    if str(path) in _STREAMS:
        return _STREAMS[str(path)]
    if numbered := re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", str(path)):
        if not os.path.exists(path):
            raise InputError(f"--format: {path} is not open")
        return int(numbered[1])
    for descriptor in (STDOUT, STDERR):
        with contextlib.suppress(OSError):
            if path.is_file() and os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None
