"""Reads logs without recording them in the snapshot."""

import contextlib
import os
import re
from typing import Any, Dict, List

from .gatherer import Gatherer

Excerpt = Dict[str, Any]
"""The `matches` in one log, with `where` it is."""

_KERNELS_COMPILER = re.compile(r"The kernel was built by: +\S*?(gcc-\d+)")
_LOG_BYTES, _TAIL_BYTES = 4 * 1024 * 1024, 64 * 1024


def paths(gatherer: Gatherer, *patterns: str) -> List[str]:
    """Unrecorded: a host can have thousands, and the journal has what root alone may list."""
    return [path for each in patterns for path in gatherer.tree.expand(each, lambda *_: None)]


def tail(gatherer: Gatherer, path: str) -> str:
    with contextlib.suppress(PermissionError):
        return text(gatherer, path, _TAIL_BYTES, from_end=True)
    return ""


def modified(gatherer: Gatherer, path: str) -> float:
    """Zero for a log that has gone since it was read."""
    with contextlib.suppress(FileNotFoundError):
        return os.stat(gatherer.tree.local_path(path)).st_mtime
    return 0


def text(gatherer: Gatherer, path: str, limit: int = _LOG_BYTES, from_end: bool = False) -> str:
    """Empty if there is no regular file: a log may go while it is read."""
    local = gatherer.tree.local_path(path)
    if not os.path.isfile(local):
        return ""
    with open(local, "rb") as file:
        if from_end:
            file.seek(max(os.fstat(file.fileno()).st_size - limit, 0))
        return file.read(limit).decode("utf-8", "replace")


def unescaped(log: str) -> str:
    """Each program that passes an error on quotes it once more."""
    return re.sub(r"\\+[nt]", " ", re.sub(r'\\+"', '"', log))


def kernels_compiler(build_log: str) -> str:
    compiler = _KERNELS_COMPILER.search(build_log)
    return compiler.group(1) if compiler else "gcc"
