"""A site's own deploy and checks, in a rollout and under stock pyinfra, and the way back."""

import json

import pytest

from . import shell
from .installed import install, wheel
from .site import CHECKOUT, TIME_LIMIT, Site, two_hosts

DEPLOY = CHECKOUT / "examples/site_deploy.py"
FIRST_RELEASE = "969ac2d"
DAEMON_JSON = "/etc/docker/daemon.json"
REGISTRY = "registry.lab:5000"
BACKUPS = "cd /var/lib/gpuready/backups && find . -type f -exec sha256sum {} +"
CHECKS = '''
from gpuready.api import check, failed, passed

@check(id="site.licensed", severity="high", why="Jobs need it.", fix="Ask.", files="/etc/licence")
def licensed(host, policy):
    """The host has its licence."""
    return passed("it has") if host.text("/etc/licence") else failed("there is no licence")
'''


def docker_trusts_the_registry(guest):
    return REGISTRY in guest.run("docker info").stdout


def history(site):
    return json.loads(site.gpuready("history", "--format=json").stdout)["hosts"][0]["changes"]


@pytest.mark.two_guests
def test_an_installed_wheel_rolls_two_hosts_out_and_back(provisioned_image, repository, tmp_path):
    programs = install(wheel(tmp_path), tmp_path)
    with two_hosts(tmp_path, provisioned_image, repository) as (site, other):
        canary, guests = site.guest, (site.guest, other)
        site.policy["engines"]["docker"]["settings"]["insecure-registries"] = [REGISTRY]
        site.write_policy()
        (tmp_path / "checks.py").write_text(CHECKS)
        before = canary.read(DAEMON_JSON)

        def run(command, *arguments):
            flags = ["--yes", "--restart", "--no-verify", "--format=json"]
            words = [site.inventory, *TIME_LIMIT, *flags, *arguments]
            argv = ["env", "-u", "PYTHONPATH", programs / "gpuready", command, *words]
            ended = shell.run(argv, check=False, timeout=1800, cwd=tmp_path)
            print(ended.stderr)
            hosts = json.loads(ended.stdout)["hosts"]
            return ended.stderr, [(host["status"], host["wave"]) for host in hosts]

        said, hosts = run("apply", "--deploy", DEPLOY, "--checks", "checks.py")
        assert hosts == [("failed", 1), ("not-reached", None)]
        assert "site.licensed: there is no licence" in said
        assert docker_trusts_the_registry(canary)
        assert other.read(DAEMON_JSON) == before
        other.run("test ! -e /scratch")

        for guest in guests:
            guest.write("/etc/licence", "valid\n")
        _, hosts = run("apply", "--deploy", DEPLOY, "--checks", "checks.py")
        assert hosts == [("unchanged", 1), ("changed", 2)]
        assert docker_trusts_the_registry(other)
        other.run("test -k /scratch && journalctl -t site | grep -q 'has changed Docker'")

        _, hosts = run("rollback", "--batch", "2")
        assert hosts == [("changed", 1), ("changed", 1)]
        assert [guest.read(DAEMON_JSON) for guest in guests] == [before, before]
        assert not any(map(docker_trusts_the_registry, guests))


@pytest.mark.extended
def test_imported_deploys_keep_the_record_and_can_be_undone(site):
    guest = site.guest
    before, backups = guest.read(DAEMON_JSON), guest.run(BACKUPS).stdout.splitlines()
    site.policy["engines"]["docker"]["settings"]["insecure-registries"] = [REGISTRY]
    site.policy["toolkit"]["config"]["nvidia-container-runtime.log-level"] = "info"
    daemon = guest.run("pidof dockerd").stdout

    guest.write("/var/lib/gpuready/lock", "0123456789abcdef ops@head, pid 7, since today, beef\n")
    guest.run("touch -d '+30 minutes' /var/lib/gpuready/lock")
    refused = site.pyinfra(DEPLOY, "-y", check=False)
    assert (refused.returncode, "another run is changing this host" in refused.stderr) == (1, True)
    guest.write("/var/lib/gpuready/lock", "free\n")

    said = site.pyinfra(DEPLOY, "-y", "--diff").stderr
    print(said)
    assert "reload docker.service" in said and REGISTRY in said
    assert docker_trusts_the_registry(guest) and guest.run("pidof dockerd").stdout == daemon
    assert set(backups) < set(guest.run(BACKUPS).stdout.splitlines())
    assert guest.read("/var/lib/gpuready/lock") == "free\n"
    assert [each["state"] for each in history(site)] == ["done", "done"]

    print(site.gpuready("rollback", "--yes").stderr)
    assert guest.read(DAEMON_JSON) == before and not docker_trusts_the_registry(guest)
    assert '"debug"' in guest.read("/etc/nvidia-container-runtime/config.toml")


@pytest.mark.extended
def test_the_provisioning_is_in_the_history_and_can_be_undone(site):
    undo_the_provisioning(site)


@pytest.mark.extended
def test_so_is_that_of_the_first_release(bare_guest, repository, tmp_path):
    programs = install(f"git+{CHECKOUT.as_uri()}@{FIRST_RELEASE}", tmp_path)
    site = Site(tmp_path, bare_guest, repository)
    site.write_policy()
    apply = [programs / "gpuready", "apply", site.inventory, "--yes", "--reboot", *TIME_LIMIT]
    shell.run(["env", "-u", "PYTHONPATH", *apply], timeout=1800, cwd=tmp_path)
    undo_the_provisioning(site)


def undo_the_provisioning(site):
    guest, [provisioning] = site.guest, history(site)
    assert any("the driver" in each["summary"] for each in provisioning["log"])
    # It exits 1: a host that has no driver fails the baseline.
    undone = site.gpuready(
        "rollback", "--yes", "--reboot", "--run", provisioning["id"], check=False
    )
    print(undone.stderr)
    assert [each["state"] for each in history(site)] == ["undone", "done"]
    guest.run("! test -e /sys/module/nvidia && ! test -e /etc/modprobe.d/gpuready.conf")
    guest.run(f"! grep -q nvidia {DAEMON_JSON} && ! grep -q hugepage=madvise /proc/cmdline")
