"""The reasons that services and containers gave for not starting."""

import shlex
from collections.abc import Iterator

from gpuready.checks.common.causes import first_failing_id
from gpuready.checks.common.container_errors import container_causes
from gpuready.checks.common.signatures import (
    SERVICES,
    Cause,
    explained,
    first_cause,
    is_needed,
    unsearched,
)
from gpuready.collector.topics.logs import JOB_STARTERS
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, check, passed, skipped
from gpuready.model.host import logs
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import some

# Many of NVIDIA's other services fail, to no harm, on a host that has no use for them.
_QUOTED_HELPERS = (
    "nvidia-persistenced.service",
    "munge.service",
    "nvidia-cdi-refresh.service",
    "nvidia-mig-manager.service",
)
# These find in a service's files why it does not start, and say more than its last words do.
_REFUSALS = {
    "docker.service": ("docker.config-parses", "docker.config-valid"),
    "containerd.service": ("containerd.config-parses",),
    "crio.service": ("crio.config-parses", "crio.handlers-work"),
    "kubelet.service": ("kubernetes.kubelet-config", "kubernetes.cgroup-version"),
    "slurmd.service": ("slurm.config-parses",),
}


@check(
    id=SERVICES,
    severity="critical",
    why="A service that exits says why in its journal, and starting it again changes nothing.",
    fix="journalctl -b -p err",
)
def services(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No service that GPU work needs has failed for a reason that its journal states."""
    host.require_live("the journal")
    yield from unsearched(host, policy, "service")
    for journal in logs.failed_services(host):
        unit, cause = journal.where, first_cause(policy, journal.matches)
        if cause is None:
            continue
        subject, stops_work = f"{unit} has failed", is_needed(host, unit)
        if cause.is_general:
            if not (stops_work or unit in JOB_STARTERS or unit in _QUOTED_HELPERS):
                continue
            if refusal := first_failing_id(host, policy, *_REFUSALS.get(unit, ())):
                yield caused_by(refusal, subject)
                continue
        then = _start_again(unit, cause)
        yield explained(host, policy, cause, subject, stops_work=stops_work, then=then)
    is_read = "failed-services" in host.probes
    yield passed("no failed service gives a known reason") if is_read else skipped("no journal")


@check(
    id="logs.containers",
    severity="high",
    why="A container that did not start is the one sign of a fault that no file shows.",
    fix="gpuready verify  # starts a container with the GPUs",
    requires=["driver.loaded", "driver.loaded-matches-installed"],
)
def containers(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No container, pod or job has recently failed because of a known fault of the host."""
    yield from unsearched(host, policy, "container")
    # The module is loaded, so the errors in a driver container's build have done no harm.
    found = [each for each in container_causes(host, policy) if not each[0].is_of_a_build]
    for cause, errors in [each for each in found if not each[0].is_general] or found:
        subject = f"a start failed ({some(list(dict.fromkeys(each.where for each in errors)))})"
        yield explained(host, policy, cause, subject, stops_work=False)
    if "container-errors" in host.probes:
        yield passed("no container has logged a known fault")


def _start_again(unit: str, cause: Cause) -> str:
    start = f"systemctl reset-failed {shlex.quote(unit)} && systemctl restart {shlex.quote(unit)}"
    return start if cause.signature.fix else f"# Correct that, then:\n{start}"
