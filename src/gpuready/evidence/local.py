"""A snapshot of this machine."""

import subprocess
import sys

from gpuready.evidence.framing import snapshot_in
from gpuready.evidence.request import Request, as_sent
from gpuready.evidence.snapshot import Snapshot

_CHILD = "import json, sys; from gpuready.collector.main import main; main(json.load(sys.stdin))"


def snapshot_here(request: Request) -> Snapshot:
    """In another process, since a thread stuck in the driver would keep this one from exiting."""
    ended = subprocess.run(
        [sys.executable, "-P", "-c", _CHILD],
        input=as_sent(request).encode(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    return snapshot_in(ended.stdout.decode(errors="replace"))
