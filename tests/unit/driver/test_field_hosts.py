"""Real failures are named with no policy, and vendors' working hosts draw no alarm."""

import re

import pytest

from tests.support.command_line import run_here
from tests.support.field_hosts import build, cases
from tests.support.host import loud, outcomes


def failure(case):
    missed = [pytest.mark.xfail(reason=case["missed"], strict=True)] if "missed" in case else []
    return pytest.param(case, id=case["cause"], marks=missed)


@pytest.mark.parametrize("case", [failure(case) for case in cases("failures/*")])
def test_the_cause_is_named(host, case):
    build(host, case["host"])
    said = [f"{each.message}\n{each.fix}" for each in loud(host.audit()).values()]
    assert any(re.search(case["says"], text) for text in said), said
    assert not any(re.search("repair it|serviced", text) for text in said)


def recipes(*, join):
    chosen = (case for case in cases("recipes") if ("joins" in case) == join)
    return [pytest.param(case, id=case["name"]) for case in chosen]


@pytest.mark.parametrize("case", recipes(join=False))
def test_a_working_host_is_quiet(host, case):
    build(host, case["host"])
    found = loud(host.audit(live=not case.get("is_image")))
    assert sorted(found) == case.get("rightly_warns", []), found
    assert "fail" not in outcomes(found).values()


@pytest.mark.parametrize("case", recipes(join=True))
def test_a_working_node_is_quiet_and_may_join(host, case, capsys, tmp_path):
    build(host, case["host"])
    host.snapshot().save(saved := tmp_path / "gpu01.json")
    ending = run_here(capsys, "preflight", "--snapshot", saved, "--no-verify", "--format=json")
    findings = ending.findings().items()
    found = {id: each for id, each in findings if each["outcome"] not in ("pass", "skip")}
    assert sorted(found) == case.get("rightly_warns", []), found
    assert (ending.status, ending.hosts["gpu01"]["cluster"]) == (0, case["joins"])
