"""What `apply` sends to a host that needs nothing, counted at a real sshd.

Behind each sshd is a stand-in, which serves a test host's snapshot and files and runs nothing else.
"""

import base64
import json
import os
import zlib

import pytest
import yaml

from gpuready.collector.main import BEGIN, END
from gpuready.collector.topics import usage
from gpuready.collector.topics.boot import SELINUX_BOOLEANS
from gpuready.collector.topics.cgroups import CDI_UNITS, LINKS_SERVICE
from gpuready.model.host import selinux
from gpuready.policy.host import HostPolicy
from gpuready.runner.snapshots import OWN_UNITS
from gpuready.wanted import monitoring
from tests.support import boot_hosts, engines, pod_runtimes, sharing
from tests.support.command_line import run
from tests.support.containers import Containers
from tests.support.healthy import healthy_host
from tests.support.host import NOW
from tests.support.mig import MigHost
from tests.support.planning import plan, summaries
from tests.support.sshd import Sshd, new_key

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the timer's files must belong to root")

DAEMON_JSON = "/etc/docker/daemon.json"
STAND_IN = """\
script=$(cat)
echo >>{folder}/commands
case $script in
*gpuready_collector*) cat {folder}/snapshot ;;
*'\nfor path in /'*) printf '%s\\n' "$script" | sed '/^for path in /s# /# {root}/#g' | sh -s ;;
*) echo refused ;;
esac
exit"""
POLICIES = {
    "docker": """
        driver: {version: '580'}
        toolkit: {version: '1.20', config: {nvidia-container-runtime.log-level: debug}}
        engines: {docker: , containerd: }
        cgroup: {version: 2}
        systemd: {drop_ins: {docker.service: {Service: {Environment: TOKEN=hunter2}}}}
        gpus: {count: 2}
        advisories: {}
        logs: {xids: {31: watch}}
        hardware: {}
        verify: {}
        packages: {}
        rollout: {drain: {commands: {drain: 'false', resume: 'false'}}}
        mps: {thread_percent: 50, memory_limit: 4G}
        monitoring: {timer: {}}
    """,
    "crio": """
        engines: {crio: , podman: }
        selinux: {container_devices: all}
        kernel: {arguments: [quiet]}
        devices: {injection: cdi, slices: {a.slice: {allow: [gpu:0]}}}
    """,
    "k3s": """
        engines: {k3s: , default_runtime: nvidia}
        mig: {layout: 'off'}
        budgets: {slices: {a.slice: {memory: 10G, hard: true, gpus: gpu:0}}}
        cluster: {}
    """,
}


def prepare_docker(host, policy):
    settings = json.loads(host.read(DAEMON_JSON)) | {"log-opts": {"splunk-token": "hunter2"}}
    host.write(DAEMON_JSON, json.dumps(settings))
    sharing.add_mps(host, policy)
    host.program("/usr/local/bin/gpuready")
    host.write(usage.POLICY_COPY, monitoring.policy_copy(host.policy(policy)), mode=0o600)
    host.write("/var/lib/prometheus/node-exporter/gpuready.prom", mtime=NOW - 30)


def prepare_crio(host, policy):
    pod_runtimes.add_crio(host)
    engines.add_podman(host)
    engines.write_spec(host)
    boot_hosts.el9(host, "quiet")
    host.write("/sys/fs/selinux/enforce", "1")
    for boolean in selinux.BOOLEANS.values():
        host.write(f"{SELINUX_BOOLEANS}/{boolean}", "1 1")
        host.write("/var/lib/selinux/targeted/active/booleans.local", f"{boolean}=1\n")
    host.probe("selinux-labels", {})
    for minor in (0, 1):
        host.link(f"/dev/gpuready/gpu:{minor}", f"/dev/nvidia{minor}")
    containers = Containers(host)
    for unit in ("a.slice", LINKS_SERVICE, *CDI_UNITS):
        containers.shown[unit] = {"LoadState": ["loaded"], "ActiveState": ["inactive"]}
    containers.refresh()
    _, written = pod_runtimes.written_by_plan(host, policy)
    ours = written[f"{pod_runtimes.CRIO_FOLDER}/zz-gpuready.conf"]
    pod_runtimes.serve_crio(host, pod_runtimes.CRIO_PACKAGED + ours)


def prepare_k3s(host, policy):
    pod_runtimes.add_rancher(host)
    pod_runtimes.start_rancher(host, "k3s", pod_runtimes.generated(default="nvidia"))
    MigHost(host)
    sharing.add_limits(host, {"/a.slice": 10240})


def compliant(folder, name):
    host, policy = healthy_host(folder), POLICIES[name]
    {"docker": prepare_docker, "crio": prepare_crio, "k3s": prepare_k3s}[name](host, policy)
    events, _ = pod_runtimes.written_by_plan(host, policy)
    for verb, unit, *_ in map(str.split, summaries(events)):
        if verb == "enable":
            host.link(f"/etc/systemd/system/multi-user.target.wants/{unit}", f"../{unit}")
            host.unit(unit)
    assert plan(host, policy) == []
    return host


class Served:
    def __init__(self, folder, name, key):
        self.folder, self.host = folder, compliant(folder, name)
        units = [*OWN_UNITS, *self.host.policy(POLICIES[name]).unit_names]
        packed = zlib.compress(self.host.snapshot(units=units).model_dump_json().encode())
        (folder / "snapshot").write_text(f"{BEGIN}{base64.b64encode(packed).decode()}{END}\n")
        self.sshd = Sshd(folder / "sshd", key)
        self.sshd.on_login(STAND_IN.format(folder=folder, root=self.host.root))
        self.data = {
            "ssh_hostname": "127.0.0.1",
            "ssh_port": self.sshd.port,
            "ssh_key": str(key),
            "gpuready_policy": str(folder / "policy.yaml"),
        }

    def commands(self):
        """Since this was last asked."""
        count = len((self.folder / "commands").read_text())
        (self.folder / "commands").unlink()
        return count


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    key, served = new_key(tmp_path_factory.mktemp("key") / "key"), {}
    try:
        for name in POLICIES:
            served[name] = Served(tmp_path_factory.mktemp(name), name, key)
        yield served
    finally:
        for each in served.values():
            each.sshd.stop()


def test_the_hosts_have_every_section_between_them():
    named = {section for policy in POLICIES.values() for section in yaml.safe_load(policy)}
    assert named == set(HostPolicy.model_fields)


@pytest.mark.parametrize("flags", [["--yes"], []])
@pytest.mark.parametrize("names", [["docker"], list(POLICIES)])
def test_a_compliant_host_is_audited_and_gets_two_commands(fleet, tmp_path, names, flags):
    inventory = tmp_path / "inventory.py"
    inventory.write_text(f"hosts = {[(name, fleet[name].data) for name in names]}")
    ending = run("apply", inventory, "--format", "json", *flags, home=tmp_path)
    assert {name: fleet[name].commands() for name in names} == dict.fromkeys(names, 2)
    for name in names:
        assert (ending.hosts[name]["status"], ending.hosts[name]["steps"]) == ("unchanged", [])
        assert ending.findings(name)["driver.loaded"]["outcome"] == "pass"
    assert "hunter2" not in ending.out + ending.err


def test_drift_in_a_withheld_value_is_seen(fleet, tmp_path):
    served, path = fleet["docker"], "/etc/systemd/system/docker.service.d/60-gpuready.conf"
    inventory = tmp_path / "inventory.py"
    inventory.write_text(f"hosts = {[('docker', served.data)]}")
    served.host.replace(path, "hunter2", "hunter3")
    try:
        assert "hunter" not in served.host.snapshot().text(path)
        ending = run("plan", inventory, "--format", "json", home=tmp_path)
    finally:
        served.host.replace(path, "hunter3", "hunter2")
    assert ending.hosts["docker"]["steps"][0]["summary"] == f"edit {path}"
    assert served.commands() == 2
