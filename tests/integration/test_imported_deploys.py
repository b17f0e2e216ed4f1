"""Our deploys among a site's own operations under stock pyinfra, on a stand-in host."""

import pytest
from pyinfra.api import Config, Inventory, State
from pyinfra.api.deploy import add_deploy
from pyinfra.api.deploy import deploy as pyinfra_deploy
from pyinfra.api.exceptions import DeployError, PyinfraError
from pyinfra.api.operations import run_ops
from pyinfra.operations import server

import gpuready
from gpuready.deploys import entrance
from gpuready.deploys.engines import engines
from gpuready.deploys.site import DEPLOYS
from gpuready.deploys.toolkit import toolkit
from gpuready.findings import Finding, Outcome, Severity
from gpuready.operations import files
from gpuready.runner.session import Session
from tests.support.rolling import Bench

POLICY = {"gpus": {"count": 2}}


@pytest.fixture
def bench(host, monkeypatch):
    bench = Bench(host, monkeypatch)
    for name in ("site", "first", "second"):
        host.write(f"/etc/{name}.conf", "old")
    bench.files = {"/etc/site.conf": "new"}
    return bench


def writes(bench, name):
    def define():
        files.file(str(bench.fake.path(f"/etc/{name}.conf")), "new", name=f"{name} is written")

    define.__name__ = name
    return entrance.deploy(name)(define)


def texts(bench):
    return [bench.fake.read(f"/etc/{name}.conf") for name in ("first", "second")]


def prepared(bench, site_file, groups=None, **data):
    data = {"gpuready_policy": POLICY} | data
    inventory = Inventory(([("gpu01", data)], {}), **(groups or {}))
    state = State(inventory, Config(), check_for_changes=False)
    host = bench.host(state, "gpu01")
    add_deploy(state, site_file)
    return host


def pyinfra(bench, site_file, **data):
    """Whether the host succeeded."""
    state = prepared(bench, site_file, **data).state
    try:
        run_ops(state)
    except PyinfraError as error:
        assert "No hosts remaining" in str(error)
    assert bench.state("lock").read_text() == "free\n"
    return not state.failed_hosts


def test_two_imported_deploys_are_one_change_that_keeps_the_earlier_ones(bench):
    bench.apply()
    [earlier] = bench.history.records
    backups = set(bench.state("backups").rglob("*"))

    def site_file():
        first = writes(bench, "first")()
        server.shell("touch changed", _if=first.did_change)
        writes(bench, "second")()

    assert pyinfra(bench, site_file)
    assert texts(bench) == ["new", "new"]
    assert [each.state for each in bench.history.records] == ["done", "done"]
    assert bench.history.records[0] == earlier
    assert backups < set(bench.state("backups").rglob("*"))

    (bench.folder / "changed").unlink()
    assert pyinfra(bench, site_file)
    assert not (bench.folder / "changed").exists()

    assert bench.roll_back().status == "changed"
    assert (texts(bench), bench.fake.read("/etc/site.conf")) == (["old", "old"], "new")


def test_a_sites_operation_inside_a_run_is_logged_and_under_the_lock(bench):
    def own():
        server.shell("cp state/lock seen", name="Look", _sudo_user="postgres")

    assert pyinfra(bench, lambda: gpuready.run(own, writes(bench, "first"), _sudo_user="root"))
    assert "pid" in (bench.folder / "seen").read_text()
    log = bench.state(f"backups/{bench.history.latest.id}/log").read_text().splitlines()
    assert [line.split()[1] for line in log] == ["Look", "edit"]
    assert set(bench.sudo_users) == {"root", "postgres"}
    assert bench.sudo_users.count("postgres") == 1


@pytest.mark.parametrize("is_ignored", [False, True])
def test_a_sites_failure_inside_a_run_ends_it_and_frees_the_lock(bench, is_ignored):
    def own():
        server.shell("echo no licence >&2; false", name="Activate", _ignore_errors=is_ignored)

    assert pyinfra(bench, lambda: gpuready.run(own, writes(bench, "first"))) == is_ignored
    assert texts(bench)[0] == ("new" if is_ignored else "old")
    log = bench.state(f"backups/{bench.history.latest.id}/log").read_text()
    assert ("stopped: Activate failed: no licence" in log) != is_ignored


@pytest.mark.parametrize(
    "arguments", [{"_ignore_errors": True, "_continue_on_error": True}, {"_retries": 1}]
)
def test_no_argument_takes_a_run_past_a_failed_change(bench, arguments):
    bench.fake.remove("/etc/first.conf")
    bench.fake.mkdir("/etc/first.conf")

    def site_file():
        gpuready.run(writes(bench, "first"), writes(bench, "second"), _retry_delay=0, **arguments)

    assert pyinfra(bench, site_file) == ("_ignore_errors" in arguments)
    assert bench.fake.read("/etc/second.conf") == "old"


def test_a_deploy_whose_condition_is_false_touches_nothing(bench):
    run_ops(prepared(bench, lambda: writes(bench, "first")(_if=lambda: False)).state)
    assert bench.commands == bench.snapshots == 0


def test_a_condition_that_the_run_makes_false_does_not_cut_it_short(bench):
    @pyinfra_deploy("Site")
    def site_file():
        gpuready.run(writes(bench, "first"), writes(bench, "second"))

    assert pyinfra(bench, lambda: site_file(_if=lambda: texts(bench)[0] == "old"))
    assert texts(bench) == ["new", "new"]


@pytest.mark.parametrize("deploy", DEPLOYS, ids=lambda each: each.__name__)
def test_every_deploy_by_itself_is_a_whole_run(bench, deploy):
    host = prepared(bench, deploy)
    first, *_, last = (min(host.state.op_meta[each].names) for each in host.op_hash_order)
    assert "the host is locked" in first and "run what is on disk" in last


@pytest.mark.parametrize("deploy", [toolkit, engines])
def test_a_deploy_by_itself_writes_the_spec_that_cdi_mode_needs(bench, deploy):
    policy = {"toolkit": {}, "engines": {"podman": {}}, "devices": {"injection": "cdi"}}
    host = prepared(bench, deploy, gpuready_policy=policy)
    names = [min(host.state.op_meta[each].names) for each in host.op_hash_order]
    assert sum("A CDI spec is written" in name for name in names) == 1


def test_a_policy_is_a_path_or_data_and_has_its_overrides(bench, tmp_path):
    def count(**given):
        host = prepared(bench, lambda: gpuready.run(**given), {"big": (["gpu01"], {})})
        return Session.of(host).policy.gpus.count

    (tmp_path / "four.yaml").write_text("gpus: {count: 4}")
    assert count() == 2
    assert count(policy=tmp_path / "four.yaml") == count(policy=str(tmp_path / "four.yaml")) == 4
    assert count(policy=POLICY | {"groups": {"big": {"gpus": {"count": 8}}}}) == 8


@pytest.mark.parametrize(
    "policy, says",
    [
        ({"gpu": {}}, "gpuready_policy: gpu: .*did you mean 'gpus'"),
        ({"toolkit": {"version": 1.20}}, "toolkit.version: put the number in quotes"),
        ({}, "the policy is empty"),
        (["driver"], "a path or a dict, not list"),
        (None, "gpu01 has no policy"),
        (POLICY | {"hosts": {"gpu01.example.org": POLICY}}, "does not apply to gpu01"),
    ],
)
def test_a_bad_policy_is_refused_before_any_command(bench, policy, says):
    with pytest.raises(DeployError, match=says):
        prepared(bench, gpuready.deploy, gpuready_policy=policy)
    assert bench.commands == 0


def test_host_data_sets_the_time_limit(bench):
    assert pyinfra(bench, writes(bench, "first"), gpuready_time_limit="90")
    assert bench.last_request["time_limit"] == 90
    with pytest.raises(DeployError, match="'soon' is not a number of seconds"):
        prepared(bench, gpuready.deploy, gpuready_time_limit="soon")


def containers_start(bench, **outcomes):
    """By the text of the first file."""

    def trial(host, target, is_drained):
        outcome = Outcome(outcomes[texts(bench)[0]])
        return [Finding("verify.docker", outcome, Severity.HIGH, "no container starts")]

    bench.trial = trial


def test_a_change_after_which_no_container_starts_fails_its_host_in_later_runs_too(bench):
    containers_start(bench, old="pass", new="fail")
    assert not pyinfra(bench, writes(bench, "first"))
    assert not pyinfra(bench, writes(bench, "first"))
    assert pyinfra(bench, writes(bench, "first"), gpuready_verify="false")


@pytest.mark.parametrize("before", ["fail", "skip"])
def test_what_did_not_work_before_one_deploy_is_only_logged(bench, caplog, before):
    containers_start(bench, old=before, new="fail")
    assert pyinfra(bench, writes(bench, "first"))
    assert "left: the host fails its verification" in caplog.text


def test_a_host_that_needs_nothing_is_not_verified(bench):
    containers_start(bench)
    bench.fake.write("/etc/first.conf", "new")
    assert pyinfra(bench, writes(bench, "first"))


def test_one_deploy_does_not_close_an_apply_that_failed_its_gate(bench):
    bench.files = {"/etc/docker/daemon.json": "{"}
    assert bench.apply().status == "failed"
    assert not pyinfra(bench, writes(bench, "first"))
    assert bench.history.latest.state == "unfinished"
