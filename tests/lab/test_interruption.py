"""The controller is killed, or the guest loses power: files are whole, and a rerun converges."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from . import shell
from .guest import Guest
from .site import TIME_LIMIT, Site
from .standin_packages import DRIVER_VERSIONS

pytestmark = pytest.mark.extended

FILES = (
    "/etc/docker/daemon.json",
    "/etc/nvidia-container-runtime/config.toml",
    "/etc/systemd/system/docker.service.d/60-gpuready.conf",
    "/etc/systemd/system/containerd.service.d/60-gpuready.conf",
    "/etc/default/grub.d/zz-gpuready.cfg",
    "/etc/modprobe.d/gpuready.conf",
)
OLDER = DRIVER_VERSIONS[0]
INSTALL = "note=/var/lib/gpuready/unfinished/driver"
MTU = "docker network inspect bridge | grep driver.mtu"


@pytest.fixture
def fresh_site(provisioned_image, repository, tmp_path):
    @contextmanager
    def start(name, change):
        folder = tmp_path / name
        with Guest.start(folder, provisioned_image) as guest:
            site = Site(folder, guest, repository)
            site.scheduler = site.drain_by_commands()
            change(site)
            site.write_policy()
            yield site

    return start


def texts(guest):
    return [guest.run(f"cat {path} 2>/dev/null || echo absent").stdout for path in FILES]


def argv(site, when, point, *flags):
    launcher = Path(__file__).with_name("interrupted.py")
    words = ["apply", site.inventory, "--yes", "--no-verify", *TIME_LIMIT, *flags]
    return [sys.executable, "-P", str(launcher), when, str(point), *map(str, words)]


def rerun_converges(site, old, flag):
    between = texts(site.guest)
    site.apply(flag)
    for path, before, meanwhile, after in zip(FILES, old, between, texts(site.guest), strict=True):
        assert meanwhile in (before, after), path
    assert site.scheduler.read_text().splitlines()[-1:] in ([], ["resume gpu01"])


def change_settings(site):
    # `docker info` does not show the MTU, so only the note on the host says to restart.
    site.policy["engines"]["docker"]["settings"]["mtu"] = 1400
    site.policy["toolkit"]["config"]["nvidia-container-runtime.log-level"] = "info"
    drop_ins = site.policy["systemd"]["drop_ins"]
    drop_ins["docker.service"]["Service"]["LimitNOFILE"] = "500000"
    drop_ins["containerd.service"] = {"Unit": {"Wants": "dbus.service"}}


def change_settings_under_a_container(site):
    change_settings(site)
    # Each section that is left out saves an emulated guest many seconds, forty times over.
    del site.policy["driver"], site.policy["kernel"], site.policy["cgroup"]
    del site.policy["engines"]["containerd"]
    site.guest.run("docker run -d --stop-timeout 0 --network none busybox:lab sleep 1d")


def test_a_controller_killed_while_it_changes_files(fresh_site):
    with fresh_site("whole", change_settings_under_a_container) as site:
        said = shell.run(argv(site, "after", 0, "--restart")).stderr
        assert site.scheduler.read_text() == "drain gpu01\nresume gpu01\n"
        new = texts(site.guest)
    count = int(re.search(r"(\d+) points", said)[1])
    points = [("during", number) for number in range(1, count + 1)]
    points += [("after", number) for number in range(count - 1, 0, -2)][: max(18 - count, 0)]
    assert len(points) >= 18

    for when, number in points:
        print(f"killed {when} point {number}")
        with fresh_site(f"{when}{number}", change_settings_under_a_container) as site:
            old = texts(site.guest)
            killed = shell.run(argv(site, when, number, "--restart"), check=False)
            assert killed.returncode == -signal.SIGKILL, killed.stderr
            rerun_converges(site, old, "--restart")
            assert texts(site.guest) == new != old
            assert "1400" in site.guest.run(MTU).stdout


def change_driver(site):
    site.policy["driver"]["version"] = OLDER


def change_kernel_arguments(site):
    site.policy["kernel"]["arguments"].append("numa_balancing=disable")


@pytest.mark.parametrize("when, point", [("during", INSTALL), ("after", "systemctl reboot")])
def test_a_controller_killed_while_it_replaces_the_driver(fresh_site, when, point):
    with fresh_site(when, change_driver) as site:
        old, boot = texts(site.guest), site.guest.boot_id
        killed = shell.run(argv(site, when, point, "--reboot"), check=False)
        assert killed.returncode == -signal.SIGKILL, killed.stderr
        if point == "systemctl reboot":
            site.guest.wait_for_boot(after=boot)
        rerun_converges(site, old, "--reboot")
        assert OLDER in site.guest.read("/proc/driver/nvidia/version")
        assert site.scheduler.read_text().endswith("resume gpu01\n")


POWER_CUTS = {
    "driver": (
        INSTALL,
        f"tail -n 5 /var/log/dpkg.log | grep -q 'unpacked.*{OLDER}'",
        change_driver,
        "cat /proc/driver/nvidia/version",
        OLDER,
    ),
    "grub": (
        "grub-mkconfig -o",
        "test -s /boot/grub/grub.cfg.gpuready-new.new",
        change_kernel_arguments,
        "cat /proc/cmdline",
        "numa_balancing=disable",
    ),
    "docker": (
        "dockerd --validate",
        "grep -qs 1400 /etc/docker/.daemon.json.gpuready-new /etc/docker/daemon.json",
        change_settings,
        MTU,
        "1400",
    ),
}


@pytest.mark.parametrize("name", POWER_CUTS)
def test_a_guest_that_loses_power(fresh_site, name):
    point, sign, change, proof, wanted = POWER_CUTS[name]
    with fresh_site(name, change) as site:
        old = texts(site.guest)
        command = argv(site, "announce", point, "--reboot")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
            assert run.stdout.readline() == "at the point\n"
            site.guest.run(f"until {sign}; do sleep 0.1; done")
            site.guest.lose_power()
            run.stdout.read()
        assert run.returncode == 1
        rerun_converges(site, old, "--reboot")
        assert wanted in site.guest.run(proof).stdout
