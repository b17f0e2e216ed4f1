"""A host that is judged after others gets exactly the findings that it would get alone."""

import gc
import random
import weakref
from dataclasses import replace

import pytest

from gpuready.checks import builtin_checks
from gpuready.cli.demo import FLEET
from gpuready.errors import Unknown
from gpuready.evidence.recall import Memory
from gpuready.evidence.saved import read_saved
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.judging.audit import audit
from gpuready.judging.check import check, passed
from gpuready.model.settings import settings
from gpuready.policy.host import BASELINE, HostPolicy
from gpuready.suite.run import HostEvidence, Suite
from gpuready.text.versions import Version

PROFILES = {profile for each in builtin_checks() for profile in each.profiles}


def host_with(text="1.0", name="gpu01", **entry):
    files = {"/a": {"kind": "file", "text": text, **entry}}
    rest = {"searched": ["/a"], "blocked": {}, "commands": {}, "probes": {}}
    return Snapshot(format=1, name=name, live=True, taken_at=0, uid=0, files=files, **rest)


def results(work, *hosts):
    """Each host's result, and how often the work was done."""
    memory, calls = Memory(), []
    memory.of(host_with())  # A run's first host is not watched.

    def counted(host):
        calls.append(None)
        return work(host)

    return [memory.of(host).result("key", counted) for host in hosts], len(calls)


def test_work_is_done_again_only_for_other_answers():
    hosts = (host_with(), host_with(mtime=5, name="gpu02"), host_with("2"), host_with())
    assert results(lambda host: host.text("/a"), *hosts) == (["1.0", "1.0", "2", "1.0"], 2)
    assert results(lambda host: host.files["/a"].mtime, hosts[0], *hosts) == ([0, 0, 5, 0, 0], 2)
    assert results(lambda host: host.name, *hosts)[0] == ["gpu01", "gpu02", "gpu01", "gpu01"]


def test_only_the_newest_call_and_those_that_were_of_use_are_kept():
    hosts = map(host_with, "11231323")
    assert results(lambda host: host.text("/a"), *hosts) == (list("11231323"), 4)


def test_a_question_that_cannot_be_watched_is_asked_of_every_host():
    found, calls = results(lambda host: host.model_dump()["name"], host_with(), host_with(name="b"))
    assert (found, calls) == (["gpu01", "b"], 2)


def test_values_that_are_equal_and_spelled_otherwise_differ():
    version = derived(lambda host: Version.of(host.text("/a")))
    found, _ = results(lambda host: str(version(host)), host_with("1.04"), host_with("1.4"))
    assert found == ["1.04", "1.4"]


def test_a_value_that_asks_later_is_never_shared():
    lazily = derived(lambda host: lambda: host.text("/a"))
    assert results(lambda host: lazily(host)(), host_with("1"), host_with("2"))[0] == ["1", "2"]


def test_an_error_is_an_answer_too():
    text = derived(lambda host: host.text("/a"))

    def work(host):
        try:
            return text(host)
        except Unknown as error:
            return str(error)

    hosts = [host_with(None, unread=why) for why in ("timed out", "timed out", "denied")]
    found, calls = results(work, *hosts, host_with())
    assert [each.split(": ")[-1] for each in found] == ["timed out", "timed out", "denied", "1.0"]
    assert calls == 3


def test_a_sites_check_runs_for_every_host():
    counter = iter(range(9))
    own = check(id="site.n", severity="low", why="", fix="")(lambda *_: passed(next(counter)))
    suite, host = Suite([own], {own.id}), HostEvidence("gpu01", (), BASELINE, host_with())
    assert [suite.judge_one(host).findings[0].message for _ in range(3)] == ["0", "1", "2"]


def test_another_policy_is_judged_anew():
    suite = Suite(builtin_checks(), {"gpus.count"})
    host = HostEvidence("gpu01", (), BASELINE, read_saved(FLEET / "gpu01.json").snapshot)
    policies = (HostPolicy.model_validate({"gpus": {"count": count}}) for count in (2, 2, 8, 2))
    reports = [suite.judge_one(replace(host, policy=policy)) for policy in policies]
    assert [report.outcome for report in reports] == ["pass", "pass", "fail", "pass"]


def test_a_policy_that_writes_a_default_out_is_another_policy():
    recall = Memory().of(host_with())
    drivers = ({"source": "nvidia"}, {}, {})
    policies = [HostPolicy.model_validate({"driver": driver}) for driver in drivers]
    written, bare, bare_again = map(recall.key_for, policies)
    assert policies[0] == policies[1] and written is not bare and bare is bare_again


@pytest.mark.parametrize("recording", sorted(FLEET.glob("*.json")), ids=lambda path: path.stem)
def test_a_judged_snapshot_is_freed_at_once(recording):
    """One that is caught in a cycle waits for the garbage collector, with megabytes of others."""
    suite, judged = Suite(builtin_checks(), (), PROFILES), []
    gc.disable()
    try:
        for _ in range(3):
            snapshot = read_saved(recording).snapshot
            suite.judge_one(HostEvidence("", (), BASELINE, snapshot))
            judged.append(weakref.ref(snapshot))
        del snapshot
        assert [each() is None for each in judged] == [True] * 3
    finally:
        gc.enable()


def damaged(document, chance):
    """With some files, commands and probes lost, unreadable, cut short or of another date."""
    tables = {name: dict(document[name]) for name in ("files", "commands", "probes")}
    files = tables["files"]
    for path in chance.sample(sorted(files), 12):
        entry = files.pop(path)
        text = entry.get("text") or ""
        changes = ({"text": text[: len(text) // 2]}, {"text": None, "unread": "timed out"})
        if change := chance.choice((*changes, {"mtime": 2e9}, {"mode": 0o600}, None)):
            files[path] = entry | change
    if chance.random() < 0.5:
        table = tables[chance.choice(("commands", "probes"))]
        table[chance.choice(sorted(table))] = {"status": chance.choice(("absent", "timed-out"))}
    return document | tables | {"live": chance.random() < 0.9}


@pytest.mark.parametrize("recording", ["gpu01", "gpu03"])
def test_a_damaged_fleet_is_judged_as_each_host_alone(recording):
    chance, checks = random.Random(recording), builtin_checks()
    document = read_saved(FLEET / f"{recording}.json").snapshot.model_dump(exclude_defaults=True)
    suite, kinds = Suite(checks, {each.id for each in checks}, PROFILES), set()
    for _ in range(30):
        evidence = damaged(document, chance)
        alone = Snapshot.model_validate(evidence)
        expected = audit(alone, BASELINE, checks, PROFILES).findings
        report = suite.judge_one(HostEvidence("", (), BASELINE, Snapshot.model_validate(evidence)))
        # The suite itself follows a blocked check back to its first cause.
        unblocked = [each for each in expected if not each.caused_by]
        assert set(unblocked) <= set(report.findings)
        assert report.settings == settings(alone)
        kinds.add(expected)
    assert len(kinds) > 20
