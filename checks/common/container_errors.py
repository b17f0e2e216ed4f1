"""Which of the errors that containers, pods and jobs have logged still stand."""

import math

from gpuready.checks.common.signatures import Cause, first_cause
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.host import boot, logs
from gpuready.policy.host import HostPolicy

_SECONDS_BETWEEN_REPEATS = 120
_SECONDS_OF_INTEREST = 24 * 3600
# A change to any of these may be the cure of an error that came before it.
_CURES = (
    "/etc/ld.so.cache",
    "/etc/nvidia-container-runtime/config.toml",
    "/etc/cdi/*",
    "/run/cdi/*",
    "/var/run/cdi/*",
    "/dev/nvidia*",
    "/etc/sysctl.d/*",
    "/var/lib/dpkg/status",
)


def container_causes(host: Snapshot, policy: HostPolicy) -> list[tuple[Cause, list[logs.Excerpt]]]:
    """Each with where it was logged, latest first."""
    found: dict[str, tuple[Cause, list[logs.Excerpt]]] = {}
    for error in sorted(logs.container_errors(host), key=lambda each: -each.time):
        cause = first_cause(policy, error.matches)
        if cause and error.time >= _last_possible_cure(host, error, cause):
            found.setdefault(cause.signature.id, (cause, []))[1].append(error)
    return list(found.values())


def _last_possible_cure(host: Snapshot, error: logs.Excerpt, cause: Cause) -> float:
    """A copied tree has lost its times, and cannot show that a line is still repeated."""
    if not host.live:
        return math.inf if cause.repeats else 0
    changed = [host.files[path].ctime for pattern in _CURES for path in host.seen(pattern)]
    running = host.probes["processes"].data if "processes" in host.probes else None
    program = error.where.removesuffix(".log")
    restarted = [each["started"] for each in running or () if program.endswith(each["name"])]
    seconds = _SECONDS_BETWEEN_REPEATS if cause.repeats else _SECONDS_OF_INTEREST
    earliest = max(host.taken_at - seconds, boot.booted_at(host) or 0)
    return float(max([earliest, *changed, *restarted]))
