"""A test host whose GPUs are the MIG stand-in's. gpuready's own scripts really run against it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

from pyinfra.api import Config, Inventory, State
from pyinfra.api.deploy import add_deploy
from pyinfra.api.operations import run_host_op
from pyinfra.context import ctx_host

from gpuready.collector.topics.mig import MIG_PROGRAM, MIG_SERVICE
from gpuready.operations import mig as operations
from gpuready.runner.consent import Consent
from gpuready.runner.endings import ScriptFailed
from gpuready.runner.session import Session
from gpuready.runner.steps import step
from gpuready.runner.undo import Rollback
from gpuready.wanted.mig import UNIT_PATH, boot_files
from tests.support import mig_standin
from tests.support.healthy_driver import BUS_IDS, UUIDS, smi_xml

SPEC = "/run/cdi/nvidia.yaml"
PLAIN_SPEC = """\
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
  - name: all
    containerEdits:
      deviceNodes:
        - path: /dev/nvidia0
"""
# A unit is active while /run has a file of its name.
SYSTEMCTL = """\
#!/bin/sh
run=$MIG_STANDIN_ROOT/run
[ "$1" != --no-block ] || shift
for unit; do :; done
case $1 in
is-active) exec test -e "$run/$unit" ;;
is-failed) exit 1 ;;
is-enabled) exec test -L "$MIG_STANDIN_ROOT/etc/systemd/system/multi-user.target.wants/$unit" ;;
stop) rm "$run/$unit" ;;
start) : >"$run/$unit" ;;
restart) [ "$unit" != nvidia-cdi-refresh.service ] ||
    nvidia-smi --lab-spec <"$run/plain-spec" >"$run/cdi/nvidia.yaml" ;;
esac
echo "$*" >>"$run/systemctl.log"
"""


class MigHost:
    def __init__(self, host, **config):
        self.host = host
        gpus = [["0000" + address, uuid] for address, uuid in zip(BUS_IDS, UUIDS, strict=True)]
        defaults = {"model": "h100", "name": "NVIDIA H100 80GB HBM3", "gpus": gpus}
        host.write("/etc/lab/mig.json", json.dumps(defaults | config))
        host.mkdir("/run")
        host.mkdir("/var/lib")
        source = Path(mig_standin.__file__).read_text().partition("\n")[2]
        host.write("/lab/nvidia-smi", f"#!{sys.executable} -IS\n{source}", mode=0o755)
        host.write("/lab/systemctl", SYSTEMCTL, mode=0o755)
        self.plain_report = smi_xml()
        self.refresh()

    @property
    def machine(self):
        return mig_standin.Machine(self.host.root)

    def smi(self, *commands):
        """As an administrator would type them."""
        machine = self.machine
        for command in commands:
            status, output = machine.run(command.split())
            assert status == 0, output
        machine.save()
        self.refresh()

    def edit(self, change):
        machine = self.machine
        change(machine.gpus)
        machine.save()
        self.refresh()

    def use(self, gpu, instance):
        self.edit(lambda gpus: gpus[gpu]["pids"].update({os.getpid(): instance}))

    def reboot(self):
        self.host.path("/run/lab-mig.json").unlink(missing_ok=True)
        self.refresh()

    def layouts(self):
        """For each GPU, None if MIG is off, else the names of its MIG devices."""
        machine = self.machine
        return [
            sorted((name for _, _, name in machine.devices(n)), reverse=True) if gpu["on"] else None
            for n, gpu in enumerate(machine.gpus)
        ]

    @property
    def log(self):
        """The commands that changed, or tried to change, a GPU in this boot."""
        return self.machine.state["log"]

    def refresh(self):
        machine = self.machine
        self.host.command("nvidia-smi", machine.report(self.plain_report))
        self.host.command("nvidia-smi-list", machine.run(["-L"])[1])
        for flag in ("-lgip", "-lgipp", "-lgi", "-lci"):
            status, output = machine.run(["mig", flag])
            self.host.command(f"mig{flag}", output, status="failed" if status else "ok")

    def add_refreshed_spec(self):
        self.host.unit(
            "nvidia-cdi-refresh.service", "[Service]\nExecStart=/bin/true\n", enabled=True
        )
        self.host.write("/run/plain-spec", PLAIN_SPEC)
        self.host.write(SPEC, self.machine.spec(PLAIN_SPEC))

    def install(self, policy):
        """The boot files, as a deploy leaves them."""
        for path, text in boot_files(self.host.snapshot(), self.host.policy(policy).mig).items():
            self.host.write(path, text)
        wants = "/etc/systemd/system/multi-user.target.wants"
        self.host.link(f"{wants}/{MIG_SERVICE}", f"../{MIG_SERVICE}")
        self.host.unit(MIG_SERVICE)

    def shell(self, script):
        root = str(self.host.root)
        result = subprocess.run(
            ["sh", "-euc", script.replace("/run/gpuready", f"{root}/run/gpuready")],
            env={"PATH": f"{root}/lab:/usr/bin:/bin", "MIG_STANDIN_ROOT": root},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.refresh()
        return result

    def boot(self):
        return self.shell(self.host.read(MIG_PROGRAM))

    def apply(self, policy, *, before_script=lambda script: script, **consent):
        """Executes the step that changes the GPUs. Returns its events; `session` has the rest."""
        return self._execute(operations.layouts, policy, before_script, consent)

    def roll_back(self, remembered, *, was_first=True, **consent):
        """Undoes a change, which `remembered` what its session did."""
        old_texts = {UNIT_PATH: None} if was_first else {}

        def changes(context):
            rollback = Rollback(context, old_texts=old_texts)
            with mock.patch.object(Rollback, "remembered", lambda _, name: remembered.get(name)):
                yield from operations.layouts_undone.changes(context, rollback)

        return self._execute(step(changes), None, lambda script: script, consent)

    def _execute(self, operation, policy, before_script, consent):
        state = State(Inventory((["gpu01"], {})), Config(), check_for_changes=False)
        target, events = state.inventory.get_host("gpu01"), []
        self.session = Session(target, self.host.policy(policy), Consent(**consent), events.append)

        def run(script, *, purpose, **_):
            result = self.shell(before_script(script))
            if result.returncode:
                raise ScriptFailed(purpose, result.stdout)
            return result.stdout

        def snapshot(_, request, before_unpacking):
            return self.host.snapshot(units=request["units"])

        self.session.shell.run = run
        with (
            mock.patch("gpuready.runner.session.take_snapshot", snapshot),
            mock.patch("gpuready.runner.opening.note"),
        ):
            state.activate_host(target)
            add_deploy(state, lambda: operation(name="MIG"), host=target)
            state.is_executing = True
            with ctx_host.use(target):
                run_host_op(state, target, *target.op_hash_order)
        return events
