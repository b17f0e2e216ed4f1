"""GPUs that are someone's are not touched, and a node in service gives little."""

import fcntl
import json
import os

import pytest

from gpuready.collector.topics.cluster import PLUGIN_CHECKPOINT
from tests.support.standin_gpus import problems

MIB = 2**20
POD = "0b1c2d3e-0000-4000-8000-000000000001"
PROCESS = (
    "<processes><process_info><gpu_instance_id>{}</gpu_instance_id><pid>4242</pid>"
    "<type>{}</type></process_info></processes>"
)
PRIVILEGED = {"admin": True, "rules": ["a *:* rwm"], "devices": [["/dev/nvidia0", 195, 0]]}


def add_container(gpus, **fields):
    usual = {"name": "train", "cgroup": "/c", "program": "", "admin": False, "in_pod": False}
    usual |= {"rules": [], "devices": [], "nodes": [], "environment": []}
    gpus.host.data("cgroups")["containers"].append(usual | fields)


def add_pod(gpus, cgroup):
    entry = {
        "PodUID": POD,
        "ResourceName": "nvidia.com/gpu",
        "DeviceIDs": {"0": [gpus.uuids[1] + "::2"]},
    }
    gpus.host.write(PLUGIN_CHECKPOINT, json.dumps({"Data": {"PodDeviceEntries": [entry]}}))
    add_container(gpus, name="sandbox", cgroup=cgroup)


def add_slurm(gpus, node):
    gpus.host.daemon("slurmd")
    gpus.install("scontrol", f"#!/bin/sh\necho '{node}'\n")


def silent_slurm(gpus):
    gpus.host.daemon("slurmd")
    gpus.install("scontrol", "#!/bin/sh\nexit 1\n")


def add_mig(gpus):
    device = (
        "<mig_device><gpu_instance_id>{}</gpu_instance_id>"
        "<fb_memory_usage><used>12 MiB</used></fb_memory_usage></mig_device>"
    )
    uuids = [f"MIG-0000000{n}-2222-3333-4444-555555555555" for n in (0, 1)]
    gpus.report(0, "<current_mig>Disabled", "<current_mig>Enabled")
    gpus.report(0, "<mig_devices>.*?<", f"<mig_devices>{device.format(7)}{device.format(8)}<")
    lines = [f"GPU 0: NVIDIA H100 (UUID: {gpus.uuids[0]})"]
    lines += [f"  MIG 1g.10gb     Device  {n}: (UUID: {uuid})" for n, uuid in enumerate(uuids)]
    gpus.host.command("nvidia-smi-list", "\n".join(lines) + "\n")
    gpus.host.write(
        "/proc/driver/nvidia-caps/mig-minors", "gpu0/gi7/access 66\ngpu0/gi8/access 75\n"
    )
    return uuids


TAKEN = {
    "process 4242": lambda g: g.report(1, "<processes>.*</processes>", PROCESS.format("N/A", "C")),
    "8719 MiB in use": lambda g: g.report(1, "<used>0 MiB", "<used>8719 MiB"),
    "container train": lambda g: add_container(g, nodes=[["/dev/nvidia1", 195, 1]]),
    "container root": lambda g: add_container(
        g, name="root", environment=["NVIDIA_VISIBLE_DEVICES=1"], **PRIVILEGED
    ),
    f"pod {POD}": lambda g: add_pod(g, f"/kubepods-pod{POD.replace('-', '_')}.slice/c"),
    "a Slurm job": lambda g: add_slurm(g, "Gres=gpu:2 GresUsed=gpu:h100:1(IDX:1) State=MIXED"),
}


@pytest.mark.parametrize("says", TAKEN)
def test_a_gpu_that_is_taken_is_not_touched_and_not_passed(gpus, says):
    TAKEN[says](gpus)
    findings = gpus.verify()
    assert problems(findings) == {"verify.gpus": "unknown"}
    message = findings["verify.gpus"].message
    assert says in message and gpus.uuids[1] in message and gpus.uuids[0] not in message
    assert list(gpus.taken("context")) == gpus.uuids[:1]
    assert gpus.taken("memory")[gpus.uuids[0]] < 600 * MIB


@pytest.mark.parametrize(
    "doubt",
    [
        lambda g: g.host.probe("cgroups", status="timed-out"),
        lambda g: add_container(g, unread="permission denied"),
        lambda g: (silent_slurm(g), g.host.write("/proc/77/comm", "slurmstepd\n")),
        lambda g: add_slurm(g, "Gres=(null) CPUAlloc=8 State=MIXED"),
        lambda g: add_slurm(g, "Gres=gpu:2,shard:8 GresUsed=gpu:0(IDX:N/A),shard:2(2/4,0/4)"),
    ],
)
def test_where_it_cannot_be_told_whose_they_are_none_is_touched(gpus, doubt):
    doubt(gpus)
    assert problems(gpus.verify()) == {"verify.gpus": "unknown"}
    assert gpus.taken("context") == {}


def test_what_only_looks_like_a_user_takes_no_gpu(gpus):
    gpus.report(0, "<processes>.*</processes>", PROCESS.format("N/A", "G"))
    add_container(gpus, program="dcgm-exporter", nodes=[["/dev/nvidia1", 195, 1]])
    add_container(gpus, in_pod=True, environment=["NVIDIA_VISIBLE_DEVICES=all"], **PRIVILEGED)
    add_pod(gpus, "/kubepods-another-pod.slice/c")
    add_slurm(gpus, "Gres=gpu:2 GresUsed=gpu:h100:0(IDX:N/A),shard:0(0/4) State=IDLE+DRAIN")
    findings = gpus.verify()
    assert problems(findings) == {} and "in full" in findings["verify.gpus"].message


def test_a_node_in_service_gives_little_unless_the_operator_asks(gpus):
    gpus.host.daemon("kubelet")
    findings = gpus.verify()
    assert problems(findings) == {} and max(gpus.taken("memory").values()) < 600 * MIB
    assert "since kubelet is running and a job may arrive" in findings["verify.gpus"].message
    assert problems(gpus.verify(full=True)) == {}
    assert min(gpus.taken("memory").values()) > 79000 * MIB


def test_a_slurm_node_that_is_only_due_to_power_down_is_in_service(gpus):
    add_slurm(gpus, "Gres=gpu:2 GresUsed=gpu:h100:0(IDX:N/A) State=IDLE+CLOUD+POWER_DOWN")
    assert "a job may arrive" in gpus.verify()["verify.gpus"].message


def test_a_node_whose_daemons_are_not_known_may_be_in_service(gpus):
    gpus.host.probe("processes", status="timed-out")
    gpus.verify()
    assert max(gpus.taken("memory").values()) < 600 * MIB


def test_in_service_an_exclusive_gpu_is_kept_for_the_job(gpus):
    gpus.host.daemon("kubelet")
    gpus.report(1, "<compute_mode>Default", "<compute_mode>Exclusive_Process")
    assert problems(gpus.verify()) == {"verify.gpus": "unknown"}
    assert list(gpus.taken("context")) == gpus.uuids[:1]


def test_mig_instances_are_tested_each_by_itself(gpus):
    first, second = add_mig(gpus)
    gpus.give(second, {"wrong-sm": 2})
    findings = gpus.verify()
    assert problems(findings) == {"verify.compute": "fail"}
    assert findings["verify.compute"].message.startswith(f"MIG instance 0:1 ({second})")
    assert set(gpus.taken("context")) == {first, second, gpus.uuids[1]}


def test_a_container_takes_only_its_own_mig_instance(gpus):
    first, _ = add_mig(gpus)
    nodes = [["/dev/nvidia0", 195, 0], ["/dev/nvidia-caps/nvidia-cap75", 242, 75]]
    add_container(gpus, devices=nodes)
    assert problems(gpus.verify()) == {"verify.gpus": "unknown"}
    assert set(gpus.taken("context")) == {first, gpus.uuids[1]}


def test_a_second_verification_stays_off_the_gpus(gpus):
    folder = os.open(gpus.host.path("/run"), os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    findings = gpus.verify()
    os.close(folder)
    assert problems(findings) == {"verify.gpus": "unknown"} and gpus.taken("context") == {}
    assert "another verification is running" in findings["verify.gpus"].message


def test_a_slurm_node_that_has_not_joined_yet_can_be_verified(gpus):
    silent_slurm(gpus)
    assert problems(gpus.verify()) == {} and len(gpus.taken("context")) == 2
