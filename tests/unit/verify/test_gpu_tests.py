"""The real test code against the stand-in libcuda: each fault is named, and nothing else is."""

import os

import pytest

from gpuready.collector.verify.worker import Worker
from tests.support.gpu_servers import Server
from tests.support.standin_gpus import problems

GIB = 2**30
PASS = {"gpus", "memory", "compute", "new-errors", "memory-speed", "tensor-speed"}
PASS |= {"host-copies", "clocks", "peer-copies"}


def passes(findings):
    return {id.removeprefix("verify.") for id, each in findings.items() if each.outcome == "pass"}


def has_ended(pid):
    return not os.path.exists(f"/proc/{pid}")


def test_healthy_gpus_pass_with_nearly_all_their_memory_tested(gpus):
    findings = gpus.verify()
    assert passes(findings) == PASS and problems(findings) == {}
    assert "98% of the free memory" in findings["verify.memory"].message
    assert all(map(has_ended, gpus.pids()))


def test_each_fault_is_named_on_its_own_gpu_of_eight(gpus):
    gpus.grow_to(8)
    faults = {
        "verify.memory": (1, {"flipped-byte": 5 * GIB + 3}, "offset 0x140000000, in the bits 0x8"),
        "verify.compute": (2, {"wrong-tensor-sm": 17}, "wrong tensor-core results on SM 17"),
        "verify.tensor-speed": (3, {"compute-speed": 0.33}, "33% of the best here"),
        "verify.memory-speed": (4, {"memory-speed": 0.33}, "33% of the best here"),
        "verify.host-copies": (5, {"host-speed": 0.33}, "33% of the best here"),
        "verify.clocks": (6, {"throttle-reasons": 0x88}, "the power brake"),
        "verify.new-errors": (7, {"ecc-uncorrected": 1}, "1 uncorrected ECC error"),
    }
    for gpu, traits, _ in faults.values():
        gpus.give(gpu, traits)
    findings = gpus.verify()
    assert problems(findings) == dict.fromkeys(faults, "fail")
    for id, (gpu, _, says) in faults.items():
        named = [uuid for uuid in gpus.uuids if uuid in findings[id].message]
        assert named == [gpus.uuids[gpu]] and says in findings[id].message


@pytest.mark.parametrize(
    "traits, id, outcome, says",
    [
        ({"wrong-sm": 131}, "compute", "fail", "wrong arithmetic results on SM 131"),
        ({"idle-sm": 3}, "compute", "unknown", "only 131 of 132 SMs"),
        ({"host-damage": 1}, "host-copies", "fail", "to the host and back gave"),
        ({"link-generation": 1, "host-speed": 0.06}, "host-copies", "fail", "stays at Gen1"),
        ({"allocatable": 0.6}, "memory", "warn", "only 50% of its free memory"),
        ({"peer-damage": 1}, "peer-copies", "fail", "the copy gave"),
        ({"ecc-corrected": 2}, "new-errors", "warn", "2 corrected ECC errors"),
        ({"throttle-reasons": 0x20}, "clocks", "warn", "heat holds it"),
        ({"clock": 345, "throttle-reasons": 0}, "clocks", "fail", "only 345 of 1980 MHz"),
        ({"crash": 1}, "gpus", "fail", "crashed in the copies to and from the host (signal 11)"),
        ({"launch-error": 214}, "gpus", "fail", "CUDA_ERROR_ECC_UNCORRECTABLE (214)"),
        ({"context-error": 46}, "gpus", "unknown", "CUDA_ERROR_DEVICE_UNAVAILABLE"),
        ({"job-arrives": 5}, "gpus", "unknown", "a job arrived"),
    ],
)
def test_one_fault_gives_one_finding(gpus, traits, id, outcome, says):
    gpus.give(1, traits)
    findings = gpus.verify()
    assert problems(findings) == {f"verify.{id}": outcome}
    assert says in findings[f"verify.{id}"].message


def test_a_slow_nvlink_is_named_and_a_slow_pcie_pair_is_not(gpus):
    gpus.grow_to(3)
    gpus.give(2, {"peer-speed": 0.33})
    findings = gpus.verify()
    assert problems(findings) == {"verify.peer-copies": "fail"}
    assert findings["verify.peer-copies"].message.count(gpus.uuids[2]) == 2
    gpus.give("all", {"nvlink": 0})
    assert problems(gpus.verify()) == {}


@pytest.mark.parametrize(
    "trait, id", [("hang", "verify.gpus"), ("peer-hang", "verify.peer-copies")]
)
def test_a_hang_ends_at_the_deadline_and_spares_the_others(gpus, trait, id):
    gpus.give(1, {trait: 1})
    findings = gpus.verify(time_limit=4)
    assert problems(findings) == {id: "fail"}
    assert gpus.uuids[1] in findings[id].message and "hung" in findings[id].message
    assert findings["verify.memory"].outcome == "pass"
    assert all(map(has_ended, gpus.pids()))


def test_with_all_gpus_slow_the_limits_and_the_policy_still_tell(gpus):
    gpus.give("all", {"memory-speed": 0.33, "compute-speed": 0.33, "host-speed": 0.1})
    slow = {"verify.memory-speed": "fail", "verify.tensor-speed": "fail"}
    assert problems(gpus.verify()) == slow | {"verify.host-copies": "warn"}


def test_floors(gpus):
    floors = """
        verify:
          min_memory_gbps: {}
          min_tensor_tflops: {}
          min_host_copy_gbps: {}
          min_peer_copy_gbps: {}
    """
    assert problems(gpus.verify(floors.format(3000, 700, 50, 300))) == {}
    ids = ("memory-speed", "tensor-speed", "host-copies", "peer-copies")
    failing = problems(gpus.findings(floors.format(3200, 800, 60, 400)))
    assert failing == {f"verify.{id}": "fail" for id in ids}


def test_the_spread_of_healthy_gpus_draws_no_alarm(gpus):
    traits = {"compute-speed": 0.8, "memory-speed": 0.9, "host-speed": 0.5, "link-width": 8}
    gpus.give(1, traits | {"clock": 600})
    assert problems(gpus.verify()) == {}


@pytest.mark.parametrize("capability", [61, 70, 120])
def test_other_generations(gpus, capability):
    gpus.give("all", {"capability": capability, "milliwatts": -1, "link-generation": -1})
    findings = gpus.verify()
    assert passes(findings) == PASS - ({"tensor-speed"} if capability < 70 else set())
    assert problems(findings) == {}


def test_a_new_xid_fails_the_gpu_that_it_names(gpus):
    gpus.verify()
    gpus.host.data("verify")["new_xids"] = ["NVRM: Xid (PCI:0000:00:07): 13, pid=9, Graphics"]
    findings = gpus.findings()
    assert problems(findings) == {"verify.new-errors": "fail"}
    assert findings["verify.new-errors"].message.startswith(f"GPU 1 ({gpus.uuids[1]}): Xid 13")


def test_an_empty_libcuda_fails_with_its_cause(gpus, tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    gpus.variables["LD_LIBRARY_PATH"] = f"{tmp_path}:{gpus.variables['LD_LIBRARY_PATH']}"
    findings = gpus.verify()
    assert problems(findings) == {"verify.gpus": "fail"} and passes(findings) == set()
    assert "libcuda.so.1: file too short" in findings["verify.gpus"].message


def test_a_gpu_that_nvidia_smi_has_lost_fails(gpus):
    gpus.report(1, ".*", "")
    assert "0000:00:07.0 could not be tested" in gpus.verify()["verify.gpus"].message
    gpus.host.command("nvidia-smi", status="timed-out")
    findings = gpus.verify()
    assert problems(findings) == {"verify.gpus": "fail"} and passes(findings) == set()


def test_a_burn_in_repeats_the_memory_test(gpus):
    findings = gpus.verify(duration=2)
    assert "burn-in of 2 s" in findings["verify.gpus"].message and problems(findings) == {}
    calls = [line.split() for line in gpus.host.read("/etc/lab/gpu-calls").splitlines()]
    assert sum(kind == "memory" and int(size) > 70 * GIB for _, kind, size, _ in calls) > 2


def test_a_snapshot_without_a_verification_passes_nothing(gpus):
    findings = gpus.findings()
    assert problems(findings) == {"verify.gpus": "unknown"} and passes(findings) == set()


def test_an_integrated_gpu_leaves_the_hosts_memory_alone(gpus):
    gpus.give("all", {"integrated": 1})
    assert problems(gpus.verify()) == {} and max(gpus.taken("memory").values()) < GIB


def test_the_clean_up_xid_and_those_that_the_policy_ignores_fail_nothing(gpus):
    gpus.verify()
    lines = [f"NVRM: Xid (PCI:0000:00:07): {code}, pid=9" for code in (45, 121)]
    gpus.host.data("verify")["new_xids"] = lines
    assert gpus.findings()["verify.new-errors"].evidence == (lines[1],)
    assert problems(gpus.findings("logs: {xids: {121: none}}")) == {}


@pytest.mark.parametrize(
    "ending, says",
    [
        ({"kind": "crashed", "code": -9}, "was killed in the memory test (signal 9)"),
        ({"kind": "error", "code": 801, "error": "CUDA_ERROR_NOT_SUPPORTED"}, "NOT_SUPPORTED"),
    ],
)
def test_an_ending_that_says_nothing_of_the_gpu_does_not_fail_it(gpus, ending, says):
    gpus.verify()
    gpus.host.data("verify")["gpus"][1]["ending"] = ending | {"step": "memory"}
    findings = gpus.findings()
    assert problems(findings) == {"verify.gpus": "unknown"}
    assert says in findings["verify.gpus"].message


def test_a_guests_gpus_may_all_sit_in_older_slots(gpus):
    gpus.give("all", {"link-generation": 3, "host-speed": 0.2})
    assert problems(gpus.verify()) == {}
    Server(gpus.host)
    assert problems(gpus.findings()) == {"verify.host-copies": "fail"}


def test_a_slot_that_is_built_narrow_is_no_fault(gpus):
    server = Server(gpus.host)
    gpus.give(1, {"link-width": 4, "host-speed": 0.25})
    assert problems(gpus.verify()) == {"verify.host-copies": "fail"}
    server.set(server.gpu_port(1), max_link_width=4)
    assert problems(gpus.findings()) == {}


def test_with_a_process_stuck_in_the_driver_no_gpu_is_touched_again(engines, monkeypatch):
    leave = Worker.__exit__

    def leave_stuck(worker, *error):
        leave(worker, *error)
        if worker.record.get("link_width") == 8:
            worker.record["stuck_pid"] = 99

    monkeypatch.setattr(Worker, "__exit__", leave_stuck)
    engines.give(1, {"link-width": 8})
    findings = engines.verify()
    assert problems(findings) == {"verify.gpus": "fail"}
    assert findings["verify.peer-copies"].caused_by == "verify.gpus"
    assert findings["verify.docker"].outcome == "pass" and "GPU-" not in str(engines.calls())
