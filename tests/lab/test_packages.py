"""The driver and the toolkit through real apt and real dnf. Each test builds on the one before."""

import fcntl
import re
from urllib.parse import quote

import pytest

from .package_host import PackageHost
from .package_mirror import KERNELS, NEW, NEXT_BRANCH, OLD, PASSWORD, PAUSE, PAUSED

pytestmark = pytest.mark.fills_a_core
extended = pytest.mark.extended
UNFINISHED = "/var/lib/gpuready/unfinished/driver"


@pytest.fixture(scope="module", params=["rpm", pytest.param("deb", marks=extended)])
def box(request, lab_tools, tmp_path_factory):
    with PackageHost.create(tmp_path_factory.mktemp(request.param), request.param) as created:
        yield created


def want(box, driver, toolkit="1.19", flavour="open"):
    box.policy["driver"] |= {"version": driver, "flavour": flavour}
    box.policy["toolkit"]["version"] = toolkit


def assert_whole(box, driver, toolkit="1.19.1", flavour="open"):
    """Eight packages of the driver and four of the toolkit, each once, at one version, held."""
    rows = [row.split() for row in box.installed() if re.search("nvidia|cuda", row)]
    versions = sorted(row[1].partition("-")[0] for row in rows)
    assert versions == [toolkit] * 4 + [driver] * 8, rows
    assert all(row[2:] in ([], ["hi"]) for row in rows), rows
    assert box.held() == {row[0] for row in rows} >= {"nvidia-fabricmanager", "libnvidia-nscq"}
    module = box.chroot.run(f"modinfo -k {KERNELS[box.format]} nvidia").stdout
    assert driver in module
    assert ("GPL" in module) == (flavour == "open")
    assert not box.path(UNFINISHED).exists()
    if box.format == "rpm":
        stream = f"{driver[:3]}-{'open' if flavour == 'open' else 'dkms'}"
        assert (
            f"stream={stream}\n" in box.path("/etc/dnf/modules.d/nvidia-driver.module").read_text()
        )


def roll_back(box):
    """It exits 1 for its audit, which no chroot passes: there is no GPU, and no driver loads."""
    assert ": 1 changed\n" in box.run("rollback", check=False)


def cut_power_half_way(box):
    box.path(PAUSE).touch()
    with box.deploying() as process:
        box.wait_until(box.path(PAUSED).exists, process)
    # What a boot clears.
    box.chroot.run(
        "rm -rf /run/lab-* /run/gpuready* /run/dnf*; find /var -name '*_lock.pid' -delete"
    )


@extended
@pytest.mark.parametrize(
    "driver, toolkit, says",
    [("590", "1.19", "no driver on offer"), (OLD, "1.21", "no toolkit on offer")],
    ids=["driver", "toolkit"],
)
def test_a_missing_package_leaves_a_bare_host_as_it_was(box, driver, toolkit, says):
    before = box.state()
    want(box, driver, toolkit)
    assert says in box.run(check=False)
    assert box.changed_since(before) == []


@extended
def test_a_first_install_that_lost_power_is_finished_and_can_be_rolled_back(box):
    want(box, OLD)
    cut_power_half_way(box)
    box.run()
    assert_whole(box, OLD)
    roll_back(box)
    assert not [row for row in box.installed() if re.search("nvidia|cuda", row)]
    assert box.held() == set()
    assert not list(box.path("/etc").glob("**/*gpuready-driver*"))


def test_install_and_lock_then_a_second_run_changes_nothing(box):
    want(box, OLD)
    box.run()
    assert_whole(box, OLD)
    before = box.state()
    assert "Success" not in box.run().partition("--> Results")[0]
    assert box.changed_since(before) == []
    if box.format == "rpm":
        assert [row for row in box.installed() if row.startswith("kernel-core")] == [
            "kernel-core 5.14.0"
        ]
        offline = "--disablerepo='gpuready-toolkit' --cacheonly"
        routine = box.chroot.run(f"dnf {offline} --assumeno upgrade", check=False)
        assert "570.99.1" in routine.stdout, routine
        assert NEW not in routine.stdout
        unlocked = f"dnf {offline} --disableplugin=versionlock --assumeno upgrade"
        assert NEW in box.chroot.run(unlocked, check=False).stdout


@extended
def test_a_full_disk_leaves_the_host_as_it_was(box):
    before = box.state()
    want(box, NEXT_BRANCH, "1.20")
    full = (
        'cp -a "$0/boot" "$0/run/boot" && mount -t tmpfs -o size=1100k full "$0/boot"'
        ' && mv "$0"/run/boot/* "$0/boot" && rmdir "$0/run/boot" && exec "$@"'
    )
    assert "no room to install the driver: the disk of /boot" in box.run(around=full, check=False)
    assert box.changed_since(before) == []


def test_an_upgrade_moves_each_set_as_one(box):
    want(box, "595", "1.20")
    box.run()
    assert_whole(box, NEXT_BRANCH, "1.20.2")


def test_so_does_a_downgrade_with_a_switch_of_flavour(box):
    want(box, OLD, flavour="proprietary")
    box.run()
    assert_whole(box, OLD, flavour="proprietary")


@extended
def test_a_busy_lock_is_waited_for_and_a_killed_controller_stops_nothing(box):
    want(box, NEW, flavour="proprietary")
    box.path(PAUSE).touch()
    paths = ["/var/lib/apt/lists/lock", "/var/lib/dpkg/lock-frontend"]
    if box.format == "rpm":
        paths = ["/var/cache/dnf/metadata_lock.pid"]
    locks = [box.path(path).open("w") for path in paths]
    for lock in locks:
        # dnf goes by a living process's number, and apt by the kernel's lock.
        print(1, file=lock, end="", flush=True) if box.format == "rpm" else fcntl.lockf(
            lock, fcntl.LOCK_EX
        )
    kill = (
        f'setsid "$@" & until [ -e "$0{PAUSED}" ]; do kill -0 $! || exit; sleep 0.1; done;'
        f' kill -KILL -$!; rm "$0{PAUSE}" "$0{PAUSED}";'
        f' while [ -e "$0{UNFINISHED}" ]; do sleep 0.1; done'
    )
    with box.deploying(kill) as process:
        for path, lock in zip(paths, locks, strict=True):
            box.wait_until(lambda: "sleep 2" in box.commands(), process)
            assert quote(PASSWORD, safe="") not in "".join(box.commands())
            lock.close()
            box.path(path).unlink()
            box.wait_until(lambda: "sleep 2" not in box.commands())
        assert process.wait(300) == 0
    assert_whole(box, NEW, flavour="proprietary")


@extended
def test_a_transaction_that_lost_power_is_finished_by_the_next_run(box):
    want(box, NEXT_BRANCH, flavour="proprietary")
    cut_power_half_way(box)
    halfway = "".join(box.installed())
    assert NEW in halfway
    # rpm has two versions by then, and dpkg a half-installed package that it must reinstall.
    assert (NEXT_BRANCH if box.format == "rpm" else "HR") in halfway
    box.run()
    assert_whole(box, NEXT_BRANCH, flavour="proprietary")


@extended
def test_rollback_returns_the_set_and_its_holds(box):
    """The two interrupted runs and the one that finished them are one change."""
    roll_back(box)
    assert_whole(box, OLD, flavour="proprietary")


def test_the_proxys_password_is_nowhere(box):
    forms = (PASSWORD, quote(PASSWORD, safe=""))
    assert not any(form in box.said for form in forms)
    patterns = " ".join(f"-e '{form}'" for form in forms)
    assert (
        box.chroot.run(f"grep -rlF {patterns} /etc /var /run /tmp /root", check=False).stdout == ""
    )
