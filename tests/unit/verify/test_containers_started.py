"""The containers of a verification, with stand-ins for the engines' clients."""

import errno
import json
import re
import tempfile
from unittest import mock

import pytest

from gpuready.collector.topics.engines import TOOLKIT_CONFIG
from tests.support.standin_gpus import problems

STARTS = {"verify.docker": "fail", "verify.containerd": "fail"}


def asked(engines):
    """The GPUs of each container, by engine and route."""
    probes = [(name, each.get("data")) for name, each in engines.host.probes.items()]
    return [
        (f"{name.removeprefix('verify-')} {run['route']}", run["asked"])
        for name, data in probes
        if name.startswith("verify-") and data
        for run in data["runs"]
    ]


def runs(engines):
    return [call for call in engines.calls() if "run" in call]


def add_spec(host):
    devices = [{"name": name} for name in ("0", "1", "all")]
    host.write("/etc/cdi/nvidia.json", json.dumps({"kind": "nvidia.com/gpu", "devices": devices}))


def test_every_route_is_tried_and_every_gpu_goes_into_one_container(engines):
    engines.grow_to(8)
    findings = engines.verify()
    assert problems(findings) == {} and findings["verify.gpus-inside"].outcome == "pass"
    dealt = dict(asked(engines))
    assert sorted(dealt) == [
        *("containerd handler nvidia", "containerd handler runc"),
        *("docker --gpus", "docker --runtime nvidia"),
    ]
    assert sorted(uuid for hand in dealt.values() for uuid in hand) == sorted(engines.uuids)


def test_they_run_in_a_slice_of_their_own_and_leave_nothing(engines):
    engines.verify()
    *earlier, last = engines.calls()
    assert last[:2] == ["systemctl", "stop"] and re.fullmatch(r"\w+\.slice", last[2])
    assert all(last[2] in " ".join(call) for call in runs(engines))
    [made], [removed] = (
        [call[-1] for call in earlier if verb in call] for verb in ("import", "rmi")
    )
    assert made == removed and not list(engines.host.path("/run").glob("gpuready*"))
    assert not re.search("libcuda|libnvidia", str(runs(engines)))


@pytest.mark.parametrize(
    "fault, expected, says",
    [
        ("no-runtime", STARTS, '"runc": executable file not found'),
        ("refuses", {"verify.docker": "fail"}, "no space left on device"),
        ("gives-all", {"verify.gpus-inside": "fail"}, "also sees GPU-"),
        ("gives-none", {"verify.gpus-inside": "fail"}, "lacks GPU-"),
        ("no-library", {"verify.gpus-inside": "fail"}, "libcuda.so.1: file too short"),
    ],
)
def test_a_broken_chain_fails_with_its_cause(engines, fault, expected, says):
    engines.variables["LAB_FAULT"] = fault
    findings = engines.verify()
    assert problems(findings) == expected
    assert all(says in findings[id].message for id in expected)


def test_a_container_that_hangs_is_removed(engines):
    engines.variables["LAB_FAULT"] = "hangs"
    assert problems(engines.verify(time_limit=5)) == STARTS
    names = {re.search(r"gpuready-verify-\w+-\d+", " ".join(call))[0] for call in runs(engines)}
    removed = {call[-1] for call in engines.calls() if "--force" in call}
    assert len(names) == 4 and names <= removed


def test_an_engine_that_does_not_answer_has_failed(engines):
    engines.host.probe("containerd-cri", status="timed-out")
    findings = engines.verify()
    assert problems(findings) == {"verify.containerd": "fail"}
    assert "does not answer" in findings["verify.containerd"].message


def test_with_every_gpu_busy_containers_still_start_and_ask_for_none(engines):
    for gpu in (0, 1):
        engines.report(gpu, "<used>0 MiB", "<used>9000 MiB")
    findings = engines.verify()
    assert problems(findings) == {"verify.gpus": "unknown"}
    assert [findings[id].outcome for id in STARTS] == ["pass", "pass"]
    assert findings["verify.gpus-inside"].outcome == "skip" and "GPU-" not in str(runs(engines))


def test_without_root_no_container_is_passed(engines):
    engines.host.uid = 1000
    findings = engines.verify()
    assert problems(findings) == dict.fromkeys(STARTS, "unknown")
    assert "--sudo" in findings["verify.docker"].message


def test_in_cdi_mode_the_flag_is_no_route_and_gpus_go_by_the_specs_names(engines):
    engines.host.write(TOOLKIT_CONFIG, '[nvidia-container-runtime]\nmode = "cdi"\n')
    engines.host.data("docker-info")["CDISpecDirs"] = ["/etc/cdi"]
    engines.install("podman", engines.client)
    engines.host.command("podman-version", "podman version 5.4.2")
    add_spec(engines.host)
    findings = engines.verify()
    assert problems(findings) == {} and findings["verify.podman"].outcome == "pass"
    routes = {route for route, _ in asked(engines)}
    assert routes >= {"docker default runtime", "docker CDI", "podman CDI"}
    [podman] = (call for call in runs(engines) if call[0] == "podman")
    assert "--cgroup-parent" in podman and podman[1] == "--cgroup-manager=systemd"
    assert "--gpus" not in str(runs(engines)) and "DEVICES=GPU-" not in str(runs(engines))
    engines.variables["LAB_FAULT"] = "no-runtime"
    assert problems(engines.verify()) == STARTS | {"verify.podman": "fail"}


def test_a_toolkit_that_takes_no_request_of_ours_is_not_failed_for_it(engines):
    hardened = "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"
    engines.host.write(TOOLKIT_CONFIG, hardened)
    assert problems(engines.verify()) == {"verify.gpus-inside": "warn"}


def test_crio_s_handlers_are_called_with_a_bundle(gpus):
    runtime = gpus.host.path("/opt/bin/nvidia-container-runtime")
    table = f'[crio.runtime.runtimes.nvidia]\nruntime_path = "{runtime}"\n'
    gpus.host.probe("crio-cri", {"toml": 'default_runtime = "nvidia"\n' + table})
    reply = json.dumps({"sees": [], "finished": True})
    script = (
        "#!/bin/sh\necho $1 >>$LAB_ROOT/verbs\n[ $1 != create ] || cp $3/config.json $LAB_ROOT\n"
    )
    gpus.install(runtime.name, f"{script}echo 'GPUREADY-REPLY:{reply}'")
    findings = gpus.verify()
    assert findings["verify.crio"].outcome == "pass"
    assert problems(findings) == {"verify.gpus-inside": "fail"}
    assert sorted(gpus.host.read("/verbs").split()) == sorted(["create", "start", "delete"] * 2)
    assert "NVIDIA_VISIBLE_DEVICES=GPU-" in gpus.host.read("/config.json")
    gpus.install(runtime.name, "#!/bin/sh\necho no runtime binary found >&2; exit 1")
    assert problems(gpus.verify()) == {"verify.crio": "fail"}


def test_selinux_keeps_its_label_only_where_it_allows_devices(engines):
    engines.host.write("/sys/fs/selinux/enforce", "1")
    engines.host.write("/sys/fs/selinux/booleans/container_use_devices", "1 1")
    engines.verify()
    assert "label=disable" not in str(runs(engines))
    engines.host.write("/sys/fs/selinux/booleans/container_use_devices", "0 0")
    engines.verify()
    assert "label=disable" in str(runs(engines))


@pytest.mark.parametrize(
    "reloaded, allowed, is_spared",
    [
        ("UnitsLoadTimestampMonotonic=900", "/dev/char/1:3 rwm", True),
        ("", "char-* m", True),
        ("UnitsLoadTimestampMonotonic=100", "/dev/char/1:3 rwm", False),
        ("UnitsLoadTimestampMonotonic=900", "/dev/char/195:0 rwm", False),
    ],
)
def test_docker_is_held_back_where_it_would_cost_a_container_its_gpu(
    engines, reloaded, allowed, is_spared
):
    container = {"name": "train", "cgroup": "/system.slice/docker-1.scope", "program": ""}
    container |= {"admin": False, "devices": [], "nodes": [["/dev/nvidia0", 195, 0]]}
    engines.host.data("cgroups")["containers"].append(container)
    scope = f"ActiveEnterTimestampMonotonic=500\nDevicePolicy=strict\nDeviceAllow={allowed}"
    cases = f"*.scope) echo '{scope}' ;; *) echo {reloaded} ;;"
    engines.install("systemctl", f'#!/bin/sh\ncase "$*" in {cases} esac\n')
    findings = engines.verify()
    assert findings["verify.docker"].outcome == ("unknown" if is_spared else "pass")
    assert findings["verify.containerd"].outcome == "pass"
    assert any(call[0] == "docker" for call in engines.calls()) != is_spared


def test_a_full_run_folder_costs_only_the_containers(engines):
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch.object(tempfile, "TemporaryDirectory", side_effect=full):
        findings = engines.verify()
    assert problems(findings) == dict.fromkeys(STARTS, "unknown")
    assert "No space left" in findings["verify.docker"].message
    assert findings["verify.memory"].outcome == "pass"


def test_a_stopped_engine_that_the_policy_names_is_not_passed_over(gpus):
    assert problems(gpus.verify()) == {}
    assert problems(gpus.findings("engines: {docker: {}}")) == {"verify.docker": "unknown"}
