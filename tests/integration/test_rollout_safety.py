"""The lock, the drain and the gate, with real scripts on a stand-in host."""

import json
import os
import time
from datetime import date
from unittest import mock

import gevent
import pytest
from pyinfra.api import Config, Inventory, State
from pyinfra.api.deploy import add_deploy
from pyinfra.api.operations import run_ops

from gpuready.drain import DrainTimedOut
from gpuready.runner.consent import Consent
from gpuready.runner.endings import Stop
from gpuready.runner.lock import LEASE_SECONDS
from gpuready.runner.session import Session
from gpuready.suite.catalogue import load_checks
from gpuready.suite.run import Suite
from gpuready.suite.waivers import load_waivers
from tests.support.cri import make_node
from tests.support.holders import Holders
from tests.support.kubernetes import KUBECTL
from tests.support.rolling import Bench, Killed

DAEMON_JSON = "/etc/docker/daemon.json"


@pytest.fixture
def bench(host, monkeypatch):
    bench = Bench(host, monkeypatch)
    host.write("/etc/site.conf", "old")
    bench.files = {"/etc/site.conf": "new"}
    return bench


def why(run):
    return " ".join(run.summaries("stopped") + run.summaries("deferred"))


def disrupts(bench):
    bench.disruption = lambda: bench.tell_scheduler("disrupt")


def die():
    raise Killed


def kill_a_run(bench, *, seen_here):
    bench.disruption = die
    with pytest.raises(Killed):
        bench.apply()
    bench.disruption = None
    bench.start_another_controller(first_dies=seen_here)


def test_a_second_run_is_refused_while_the_first_is_at_work(bench):
    second = []

    def meanwhile():
        bench.disruption = None
        second.append(bench.apply())

    bench.disruption = meanwhile
    assert bench.apply().status == "changed"
    assert "another run is changing this host" in why(second[0])
    assert f"pid {os.getpid()}" in why(second[0])
    assert bench.apply().status == "unchanged"
    assert not list(bench.folder.glob("gpuready-run-*"))


def test_a_dead_runs_lock_is_taken_at_once_from_the_same_controller(bench):
    kill_a_run(bench, seen_here=True)
    assert bench.apply().status == "unchanged"
    assert bench.history.latest.state == "done"


@pytest.mark.parametrize("lease_ends_in", [-1, 10**8])
def test_a_dead_runs_lock_lapses_for_other_controllers(bench, lease_ends_in):
    kill_a_run(bench, seen_here=False)
    assert f"lapses in {LEASE_SECONDS // 60} minutes" in why(bench.apply())
    os.utime(bench.state("lock"), (0, time.time() + lease_ends_in))
    assert bench.apply().status == "unchanged"


def test_a_run_whose_lock_was_taken_over_changes_nothing_more(bench):
    def overtake():
        if bench.state("history.json").exists():
            bench.state("lock").write_text("0123456789abcdef someone else\n")

    bench.before_command = overtake
    assert "another run has had the host" in why(bench.apply())
    assert bench.fake.read("/etc/site.conf") == "old"
    assert "someone else" in bench.state("lock").read_text()


def test_a_compliant_host_is_not_passed_over_while_another_run_has_it(bench):
    bench.files = {"/etc/site.conf": "old"}
    assert bench.apply().status == "unchanged"
    assert not bench.state("").exists()

    bench.state("").mkdir()
    bench.state("lock").write_text("0123456789abcdef ops@head, pid 7, since today, beef\n")
    os.utime(bench.state("lock"), (0, time.time() + 300))
    assert "another run (ops@head, pid 7" in bench.survey().summaries("change")[0]
    assert "another run is changing this host" in why(bench.apply())


def test_deferred_work_that_was_done_by_hand_is_closed(bench):
    Holders(bench.fake).hold("train", mib=4096)
    disrupts(bench)
    assert bench.apply().status == "deferred"
    bench.disruption = None
    assert not bench.plan().events
    assert "deferred by run" in bench.survey().summaries("change")[0]
    assert bench.apply().status == "unchanged"
    assert bench.history.latest.state == "done"


def test_a_change_costs_two_snapshots_and_one_audit_by_the_policy(bench):
    with mock.patch.object(Suite, "judge_one", autospec=True, side_effect=Suite.judge_one) as judge:
        assert bench.apply().status == "changed"
    assert (bench.snapshots, judge.call_count) == (2, 1)


def test_a_plan_takes_no_lock_and_drains_nothing(bench):
    bench.drain_by_commands()
    disrupts(bench)
    said = bench.plan().summaries("change")[1:]
    assert said == [
        "drain the host",
        "disrupt",
        "return the host to service, if it passes its audit",
    ]
    assert not bench.state("").exists()
    assert bench.scheduler_saw() == []


def test_only_a_disruptive_change_drains(bench):
    bench.drain_by_commands()
    assert bench.apply().status == "changed"
    assert bench.scheduler_saw() == []
    disrupts(bench)
    assert bench.apply().status == "changed"
    assert bench.scheduler_saw() == ["drain gpu01", "disrupt", "resume gpu01"]
    assert not bench.history.drained


def test_a_host_is_verified_as_drained_only_once_it_is(bench):
    bench.drain_by_commands()
    bench.files = {}
    disrupts(bench)
    bench.trial = lambda host, target, is_drained: bench.tell_scheduler(f"{is_drained}") or []
    assert bench.apply().status == "changed"
    assert bench.scheduler_saw() == ["False", "drain gpu01", "disrupt", "True", "resume gpu01"]


def test_a_node_that_was_drained_stays_drained(bench):
    bench.drain_by_commands(is_drained="true")
    disrupts(bench)
    assert bench.apply().status == "changed"
    assert bench.scheduler_saw() == ["drain gpu01", "disrupt"]


@pytest.mark.parametrize(
    "drain, status, says, saw",
    [
        ("exit 75", "deferred", "timed out", ["drain gpu01", "resume gpu01"]),
        ("exit 1", "failed", "stays drained", ["drain gpu01"]),
    ],
)
def test_a_drain_that_does_not_end_forces_nothing(bench, drain, status, says, saw):
    bench.drain_by_commands(drain)
    disrupts(bench)
    run = bench.apply(restart=True, reboot=True, allow_gpu_loss=True)
    assert (run.status, bench.scheduler_saw()) == (status, saw)
    assert says in why(run)


def test_gpu_work_defers_a_host_unless_its_loss_is_allowed(bench):
    Holders(bench.fake).hold("train", mib=4096)
    bench.policy = "gpus: {count: 8}"  # Unmet, which a deferred host is not held to.
    disrupts(bench)
    for run in (bench.plan(reboot=True), bench.apply(reboot=True, restart=True)):
        assert run.status == "deferred"
        assert "GPU work is running" in why(run) and "train" in why(run)
    assert bench.scheduler_saw() == []
    assert "gpus." in why(bench.apply(allow_gpu_loss=True))
    assert bench.scheduler_saw() == ["disrupt"]
    assert len(bench.history.records) == 1


def test_gpu_work_that_the_scheduler_does_not_know_outlives_a_drain(bench):
    Holders(bench.fake).hold("train", mib=4096)
    bench.drain_by_commands()
    disrupts(bench)
    assert "still running after the drain" in why(bench.apply())
    assert bench.scheduler_saw() == ["drain gpu01", "resume gpu01"]


def test_a_failed_gate_leaves_the_host_drained_until_it_is_well(bench):
    good = bench.fake.read(DAEMON_JSON)
    bench.drain_by_commands()
    disrupts(bench)
    bench.files[DAEMON_JSON] = "{"
    assert "docker." in why(bench.apply())
    assert bench.scheduler_saw() == ["drain gpu01", "disrupt"]

    # The fault is now there before the run, and is no older for that.
    bench.disruption = None
    assert bench.plan().events
    assert "stays drained" in why(bench.apply())
    assert bench.scheduler_saw() == []

    bench.fake.write(DAEMON_JSON, good)
    bench.files[DAEMON_JSON] = good
    assert bench.apply().status == "changed"
    assert bench.scheduler_saw() == ["resume gpu01"]
    assert not bench.plan().events


def test_deferred_work_does_not_hide_what_the_change_broke(bench):
    Holders(bench.fake).hold("train", mib=4096)
    disrupts(bench)
    bench.files[DAEMON_JSON] = "{"
    run = bench.apply()
    assert (run.status, "docker.config-parses" in why(run)) == ("failed", True)


def test_an_old_unrelated_failure_passes_the_gate(bench):
    bench.fake.write(DAEMON_JSON, "{")
    run = bench.apply()
    assert run.status == "changed"
    assert run.report().outcome == "fail"


@pytest.mark.parametrize(
    "policy, old_fault",
    [("gpus: {count: 8}", None), ("engines: {docker: {settings: {mtu: 1400}}}", "{")],
)
def test_unmet_policy_fails_the_gate_even_behind_an_old_failure(bench, policy, old_fault):
    bench.policy = policy
    if old_fault:
        bench.fake.write(DAEMON_JSON, old_fault)
    assert "the audit after the change failed" in why(bench.apply())


def test_a_waiver_opens_the_gate(bench, tmp_path):
    bench.policy = "gpus: {count: 8}"
    [id] = [each.id for each in bench.apply().findings if each.outcome == "fail"]
    waivers = tmp_path / "waivers.yaml"
    until = f"{date.today().year + 1}-01-01"
    waivers.write_text(f"waivers: [{{check: {id}, hosts: gpu01, reason: RMA, expires: {until}}}]")
    bench.waivers = load_waivers(waivers, load_checks())
    ran = bench.apply()
    assert ran.status == "unchanged", ran.summaries("stopped")


def test_a_run_killed_before_any_command_is_finished_by_the_next(bench):
    bench.drain_by_commands()
    flag = bench.folder / "disrupted"

    def disrupt():
        bench.tell_scheduler("disrupt")
        flag.touch()

    def start(text):
        bench.files = {"/etc/site.conf": text}
        bench.disruption, bench.commands = disrupt, 0
        flag.unlink(missing_ok=True)

    start("first")
    bench.apply()
    points = bench.commands
    assert points >= 8
    for point in range(1, points + 1):
        before = bench.fake.read("/etc/site.conf")
        bench.scheduler_saw()
        start(f"text {point}")
        bench.before_command = lambda point=point: bench.commands == point and die()
        with pytest.raises(Killed):
            bench.apply()
        assert bench.fake.read("/etc/site.conf") in (before, f"text {point}")

        bench.start_another_controller(first_dies=True)
        bench.before_command = lambda: None
        bench.disruption = None if flag.exists() else disrupt
        assert bench.apply().status in ("changed", "unchanged")
        saw = bench.scheduler_saw()
        assert (saw.count("disrupt"), saw[-1]) == (1, "resume gpu01")
        record = bench.history.latest
        assert (record.state, len(bench.history.records)) == ("done", point + 1)
        backup = bench.state(f"backups/{record.id}/files{bench.fake.path('/etc/site.conf')}")
        assert backup.read_text() == before


def under_stock_pyinfra(bench, names):
    state = State(Inventory((list(names), {})), Config(PARALLEL=3), check_for_changes=False)
    events = []
    for name in names:
        Session(bench.host(state, name), bench.target.policy, Consent(), events.append)
    add_deploy(state, bench.deploy)
    run_ops(state)
    return state, events


@pytest.mark.parametrize("failure", [Stop("it did not come back"), KeyError("a fault of ours")])
def test_under_stock_pyinfra_hosts_are_drained_in_turn_and_none_after_a_failure(bench, failure):
    bench.drain_by_commands()
    bench.files, disrupted = {}, []

    def disrupt():
        disrupted.append(Session.current().host.name)
        gevent.sleep(0.01)
        if len(disrupted) == 2:
            raise failure

    bench.disruption = disrupt
    state, events = under_stock_pyinfra(bench, "abc")
    first, second = disrupted
    assert bench.scheduler_saw() == [f"drain {first}", f"resume {first}", f"drain {second}"]
    assert any(f"failed on {second}" in event.summary for event in events)
    assert {host.name for host in state.failed_hosts} == {"a", "b", "c"} - {first}
    assert all(bench.folder.joinpath(f"state-{n}/lock").read_text() == "free\n" for n in "abc")


def test_under_stock_pyinfra_a_restart_that_is_still_to_come_keeps_no_host_drained(bench):
    bench.drain_by_commands()
    note = "/run/gpuready/pending/docker.service"
    bench.fake.write(note, "")
    bench.files = {note: ""}
    bench.disruption = lambda: bench.fake.write(note, f"{'1' * 32}\nrestart - - {DAEMON_JSON}\n")
    with mock.patch("gpuready.operations.services.brought_up_to_date") as restarts:
        restarts.side_effect = lambda context, will_reboot: restart(context)

        def restart(context):
            bench.fake.write(note, "")
            context.forget_snapshot()
            return ()

        state, _ = under_stock_pyinfra(bench, "ab")
    assert not state.failed_hosts
    turns = {name: [f"drain {name}", f"resume {name}"] for name in "ab"}
    assert bench.scheduler_saw() in (turns["a"] + turns["b"], turns["b"] + turns["a"])


def drain_by_kubectl(bench, kubernetes, name):
    kubectl = [str(KUBECTL), f"--cache-dir={kubernetes.folder}/cache"]
    settings = {"kubectl": kubectl, "kubeconfig": str(kubernetes.kubeconfig)}
    bench.policy = json.dumps({"rollout": {"drain": {"kubernetes": settings, "node_name": name}}})


@pytest.mark.parametrize("has_joined", [False, True])
def test_only_a_host_that_has_yet_to_join_may_be_unknown_to_its_cluster(
    bench, kubernetes, has_joined
):
    drain_by_kubectl(bench, kubernetes, "newcomer")
    if has_joined:
        make_node(bench.fake)
    disrupts(bench)
    run = bench.apply()
    assert ("not found" in why(run)) == has_joined
    assert (bench.scheduler_saw(), run.history.drained) == (
        [] if has_joined else ["disrupt"],
        False,
    )


@pytest.mark.parametrize("cordoned", [False, True])
def test_a_change_is_made_while_a_real_cluster_has_the_node_cordoned(bench, kubernetes, cordoned):
    name = f"rolling-{cordoned}".lower()
    kubernetes.add_node(name)
    if cordoned:
        kubernetes.kubectl("cordon", name)
    drain_by_kubectl(bench, kubernetes, name)
    seen = []

    def look():
        seen.append(kubernetes.api("GET", f"/api/v1/nodes/{name}")["spec"].get("unschedulable"))

    bench.disruption = look
    assert bench.apply().status == "changed"
    look()
    assert seen == [True, cordoned or None]


class Scheduler:
    """`after` is the node's state once it has been asked to resume, or an error."""

    node = "gpu01"

    def __init__(self, after):
        self.now, self.after = "in-service", after

    def state(self):
        return self.now

    def drain(self):
        self.now = "drained-by-others" if self.after == "drained-by-others" else "drained-by-us"

    def resume(self, *, rebooted):
        if isinstance(self.after, Exception):
            raise self.after
        self.now = self.after


@pytest.mark.parametrize(
    "after, says",
    [
        ("drained-by-others", "something else drained it"),
        ("drained-by-us", "it is still drained"),
        (DrainTimedOut("slurmd has not registered"), "slurmd has not registered"),
    ],
)
def test_a_host_that_does_not_return_to_service_has_failed(bench, monkeypatch, after, says):
    scheduler = Scheduler(after)
    monkeypatch.setattr("gpuready.runner.draining.scheduler_of", lambda *_: scheduler)
    bench.policy = "rollout: {drain: {slurm: {}}}"
    bench.disruption = lambda: None
    run = bench.apply()
    assert (run.status, run.may_be_out_of_service) == ("failed", True)
    assert f"could not return gpu01 to service: {says}" in why(run)

    bench.disruption, scheduler.now, scheduler.after = None, "in-service", "in-service"
    assert bench.apply().status != "failed"
    assert (bench.history.drained, bench.history.latest.state) == (False, "done")
