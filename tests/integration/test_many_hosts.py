"""Wide runs through real sshd servers. A healthy host replays the demo's recording."""

import contextlib
import json
import os
import pty
import resource
import signal
import socket
import subprocess
import sys

import pytest
import yaml

from gpuready.cli.demo import FLEET
from gpuready.collector.main import framed
from tests.support.command_line import GPUREADY, Ending, environment, run, run_program, start
from tests.support.sshd import FLEET_KIND, Sshd, free_port, new_key, wait_for

HANG = "cat >/dev/null; while echo; do sleep 1; done"


class Site:
    def __init__(self, folder, stack):
        self.folder, self._stack, self.hosts = folder, stack, {}
        self.key = new_key(folder / "key", kind=FLEET_KIND)

    def server(self, script="", **options):
        folder = self.folder / f"sshd-{os.urandom(4).hex()}"
        server = Sshd(folder, self.key, kind=FLEET_KIND, **options)
        self._stack.callback(server.stop)
        server.on_login(script)
        return server

    def replaying(self, recording="gpu01", through="cat"):
        printed = self.folder / f"{recording}.txt"
        printed.write_text(framed(json.loads((FLEET / f"{recording}.json").read_text())))
        return self.server(f"cat >/dev/null; {through} <{printed}; exit")

    def silent(self):
        server = self._stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=512))
        server.settimeout(60)
        return server

    def add(self, names, port):
        self.hosts |= {name: {"address": "127.0.0.1", "port": port} for name in names}

    def check(self, *more):
        (self.folder / "hosts.yaml").write_text(yaml.safe_dump({"hosts": self.hosts}))
        return ["check", self.folder / "hosts.yaml", "--key", self.key, "--format", "json", *more]


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path, stack)


def names(count):
    return [f"gpu{number:03}" for number in range(count)]


def finish(process):
    out, err = process.communicate(timeout=120)
    return Ending(process.returncode, out, err)


def is_still_open(connection):
    connection.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while connection.recv(1024):
            pass
        return False
    return True


def test_every_one_of_200_hosts_has_the_right_outcome_when_a_tenth_give_none(site):
    healthy, faulty, hung = site.replaying(), site.replaying("gpu02"), site.server(HANG)
    troubles = {
        "Connection refused": free_port(),
        "no SSH greeting": site.silent().getsockname()[1],
        "did not answer within 33 s": hung.port,
        "cut off": site.replaying(through="head -c 9000").port,
    }
    every = names(200)
    site.add(every, healthy.port)
    site.add(every[5::50], faulty.port)
    expected = {}
    for number, (says, port) in enumerate(troubles.items()):
        site.add(every[number * 10 :: 40], port)
        expected |= dict.fromkeys(every[number * 10 :: 40], says)
    assert len(expected) == 20

    saved = site.folder / "saved"
    ending = run(*site.check("--time-limit", "1", "--save", saved), home=site.folder)
    hosts = ending.hosts
    assert (list(hosts), ending.status) == (every, 1)
    for name, host in hosts.items():
        if name in expected:
            [finding] = host["findings"]
            assert (finding["id"], finding["outcome"]) == ("host.reachable", "unknown")
            assert expected[name] in finding["message"]
        else:
            assert host["outcome"] == ("fail" if name in every[5::50] else "pass")
    assert healthy.commands == healthy.logins == 176
    assert sorted(line.partition(":")[0] for line in ending.err.splitlines()) == every
    assert len(list(saved.iterdir())) == 200


def test_silent_hosts_are_all_waited_for_at_once(site):
    server = site.silent()
    site.add(names(100), server.getsockname()[1])
    process = start(site.folder, *site.check("--connect-timeout", "600"))
    waiting = [server.accept()[0] for _ in range(100)]
    assert all(map(is_still_open, waiting))
    server.close()
    for connection in waiting:
        connection.close()
    assert {host["outcome"] for host in finish(process).hosts.values()} == {"unknown"}


def test_hung_hosts_hold_up_neither_the_others_nor_their_lines(site):
    hung = site.server(HANG)
    site.add(names(40), hung.port)
    site.add(["last"], site.replaying("gpu02").port)
    process = start(site.folder, *site.check("--time-limit", "600"))
    assert process.stderr.readline().startswith("last: not compliant: 1 failed")
    wait_for(lambda: hung.commands == 40)
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process) == Ending(130, "", "gpuready: interrupted\n")
    with pytest.raises(ProcessLookupError):  # No worker is left.
        os.killpg(process.pid, 0)


@pytest.mark.parametrize(("limit", "more"), [(64, []), (5, ["--parallel", "5"])])
def test_no_more_hosts_than_the_limit_go_through_a_jump_host(site, limit, more):
    server, bastion = site.silent(), site.server(startups=10)
    site.add(names(70), server.getsockname()[1])
    options = ["--jump", bastion.address, "--connect-timeout", "600", *more]
    process = start(site.folder, *site.check(*options))
    waiting = [server.accept()[0] for _ in range(limit)]
    server.settimeout(2)
    with pytest.raises(TimeoutError):
        server.accept()
    server.close()
    for connection in waiting:
        connection.close()
    assert (len(finish(process).hosts), bastion.logins) == (70, 1)


def ssh_config(site, port, bastion, proxy):
    config, known = site.folder / "config", site.folder / "known"
    known.write_text(bastion.known_host)
    config.write_text(
        f"Host gpu*\n Port {port}\n {proxy.format(file=config)}\n"
        f"Host gate\n Port {bastion.port}\n"
        f"Host *\n HostName 127.0.0.1\n IdentityFile {site.key}\n UserKnownHostsFile {known}\n"
        " StrictHostKeyChecking accept-new\n"
    )
    return ["--ssh-config", config]


@pytest.mark.parametrize(
    ("proxy", "logins"), [("ProxyJump gate", 1), ("ProxyCommand ssh -F {file} -W %h:%p gate", 24)]
)
def test_a_jump_host_from_ssh_config_gets_no_more_logins_than_sshd_takes(site, proxy, logins):
    bastion = site.server(startups=10)
    options = ssh_config(site, site.replaying().port, bastion, proxy)
    ending = run("check", "gpu[01-24]", *options, home=site.folder)
    assert ending.out.endswith("24 hosts: 24 compliant\n") and bastion.logins == logins


def test_silent_hosts_behind_a_proxyjump_are_waited_for_at_once(site):
    server = site.silent()
    options = ssh_config(site, server.getsockname()[1], site.server(startups=10), "ProxyJump gate")
    process = start(site.folder, "check", "gpu[01-64]", *options, "--connect-timeout", "600")
    waiting = [server.accept()[0] for _ in range(64)]
    server.close()
    for connection in waiting:
        connection.close()
    assert finish(process).status == 3


@pytest.mark.parametrize("command", ["plan", "apply", "history"])
def test_hosts_that_hang_after_the_login_are_waited_for_at_once_in_a_change_too(site, command):
    hung, policy = site.server(HANG), site.folder / "policy.yaml"
    policy.write_text("cgroup: {version: 2}\n")
    site.add(names(40), hung.port)
    process = start(
        site.folder, command, *site.check("--policy", policy, "--time-limit", "600")[1:]
    )
    try:
        wait_for(lambda: hung.commands == 40, seconds=25)
    finally:
        os.killpg(process.pid, signal.SIGINT)
    assert finish(process).status == 130


def test_a_low_limit_of_open_files_costs_no_host(site):
    site.add(names(60), site.replaying(through="sleep 0.5; cat").port)
    process = start(
        site.folder,
        *site.check(),
        before=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (24, 104 + os.cpu_count())),
    )
    assert [host["outcome"] for host in finish(process).hosts.values()] == ["pass"] * 60


def test_a_terminal_gets_a_bar_under_the_lines(site):
    site.add(names(2), site.replaying().port)
    screen, terminal = pty.openpty()
    command = [*GPUREADY, *site.check()]
    out = subprocess.check_output(command, stderr=terminal, env=environment(site.folder))
    shown = os.read(screen, 65536).decode()
    assert "gpu000: compliant" in shown and "] " in shown and " 1/2" in shown
    assert "No policy is named for gpu[000-001]" in shown
    assert len(json.loads(out)["hosts"]) == 2


@pytest.fixture
def saved(tmp_path):
    """Enough snapshots for two workers. Every other host is faulty."""
    folder = tmp_path / "saved"
    folder.mkdir()
    for number, name in enumerate(names(16)):
        document = json.loads((FLEET / f"gpu0{1 + number % 2}.json").read_text())
        (folder / f"{name}.json").write_text(json.dumps(document | {"name": name}))
    return folder


def test_workers_give_the_report_that_one_process_gives(saved):
    together = run("check", "--snapshot", saved, "--format", "json")
    assert list(together.hosts) == names(16)
    for name in names(2):
        alone = run("check", "--snapshot", saved / f"{name}.json", "--format", "json")
        assert together.hosts[name] == alone.hosts[name]


def test_a_waiver_that_a_worker_applied_counts_as_used(saved, tmp_path):
    waiver = {"check": "advisories.unconfirmed", "reason": "read", "expires": "2999-01-01"}
    waivers = [waiver | {"hosts": "gpu015"}, waiver | {"hosts": "gpu014", "check": "driver.loaded"}]
    (tmp_path / "w.yaml").write_text(yaml.safe_dump({"waivers": waivers}))
    (tmp_path / "p.yaml").write_text("advisories: {unconfirmed: warn}")
    files = ("--waivers", tmp_path / "w.yaml", "--policy", tmp_path / "p.yaml")
    ending = run("check", "--snapshot", saved, *files, "--format", "json")
    assert ending.findings("gpu015")["advisories.unconfirmed"]["outcome"] == "waived"
    assert "waivers.in-use" not in ending.findings("gpu015")
    assert "covers no finding" in ending.findings("gpu014")["waivers.in-use"]["message"]


def test_results_leave_the_workers_as_they_come_and_do_not_pile_up(tmp_path):
    program = f"""if True:
        import os, time
        from gpuready.cli.workers import spread
        def work(number):
            open(f"{tmp_path}/{{number}}", "w"), time.sleep(0.005)
        done = spread(work, range(400), 2)
        print(max(len(os.listdir("{tmp_path}")) - taken for taken, _ in enumerate(done)))
    """
    assert int(run_program([sys.executable, "-c", program]).out) < 200


def site_check(folder, body):
    (folder / "site.py").write_text(
        "import os, time\nfrom gpuready.api import check\n"
        f"@check(id='site.odd', severity='low', why='', fix='')\ndef odd(host, policy): {body}\n"
    )
    return ["--checks", folder / "site.py"]


def test_a_worker_that_dies_gives_no_report_and_no_pass(saved, tmp_path):
    ending = run("check", "--snapshot", saved, *site_check(tmp_path, "os._exit(0)"))
    assert (ending.status, ending.out) == (3, "") and "worker process died" in ending.err


def test_workers_end_with_a_parent_that_is_killed(saved, tmp_path):
    body = f"open(f'{tmp_path}/pid-{{os.getpid()}}', 'w'); time.sleep(1)"
    process = start(tmp_path, "check", "--snapshot", saved, *site_check(tmp_path, body))
    wait_for(lambda: any(tmp_path.glob("pid-*")))
    process.kill()
    # The workers hold the other ends of these pipes.
    assert finish(process) == Ending(-signal.SIGKILL, "", "")
