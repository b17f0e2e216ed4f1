"""Takes one snapshot."""

import base64
import json
import os
import select
import signal
import sys
import time
import zlib
from typing import Any, Dict

from . import confinement, cuda_start, digests, exposure, sampling
from .gatherer import Gatherer
from .redact import redact
from .topics import (
    boot,
    boot_units,
    cgroups,
    cluster,
    cri,
    driver,
    driver_needs,
    engines,
    hardware,
    health,
    host_settings,
    job_containers,
    logs,
    mig,
    mps,
    site,
    slurm,
    system,
    units,
    usage,
)
from .tree import Tree

SNAPSHOT_FORMAT = 1
BEGIN, END = "GPUREADY-SNAPSHOT-BEGIN:", ":GPUREADY-SNAPSHOT-END"
MORE, FAILED = "GPUREADY-MORE:", "GPUREADY-FAILED:"
# srun breaks a line of over 1,024 bytes, and may put a label or another's output in the gap.
_LINE = 900
_HEARTBEAT_MILLISECONDS = 60_000
TOPICS = (
    system,
    boot,
    driver,
    driver_needs,
    job_containers,
    logs,
    units,
    boot_units,
    engines,
    cri,
    cgroups,
    cluster,
    slurm,
    host_settings,
    health,
    hardware,
    mig,
    mps,
    usage,
    site,
)


def collect(request: Dict[str, Any], root: str = "/", live: bool = True) -> Dict[str, Any]:
    """The request may hold `time_limit` (seconds) and `units` (more systemd units to gather)."""
    gatherer = Gatherer(Tree(root), live, request)
    for topic in TOPICS:
        gatherer.background(topic.files, gatherer)
    if live:
        gatherer.background(exposure.spare_containers, gatherer)
    # All files come first: nvidia-smi creates missing device nodes, which would hide the fault.
    gatherer.finish_phase()
    for follower in (units, engines, cri, cluster, slurm, host_settings):
        gatherer.background(follower.after_files, gatherer)
    if live:
        for topic in TOPICS:
            gatherer.background(topic.live, gatherer)
    gatherer.finish_phase()
    cuda_start.step(gatherer)
    sampling.step(gatherer)
    if live and ("verify" in request or "smoke_image" in request):
        from .verify import step  # Late: it is sent to a host only when it is asked for.

        step.run(gatherer)
    return dict(
        gatherer.evidence(),
        format=SNAPSHOT_FORMAT,
        live=live,
        taken_at=time.time(),
        gpuready=request.get("gpuready"),
        uid=os.geteuid(),
        machine=os.uname().machine if live else None,
    )


def framed(document: Dict[str, Any]) -> str:
    """Marked ASCII lines, which login banners, labels and locales cannot harm."""
    packed = base64.b64encode(zlib.compress(json.dumps(document).encode())).decode()
    pieces = [packed[start : start + _LINE] for start in range(0, len(packed), _LINE)]
    return BEGIN + ("\n" + MORE).join(pieces) + END


def main(request: Dict[str, Any]) -> None:
    """Prints the snapshot. With `whole_host` in the request, never one of a job or a pod.

    A child does the work: a thread stuck in the GPU driver keeps its process from exiting, and
    that process must not be the one holding the SSH session open.
    """
    reader, writer = os.pipe()
    child = os.fork()
    if child:
        os.close(writer)
        _await_answer(reader, child)
        with os.fdopen(reader) as pipe:
            answer = pipe.read() or FAILED + " the collector was killed"
        print("\ngpuready's collector on {}\n{}".format(ascii(os.uname().nodename), answer))
        sys.exit(0 if answer.endswith(END) else 1)
    os.close(reader)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    with os.fdopen(writer, "w") as pipe:
        pipe.write(_answer(request))
    os._exit(0)


def _await_answer(reader: int, child: int) -> None:
    """Ends the work if nobody is left to read its result, as after a lost connection."""
    poller = select.poll()
    poller.register(reader, select.POLLIN)
    poller.register(sys.stdout, 0)
    while True:
        events = dict(poller.poll(_HEARTBEAT_MILLISECONDS))
        if reader in events:
            return
        if events:
            os.kill(child, signal.SIGTERM)
            sys.exit(1)
        print(flush=True)  # A dead connection shows only when something is sent.


def _answer(request: Dict[str, Any]) -> str:
    if "comparison_key" in request:
        digests.take_key_from(lambda: request["comparison_key"])
    try:
        obstacle = request.get("whole_host") and confinement.obstacle()
        if obstacle:
            return "{} the collector cannot see the host: {}".format(FAILED, obstacle)
        return framed(dict(collect(request), name=os.uname().nodename))
    except Exception as error:
        return "{} the collector failed: {}".format(FAILED, redact(ascii(error)))
