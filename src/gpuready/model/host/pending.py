"""The notes that a deploy leaves on a host before it changes a service's file.

One file per unit in PENDING_FOLDER. Its first line is the unit's invocation id at the time, and
each further line is `ACTION SHA256 BACKUP PATH`. A restart by anyone, or a reboot, settles it.
"""

import posixpath
from typing import NamedTuple

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.host.units import live_unit

PENDING_FOLDER = "/run/gpuready/pending"
DAEMON_RELOAD = "daemon-reload"
"""The note, beside the units', that systemd has yet to read a changed unit file."""


class PendingChange(NamedTuple):
    action: str
    """`reload` or `restart`."""
    path: str


def noted_units(host: Snapshot) -> list[str]:
    names = (posixpath.basename(path) for path in host.glob(f"{PENDING_FOLDER}/*"))
    return [name for name in names if name.endswith(".service")]


def pending_changes(host: Snapshot, unit: str) -> list[PendingChange]:
    """The changed files that the running service has not read."""
    invocation, *lines = (host.text(f"{PENDING_FOLDER}/{unit}") or "").split("\n")
    records = [fields for line in lines if len(fields := line.split(" ", 3)) == 4]
    live = live_unit(host, unit) if records else None
    if live is None or not live.is_active or live["InvocationID"] != invocation:
        return []
    return [PendingChange(action, path) for action, _, _, path in records]
