"""Hosts for testing a run's own machinery: the lock, the record, the drain, the gate and rollback.

Scripts run in a real shell, with gpuready's folders moved into the test's. Snapshots come from a
FakeHost's tree, and a deploy of the test's own changes files in that tree and nothing else.
"""

import copy
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

from pyinfra.api import Config, Inventory, State
from pyinfra.connectors.util import CommandOutput, OutputLine

import gpuready
from gpuready.checks import builtin_checks
from gpuready.inventory.target import Target
from gpuready.operations import files
from gpuready.rollout.host import Runner
from gpuready.runner import lock
from gpuready.runner.consent import Consent
from gpuready.runner.steps import Change, step
from gpuready.runs.history import History
from gpuready.suite.run import Suite


class Killed(BaseException):
    """The controller's death, which no handler sees."""


class Bench:
    def __init__(self, fake, monkeypatch):
        self.fake, self.folder = fake, fake.folder
        self.files = {}
        """The text that the deploy gives to each path of the tree."""
        self.disruption = None
        """If set, is done as a disruptive change once the files are written."""
        self.policy = ""
        self.waivers = ()
        self.site_checks, self.site_deploys, self.trial = [], [], None
        self.commands = self.snapshots = 0
        self.sudo_users = []
        """Of each command so far."""
        self.before_command = lambda: None
        self._monkeypatch = monkeypatch
        self._runs = 0
        monkeypatch.setattr("tempfile.tempdir", str(self.folder))
        monkeypatch.setattr("gpuready.runner.session.take_snapshot", self._snapshot)
        monkeypatch.setattr("gpuready.runner.host_data.trial", self._trial_under_pyinfra)
        self.start_another_controller()

    def _trial_under_pyinfra(self, suite, time_limit, *arguments):
        return self.trial(*arguments) if self.trial else []

    def start_another_controller(self, *, first_dies=False):
        if first_dies and lock._THIS_PROCESS._file:
            lock._THIS_PROCESS._file.close()
        self._earlier_marker = lock._THIS_PROCESS
        self._monkeypatch.setattr(lock, "_THIS_PROCESS", lock.ProcessMarker())

    def drain_by_commands(self, drain="true", is_drained="false"):
        said = self.folder / "scheduler"
        self.policy += (
            "\nrollout:\n  drain:\n    commands:\n"
            f"      drain: echo drain $GPUREADY_NODE >>{said}; {drain}\n"
            f"      resume: echo resume $GPUREADY_NODE >>{said}\n"
            f"      is_drained: '{is_drained}'\n"
        )

    def tell_scheduler(self, line):
        with (self.folder / "scheduler").open("a") as log:
            log.write(f"{line}\n")

    def scheduler_saw(self):
        """Since this was last asked."""
        said = self.folder / "scheduler"
        lines = said.read_text().splitlines() if said.exists() else []
        said.unlink(missing_ok=True)
        return lines

    def state(self, name):
        return self.folder / "state" / name

    @property
    def history(self):
        return History.model_validate_json(self.state("history.json").read_text())

    def runner(self, undo=None, **consent):
        checks = [*builtin_checks(), *self.site_checks]
        suite = Suite(checks, {check.id for check in checks}, waivers=self.waivers)
        self._runs += 1
        run_id = f"20261226T{self._runs:06}Z-abcd"
        runner = Runner({"gpu01": Consent(**consent)}, suite, self._connected, 30, run_id, undo)
        return replace(
            runner, own_deploys=[self.step], site_deploys=self.site_deploys, trial=self.trial
        )

    @property
    def target(self):
        return replace(Target("gpu01"), policy=self.fake.policy(self.policy or None))

    def apply(self, **consent):
        return _sound(self.runner(**consent).apply(self.target))

    def plan(self, **consent):
        return _sound(self.runner(**consent).plan(self.target))

    def survey(self):
        return _sound(self.runner().survey(self.target))

    def roll_back(self, record=-1):
        return _sound(self.runner(self.history.applies[record].runs).apply(self.target))

    def deploy(self):
        gpuready.run(self.step)

    def step(self):
        _changed(self)

    def host(self, state, name):
        host = state.inventory.get_host(name)
        host.run_shell_command = lambda command, **options: self._command(name, command, options)
        host.connected = True
        state.activate_host(host)
        return host

    @contextmanager
    def _connected(self, target):
        state = State(Inventory(([target.name], {})), Config(), check_for_changes=False)
        yield self.host(state, target.name)

    def _command(self, name, command, options):
        """Ours come on stdin. A site's own run in the test's folder."""
        self.sudo_users.append(options.get("_sudo_user"))
        if options.get("_stdin"):
            return self._shell(name, options["_stdin"])
        text = command if isinstance(command, str) else command.get_raw_value()
        done = subprocess.run(["sh", "-c", text], cwd=self.folder, capture_output=True, text=True)
        lines = [OutputLine("stdout", line) for line in done.stdout.splitlines()]
        lines += [OutputLine("stderr", line) for line in done.stderr.splitlines()]
        return done.returncode == 0, CommandOutput(lines)

    def _shell(self, name, script):
        self.commands += 1
        self.before_command()
        own = "" if name == "gpu01" else f"-{name}"
        script = script.replace("/var/lib/gpuready", f"{self.folder}/state{own}")
        script = script.replace("/run/gpuready", f"{self.folder}/run{own}")
        done = subprocess.run(["sh", "-s"], input=script, capture_output=True, text=True)
        return True, SimpleNamespace(output=done.stdout + done.stderr)

    def _snapshot(self, host, request, before_unpacking):
        """Kept while the files are the same, since collecting is most of a test's time."""
        self.snapshots, self.last_request = self.snapshots + 1, request
        texts = [
            (path, self.fake.path(path).exists() and self.fake.read(path)) for path in self.files
        ]
        now = copy.deepcopy((texts, self.fake.commands, self.fake.probes, self.fake.packages))
        site_files = request.get("site_files", ())
        if getattr(self, "_seen", None) != (now, site_files):
            self._kept = self.fake.snapshot(units=request["units"], site_files=site_files)
            self._seen = now, site_files
        return self._kept


@step
def _changed(context, bench):
    for path, text in bench.files.items():
        real = str(bench.fake.path(path))
        yield from files.replace(context, real, context.read(real), text)
    if bench.disruption:
        yield Change("disrupt", bench.disruption, disruptive=True)


def _sound(run):
    assert not run.unreachable and "internal error" not in str(run.events), run
    return run
