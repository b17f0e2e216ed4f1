"""Multi-Instance GPU: the mode, the instances, and what brings them back after a boot."""

import shlex
from collections.abc import Iterator

from gpuready.checks.common.causes import fault, first_failing
from gpuready.checks.common.each_gpu import ANSWERS, NO_REPORT, each_gpu, reported_gpus, reset_fix
from gpuready.checks.common.own_service import not_enabled, wrong_file
from gpuready.collector.topics.cgroups import CDI_UNITS
from gpuready.collector.topics.mig import MIG_SERVICE
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, check, failed, passed, skipped, warned
from gpuready.model.absence import is_whole
from gpuready.model.engines import cdi, toolkit
from gpuready.model.hardware import health
from gpuready.model.host.system import in_container
from gpuready.model.host.units import live_unit, unit_files
from gpuready.model.sharing import mig
from gpuready.model.sharing.mig import CURRENT, PENDING
from gpuready.model.sharing.mig_users import gpu_specs, is_refreshed, spec_faults
from gpuready.parsers.nvidia_smi import SmiGpu
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import some
from gpuready.wanted import mig as wanted

_NO_LAYOUT = skipped("the policy has no mig section")


@check(
    id="mig.mode-applied",
    severity="medium",
    why="nvidia-smi accepts a change of MIG mode that it cannot apply until the GPU is reset.",
    fix="# Drain the host, then reset the GPU or reboot.",
    requires=[ANSWERS],
    awaits_restart=True,
)
def mode_applied(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """No change of MIG mode waits for a reset."""

    def problems(gpu: SmiGpu) -> Iterator[Verdict]:
        if _is_changing(gpu):
            yield fault(
                gpu.bus_id in wanted.layouts(host, policy),
                f"GPU {gpu.bus_id}: MIG is {gpu.text(CURRENT)} now,"
                f" and {gpu.text(PENDING)} after a reset or reboot",
                reset_fix(gpu.bus_id),
            )

    return each_gpu(
        host,
        lambda gpu: gpu.text(CURRENT),
        problems,
        parts=health.MIG_MODE,
        subject="a MIG mode",
        fine="no change waits",
    )


@check(
    id="mig.has-instances",
    severity="high",
    why="Instances never survive a reboot, and a GPU in MIG mode with none runs no CUDA work.",
    fix="# Set mig.layout and run gpuready apply, which creates the instances at each boot.",
    requires=[ANSWERS],
)
def has_instances(host: Snapshot, policy: HostPolicy) -> list[Verdict]:
    """Every GPU in MIG mode has instances."""

    def problems(gpu: SmiGpu) -> Iterator[Verdict]:
        if gpu.sections("mig_devices/mig_device"):
            return
        if _is_changing(gpu):
            yield caused_by(mode_applied.id, f"GPU {gpu.bus_id} is leaving MIG mode")
        elif in_container(host):
            yield warned(
                f"GPU {gpu.bus_id} is in MIG mode, and this container sees no instance of it",
                "# Give the container a MIG device, or audit its host.",
            )
        elif gpu.bus_id in wanted.layouts(host, policy):
            yield caused_by(layout.id, f"GPU {gpu.bus_id} has no instance")
        else:
            select = f"-i {shlex.quote(gpu.bus_id)}"
            yield failed(
                f"GPU {gpu.bus_id}: current_mig is Enabled and mig_devices is empty",
                f"{has_instances.fix}\n"
                "# Profile 0 is the whole GPU; `nvidia-smi mig -lgip` lists the others.\n"
                f"nvidia-smi mig {select} -cgi 0 -C\n"
                "# Then generate the CDI spec again, if the host has one.",
            )

    return each_gpu(
        host,
        lambda gpu: gpu.text(CURRENT) == "Enabled",
        problems,
        parts=health.MIG_MODE,
        subject="MIG as enabled",
        fine="each has instances",
    )


@check(
    id="mig.layout-fits",
    severity="high",
    why="Each profile has its own places on the GPU, so a layout can add up and still not fit.",
    fix="nvidia-smi mig -lgip; nvidia-smi mig -lgipp  # then correct the policy's mig section",
    requires=[ANSWERS, "gpus.seen-by-driver"],
)
def layout_fits(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Every GPU can hold the MIG layout that the policy gives it."""
    if policy.mig is None:
        yield _NO_LAYOUT
    elif reported_gpus(host) is None:
        yield NO_REPORT
    else:
        yield from map(failed, wanted.misfits(host, policy))
        yield passed("every layout fits its GPU")


@check(
    id="mig.layout",
    severity="high",
    judges=["mig", "mig.layout", "mig.models", "mig.gpus"],
    why="Jobs ask for MIG devices by size. From Hopper on, a GPU that has lost its layout looks"
    " like any healthy whole GPU.",
    fix="gpuready apply --restart",
    requires=[ANSWERS, layout_fits.id],
)
def layout(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Every GPU has the policy's MIG mode and instances."""
    if policy.mig is None:
        yield _NO_LAYOUT
        return
    if reported_gpus(host) is None:
        yield NO_REPORT
        return
    if in_container(host):
        yield skipped("a container sees only its own MIG devices")
        return
    layouts = wanted.layouts(host, policy)
    found = []
    for bus_id, profiles in layouts.items():
        gpu = mig.gpus(host)[bus_id]
        if _is_changing(gpu.smi):
            found.append(caused_by(mode_applied.id, f"{gpu} is changing its mode"))
        elif difference := wanted.difference(host, gpu, profiles):
            found.append(failed("{} has {}; wanted {}".format(gpu, *difference)))
    if not layouts:
        found.append(passed("the mig section names none of this host's GPUs"))
    seen = [f"{mig.gpus(host)[at]} has {wanted.described(each)}" for at, each in layouts.items()]
    yield from found or [passed(f"as the policy says ({len(layouts)} of the GPUs)", seen)]


@check(
    id="mig.restored-at-boot",
    severity="high",
    why="No instance survives a reboot, and from Hopper on neither does the mode.",
    fix="gpuready apply",
    requires=[layout_fits.id],
)
def restored_at_boot(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The next boot gives the GPUs the policy's MIG layouts."""
    if policy.mig is None:
        yield _NO_LAYOUT
        return
    if in_container(host) or not is_whole(host):
        yield skipped("the host's units are out of sight")
        return
    files = wanted.boot_files(host, policy.mig)
    if problem := wrong_file(host, files) or not_enabled(host, MIG_SERVICE):
        yield problem
    elif wanted.has_rival(host):
        yield failed(f"{wanted.RIVAL} also sets MIG at boot", f"systemctl disable {wanted.RIVAL}")
    elif host.live and (live := live_unit(host, MIG_SERVICE)) and live["ActiveState"] == "failed":
        yield _failed_unit(host, policy)
    else:
        yield passed(f"{MIG_SERVICE} is enabled, with the policy's layouts")


@check(
    id="mig.cdi-spec",
    severity="high",
    why="Nothing in the toolkit notices a change of layout. An old spec lacks the new MIG devices,"
    " and can give a container another's.",
    fix="Generate the CDI spec again after every change of layout.",
    requires=[ANSWERS, "cdi.specs-load", "cdi.paths-exist", "cdi.device-numbers", layout.id],
)
def cdi_spec(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Each CDI spec names exactly the MIG devices that the GPUs have."""
    if in_container(host) or not gpu_specs(host):
        return
    if reported_gpus(host) is None:
        yield NO_REPORT
        return
    for spec in gpu_specs(host):
        if faults := spec_faults(host, spec):
            unit = cdi.REFRESH_UNIT if unit_files(host, cdi.REFRESH_UNIT).enabled else CDI_UNITS[0]
            yield fault(
                policy.mig or toolkit.runtime_mode(host) == "cdi",
                f"{spec.path} {some(faults)}",
                f"systemctl restart {unit}"
                if is_refreshed(host, spec)
                else f"nvidia-ctk cdi generate --output={shlex.quote(spec.path)}",
            )
        elif any(gpu.is_on for gpu in mig.gpus(host).values()):
            yield passed("the CDI spec has the GPUs' MIG devices")


def _failed_unit(host: Snapshot, policy: HostPolicy) -> Verdict:
    message = f"{MIG_SERVICE} has failed; see journalctl -u {MIG_SERVICE}"
    if first_failing(host, policy, layout):
        return caused_by(layout.id, message)
    return failed(message, f"systemctl restart {MIG_SERVICE}")


def _is_changing(gpu: SmiGpu) -> bool:
    return gpu.text(PENDING) not in (None, gpu.text(CURRENT))
