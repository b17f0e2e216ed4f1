"""The resource limits that jobs inherit."""

from collections.abc import Iterator

from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, warned
from gpuready.model.absence import is_whole
from gpuready.model.cluster import slurm
from gpuready.model.host.limits import describe_amount, login_limit, running_limit, unit_limit
from gpuready.model.host.units import unit_files
from gpuready.policy.host import HostPolicy
from gpuready.wanted import limits as wanted
from gpuready.wanted.units import drop_in_path

# AWS's health checks for GPU clusters warn below this. NCCL asks for no limit.
_ENOUGH_FOR_RDMA = 16 << 30


@check(
    id="host.limits",
    severity="high",
    why="Containers and jobs inherit their limits from the service that starts them.",
    fix="gpuready apply",
    judges=[f"kernel.limits.{name}" for name in ("memlock", "nofile", "stack")],
)
def limits(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Engines, slurmd and logins start with at least the limits of the policy and of the join."""
    if not is_whole(host):
        return
    for unit, floors in wanted.unit_floors(host, policy).items():
        for name, floor in floors.items():
            limit, where = unit_limit(host, unit, name)
            yield _at_least(f"{unit} starts with", name, limit.soft, floor, f" ({where})")
    for name, floor in wanted.login_floors(policy).items():
        yield _at_least("logins get", name, min(login_limit(host, name)), floor)


@check(
    id="host.limits-running",
    severity="high",
    why="A service keeps the limits that it started with.",
    fix="gpuready apply --restart",
    requires=[limits.id, "host.nothing-pending"],
    awaits_restart=True,
)
def limits_running(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The running engines and slurmd have the limits of the policy and of the join."""
    for unit, floors in wanted.unit_floors(host, policy).items():
        for name, floor in floors.items():
            if limit := running_limit(host, unit, name):
                yield _at_least(f"{unit} runs with", name, limit.soft, floor)


@check(
    id="host.locked-memory",
    severity="medium",
    why="RDMA pins the memory that it sends from. Under a small limit, NCCL and MPI fail to"
    " register it.",
    fix="# Set LimitMEMLOCK=infinity for the service, and restart it.",
    requires=[limits_running.id],
)
def locked_memory(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """On a host with RDMA adapters, Slurm jobs may lock as much memory as they need."""
    unit = slurm.UNIT
    if not host.seen("/sys/class/infiniband/*"):
        return
    now = running_limit(host, unit, "memlock")
    if not (now or (unit_files(host, unit).fragment and is_whole(host))):
        return
    at_start = unit_limit(host, unit, "memlock")[0]
    # slurmd raises its own soft limit.
    most = (now or at_start).hard
    if most >= _ENOUGH_FOR_RDMA:
        yield passed("jobs may lock the memory that RDMA needs")
        return
    path = drop_in_path(unit, "zz-memlock.conf")
    write = f"printf '[Service]\\nLimitMEMLOCK=infinity\\n' | install -Dm644 /dev/stdin {path}"
    yield warned(
        f"the host has RDMA adapters, but what {unit} starts may lock only"
        f" {describe_amount('memlock', most)}",
        ("" if at_start.hard >= _ENOUGH_FOR_RDMA else f"{write}\n")
        + f"systemctl daemon-reload && systemctl restart {unit}  # drain it first",
    )


def _at_least(who: str, name: str, found: float, floor: float, where: str = "") -> Verdict:
    if found >= floor:
        return passed("the limits are high enough")
    amounts = [describe_amount(name, each) for each in (found, floor)]
    return failed(f"{who} {name} {amounts[0]}{where}; wanted {amounts[1]}")
