"""The record of changes, and the way back, with real scripts on a stand-in host."""

import json

import pytest

from gpuready.reports.history import render_history, render_history_json
from gpuready.runs.history import History, policy_digest, runs_to_undo
from tests.support.rolling import Bench

KEPT, MADE, REMOVED = "/etc/it's kept", "/etc/made", "/etc/removed"
DAEMON_JSON = "/etc/docker/daemon.json"


@pytest.fixture
def bench(host, monkeypatch):
    bench = Bench(host, monkeypatch)
    host.write(KEPT, "old")
    host.write(REMOVED, "secret", mode=0o600)
    bench.files = {KEPT: "new", MADE: "new", REMOVED: None}
    return bench


def test_the_last_change_is_undone_once(bench):
    bench.apply()
    bench.files[KEPT] = "newer"
    bench.apply()

    assert "a later change must be undone first" in bench.roll_back(0).summaries("stopped")[0]
    assert bench.roll_back().status == "changed"
    assert bench.roll_back().status == "unchanged"
    assert (bench.fake.read(KEPT), bench.fake.read(MADE)) == ("new", "new")

    assert bench.roll_back(0).status == "changed"
    assert (bench.fake.read(KEPT), bench.fake.read(REMOVED)) == ("old", "secret")
    assert bench.fake.path(REMOVED).stat().st_mode & 0o777 == 0o600
    assert not bench.fake.path(MADE).exists()
    assert [each.state for each in bench.history.records] == ["undone", "undone", "done", "done"]


def test_a_later_edit_survives_a_rollback_and_is_reported(bench):
    bench.apply()
    bench.fake.write(KEPT, "the operator's")
    applied = bench.roll_back().report().findings[0]
    assert (applied.outcome, "edited since" in applied.message) == ("warn", True)
    assert bench.fake.read(KEPT) == "the operator's"
    assert not bench.fake.path(MADE).exists()


def test_failed_attempts_are_undone_together_and_the_host_returns_to_service(bench):
    good = bench.fake.read(DAEMON_JSON)
    bench.drain_by_commands()
    bench.disruption = lambda: None
    for text in ("{", "{{"):
        bench.files[DAEMON_JSON] = text
        assert bench.apply().status == "failed"
    bench.scheduler_saw()
    assert bench.roll_back().status == "changed"
    assert bench.fake.read(DAEMON_JSON) == good
    assert bench.scheduler_saw() == ["resume gpu01"]


def test_the_rollback_of_another_run_leaves_a_failed_host_drained(bench):
    bench.drain_by_commands()
    bench.disruption = lambda: None
    bench.files[DAEMON_JSON] = "{"
    bench.apply()
    bench.scheduler_saw()
    runner = bench.runner(undo=["20270101T000000Z-0000"])
    assert runner.survey(bench.target).status == runner.apply(bench.target).status == "unchanged"
    assert (bench.scheduler_saw(), bench.history.latest.state) == ([], "unfinished")


def test_a_fault_that_the_change_cured_does_not_fail_its_rollback(bench):
    bench.files[DAEMON_JSON] = bench.fake.read(DAEMON_JSON)
    bench.fake.write(DAEMON_JSON, "{")
    bench.apply()
    assert bench.roll_back().status == "changed"


def test_a_missing_backup_stops_a_rollback_before_any_change(bench):
    bench.apply()
    next(bench.state("backups").rglob("removed")).unlink()
    assert "backup" in bench.roll_back().summaries("stopped")[0]
    assert bench.fake.read(KEPT) == "new"


def test_a_unit_that_the_change_disabled_is_enabled_again(bench):
    bench.apply()
    record = bench.history.latest
    bench.state(f"backups/{record.id}/disabled").write_text("gpuready-mps.service\n")
    planned = bench.runner(record.runs).plan(bench.target)
    assert "enable gpuready-mps.service" in planned.summaries("change")


def test_a_policys_digest_is_of_what_it_asks(empty_host):
    first, same, other = (
        policy_digest(empty_host.policy(text))
        for text in (
            "driver: {options: {NVreg_A: 1, NVreg_B: 2}}",
            "driver: {options: {NVreg_B: 2, NVreg_A: 1}, persistence: true}",
            "driver: {options: {NVreg_A: 1, NVreg_B: 2}, persistence: false}",
        )
    )
    assert first == same != other


def test_a_rollback_is_of_the_fleets_newest_run_alone(bench):
    bench.apply()
    untouched = bench.history
    bench.files[KEPT] = "newer"
    bench.apply()
    runs = runs_to_undo([untouched, bench.history, History()], None)
    assert (untouched.to_undo(runs), bench.history.to_undo(runs)) == ([], [bench.history.latest])
    assert not runs_to_undo([untouched], "20000101T000000Z-0000")


def test_the_record_is_bounded_and_says_what_changed_when(bench, monkeypatch):
    monkeypatch.setattr("gpuready.runner.records.KEPT_RECORDS", 2)
    for text in "abc":
        bench.files[KEPT] = text
        bench.apply()
    kept = [record.id for record in bench.history.records]
    assert sorted(each.name for each in bench.state("backups").iterdir()) == kept
    assert len(kept) == 2
    assert bench.state("history.json").stat().st_mode & 0o777 == 0o600

    run = bench.runner().logs(bench.target)
    [entry] = json.loads(render_history_json([run]))["hosts"][0]["changes"][-1]["log"]
    assert entry["summary"] == f"edit {bench.fake.path(KEPT)}"
    assert f"{entry['at']}  {entry['summary']}" in render_history([run])


def test_backups_outlive_a_history_that_was_moved_away(bench):
    bench.apply()
    backups = set(bench.state("backups").rglob("*"))
    bench.state("history.json").unlink()
    bench.files[KEPT] = "newer"
    assert bench.apply().status == "changed"
    assert backups < set(bench.state("backups").rglob("*"))


@pytest.mark.parametrize("text", ["{", '{"format": 2}', '{"records": [{"id": "../../etc"}]}'])
def test_a_damaged_record_stops_the_host_and_is_kept(bench, text):
    bench.state("").mkdir()
    bench.state("history.json").write_text(text)
    assert "history.json is damaged" in bench.apply().summaries("stopped")[0]
    assert (bench.state("history.json").read_text(), bench.fake.read(KEPT)) == (text, "old")


def test_a_step_outside_a_run_leaves_the_record_and_the_backups_alone(bench, monkeypatch):
    bench.apply()
    history, backups = bench.history, sorted(bench.state("backups").rglob("*"))
    bench.files[KEPT] = "newer"
    monkeypatch.setattr("gpuready.deploys.entrance.run", lambda *_: bench.step())
    assert "has not locked the host" in bench.apply().summaries("stopped")[0]
    assert (bench.history, sorted(bench.state("backups").rglob("*"))) == (history, backups)
    assert bench.fake.read(KEPT) == "new"


def test_a_canary_that_was_mended_by_hand_goes_back_with_the_run_that_passed_it(bench):
    bench.policy = "gpus: {count: 8}"
    assert bench.apply().status == "failed"
    bench.policy, runner = "gpus: {count: 2}", bench.runner()
    assert runner.apply(bench.target).status == "unchanged"
    assert bench.history.to_undo(runs_to_undo([bench.history], runner.run_id))
