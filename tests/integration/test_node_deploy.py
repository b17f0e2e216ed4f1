"""What `init` prepares for a cluster: applied, applied again and rolled back, by real scripts."""

import pytest

from gpuready.deploys.node import node
from gpuready.templates import render
from gpuready.wanted import limits, sysctls
from tests.support.applying import Machine
from tests.support.cri import add_slurm, prepare_to_join, run_slurmd

FSTAB = "UUID=1 / ext4 defaults 0 1\n/dev/sda2 none swap sw 0 0\n"
FORWARDING = "/proc/sys/net/ipv4/ip_forward"
SETTINGS = ("etc/fstab", "etc/*.d/*", "etc/security/*/*", "etc/systemd/*/*/*.conf", "etc/chrony/*")


@pytest.fixture
def machine(host, monkeypatch):
    prepare_to_join(host)
    host.remove("/etc/sysctl.d", "/proc/sys/net/bridge")
    host.write(FORWARDING, "0\n")
    for name in ("instances", "watches"):
        host.write(f"/proc/sys/fs/inotify/max_user_{name}", "128\n")
    host.write("/etc/fstab", FSTAB)
    host.write("/proc/swaps", "Filename\n/dev/sda2 partition 1 0 -2\n")
    chrony = "[Service]\nExecStart=/usr/sbin/chronyd\n[Install]\nWantedBy=multi-user.target\n"
    host.unit("chrony.service", chrony, ActiveState="inactive")
    host.write("/etc/chrony/chrony.conf", "pool ntp.example.org iburst\n")
    host.probe("clock", {"synchronised": False})
    machine = Machine(host, monkeypatch)
    machine.on_start["chrony.service"] = lambda: host.probe("clock", {"synchronised": True})
    return machine


def settings(host):
    paths = (path for pattern in SETTINGS for path in host.root.glob(pattern))
    return {path: path.read_text() for path in paths if path.is_file()}


def changed(run):
    assert run.status == "changed", run.events
    assert not [each for each in run.findings if each.outcome in ("fail", "unknown")]


def test_the_policy_of_init_slurm_is_applied_once_holds_for_a_later_slurmd_and_goes_back(machine):
    host = machine.fake
    machine.policy = render("init-policy.yaml", kubernetes=None, slurm=True)
    before = settings(host)
    changed(machine.apply())
    assert "chrony.service" in machine.restarted and "containerd.service" not in machine.restarted
    assert "* hard memlock unlimited" in host.read(f"{limits.LOGIN_FOLDER}/{limits.JOIN_FILE}")
    assert host.read("/etc/fstab") == FSTAB
    assert machine.survey().events == []

    add_slurm(host)
    run_slurmd(host)
    assert machine.survey().events == []
    assert host.problems(machine.policy, profiles=["slurm"]) == {}

    run = machine.roll_back()
    assert "slurmd.service needs a restart" in run.summaries("deferred")[0], run.events
    assert "slurmd.service" not in machine.restarted
    assert settings(host) == before


def test_a_kubernetes_node_is_prepared_once_keeps_that_under_another_policy_and_goes_back(machine):
    host, machine.deploys = machine.fake, [node]
    before = settings(host)
    machine.policy = """
        cluster: {kubernetes: {prepare: true, runtime_class: true}, time_servers: [10.0.0.1]}
        kernel: {modules: [ib_umad], limits: {nofile: 65535}}
    """
    changed(machine.apply())
    assert host.read("/etc/fstab").endswith("\n/dev/sda2 none swap sw,noauto 0 0\n")
    assert (host.read("/proc/swaps"), host.read(FORWARDING)) == ("Filename\n", "1")
    assert "net.ipv4.ip_forward = 1" in host.read(sysctls.JOIN_FILE)
    assert machine.survey().events == []

    for silent in (
        "kernel: {sysctls: {}}",
        "cluster: {kubernetes: {prepare: true, runtime_class: true}}",
    ):
        machine.policy = silent
        assert machine.plan().events == []

    run = machine.roll_back(restart=True)
    assert run.status == "changed", run.events
    assert settings(host) == before
    assert ("/dev/sda2" in host.read("/proc/swaps"), host.read(FORWARDING)) == (True, "0")
    assert "br_netfilter" not in host.read("/proc/modules")
