"""A real slurmctld, slurmd and munged on loopback, with all their files in one folder."""

import os
import secrets
import shutil
import subprocess
import time

import pytest

from tests.support.daemons import Daemons
from tests.support.sshd import free_port, wait_for

_PATH = f"{os.environ['PATH']}:/usr/sbin"
# Slurm's daemons listen on every address, or else on that of the machine's name.
AS_LOCALHOST = ("unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh")


class Slurm(Daemons):
    def __init__(self, folder, nodes, settings=None, inside=()):
        """`nodes` are NodeName lines without their key. Each program runs `inside` a prefix."""
        programs = ("munged", "slurmctld", "slurmd", "scontrol", "unshare")
        if os.geteuid() or not (inside or all(shutil.which(each, path=_PATH) for each in programs)):
            pytest.skip("needs root, slurmctld, slurmd and munge")
        self.nodes, self.config = nodes, folder / "slurm.conf"
        self.settings, self.inside = settings or {}, inside
        super().__init__(folder, {**os.environ, "PATH": _PATH, "SLURM_CONF": str(self.config)})

    def has_exited(self, name):
        return self._processes[name].poll() is not None

    def run(self, *argv):
        ended = subprocess.run(
            [*self.inside, *argv], env=self.environment, capture_output=True, text=True
        )
        assert ended.returncode == 0, ended.stderr + self.log[-2000:]
        return ended.stdout.strip()

    def node(self, name):
        """Its state and reason, as an operator sees them."""
        return tuple(self.run("sinfo", "-h", "-N", "-n", name, "-o", "%T|%E").split("|"))

    def start_node(self, name, under=()):
        self.spawn(name, *under, *AS_LOCALHOST, *self.inside, "slurmd", "-D", "-N", name)

    def boot_node(self, name):
        """Starts its slurmd as if the machine had booted since this call began.

        `slurmd -b` reports no uptime at all, and then Slurm's rounding to whole seconds can make
        the next registration look like one more reboot.
        """
        time.sleep(5)
        offset = 2 - int(time.clock_gettime(time.CLOCK_BOOTTIME))
        self.start_node(name, under=("unshare", "--time", f"--boottime={offset}"))

    def _start(self):
        folder = self.folder
        (folder / "key").write_bytes(secrets.token_bytes(64))
        (folder / "key").chmod(0o600)
        files = {name: f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")}
        socket = folder / "munge"
        self.spawn("munged", *self.inside, "munged", "-Ff", f"--socket={socket}", *files.values())
        wait_for(socket.exists)
        settings = {
            "ClusterName": "lab",
            "SlurmctldHost": "localhost(127.0.0.1)",
            "SlurmctldPort": free_port(),
            "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
            "AuthInfo": f"socket={socket}",
            "StateSaveLocation": folder / "state",
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmdSpoolDir": folder / "%n",
            "SlurmdPidFile": folder / "%n.pid",
            "ProctrackType": "proctrack/linuxproc",
            "MailProg": "/bin/true",
            "SchedulerParameters": "batch_sched_delay=0",
            **self.settings,
        }
        lines = [f"{key}={value}" for key, value in settings.items()]
        lines += [f"NodeName={name} NodeAddr=127.0.0.1 Port={free_port()}" for name in self.nodes]
        lines += ["PartitionName=all Nodes=ALL Default=YES"]
        self.config.write_text("\n".join(lines) + "\n")
        # Left to itself, slurmd would make a cgroup for its jobs on this machine.
        old = self.run("scontrol", "--version").split()[-1] < "24.05"
        (folder / "cgroup.conf").write_text(f"CgroupPlugin={'cgroup/v1' if old else 'disabled'}\n")
        self.spawn("slurmctld", *AS_LOCALHOST, *self.inside, "slurmctld", "-D")
        wait_for(lambda: "Running as primary" in self.log)
