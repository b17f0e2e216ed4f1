"""A snapshot as a site's own checks see it."""

from typing import Any

from gpuready.collector.topics.site import COMMAND_PREFIX
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot


def as_sites_see_it(host: Snapshot) -> Snapshot:
    """What they asked for takes the place of what gpuready gathers under the same name."""
    files = {
        path: entry.model_copy(update={"text": entry.whole, "reduced": False})
        for path, entry in host.files.items()
        if entry.whole is not None
    }
    commands = {
        name.removeprefix(COMMAND_PREFIX): command
        for name, command in host.commands.items()
        if name.startswith(COMMAND_PREFIX)
    }
    own: dict[str, Any] = {"files": host.files | files, "commands": host.commands | commands}
    return Snapshot.model_construct(**dict(host) | own)


def require_whole(host: Snapshot, patterns: tuple[str, ...]) -> None:
    """A snapshot that was taken without a site's check may hold only part of its files."""
    for path in (path for pattern in patterns for path in host.seen(pattern)):
        if host.files[path].reduced:
            raise Unknown(f"{path} was gathered only in part; take the snapshot with this check")
