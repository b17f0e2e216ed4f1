"""The power limit and the ECC mode: applied, applied again and rolled back, by real scripts."""

import json
import re
from pathlib import Path

import pytest

from gpuready.deploys.gpu_settings import gpu_settings
from gpuready.model.hardware.gpu_settings import POWER_LIMIT_SERVICE
from gpuready.runner.steps import Change, step
from tests.support import driver_states, gpu_settings_standin
from tests.support.applying import Machine
from tests.support.healthy_driver import BUS_IDS
from tests.support.healthy_health import report
from tests.support.holders import Holders
from tests.support.planning import plan, summaries

LIMITED, NO_ECC = "gpus: {power_limit: 500}", "gpus: {ecc: off}"
STATE = "/run/lab/settings.json"
UNIT = f"/etc/systemd/system/{POWER_LIMIT_SERVICE}"


class SettableMachine(Machine):
    def __init__(self, host, monkeypatch):
        super().__init__(host, monkeypatch, [gpu_settings])
        source = Path(gpu_settings_standin.__file__).read_text()
        host.write("/run/lab/bin/nvidia-smi", f"#!/usr/bin/python3 -IS\n{source}", mode=0o755)
        host.write(STATE, json.dumps({bus_id: {} for bus_id in BUS_IDS}))
        self.on_start[POWER_LIMIT_SERVICE] = self._run_the_unit
        self.reboots, self.has_driver = 0, True
        monkeypatch.setattr("gpuready.runner.rebooting.reboot", self._reboot)

    def after_script(self):
        for index, values in enumerate(json.loads(self.fake.read(STATE)).values()):
            if self.has_driver:
                report(self.fake, index, **values)

    def _run_the_unit(self):
        self.fake.remove("/run/lab/asked")
        self._shell("gpu01", re.search("ExecStart=(.*)", self.fake.read(UNIT))[1])

    def _reboot(self, session):
        self.reboots, self._kept = self.reboots + 1, None
        self.fake.write(
            STATE,
            re.sub(r'"pending_ecc": ("\w+")', r'\g<0>, "current_ecc": \1', self.fake.read(STATE)),
        )
        self.after_script()


@pytest.fixture
def machine(host, monkeypatch):
    return SettableMachine(host, monkeypatch)


def test_a_power_limit_is_set_once_by_its_unit_and_goes_back(host, machine):
    assert "700 W; gpus.power_limit is 500" in host.only("gpus.power-limit", policy=LIMITED).message
    machine.policy = LIMITED
    run = machine.apply()
    assert run.status == "changed" and not any(each.disruptive for each in run.events), run.events
    snapshots = machine.snapshots
    assert (machine.survey().events, machine.snapshots - snapshots) == ([], 1)

    host.replace(UNIT, "=500", "=5000")
    assert "does not set 500 W" in host.audit(LIMITED)["gpus.power-limit"].message
    host.replace(UNIT, "=5000", "=500")

    run = machine.roll_back()
    assert run.status == "changed", run.events
    assert (host.problems(), host.path(UNIT).exists()) == ({}, False)


def test_a_unit_that_is_not_enabled_loses_the_limit(host):
    host.write(UNIT, "[Service]\nExecStart=/usr/bin/env nvidia-smi --power-limit=700\n")
    assert "is not enabled" in host.audit("gpus: {power_limit: 700}")["gpus.power-limit"].message


def test_running_work_keeps_its_power_limit_without_consent(host):
    Holders(host).hold("python", mib=100)
    (deferred,) = summaries(plan(host, LIMITED), "deferred")
    assert "would change the speed of" in deferred and "--restart" in deferred
    allowed = plan(host, LIMITED, restart=True, allow_gpu_loss=True)
    assert any(each.disruptive for each in allowed)


def test_a_limit_that_cannot_be_set_changes_nothing(host):
    events = plan(host, "gpus: {power_limit: 100}")
    assert summaries(events) == [] and "takes 200 to 700 W" in events[-1].summary
    report(host, persistence_mode="Disabled")
    assert "nvidia-persistenced" in plan(host, LIMITED)[-1].summary


def test_the_ecc_mode_waits_for_a_reboot_and_can_be_taken_back(host, machine):
    machine.policy = NO_ECC
    assert "Pass --reboot" in machine.apply().summaries("deferred")[0]
    assert "until the next reboot" in host.audit(NO_ECC)["gpus.ecc-mode"].message
    assert (machine.apply(reboot=True).status, machine.reboots) == ("changed", 1)
    assert machine.survey().events == []

    assert "Pass --reboot" in machine.roll_back().summaries("deferred")[0]
    assert "gets ECC enabled" in host.audit(NO_ECC)["gpus.ecc-mode"].message


@pytest.mark.parametrize("mode, reboots", [("on", 0), ("off", 1)])
def test_the_run_that_brings_the_driver_also_sees_to_the_ecc_mode(host, machine, mode, reboots):
    answer, machine.has_driver = host.commands["nvidia-smi"], False
    driver_states.smi_fails(host, "NVIDIA-SMI has failed")

    @step
    def loaded(context):
        def load():
            host.commands["nvidia-smi"], machine.has_driver = answer, True
            context.run(":", purpose="load the driver")

        yield Change("load the driver", load)

    machine.deploys = [gpu_settings, lambda: loaded(name="The driver is loaded")]
    machine.policy = f"gpus: {{ecc: {mode}}}"
    run = machine.apply(reboot=True)
    assert (run.status, machine.reboots) == ("changed", reboots), run.events
