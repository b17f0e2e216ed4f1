"""Two guests move to the next driver in waves, and a broken canary stops them and goes back."""

import json

import pytest

from .guest import Guest
from .site import Site, two_hosts

pytestmark = [pytest.mark.extended, pytest.mark.two_guests]

STATE = "cat /proc/sys/kernel/random/boot_id /var/lib/gpuready/history.json; dpkg --get-selections"
SABOTAGE = "/etc/systemd/system/lab-fault.service"
# As a GPU that the new driver cannot keep: the module is gone again by the end of the boot.
FAULT = """\
[Unit]
After=nvidia-persistenced.service gpuready-devices.service
[Service]
Type=oneshot
ExecCondition=grep -q {version} /proc/driver/nvidia/version
ExecStart=systemctl stop nvidia-persistenced.service
ExecStart=sh -c 'rmmod $$(ls /sys/module/nvidia/holders) nvidia_uvm; rmmod nvidia; true'
[Install]
WantedBy=multi-user.target
"""


def loaded(guest):
    return guest.run("cat /proc/driver/nvidia/version", check=False).stdout


def test_a_fleet_moves_to_the_next_driver(provisioned_image, repository, tmp_path):
    old, new = repository.driver_versions
    with Guest.start(tmp_path / "first", provisioned_image) as guest:
        site = Site(tmp_path / "first", guest, repository)
        site.policy["driver"]["version"] = old
        site.apply("--reboot")
        image = guest.save()

    with two_hosts(tmp_path, image, repository) as (site, other):
        canary, guests = site.guest, (site.guest, other)
        site.policy["driver"]["version"] = new
        # Each line ends with how often each guest has booted.
        boots = " ".join(f"$(grep -c 'sshd is up' {guest.console})" for guest in guests)
        log = site.drain_by_commands(boots)
        result = tmp_path / "result.json"

        def run(command, *arguments, status):
            log.write_text("")
            words = ["--yes", "--reboot", f"--format=json={result}", *arguments]
            ended = site.gpuready(command, *words, check=False)
            print(ended.stderr)
            assert ended.returncode == status, ended.stdout
            return [host["status"] for host in json.loads(result.read_text())["hosts"]]

        canary.write(SABOTAGE, FAULT.format(version=new))
        canary.run("systemctl enable lab-fault.service")
        before = other.run(STATE).stdout
        assert run("apply", status=1) == ["failed", "not-reached"]
        assert log.read_text() == "drain gpu01 0 0\n"
        assert not loaded(canary)
        stopped = result.rename(tmp_path / "stopped.json")

        assert run("rollback", status=0) == ["changed", "unchanged"]
        assert log.read_text().splitlines()[-1].startswith("resume gpu01")
        assert old in loaded(canary)
        canary.run("test -d /sys/module/nvidia_peermem")
        assert new not in canary.run("dpkg-query -W").stdout
        assert "libcuda1" in canary.run("apt-mark showhold").stdout
        canary.run("docker run --rm --network none --gpus all busybox:lab head -c0 /dev/nvidia0")
        assert other.run(STATE).stdout == before

        canary.run("systemctl disable lab-fault.service")
        assert run("apply", "--retry", stopped, status=0) == ["changed"] * 2
        assert all(new in loaded(guest) for guest in guests)
        # Each guest rebooted once, while it alone was drained.
        booted = int(log.read_text().split()[2])
        assert log.read_text().splitlines() == [
            f"drain gpu01 {booted} 0",
            f"resume gpu01 {booted + 1} 0",
            f"drain gpu02 {booted + 1} 0",
            f"resume gpu02 {booted + 1} 1",
        ]
