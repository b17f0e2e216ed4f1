"""Whether the GPUs could be tested, and got everything right."""

from collections.abc import Iterator, Sequence

from gpuready.checks.verify.common import PROFILE, REPLACE_IT, TESTED, each_tested
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, unknown, warned
from gpuready.model.hardware import gpus
from gpuready.model.verify.gpu_results import GpuResult, Verification, verification
from gpuready.parsers.nvidia_smi import canonical_bus_id
from gpuready.parsers.xid import parse_xid_events
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import counted, some

_ENOUGH_OF_FREE_MEMORY = 0.9
# The driver logs it for a process that is killed, as ours is, and after any Xid that matters.
_CLEAN_UP_XID = 45


@check(
    id=TESTED,
    severity="critical",
    why="A GPU on which a test hangs, crashes or meets an error does the same to jobs. One that is"
    " in use is left alone, so nothing is known of it.",
    fix="dmesg | grep NVRM  # and `gpuready check`, for a fault in the driver's set-up",
    requires=["gpus.present", "driver.answers", "driver.cuda-starts"],
    profiles=[PROFILE],
)
def tested(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Every GPU and MIG instance ran its tests to the end."""
    found = verification(host)
    if not found.gpus and {gpu.is_passed_through for gpu in gpus.pci_gpus(host)} == {True}:
        yield unknown("every GPU is set aside for virtual machines")
        return
    yield from _missing(host, found)
    for gpu in found.gpus:
        if gpu.left_alone:
            yield unknown(
                f"{gpu.label} is not verified: {gpu.left_alone}",
                "Verify again once the GPU is free; `gpuready gpus` shows who has it.",
            )
        elif gpu.ending and gpu.ending.is_a_fault:
            yield failed(f"{gpu.label}: {gpu.ending}")
        elif gpu.ending:
            yield unknown(f"{gpu.label} is not verified: {gpu.ending}")
        if gpu.stuck_pid:
            stuck = f"{gpu.label}: the test's process {gpu.stuck_pid} is stuck in the driver"
            yield failed(stuck, "Drain the host and reboot it.")
    how = f"in a burn-in of {found.duration} s" if found.duration else "in full"
    if found.in_service:
        how = f"briefly and with little memory, since {found.in_service} and a job may arrive"
    yield passed(f"{counted(len(found.gpus), 'GPU')} tested {how}")


def _missing(host: Snapshot, found: Verification) -> Iterator[Verdict]:
    if not found.gpus:
        try:
            gpus.smi_report(host)
            reason = "nvidia-smi lists none"
        except Unknown as error:
            reason = str(error)
        yield failed(f"no GPU could be tested: {reason}")
        return
    listed = {canonical_bus_id(gpu.bus_id) for gpu in found.gpus}
    for gpu in gpus.driver_gpus(host):
        if gpu.bus_id not in listed and not gpu.excluded:
            yield failed(f"the GPU at {gpu.bus_id} could not be tested: it does not answer")


@check(
    id="verify.memory",
    severity="critical",
    why="Memory that gives back other data than was written corrupts results, without a word where"
    " there is no ECC.",
    fix=REPLACE_IT,
    profiles=[PROFILE],
)
def memory(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """Each GPU's memory holds the patterns that are written to it."""

    def problems(gpu: GpuResult) -> Iterator[Verdict]:
        damage, share = gpu.memory_damage, gpu.share_tested
        if damage and damage.count:
            yield failed(f"{gpu.label}: its memory gave {damage}, in the bits {damage.bits}")
        elif share < _ENOUGH_OF_FREE_MEMORY and not (
            verification(host).in_service or gpu.is_shared
        ):
            problem = f"{gpu.label}: only {share:.0%} of its free memory could be tested"
            yield warned(problem, "Verify again when nothing else takes the GPU's memory.")

    def fine(judged: Sequence[GpuResult]) -> str:
        least = min(judged, key=lambda gpu: gpu.share_tested)
        size = least.tested_bytes / 2**30
        return f"no error in {size:.1f} GiB, which is {least.share_tested:.0%} of the free memory"

    return each_tested(host, lambda gpu: gpu.memory_damage, problems, fine)


@check(
    id="verify.compute",
    severity="critical",
    why="A multiprocessor that miscalculates spoils a training run silently, and no counter of the"
    " driver shows it.",
    fix=REPLACE_IT,
    profiles=[PROFILE],
)
def compute(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """Every multiprocessor gets known answers right, with and without its tensor cores."""

    def problems(gpu: GpuResult) -> Iterator[Verdict]:
        for subject, answers in (("arithmetic", gpu.arithmetic), ("tensor-core", gpu.tensor)):
            if answers and answers.wrong_sms:
                named = some(map(str, answers.wrong_sms), limit=8)
                yield failed(f"{gpu.label}: wrong {subject} results on SM {named}")
            elif answers and answers.sms_reached < gpu.sm_count:
                reached = f"{answers.sms_reached} of {gpu.sm_count}"
                yield unknown(f"{gpu.label}: the {subject} test ran on only {reached} SMs")

    def fine(judged: Sequence[GpuResult]) -> str:
        return f"right answers from all {sum(gpu.sm_count for gpu in judged)} SMs"

    return each_tested(host, lambda gpu: gpu.arithmetic, problems, fine)


@check(
    id="verify.new-errors",
    severity="critical",
    why="An ECC error or an Xid that a few seconds of load bring out will come again in a job.",
    fix=REPLACE_IT,
    profiles=[PROFILE],
)
def new_errors(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """The tests brought no new ECC error and no Xid."""

    def problems(gpu: GpuResult) -> Iterator[Verdict]:
        counts, lines = gpu.new_ecc_errors or {}, verification(host).new_xids
        if counts.get("uncorrected", 0) > 0:
            yield failed(f"{gpu.label}: {counted(counts['uncorrected'], 'uncorrected ECC error')}")
        if counts.get("corrected", 0) > 0:
            yield warned(f"{gpu.label}: {counted(counts['corrected'], 'corrected ECC error')}")
        if lines is None:
            yield unknown(
                "the kernel's log could not be read for Xids", "Run as root, or with --sudo."
            )
        # An Xid names the whole GPU, so it may be that of a job which shares it.
        parts = [each for each in verification(host).gpus if each.bus_id == gpu.bus_id]
        is_ours = all(each.is_timed_alone and not each.left_alone for each in parts)
        for event in parse_xid_events(lines or ()):
            is_harmless = event.code == _CLEAN_UP_XID or policy.logs.xids.get(event.code) == "none"
            if event.bus_id == canonical_bus_id(gpu.bus_id) and not is_harmless:
                say = failed if is_ours else warned
                yield say(f"{gpu.label}: Xid {event.code} during its test", evidence=[event.line])

    return each_tested(
        host, lambda gpu: not gpu.left_alone and gpu.model, problems, lambda judged: "none"
    )
