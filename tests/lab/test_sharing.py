"""The MPS and caps services under real systemd, with stand-ins for NVIDIA's two programs."""

import pytest

from gpuready.collector.topics.mps import CAPS_SERVICE, CONTROL, MPS_SERVICE
from gpuready.policy.budgets import BudgetsPolicy
from gpuready.policy.mps import MpsPolicy
from gpuready.wanted import caps, mps
from tests.support.sharing import STANDINS

pytestmark = pytest.mark.extended

STATE = "/var/lib/sharing-standin"
TELL = f"CUDA_MPS_PIPE_DIRECTORY=/run/nvidia-mps {CONTROL}"
MPS = {"memory_limit": "4G", "thread_percent": 50}


def add_standins(guest):
    """Returns the GPUs' UUIDs."""
    uuids = [line.split()[-1][:-1] for line in guest.run("nvidia-smi -L").stdout.splitlines()]
    guest.run(f"mkdir {STATE}")
    guest.write(f"{STATE}/gpus", "".join(f"{n} {u} - Disabled\n" for n, u in enumerate(uuids)))
    for name in (CONTROL, "nvidia-smi"):
        guest.write(f"/usr/local/bin/{name}", (STANDINS / name).read_text())
        guest.run(f"chmod +x /usr/local/bin/{name}")
    return uuids


def has_limit(uuid):
    return f"echo get_default_device_pinned_mem_limit {uuid} | {TELL} | grep -x 4G"


def test_limits_return_after_a_restart_and_a_crash_until_the_service_is_removed(site):
    guest = site.guest
    uuid = add_standins(guest)[1]
    lift = f"echo set_default_device_pinned_mem_limit {uuid} 81920M | {TELL}"

    site.policy = {"mps": MPS}
    applied = site.apply(check=False)
    print(applied.stderr, applied.stdout, guest.run(f"journalctl -u {MPS_SERVICE}").stdout)
    assert f"start {MPS_SERVICE}" in applied.stderr
    guest.run(has_limit(uuid))
    assert site.plan() == []

    guest.run(lift)
    assert "80G on gpu:1, not 4G" in site.findings()["mps.limits"]["message"]
    guest.run(f"systemctl restart {MPS_SERVICE} && {has_limit(uuid)}")

    guest.run(f"{lift} && systemctl kill --signal KILL {MPS_SERVICE}")
    guest.wait_until(has_limit(uuid))
    assert applied.returncode == 0

    site.policy = {"mps": MPS | {"enabled": False}}
    removed = site.apply(check=False)
    print(removed.stderr, removed.stdout)
    assert removed.returncode == 0
    guest.run(f"! echo get_server_list | {TELL}")
    guest.run(f"! systemctl is-active {MPS_SERVICE} && ! systemctl is-failed {MPS_SERVICE}")
    assert guest.run("find /etc/systemd /usr/local/sbin -name 'gpuready-mps*'").stdout == ""


def test_limits_and_caps_are_set_at_boot(site):
    """The files are written directly: the guest's driver has no limits, so apply would refuse."""
    guest = site.guest
    uuid = add_standins(guest)[1]
    slices = BudgetsPolicy.model_validate({"slices": {"team-a.slice": "2G"}}).slices
    for path, text in (caps.files(slices) | mps.files(MpsPolicy.model_validate(MPS))).items():
        guest.write(path, text)
    guest.run(f"systemctl --no-reload enable {CAPS_SERVICE} {MPS_SERVICE}")

    guest.reboot()
    guest.wait_until(has_limit(uuid))
    guest.wait_until(f"systemctl is-active {CAPS_SERVICE}")
    assert guest.read(f"{STATE}/limit_team.slice_team-a.slice.1") == "2048 MiB\n"
    guest.run("test -d /sys/fs/cgroup/team.slice/team-a.slice")
    assert "ordering cycle" not in guest.run("journalctl --boot").stdout
