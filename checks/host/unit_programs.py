"""The programs that the units of engines, agents and the driver's daemons start."""

import posixpath
from collections.abc import Iterator

from gpuready.checks.common.presence import is_known_missing
from gpuready.checks.common.wording import edit_command
from gpuready.collector.engine_table import DAEMON_UNITS
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed
from gpuready.model.host.boot_units import is_image
from gpuready.model.host.job_containers import installed_at
from gpuready.model.host.units import command_line, unit_files
from gpuready.policy.host import HostPolicy

_UNITS = (
    *DAEMON_UNITS,
    "kubelet.service",
    "slurmd.service",
    "nvidia-persistenced.service",
    "nvidia-fabricmanager.service",
)


@check(
    id="systemd.programs",
    severity="critical",
    why="A unit outlives its program, as when a package replaces a copy in /usr/local. systemd"
    " then says only 203/EXEC.",
    fix="# Correct the path in ExecStart=.",
    requires=["systemd.units-valid", "docker.installed", "containerd.installed"],
)
def programs(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No enabled engine, agent or daemon of the driver starts a program that has moved."""
    # An image may get its programs at the first boot.
    for unit in () if is_image(host) else _UNITS:
        files = unit_files(host, unit)
        command = command_line(host, unit) if files.fragment and files.enabled else None
        program = command[0] if command else ""
        if program in host.files and host.exists(program):
            yield passed("the enabled units have their programs")
        # A tree does not show the shared file systems on which a site may keep its own.
        elif is_known_missing(host, program) and (host.live or program.startswith("/usr/")):
            start = files.assignments("Service", "ExecStart")[-1]
            # If it is nowhere, the unit may be all that an uninstall left.
            if elsewhere := installed_at(host, posixpath.basename(program)):
                yield failed(
                    f"{start.path}:{start.line}: {unit} starts {program}, which does not exist;"
                    f" there is {elsewhere}",
                    edit_command(start.path),
                )
