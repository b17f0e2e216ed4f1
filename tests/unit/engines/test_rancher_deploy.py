"""What a deploy gives k3s and RKE2, and the checks that assert it."""

import pytest
import yaml

from gpuready.collector.topics.cri import BUNDLED_CONFIGS
from gpuready.model.cluster import pod_runtimes
from tests.support.cri import NEW, only
from tests.support.planning import plan, summaries
from tests.support.pod_runtimes import (
    UNITS,
    add_rancher,
    generated,
    start_rancher,
    written_by_plan,
)

POLICY = "engines: {k3s: }"
DEFAULT_NVIDIA = "engines: {k3s: , default_runtime: nvidia}"
DEFAULT_RUNC = "engines: {k3s: , default_runtime: runc}"
CONFIG = "/etc/rancher/k3s/config.yaml"
OURS = f"{CONFIG}.d/zz-gpuready.yaml"
TEMPLATE = BUNDLED_CONFIGS["k3s"] + ".tmpl"
ACTION = "{{/* the site's */}}"
DROP_IN = "/etc/systemd/system/k3s-agent.service.d/site.conf"
ONLY_THE_DEFAULTS_RISK = {"kubernetes.gpus-isolated": "warn"}


@pytest.fixture
def node(host):
    add_rancher(host)
    return host


@pytest.mark.parametrize("name", UNITS)
def test_the_default_is_set_in_the_input_and_one_restart_follows(host, name):
    add_rancher(host, name)
    policy, ours = DEFAULT_NVIDIA.replace("k3s", name), OURS.replace("k3s", name)
    events, written = written_by_plan(host, policy, restart=True)
    assert {path: yaml.safe_load(text) for path, text in written.items()} == {
        ours: {"default-runtime": "nvidia"}
    }
    assert summaries(events)[1].startswith(f"restart {UNITS[name]}") and len(events) == 2

    # As after an interruption: the file is there, and the daemon has not read it.
    [restart] = plan(host, policy, restart=True)
    assert "no nvidia handler; its default handler is runc, not nvidia" in restart.summary
    start_rancher(host, name, generated(default="nvidia"))
    assert plan(host, policy, restart=True) == []
    findings = host.audit(policy)
    assert {f.outcome for id, f in findings.items() if id.startswith("rancher.")} == {"pass"}
    assert host.problems(policy) == ONLY_THE_DEFAULTS_RISK


def test_the_handler_alone_needs_only_a_restart_which_waits_for_running_pods(node):
    node.write("/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/a/init.pid")
    assert pod_runtimes.running_containers(node.snapshot(), "k3s-agent.service") == 1
    assert pod_runtimes.running_containers(node.snapshot(), "k3s.service") is None
    [deferred] = plan(node, POLICY)
    assert deferred.kind == "deferred" and "has no nvidia handler" in deferred.summary


def test_one_that_has_not_joined_is_neither_started_nor_enabled(node):
    node.unit(UNITS["k3s"], ActiveState="inactive")
    node.probe("k3s-cri", status="absent")
    start = "/etc/systemd/system/multi-user.target.wants/k3s-agent.service"
    node.remove(BUNDLED_CONFIGS["k3s"], "/etc/containerd")
    assert "is not running" in only(node, "rancher.live-matches-policy", policy=POLICY)
    node.remove(start)
    only(node, "rancher.default-runtime", policy=DEFAULT_NVIDIA)
    events, _ = written_by_plan(node, DEFAULT_NVIDIA, restart=True)
    assert summaries(events) == [f"create {OURS}"]
    assert node.problems(DEFAULT_NVIDIA) == {}


def test_runc_is_asked_for_by_an_empty_value_since_k3s_refuses_the_name(node):
    start_rancher(node, "k3s", generated())
    assert plan(node, DEFAULT_RUNC, restart=True) == []
    node.write(CONFIG, "default-runtime: nvidia\n")
    start_rancher(node, "k3s", generated(default="nvidia"))
    assert (
        f"{CONFIG}: default-runtime" in node.audit(DEFAULT_RUNC)["rancher.default-runtime"].message
    )
    _, written = written_by_plan(node, DEFAULT_RUNC)
    assert yaml.safe_load(written.pop(OURS)) == {"default-runtime": ""} and not written
    start_rancher(node, "k3s", generated())
    assert node.problems(DEFAULT_RUNC) == {}


@pytest.mark.parametrize(
    "path, text",
    [
        (CONFIG, "default-runtime: 'nvidia'  # ours\r\n"),
        (DROP_IN, "[Service]\nExecStart=\nExecStart=/usr/bin/k3s agent --default-runtime nvidia\n"),
        (
            TEMPLATE,
            f'{{{{ template "base" . }}}}\n[{NEW}.containerd]\ndefault_runtime_name="nvidia"',
        ),
    ],
)
def test_a_default_that_the_site_already_gives_causes_no_restart(node, path, text):
    node.write(path, text)
    start_rancher(node, "k3s", generated(default="nvidia"))
    assert plan(node, DEFAULT_NVIDIA, restart=True) == []
    assert node.problems(DEFAULT_NVIDIA) == ONLY_THE_DEFAULTS_RISK


@pytest.mark.parametrize("action, default", [("", None), ("", "runc"), (ACTION, "runc")])
def test_a_template_without_the_handler_gains_it_and_keeps_the_rest(node, action, default):
    before = f"# no nvidia yet\n{action}\n{generated(nvidia=False, default=default)}"
    node.write(TEMPLATE, before)
    _, written = written_by_plan(node, DEFAULT_NVIDIA)
    after = written.pop(TEMPLATE)
    kept = [line for line in before.splitlines() if not line.startswith("default_runtime_name")]
    assert not written and set(kept) <= set(after.splitlines())
    start_rancher(node, "k3s", after.replace(ACTION, ""))
    assert plan(node, DEFAULT_NVIDIA, restart=True) == []
    assert node.problems(DEFAULT_NVIDIA) == ONLY_THE_DEFAULTS_RISK


@pytest.mark.parametrize(
    "path, text, says",
    [
        (f"{CONFIG}.d/zzz.yml", "default-runtime: crun\n", "zzz.yml: default-runtime: would over"),
        (CONFIG, "default-runtime: [\n", "config.yaml:"),
        (CONFIG, "docker: true\n", "runs its pods in Docker"),
        (TEMPLATE, ACTION + generated(), "ignores the default-runtime setting"),
        (DROP_IN, "[Service]\nEnvironment=K3S_CONFIG_FILE=/k.yaml\n", "/k.yaml: k3s reads this"),
        (DROP_IN, "[Service]\nEnvironment=PATH=/opt/bin\n", "would not find /usr/bin/nvidia-"),
        (
            DROP_IN,
            "[Service]\nExecStart=\nExecStart=/usr/bin/k3s agent --default-runtime=crun\n",
            "--default-runtime: would override",
        ),
    ],
)
def test_nothing_is_written_that_could_not_take_effect(node, path, text, says):
    node.write(path, text)
    [stopped] = plan(node, DEFAULT_NVIDIA, restart=True)
    assert stopped.kind == "stopped" and says in stopped.summary


def test_a_daemon_that_does_not_answer_fails_and_is_not_restarted_blindly(node):
    start_rancher(node, "k3s", generated())
    node.probe("k3s-cri", status="absent")
    assert "does not answer" in only(node, "rancher.live-matches-policy", policy=POLICY)
    assert "does not answer" in summaries(plan(node, POLICY, restart=True), "stopped")[0]


@pytest.mark.parametrize("driver, outcome", [("systemd", "pass"), ("cgroupfs", "fail")])
def test_the_cgroup_driver_that_it_chose_is_judged_against_the_policys(node, driver, outcome):
    start_rancher(node, "k3s", generated())
    finding = node.audit(f"{POLICY}\ncgroup: {{driver: {driver}}}")["cgroup.driver-matches-policy"]
    assert finding.outcome == outcome


def test_a_cgroup_driver_that_nothing_can_be_judged_by_says_why(node):
    node.remove(BUNDLED_CONFIGS["k3s"])
    for engine, why in (("k3s", "at its first start"), ("podman", "names no engine")):
        findings = node.audit(f"engines: {{{engine}: }}\ncgroup: {{driver: systemd}}")
        assert why in findings["cgroup.driver-matches-policy"].message


def test_a_cgroup_driver_that_no_deploy_can_bring_about_is_refused_before_any_change(node):
    def planned(engines, driver):
        return plan(node, f"engines: {engines}\ncgroup: {{driver: {driver}}}", restart=True)

    node.remove(BUNDLED_CONFIGS["k3s"])
    refused = {"at its first start": planned("{k3s: }", "systemd")}
    refused["names no engine"] = planned("{}", "systemd")
    start_rancher(node, "k3s", generated())
    refused["has chosen systemd"] = planned("{k3s: }", "cgroupfs")
    for why, [stopped] in refused.items():
        assert stopped.kind == "stopped" and why in stopped.summary
    assert summaries(planned("{k3s: }", "systemd"), "stopped") == []


def test_the_wrong_distribution_is_named(node):
    start_rancher(node, "k3s", generated())
    assert "RKE2, which is not" in only(node, "rancher.installed", policy="engines: {rke2: }")
