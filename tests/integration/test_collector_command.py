"""`gpuready collector`, and the program that it prints."""

import os
import socket
import sys
from pathlib import Path

import pytest

from gpuready.collector import confinement
from gpuready.evidence.saved import read_saved
from gpuready.judging.site_evidence import as_sites_see_it
from tests.support.command_line import run_here, run_program

POLICY = """
groups: {a: {systemd: {drop_ins: {of-a-group.service: {Service: {Nice: 1}}}}}}
hosts: {gpu9: {systemd: {drop_ins: {of-a-host.service: {Service: {Nice: 1}}}}}}
"""
SITE = """
from gpuready.api import check, passed

@check(id="site.a", severity="low", why="A.", fix="B.", commands=["echo é'$x'"], profiles=["deep"])
def a(host, policy):
    '''It is so.'''
    return passed("yes")
"""


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    Path("policy.yaml").write_text(POLICY)
    Path("checks.py").write_text(SITE)
    options = ("--policy", "policy.yaml", "--checks", "checks.py", "--profile", "deep")
    ending = run_here(capsys, "collector", *options)
    assert ending.status == 0 and ending.out.isascii(), ending.err
    Path("collector.py").write_text(ending.out)
    Path("collector.py").chmod(0o755)


def gathered(line, status=0):
    ending = run_program(["sh", "-c", f"{line} >out.txt"], env={"PYTHON": sys.executable})
    assert (ending.status, ending.err) == (status, "")
    return read_saved(Path("out.txt")).snapshot


@pytest.mark.parametrize(
    "line", ["$PYTHON -S collector.py", "$PYTHON -IS - <collector.py", "./collector.py"]
)
def test_it_gathers_what_the_policy_and_the_checks_need(printed, line):
    snapshot = gathered(line)
    assert snapshot.name == socket.gethostname() and snapshot.errors == []
    assert as_sites_see_it(snapshot).output("echo é'$x'") == "é$x\n"
    for unit in ("of-a-group.service", "of-a-host.service"):
        assert snapshot.text(f"/etc/systemd/system/{unit}") is None


def test_it_does_not_pass_a_pod_off_as_its_node(printed):
    snapshot = gathered("KUBERNETES_SERVICE_HOST=127.0.0.1 ./collector.py", status=1)
    assert "runs in a pod" in snapshot.unreachable


@pytest.mark.parametrize(
    "uid, mode, is_open, is_confined",
    [
        (0, 0o660, False, True),
        (9, 0o666, False, True),
        (9, 0o660, False, False),
        (0, 0, True, False),
    ],
)
def test_a_gpu_that_only_the_cgroup_forbids(tmp_path, monkeypatch, uid, mode, is_open, is_confined):
    """The kernel's answer is a stand-in: the tests make no cgroup on their machine."""
    (node := tmp_path / "nvidia0").touch()
    node.chmod(mode)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr(confinement.glob, "glob", lambda _: [str(node)])
    monkeypatch.setattr(os, "getuid", lambda: uid)
    monkeypatch.setattr(os, "access", lambda *_: is_open)
    assert ("may not open" in (confinement.obstacle() or "")) == is_confined


@pytest.mark.parametrize(
    "arguments, says",
    [
        (["collector", "--kubernetes-jobs"], "needs an INVENTORY"),
        (["collector", "--limit", "a"], "needs an INVENTORY"),
        (["collector", "--image", "a"], "--kubernetes-jobs"),
        (["collector", "a:22,a:23", "--kubernetes-jobs"], "both the node a"),
        (["colector"], "did you mean 'collector'"),
    ],
)
def test_bad_usage(capsys, arguments, says):
    ending = run_here(capsys, *arguments)
    assert (ending.status, ending.out) == (2, "") and says in ending.err
