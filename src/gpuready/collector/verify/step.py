"""The verification as a step of the collector. It comes last, so no other evidence shows it."""

import contextlib
import ctypes
import fcntl
import os
import re
import signal
import threading
import time
from collections import Counter
from typing import Any, Dict, Iterator

from .. import kernel_log
from ..cuda_start import library_folder
from ..gatherer import Gatherer
from ..redact import redact_data
from . import IMAGE_NAME, PROBE, SMOKE_PROBE, availability
from .containers import Containers
from .gpu_tests import GpuTests

_PR_SET_PDEATHSIG = 1
_EXCLUSIVE = "its compute mode is exclusive, so a job that arrived would fail to start"


def run(gatherer: Gatherer) -> None:
    image, options = gatherer.request.get("smoke_image"), gatherer.request.get("verify")
    with _stop_on_signals() as stop:
        if image and re.fullmatch(IMAGE_NAME, image):
            _smoke_test(gatherer, image, stop)
        if options is not None:
            try:
                with _alone(gatherer):
                    gatherer.probes[PROBE] = {
                        "status": "ok",
                        "data": _verify(gatherer, options, stop),
                    }
            except Exception as error:
                gatherer.probes[PROBE] = {"status": "failed", "error": str(error)}
            gatherer.probes[PROBE] = redact_data(gatherer.probes[PROBE])


def _smoke_test(gatherer: Gatherer, image: str, stop: threading.Event) -> None:
    gatherer.probes[SMOKE_PROBE] = {"status": "ok", "data": {"image": image}}
    # The toolkit would load a module that is not loaded, and hang on a GPU that hangs.
    gpus = availability.survey(gatherer).gpus
    if gpus:
        Containers(gatherer, stop).smoke_test(image, gpus)


def _verify(gatherer: Gatherer, options: Dict[str, Any], stop: threading.Event) -> Dict[str, Any]:
    started, duration = time.monotonic(), options.get("duration", 0)
    gpus, in_service = availability.survey(gatherer)
    if options.get("full") or duration:
        in_service = ""
    if in_service:
        gpus = [
            gpu._replace(left_alone=gpu.left_alone or _EXCLUSIVE) if gpu.is_exclusive else gpu
            for gpu in gpus
        ]
    free = [gpu for gpu in gpus if not gpu.left_alone]
    tests = GpuTests(
        library_folder(gatherer), bool(in_service), duration, gatherer.time_limit, stop
    )
    records = {gpu.uuid: record for gpu, record in zip(free, tests.each_gpu(free))}
    # A GPU that hung would hang what follows too, and one that a job has taken is the job's.
    free = [gpu for gpu in free if "ending" not in records[gpu.uuid]]
    # A process that is stuck in the driver may hold the lock that every GPU needs.
    is_stuck = any("stuck_pid" in record for record in records.values())
    peers = None if is_stuck else tests.between(free)
    gatherer.finish_phase()
    if not stop.is_set():
        is_stuck = is_stuck or "stuck_pid" in (peers or {})
        Containers(gatherer, stop).verify([] if is_stuck else free)
    return {
        "gpus": [dict(gpu._asdict(), **records.get(gpu.uuid, {})) for gpu in gpus],
        "peers": peers,
        "in_service": in_service,
        "duration": duration,
        "new_xids": _new_xids(gatherer),
        "seconds": round(time.monotonic() - started, 2),
    }


def _new_xids(gatherer: Gatherer) -> Any:
    """None where the kernel's log cannot be read."""
    before = gatherer.probes.get("kernel-log", {}).get("data")
    if before is None:
        return None
    after = kernel_log.read(gatherer.deadline)
    new = Counter(after["lines"]) - Counter(before["lines"])
    return [line for line in new if "Xid" in line or "fallen off" in line]


@contextlib.contextmanager
def _alone(gatherer: Gatherer) -> Iterator[None]:
    """Two runs at once would each find the GPUs free, and then slow. The lock needs no file."""
    folder = os.open(gatherer.tree.local_path("/run"), os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RuntimeError("another verification is running on this host") from None
        yield
    finally:
        os.close(folder)


@contextlib.contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    """Ctrl-C, or the end of the process that waits for the answer, leaves time to clean up."""
    stop = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    earlier = [signal.signal(number, lambda *_: stop.set()) for number in numbers]
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    try:
        yield stop
    finally:
        prctl(_PR_SET_PDEATHSIG, 0)
        for number, handler in zip(numbers, earlier):
            signal.signal(number, handler)
