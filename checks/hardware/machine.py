"""The host's own memory, drives and mounts."""

import shlex
from collections.abc import Iterator

from gpuready.checks.common.causes import fault
from gpuready.checks.common.hardware import hands_on, nothing_seen, over_limits
from gpuready.collector import mounts as states
from gpuready.collector.topics.hardware import PARTS
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, passed, skipped, warned
from gpuready.model.hardware import counters
from gpuready.model.hardware.parts import gathered, is_guest, parts
from gpuready.model.host.system import in_container
from gpuready.policy.host import HostPolicy

_MEMORY_MODULES = "# Find the module in the BMC's event log, and have it reseated or replaced."
# The firmware and the kernel keep a few GiB of the first node for themselves.
_UNEVEN_SHARE, _UNEVEN_GIB = 0.05, 7
_LOOK_AT_THE_DISK = "journalctl -k -b -p err\nfindmnt {}"
_MOUNT_FAULTS = {
    states.MISSING: ("is in /etc/fstab, and is not mounted", "mount {}"),
    states.READ_ONLY: ("has become read-only", _LOOK_AT_THE_DISK),
    states.SILENT: (
        f"did not answer within {states.ANSWER_SECONDS} s",
        "# Check its server, and the network on the way there.\ngrep -F {} /proc/mounts",
    ),
    states.STALE: ("answers with an error", "# Drain the host first.\numount -l {0} && mount {0}"),
    states.FULL: ("has run out of space or inodes", "df -h {0}; df -i {0}"),
}


@check(
    id="host.memory-errors",
    severity="high",
    why="A memory module that has begun to fail ends jobs, and then the host.",
    fix=_MEMORY_MODULES,
)
def memory_errors(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The host's memory has had no uncorrected error, and few others."""
    totals = counters.kernel_totals(host)
    controllers = [part for part in totals if part.removeprefix("mc").isdecimal()]
    if not controllers:
        yield nothing_seen(host, PARTS, "memory error counters")
    for part in controllers:
        yield passed("errors are within their limits")
        name = f"memory controller {part}"
        yield from over_limits(host, "memory", part, totals[part], name, _MEMORY_MODULES)


@check(
    id="host.memory-even",
    severity="medium",
    why="The firmware maps out a bad module without a word, and its socket loses bandwidth.",
    fix=f"{_MEMORY_MODULES}\n# If it is built this way, set hardware.memory_gib in the policy.",
)
def memory_even(host: Snapshot, policy: HostPolicy) -> Verdict:
    """Each NUMA node that has processors has as much memory as the others."""
    nodes = parts(host).numa_nodes.items()
    sizes = {number: node.memory_gib for number, node in nodes if node.cpus and node.memory_gib}
    if len(sizes) < 2 or policy.hardware.memory_gib or is_guest(host):
        return skipped("applies to hosts with several NUMA nodes, and no hardware.memory_gib")
    most = max(sizes.values())
    slack = max(most * _UNEVEN_SHARE, _UNEVEN_GIB)
    short = [f"node {number} has {gib} GiB" for number, gib in sizes.items() if most - gib > slack]
    if short:
        return warned(f"NUMA {', '.join(short)} of memory, and another has {most}")
    return passed("the NUMA nodes have even shares")


@check(
    id="host.drives",
    severity="high",
    why="Scratch space and images are on the local drives, and a write to a dead one fails.",
    fix="# Save what is on the others, and have the drive replaced.",
)
def drives(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No NVMe drive is dead, and no RAID array lacks a member."""
    found = parts(host)
    if not (found.nvme or found.raid_missing):
        yield nothing_seen(host, PARTS, "NVMe drives and RAID arrays")
        return
    yield passed("the drives and arrays are whole")
    for name in found.dead_drives:
        yield warned(f"the drive {name} is {found.nvme[name]}", hands_on(host, drives.fix))
    for name, missing in found.raid_missing.items():
        if missing:
            yield warned(f"the array {name} lacks {missing} member(s)", hands_on(host, drives.fix))


@check(
    id="host.mounts",
    severity="high",
    why="A job that touches a dead mount hangs for ever, and one that misses its mount fills /.",
    fix="findmnt --verify",
    requires=["engines.room"],
)
def mounts(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The file systems of fstab are mounted, answer and take writes. No system one is full."""
    found = gathered(host, states.PROBE)
    if not found or in_container(host):
        yield nothing_seen(host, states.PROBE, "its own mounts")
        return
    yield passed("the file systems are mounted, and answer")
    for folder, state in found.items():
        if state in _MOUNT_FAULTS:
            words, fix = _MOUNT_FAULTS[state]
            if state == states.STALE and folder in ("/", "/usr", "/var"):
                fix = _LOOK_AT_THE_DISK  # Unmounting it would take the host down.
            stops_work = state in (states.READ_ONLY, states.STALE) and folder in ("/", "/var")
            yield fault(stops_work, f"{folder} {words}", fix.format(shlex.quote(folder)))
