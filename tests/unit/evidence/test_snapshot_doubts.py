"""A snapshot proves only its own host, as it lately was, against its own policy."""

import json
import stat
import time
from pathlib import Path

import pytest

from gpuready.collector.main import framed
from gpuready.suite.doubts import is_anothers
from tests.support.command_line import run_here
from tests.support.healthy import healthy_host

HOUR, DAY = 3600, 86_400
GROUPED = "gpus: {count: 2}\ngroups:\n  training:\n    gpus: {count: 8}\n"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return healthy_host(tmp_path_factory.mktemp("healthy")).snapshot()


@pytest.fixture
def save(recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s").mkdir()

    def save(file="gpu01.json", age=0, printed=False, **changes):
        snapshot = recorded.model_copy(update={"taken_at": time.time() - age, **changes})
        if printed:
            Path("s", file).write_text(framed(snapshot.model_dump()))
        else:
            snapshot.save(Path("s", file))

    return save


@pytest.fixture
def check(capsys):
    def check(*more, max_age="24h"):
        usual = ("--snapshot", "s", "--only", "gpus", "--format", "json", "--max-age", max_age)
        return run_here(capsys, "check", *usual, *more)

    return check


def doubts(ending, name=None):
    found = ending.findings(name)
    return {id: each["message"] for id, each in found.items() if id.startswith("evidence.")}


@pytest.mark.parametrize(
    "age, max_age, says",
    [
        (23 * HOUR, "24h", None),
        (-60, "24h", None),
        (25 * HOUR, "24h", "the snapshot is 25 hours old; --max-age is 24 hours"),
        (400 * DAY, "1 Week", "the snapshot is 400 days old; --max-age is 7 days"),
        (400 * DAY, "401d", None),
        (400 * DAY, "none", None),
        (-3.5 * HOUR, "24h", "the snapshot is dated 3 hours in the future"),
    ],
)
def test_age(save, check, age, max_age, says):
    save(age=age)
    ending = check(max_age=max_age)
    assert (ending.status, doubts(ending).get("evidence.fresh")) == (3 if says else 0, says)
    assert ending.findings()["gpus.present"]["outcome"] == "pass"


@pytest.mark.parametrize("command", ["check", "preflight", "gpus", "devices"])
def test_a_day_is_the_default_of_every_command(save, capsys, monkeypatch, command):
    monkeypatch.setattr("tests.support.command_line.at_any_date", list)
    save(age=2.5 * DAY)
    ending = run_here(capsys, command, "--snapshot", "s")
    assert ending.status in (1, 3) and "2 days old; --max-age is 24 hours" in ending.out
    assert command != "devices" or "/dev/nvidia0" in ending.out, "what it shows is still shown"


def test_a_bad_age_is_refused(save, check):
    ending = check(max_age="soon")
    assert ending.status == 2 and "'soon' is not a time such as" in ending.err


def test_no_waiver_baseline_or_severity_accepts_a_doubt(save, check):
    save(age=2 * DAY)
    Path("base.json").write_text(check().out)
    waiver = {"check": "*", "hosts": "all", "reason": "agreed", "expires": "2999-01-01"}
    Path("waivers.yaml").write_text(json.dumps({"waivers": [waiver]}))
    more = ("--baseline", "base.json", "--waivers", "waivers.yaml", "--fail-on", "critical")
    assert check(*more).status == 3


def test_diff_takes_any_age(save, capsys):
    save(age=400 * DAY)
    save("now.json")
    assert run_here(capsys, "diff", "s/gpu01.json", "s/now.json").status == 0


@pytest.mark.parametrize("inventory", [(), ("gpu01,gpu02",)])
@pytest.mark.parametrize(
    "file, copy, says",
    [
        ("gpu02.json", {}, "its snapshot is that of gpu01"),
        ("gpu02", {"printed": True}, "its snapshot is that of gpu01"),
        ("gpu02.json", {"live": False, "name": "/mnt"}, "its snapshot is of an image (/mnt)"),
    ],
)
def test_another_hosts_snapshot(save, check, inventory, file, copy, says):
    save()
    save(file, **copy)
    ending = check(*inventory, "--save", "again")
    assert ending.status == 3 and not doubts(ending, "gpu01")
    assert says in doubts(ending, "gpu02")["evidence.of-this-host"]
    assert says in json.loads(Path("again/gpu02.json").read_text())["unreachable"]


def test_one_output_copied_to_hosts_that_go_by_their_addresses(save, check):
    save("192.0.2.1", printed=True)
    save("192.0.2.2", printed=True, name="gpu02")
    assert check("192.0.2.1,192.0.2.2").status == 0
    Path("s/192.0.2.2").write_bytes(Path("s/192.0.2.1").read_bytes())
    assert "evidence.of-this-host" in doubts(check("192.0.2.1,192.0.2.2"), "192.0.2.2")


def test_an_image_under_the_hosts_own_name(save, check):
    save(live=False)
    assert "evidence.of-this-host" in doubts(check("gpu01,"))


def test_a_renamed_file_and_a_hosts_other_names_raise_no_doubt(save, check):
    save("monday.json")
    assert list(check().hosts) == ["gpu01"]
    save("gpu01.example.org.json")
    save("trainer", printed=True, name="ip-10-0-0-7")
    assert check("gpu01.example.org,trainer").status == 0


@pytest.mark.parametrize(
    "claimed, own, expected",
    [
        ("GPU1.example.org", "ops@gpu01:2222", False),
        ("gpu01", "10.0.0.1", False),
        ("r1n02", "r2n02", True),
        ("head", "gpu01", True),
    ],
)
def test_whose_name_it_is(claimed, own, expected):
    assert is_anothers(claimed, [own], {"head"}) is expected


@pytest.mark.parametrize(
    "saved_groups, more, status",
    [
        ([], (), 3),
        ([], ("gpu01,",), 3),
        ([], ("--group", "Training"), 1),
        ([], ("--group", "all"), 0),
        ([], ("--group", "trainig"), 2),
        ([], ("fleet.yaml",), 0),
        (["training"], (), 1),
        (["training"], ("gpu01,",), 1),
        (["serving"], (), 0),
    ],
)
def test_a_policy_with_groups(save, check, saved_groups, more, status):
    save(groups=saved_groups)
    Path("policy.yaml").write_text(GROUPED)
    Path("fleet.yaml").write_text("hosts: gpu01\n")
    assert check("--policy", "policy.yaml", *more).status == status


def test_a_saved_run_remembers_that_a_host_is_in_no_group(save, check, capsys):
    save()
    Path("policy.yaml").write_text(GROUPED)
    Path("fleet.yaml").write_text("hosts: gpu01\n")
    check("fleet.yaml", "--save", "again")
    assert stat.S_IMODE(Path("again/gpu01.json").stat().st_mode) == 0o600
    again = ("--snapshot", "again", "--only", "gpus", "--policy", "policy.yaml")
    assert run_here(capsys, "check", *again).status == 0


def test_an_override_under_the_hosts_short_name(save, check):
    save("gpu01.example.org.json", name="gpu01.example.org")
    Path("policy.yaml").write_text("hosts:\n  gpu01:\n    gpus: {count: 8}\n")
    assert "override for gpu01" in doubts(check("--policy", "policy.yaml"))["evidence.policy-known"]
