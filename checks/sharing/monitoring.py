"""The timer that writes a host's metrics."""

import hashlib
from collections.abc import Iterator

from gpuready.checks.common.own_service import wrong_file
from gpuready.collector.masks import MASK
from gpuready.collector.redact import redact
from gpuready.collector.topics.usage import POLICY_COPY, SERVICE, TIMER, fingerprint
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped
from gpuready.model.host.boot import booted_at
from gpuready.model.host.system import runs_systemd
from gpuready.model.host.units import live_unit, unit_files
from gpuready.policy.host import HostPolicy
from gpuready.policy.monitoring import TimerPolicy
from gpuready.wanted import monitoring as wanted

_NO_TIMER = "the policy asks for no timer"


@check(
    id="monitoring.timer",
    severity="medium",
    judges=[
        "monitoring.timer",
        "monitoring.timer.command",
        "monitoring.timer.textfile_folder",
        "monitoring.timer.interval",
        "monitoring.timer.options",
    ],
    why="Without the timer, or with an old copy of the policy, the host's metrics and the alerts"
    " on them say nothing true.",
    fix="gpuready apply",
)
def timer(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The metrics timer is as the policy has it, and judges the host against that policy."""
    settings = policy.monitoring.timer
    if settings is None:
        yield skipped(_NO_TIMER)
    elif settings.enabled:
        yield next(_faults(host, policy, settings), passed(f"{TIMER} is enabled"))
    elif host.exists(wanted.UNIT_PATHS[TIMER]):
        yield failed(f"{TIMER} is installed, and monitoring.timer.enabled is false")
    else:
        yield passed(f"{TIMER} is not installed")


@check(
    id="monitoring.fresh",
    severity="medium",
    why="node_exporter serves an old file as if it were new.",
    fix=f"systemctl start {SERVICE}; journalctl -u {SERVICE}",
    requires=("monitoring.timer",),
)
def fresh(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The timer has written the host's metrics lately."""
    settings = policy.monitoring.timer
    if not (settings and settings.enabled):
        return skipped(_NO_TIMER)
    host.require_live("the metrics' age")
    problem = wanted.staleness(host, settings)
    if problem is None:
        return passed(f"{wanted.textfile(settings)} is fresh")
    if host.taken_at - (booted_at(host) or 0) < wanted.RUN_SECONDS:
        return skipped(f"the host has only just booted; {problem}")
    return failed(problem)


def _as_gathered(host: Snapshot, policy_copy: str) -> str:
    """A snapshot of the first release has a plain hash of it."""
    if MASK in (host.text(POLICY_COPY) or ""):
        return fingerprint(policy_copy)
    return hashlib.sha256(redact(policy_copy).encode(errors="surrogateescape")).hexdigest()[:16]


def _faults(host: Snapshot, policy: HostPolicy, settings: TimerPolicy) -> Iterator[Verdict]:
    """Each makes sense only if there is none before it."""
    copy = {POLICY_COPY: _as_gathered(host, wanted.policy_copy(policy))}
    if problem := wrong_file(host, wanted.unit_texts(settings) | copy):
        yield problem
    if not wanted.is_private(host.files[POLICY_COPY]):
        yield failed(f"{POLICY_COPY} is open to others than root")
    program = host.entry(settings.command)
    if not (program and program.is_executable):
        fix = "# Install gpuready on the host, or name it in monitoring.timer.command."
        yield failed(f"there is no program {settings.command} for the timer to run", fix)
    elif program.uid or program.mode & 0o022:
        yield failed(
            f"the timer runs {settings.command} as root, but others can change it",
            f"chown root {settings.command}; chmod go-w {settings.command}",
        )
    if not unit_files(host, TIMER).enabled:
        yield failed(f"{TIMER} is not enabled", f"systemctl enable --now {TIMER}")
    if host.live and runs_systemd(host):
        live = live_unit(host, TIMER)
        if not (live and live.is_active):
            yield failed(f"{TIMER} is not active", f"systemctl start {TIMER}")
