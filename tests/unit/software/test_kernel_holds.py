"""When the kernel is held back, who is told, and when the hold ends."""

import pytest

from gpuready.operations.packages import kernel_holds
from gpuready.operations.packages.kernel_holds import LEDGER
from gpuready.runner.steps import step
from gpuready.runner.undo import Rollback
from tests.support import driver_states as states
from tests.support.applying import Machine
from tests.support.healthy_driver import DRIVER
from tests.support.planning import plan, planning_context, summaries

IMAGE, HEADERS = "linux-image-generic", "linux-headers-generic"
HELD = "hold ok installed"
WARNING = f"the kernel gets no security updates while {IMAGE} is held"


@pytest.fixture
def ubuntu(host):
    states.provision(host)
    host.write("/etc/os-release", 'ID=ubuntu\nVERSION_ID="24.04"\n')
    for name in (IMAGE, HEADERS):
        host.package(name, "6.8.0-86.87")
    return host


def about_the_kernel(events):
    return [each for each in summaries(events) if IMAGE in each or LEDGER in each]


def test_prebuilt_modules_hold_the_kernel_with_one_warning(ubuntu):
    ubuntu.package("nvidia-kernel-open-dkms", None)
    ubuntu.package("linux-modules-nvidia-580-server-open-6.8.0-86-generic", "6.8.0-86.87")
    events = plan(ubuntu, "driver: {source: distribution}")
    assert about_the_kernel(events) == [f"create {LEDGER}", f"hold {IMAGE}"]
    [warning] = summaries(events, "left")
    assert WARNING in warning and f"--allow-change-held-packages {IMAGE}`" in warning

    ubuntu.package(IMAGE, "6.8.0-86.87", HELD)
    ubuntu.write(LEDGER, f"{IMAGE}\n")
    events = plan(ubuntu, "driver: {source: distribution}")
    assert about_the_kernel(events) == summaries(events, "left") == []


def test_a_plan_warns_even_if_the_package_lists_do_not_tell(ubuntu):
    states.uninstall(ubuntu)
    events = plan(ubuntu, "driver: {source: distribution, build: prebuilt}")
    assert WARNING in summaries(events, "left")[0]


@pytest.mark.parametrize("is_ours", [True, False])
def test_under_dkms_only_our_own_hold_is_released(ubuntu, is_ours):
    ubuntu.package(IMAGE, "6.8.0-86.87", HELD)
    if is_ours:
        ubuntu.write(LEDGER, f"{IMAGE}\n")
    released = [f"release {IMAGE}", f"remove {LEDGER}"] if is_ours else []
    assert about_the_kernel(plan(ubuntu, "driver:")) == released
    assert "no security updates" in ubuntu.audit()["packages.kernel-updates"].message

    ubuntu.package(HEADERS, None)
    assert about_the_kernel(plan(ubuntu, "driver:")) == []


@pytest.mark.parametrize(
    "before, after, change", [(None, IMAGE, f"release {IMAGE}"), (IMAGE, "", f"hold {IMAGE}")]
)
def test_a_rollback_takes_a_hold_back(empty_host, before, after, change):
    empty_host.write(LEDGER, after)
    context = planning_context(empty_host)
    rollback = Rollback(context, old_texts={LEDGER: before})
    assert list(map(repr, kernel_holds.holds_undone.changes(context, rollback))) == [change]


def test_the_run_that_moves_to_dkms_releases_the_kernel_after_its_reboot(ubuntu, monkeypatch):
    prebuilt = "linux-modules-nvidia-580-server-open-6.8.0-86-generic"
    ubuntu.package("nvidia-kernel-open-dkms", None)
    ubuntu.package(prebuilt, "6.8.0-86.87")

    def move_to_dkms():
        ubuntu.package(prebuilt, None)
        ubuntu.package("nvidia-kernel-open-dkms", f"{DRIVER}-1", HELD)

    @step
    def replaced(context):
        context.agenda.before_reboot["the driver is to be replaced"] = move_to_dkms
        yield from ()

    def set_holds(context, hold, release):
        ubuntu.package(IMAGE, "6.8.0-86.87", HELD if hold else "install ok installed")
        context.run(":", purpose="change the holds")

    deploys = [lambda: replaced(name="Replaced"), lambda: kernel_holds.as_needed(name="Held")]
    machine = Machine(ubuntu, monkeypatch, deploys)
    monkeypatch.setattr("gpuready.operations.packages.apt.set_holds", set_holds)
    monkeypatch.setattr("gpuready.runner.rebooting.reboot", lambda it: it.shell.renew_lock())
    run = machine.apply(reboot=True)
    assert run.status == "changed", run.events
    assert about_the_kernel(run.events)[1:] == [
        f"hold {IMAGE}",
        f"release {IMAGE}",
        f"remove {LEDGER}",
    ]
