"""A sparse tree that does not show a file proves neither its absence nor its presence."""

import posixpath
from collections.abc import Iterable

from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, passed, skipped
from gpuready.model.absence import is_whole, lacks_path, shows
from gpuready.text.escaping import some


def passed_if_shown(host: Snapshot, names: Iterable[str], message: str) -> Verdict:
    """For a check that fails by `lacks_path` or `lacks_program`. Empty names are left out."""
    unseen = [] if is_whole(host) else [name for name in names if name and not shows(host, name)]
    return skipped(f"the tree does not show {some(unseen)}") if unseen else passed(message)


def is_known_missing(host: Snapshot, path: object) -> bool:
    """For a path that a setting names. False where the collector did not look for it."""
    is_path = isinstance(path, str) and posixpath.normpath(path) in host.searched
    return is_path and lacks_path(host, str(path))
