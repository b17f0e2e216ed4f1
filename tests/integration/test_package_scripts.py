"""The package scripts' own logic, under real shells, in a folder of the test's."""

import shlex
import subprocess
from unittest import mock

import pytest

from gpuready.operations.packages import apt, dnf, scripts
from gpuready.operations.packages.transaction import SourceFile, Sources, Transaction
from gpuready.parsers.offers import Move
from gpuready.policy.host import HostPolicy


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.setattr(scripts, "SCRATCH", str(tmp_path / "scratch"))
    policy = {"packages": {"lock_timeout": 1, "proxy": "http://ops:it's$(x)@127.0.0.1:9"}}
    return mock.Mock(policy=HostPolicy.model_validate(policy))


def run_in(shell, session, script, sources=None):
    scripts.run(session, script, "test", sources)
    sent = session.run.call_args.args[0]
    return subprocess.run([shell, "-eu"], input=sent, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("manager", [apt, dnf])
@pytest.mark.parametrize("packages", [["a=1:2-3", "b", "c-"], ["c:i686-"], ["a'; x=`y`"]])
def test_every_script_parses(session, manager, packages):
    made = Transaction("driver", packages, sources=Sources({"/a'": SourceFile(None, "x")}))
    session.snapshot.machine = "x86_64"
    with mock.patch.object(manager, "run", return_value="Nothing to do") as run:
        manager.catalogue(session, made.sources, packages)
        manager.simulate(session, made)
        manager.download(session, made)
        manager.commit(session, made, ["a"], [])
        manager.set_holds(session, [], ["a"])
        manager.unpack(session, made, [Move("a", None, "1:2-3")], "/a b")
    assert run.call_count >= 5
    for call in run.call_args_list:
        subprocess.run(["sh", "-n"], input=call.args[1], text=True, check=True)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_staged_source_names_its_staged_key_and_both_are_gone_after(session, tmp_path, shell):
    files = {"/k.gpg": SourceFile(None, "\udc99"), "/s": SourceFile(None, "[signed-by=/k.gpg]")}
    script = 'stage; cat "$scratch/s"; od -An -tx1 "$scratch/k.gpg"; echo "$https_proxy"; false; x'
    result = run_in(shell, session, script, Sources(files))
    assert result.stdout.split() == [
        f"[signed-by={tmp_path}/scratch/k.gpg]",
        "99",
        "http://ops:it's$(x)@127.0.0.1:9",
    ]
    assert (result.returncode, (tmp_path / "scratch").exists()) == (1, False)


def test_only_a_busy_lock_is_tried_again_and_not_for_ever(session, tmp_path):
    def tries(complaint):
        command = shlex.quote(f"echo >>{tmp_path}/tries; echo {complaint}; exit 100")
        result = run_in("sh", session, f"rm -f {tmp_path}/tries; patiently sh -c {command}")
        return result, len((tmp_path / "tries").read_text())

    result, count = tries("E: Unable to locate package")
    assert (result.returncode, count) == (100, 1)
    result, _ = tries("E: Could not get lock")
    assert (result.returncode, "packages.lock_timeout" in result.stdout) == (75, True)


def test_releasing_a_version_lock_keeps_the_sites_others(session, tmp_path, monkeypatch):
    kept = "# ours\r\nnvidia-imex-580-0:580.1-1.*\n!nvidia-imex-0:1-1.*\nkernel-0:5.14-1.*\n\n"
    locks = tmp_path / "versionlock.list"
    locks.write_bytes(f"nvidia-imex-3:580.1-1.el9.*\r\n{kept}0:nvidia-imex-5-1.x86_64".encode())
    monkeypatch.setattr(dnf.dnf, "LOCK_LIST", str(locks))
    dnf.set_holds(session, [], ["nvidia-imex"])
    subprocess.run(["sh", "-eu"], input=session.run.call_args.args[0], text=True, check=True)
    assert locks.read_bytes().decode() == kept
