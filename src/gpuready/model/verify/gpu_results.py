"""What the tests of the GPUs recorded. A field is None where its step did not run."""

import re
import signal
from typing import Literal

from pydantic import ValidationError

from gpuready import vendor
from gpuready.collector.verify import PROBE
from gpuready.errors import Malformed, Unknown
from gpuready.evidence.snapshot import Record, Snapshot, derived

# Of CUDA's errors, these say that the GPU was taken, that the driver cannot compile our kernels,
# or that it does not offer a call here.
_SAYS_NOTHING_OF_THE_GPU = (2, 46, 209, 218, 221, 222, 223, 800, 801)
# From an operator, a scheduler's epilog, or the kernel when the host is out of memory.
_SENT_BY_OTHERS = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
_STEPS = {
    "start": "while starting CUDA",
    "compute": "while computing",
    "memory": "in the memory test",
    "host_copies": "in the copies to and from the host",
    "copy": "in a copy",
    "finish": "at the end",
}
# GB/s of one lane, by generation, without the line code's share.
_LANE_GBPS = {1: 0.25, 2: 0.5, 3: 0.985, 4: 1.969, 5: 3.938, 6: 7.563}


class Ending(Record):
    """Why a test stopped early."""

    kind: Literal["error", "hung", "crashed", "job-arrived", "cut-short"]
    step: str = ""
    error: str = ""
    code: int | None = None
    """CUDA's error, or the exit status of a process that crashed."""
    seconds: int = 0

    @property
    def signal_number(self) -> int | None:
        """A crash with none is Python's complaint."""
        return -self.code if self.kind == "crashed" and self.code and self.code < 0 else None

    @property
    def is_a_fault(self) -> bool:
        if self.kind == "crashed":
            return self.signal_number not in (None, *_SENT_BY_OTHERS)
        if self.kind == "error":
            return self.code not in _SAYS_NOTHING_OF_THE_GPU
        return self.kind == "hung"

    def __str__(self) -> str:
        where = _STEPS.get(self.step, "")
        died = "was killed" if self.signal_number in _SENT_BY_OTHERS else "crashed"
        cause = f"signal {self.signal_number}" if self.signal_number else self.error
        return {
            "error": f"{self.error} {where}".strip(),
            "hung": f"it hung {where}, and was stopped after {self.seconds} s",
            "crashed": f"the test {died} {where} ({cause})",
            "job-arrived": "a job arrived, and the test gave way",
            "cut-short": f"the run was interrupted or out of time {where}",
        }[self.kind]


class Damage(Record):
    count: int = 0
    """Of 16-byte words, over all passes."""
    first_offset: int = 0
    bits: str = ""

    def __str__(self) -> str:
        return f"{self.count} wrong reads, the first at offset {self.first_offset:#x}"


class Answers(Record):
    sms_reached: int
    wrong_sms: tuple[int, ...]


class Load(Record):
    clock_mhz: int | None = None
    power_mw: int | None = None
    temperature_c: int | None = None
    throttle_reasons: int = 0


class GpuResult(Record):
    """Of a whole GPU, or one MIG instance."""

    uuid: str
    number: str
    bus_id: str
    is_shared: bool = False
    left_alone: str = ""
    ending: Ending | None = None
    stuck_pid: int | None = None
    model: str = ""
    sm_count: int = 0
    max_clock_mhz: int | None = None
    power_limit_mw: int | None = None
    arithmetic: Answers | None = None
    tensor: Answers | None = None
    tensor_tflops: float | None = None
    load: Load | None = None
    free_bytes: int = 0
    tested_bytes: int = 0
    memory_damage: Damage | None = None
    memory_gbps: float | None = None
    memory_limit_gbps: float = 0
    copy_damage: Damage | None = None
    to_host_gbps: float | None = None
    from_host_gbps: float | None = None
    link_generation: int | None = None
    max_link_generation: int | None = None
    link_width: int | None = None
    new_ecc_errors: dict[str, int] | None = None

    @property
    def is_mig(self) -> bool:
        return self.uuid.startswith("MIG-")

    @property
    def label(self) -> str:
        return f"{'MIG instance' if self.is_mig else 'GPU'} {self.number} ({self.uuid})"

    @property
    def has_finished(self) -> bool:
        return not (self.left_alone or self.ending or self.stuck_pid)

    @property
    def is_timed_alone(self) -> bool:
        """Whether its speeds are its own."""
        return not (self.is_shared or (self.ending and self.ending.kind == "job-arrived"))

    @property
    def share_tested(self) -> float:
        return self.tested_bytes / self.free_bytes if self.free_bytes else 0

    @property
    def link_limit_gbps(self) -> float | None:
        lane = _LANE_GBPS.get(self.link_generation or 0)
        return lane * self.link_width if lane and self.link_width else None

    @property
    def tensor_limit_tflops(self) -> float | None:
        """At the clock that it held under load."""
        rates = vendor.table("tensor_cores")["operations_per_cycle"]
        rate = next((rates[word] for word in re.split(r"\W", self.model) if word in rates), 0)
        clock = self.load.clock_mhz if self.load else None
        return rate * self.sm_count * clock / 1e6 if rate and clock else None


class PeerCopy(Record):
    source: str
    target: str
    route: Literal["nvlink", "pcie", "host"]
    gbps: float
    damage: Damage


class PeerResult(Record):
    ring: tuple[str, ...]
    copies: tuple[PeerCopy, ...] = ()
    ending: Ending | None = None
    stuck_pid: int | None = None


class Verification(Record):
    gpus: tuple[GpuResult, ...]
    peers: PeerResult | None = None
    in_service: str = ""
    """Why the tests were kept short and small. Empty if they were not."""
    duration: int = 0
    seconds: float = 0
    new_xids: tuple[str, ...] | None = None

    @property
    def is_complete(self) -> bool:
        return bool(self.gpus) and all(gpu.has_finished for gpu in self.gpus)

    def gpu(self, uuid: str) -> GpuResult:
        return next(each for each in self.gpus if each.uuid == uuid)


def was_verified(host: Snapshot) -> bool:
    return PROBE in host.probes


@derived
def verification(host: Snapshot) -> Verification:
    if not was_verified(host):
        raise Unknown("this snapshot has no verification; run `gpuready verify` on the live host")
    if host.probes[PROBE].status != "ok":
        raise Unknown(f"nothing was tried: {host.probes[PROBE].error}")
    try:
        return Verification.model_validate(host.probe(PROBE))
    except ValidationError:
        raise Malformed("the verification", "not what the collector records") from None
