"""Draining against a real slurmctld, with real jobs on a real slurmd."""

from contextlib import contextmanager

import gevent
import pytest

from gpuready.drain import DrainError, DrainTimedOut, UnknownNode, scheduler_for
from gpuready.policy.rollout import DrainPolicy
from tests.support.slurm import Slurm
from tests.support.sshd import wait_for

OURS = "gpuready-rollout"
# As ssh does, it joins its words and hands them to a shell.
LIKE_SSH = ["sh", "-c", 'exec sh -c "$*"', "sh"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("slurm"), ["gpu01", "gpu02", "silent"]) as cluster:
        cluster.start_node("gpu01")
        cluster.start_node("gpu02")
        wait_for(lambda: cluster.node("gpu01")[0] == cluster.node("gpu02")[0] == "idle")
        yield cluster


@pytest.fixture
def slurm(cluster, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(cluster.config))
    # Sites set these for their own eyes.
    monkeypatch.setenv("SLURM_TIME_FORMAT", "relative")
    monkeypatch.setenv("SQUEUE_USERS", "nobody")
    if cluster.node("gpu01")[1] != "none":
        cluster.run("scontrol", "update", "NodeName=gpu01", "State=RESUME")
    wait_for(lambda: cluster.node("gpu01")[0] == "idle")
    return cluster


def scheduler(name="gpu01.example.com", prefix=(), **policy):
    policy = {"slurm": {"prefix": prefix}, "timeout": 60, "resume_timeout": 60} | policy
    return scheduler_for(DrainPolicy.model_validate(policy), name, {})


@contextmanager
def job(slurm, folder):
    """Runs until the block ends, and must then end well."""
    script = "touch started; until [ -e finish ]; do sleep 0.1; done; touch ok"
    number = slurm.run("sbatch", "--parsable", "-w", "gpu01", "-D", folder, "--wrap", script)
    try:
        wait_for((folder / "started").exists)
        yield number
    finally:
        (folder / "finish").touch()
    wait_for((folder / "ok").exists)


@pytest.mark.parametrize("prefix", [(), LIKE_SSH])
def test_a_drain_waits_for_the_job_and_a_later_run_resumes(slurm, tmp_path, prefix):
    assert scheduler().state() == "in-service"
    with job(slurm, tmp_path):
        draining = gevent.spawn(scheduler(prefix=prefix).drain)
        while slurm.node("gpu01") != ("draining", OURS) and not draining.ready():
            gevent.sleep(0.1)
        assert not draining.ready()
    draining.get()
    assert (slurm.node("gpu01"), slurm.node("gpu02")[0]) == (("drained", OURS), "idle")

    later = scheduler(prefix=prefix)
    assert later.state() == "drained-by-us"
    later.drain()
    later.resume()
    assert (later.state(), slurm.node("gpu01")[1]) == ("in-service", "none")


@pytest.mark.parametrize("suspended", [False, True])
def test_a_drain_that_times_out_leaves_the_job_alone(slurm, tmp_path, suspended):
    with job(slurm, tmp_path) as number:
        if suspended:
            slurm.run("scontrol", "suspend", number)
        try:
            with pytest.raises(DrainTimedOut, match=f"gpu01 still runs job {number} after 1 s"):
                scheduler(timeout=1).drain()
        finally:
            if suspended:
                slurm.run("scontrol", "resume", number)
        assert scheduler().state() == "drained-by-us"
        scheduler().resume()
        assert slurm.node("gpu01") in [("allocated", "none"), ("allocated*", "none")]


def test_a_node_that_others_drained_is_waited_for_and_stays_drained(slurm, tmp_path):
    reason = f"bad fan, see {OURS} [ticket@7]"
    with job(slurm, tmp_path):
        slurm.run("scontrol", "update", "NodeName=gpu01", "State=DRAIN", f"Reason={reason}")
        assert scheduler().state() == "drained-by-others"
        with pytest.raises(DrainTimedOut):
            scheduler(timeout=1).drain()
    scheduler().drain()
    scheduler().resume()
    assert slurm.node("gpu01") == ("drained", reason)


def test_a_node_that_others_take_over_stays_drained(slurm):
    scheduler().drain()
    slurm.run("scontrol", "update", "NodeName=gpu01", "State=DRAIN", "Reason=health check")
    scheduler().resume()
    assert slurm.node("gpu01") == ("drained", "health check")


@pytest.mark.parametrize("prefix, kept", [((), "no $(power)"), (LIKE_SSH, "no___power_")])
def test_a_node_that_is_down_cannot_return_by_itself_during_the_change(slurm, prefix, kept):
    slurm.run("scontrol", "update", "NodeName=gpu01", "State=DOWN", "Reason=no $(power)")
    scheduler(prefix=prefix).drain()
    scheduler(prefix=prefix).resume()
    assert slurm.node("gpu01") == ("drained", kept)


def test_after_a_reboot_the_node_is_resumed_only_once_slurmd_is_back(slurm):
    scheduler("gpu02").drain()
    slurm.stop("gpu02")
    with pytest.raises(DrainError, match="has not registered since its reboot"):
        scheduler("gpu02", resume_timeout=1).resume(rebooted=True)
    assert slurm.node("gpu02") == ("drained", OURS)

    slurm.boot_node("gpu02")
    scheduler("gpu02").resume(rebooted=True)
    wait_for(lambda: slurm.node("gpu02") == ("idle", "none"))


def test_a_node_whose_slurmd_never_answered_is_not_resumed(slurm):
    scheduler("silent").drain()
    with pytest.raises(DrainError, match="silent is not responding"):
        scheduler("silent", resume_timeout=1).resume()
    assert slurm.node("silent")[1] == OURS


@pytest.mark.parametrize("name, error", [("gpu99", UnknownNode), ("ALL", DrainError)])
def test_a_name_that_is_not_one_node_drains_nothing(slurm, name, error):
    with pytest.raises(error, match=name):
        scheduler(name).drain()
    assert slurm.node("gpu01") == ("idle", "none")
