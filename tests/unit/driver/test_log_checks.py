"""A log names the cause of a fault that stands, and nothing once it is cured."""

import json
import subprocess
import time

import pytest

from gpuready.collector.gatherer import Gatherer
from gpuready.collector.topics import logs as topic
from gpuready.collector.tree import Tree
from gpuready.evidence.request import with_signatures
from tests.support import driver_states, logs
from tests.support.healthy_driver import BUS_IDS, DRIVER, KERNEL, MODULE, smi_xml
from tests.support.host import BOOTED_AT, NOW

MAKE_LOG = f"/var/lib/dkms/nvidia/{DRIVER}/build/make.log"
NO_POWER = f"NVRM: GPU {BUS_IDS[1]}: GPU does not have the necessary power cables connected."
NO_IRQ = f"NVRM: GPU {BUS_IDS[0]}: No interrupts of any type are available."
TOO_NEW = "nvidia-container-cli: requirement error: unsatisfied condition: cuda>=13.2, please"


def fail_build(host, kernel):
    host.write(
        MAKE_LOG,
        f"DKMS make.log for nvidia-{DRIVER} for kernel {kernel} (x86_64)\n"
        "  The kernel was built by: x86_64-linux-gnu-gcc-12 (Ubuntu 12.3.0) 12.3.0\n"
        "cc: error: unrecognized command-line option '-ftrivial-auto-var-init=zero'\n",
    )


def stop_container(host, error, mtime=NOW - 600, root="/var/lib/docker"):
    config = {"Name": "/train", "State": {"Error": error}, "Config": {"Env": ["A=hunter2"]}}
    host.write(f"{root}/containers/ab12/config.v2.json", json.dumps(config), mtime=mtime)


def live_probes(root, monkeypatch, listed, journal):
    """What the collector takes, from a systemctl and a journalctl that print these."""
    for name, text in (("systemctl", listed), ("journalctl", journal)):
        (root / name).write_text(f"#!/bin/sh\nprintf %s '{text}'\n")
        (root / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(root))
    gatherer = Gatherer(Tree(str(root)), True, with_signatures({}))
    gatherer.files["/run/systemd/system"] = {}
    topic.live(gatherer)
    gatherer.finish_phase()
    return {name: probe["data"] for name, probe in gatherer.probes.items()}


def failed_services(*arguments):
    failed = live_probes(*arguments)["failed-services"]
    return {unit: [each["text"] for each in found] for unit, found in failed.items()}


def test_a_failed_build_outranks_the_unfinished_package_and_the_missing_module(host):
    fail_build(host, KERNEL)
    assert host.problems() == {}
    host.remove(MODULE, "/proc/driver/nvidia")
    host.write("/proc/modules", "")
    host.package("nvidia-kernel-open-dkms", f"{DRIVER}-1", "install ok half-configured")
    finding = host.only("driver.module-build")
    assert "older than the kernel's, which is gcc-12" in finding.message
    assert finding.fix.startswith("apt-get install gcc-12\n")
    assert finding.fix.endswith(f"dkms autoinstall -k {KERNEL}\ndpkg --configure -a")


def test_a_failed_build_for_a_kernel_that_is_gone_raises_nothing(host):
    fail_build(host, "6.1.0-9-amd64")
    assert host.problems() == {}


def test_the_kernel_log_names_why_a_gpu_did_not_start(host):
    logs.kernel(host, logs.MODULE_STARTS, NO_POWER)
    assert host.problems() == {}
    host.command("nvidia-smi", smi_xml([0]))
    assert "power cables" in host.only("logs.kernel").message


@pytest.mark.parametrize("lines", [(NO_POWER, logs.MODULE_STARTS), (NO_IRQ,)])
def test_a_line_of_an_earlier_load_or_of_another_gpu_explains_nothing(host, lines):
    logs.kernel(host, *lines)
    host.command("nvidia-smi", smi_xml([0]))
    assert "repair" not in host.only("gpus.seen-by-driver").fix


def test_a_module_that_compute_does_not_need_only_warns(host):
    logs.kernel(host, "nvidia_drm: Unknown symbol drm_client_setup (err -2)")
    assert host.only("logs.kernel", "warn").fix.endswith("depmod && modprobe nvidia_drm")
    host.write("/proc/modules", host.read("/proc/modules") + "nvidia_drm 1 0 - Live 0x0\n")
    assert host.problems() == {}


def test_a_copied_tree_is_judged_by_the_last_boot_in_its_kernel_log(host):
    host.remove("/proc/driver/nvidia")
    host.write("/proc/modules", "")
    refused = "Dec  1 gpu01 kernel: nvidia: disagrees about version of symbol module_layout\n"
    booted = "Dec  1 gpu01 kernel: Linux version 6.12.57\n"
    host.write("/var/log/kern.log", booted + refused)
    host.only("logs.kernel", live=False)
    host.write("/var/log/kern.log", refused + booted)
    host.only("driver.loaded", live=False)


def test_a_failed_service_is_quoted_from_its_last_attempt(host):
    old = "failed to start daemon: error initializing graphdriver: driver not supported"
    new = "failed to start daemon: something that nobody has seen yet"
    logs.failed_service(host, "docker.service", "Starting Docker", old, "Starting Docker", new)
    finding = host.audit()["logs.services"]
    assert finding.outcome == "fail"
    assert "nobody has seen" in finding.message
    assert "graphdriver" not in finding.message


def test_a_kubelet_that_waits_to_be_joined_is_no_fault(host):
    waits = '"command failed" err="open /var/lib/kubelet/config.yaml: no such file or directory"'
    logs.failed_service(host, "kubelet.service", waits)
    assert host.audit()["logs.services"].outcome == "pass"


def test_a_container_that_did_not_start_is_named_and_its_settings_stay_home(host):
    host.replace("/etc/docker/daemon.json", "{", '{"data-root": "/data", ')
    stop_container(host, TOO_NEW, root="/data")
    finding = host.only("logs.containers", "warn", among="logs")
    assert "container train" in finding.message
    assert "needs CUDA 13.2" in finding.message
    assert "hunter2" not in host.snapshot().model_dump_json()


def test_an_error_from_before_the_boot_or_a_change_of_packages_raises_nothing(host):
    stop_container(host, TOO_NEW, mtime=BOOTED_AT - 5)
    assert host.problems() == {}
    stop_container(host, TOO_NEW)
    host.write("/var/lib/dpkg/status", host.read("/var/lib/dpkg/status"), mtime=NOW - 30)
    assert host.audit()["logs.containers"].outcome == "pass"


def test_an_error_from_before_the_engines_restart_raises_nothing(host):
    logs.journal(host, "dockerd", "fork/exec /usr/bin/dockerd (deleted): no such file")
    host.only("logs.containers", "warn")
    host.stop_daemon("dockerd")
    host.daemon("dockerd", "/usr/sbin/dockerd", "-H", "fd://", started=NOW - 5)
    assert host.problems() == {}


def test_only_the_latest_run_of_a_pod_counts(host):
    folder = "/var/log/pods/kube-system_nvidia-device-plugin-x_1/plugin"
    host.write(f"{folder}/9.log", "stderr F Incompatible strategy detected auto\n", mtime=NOW)
    assert "kube-system/nvidia-device-plugin-x" in host.only("logs.containers", "warn").message
    host.write(f"{folder}/10.log", "stderr F Registered device plugin\n", mtime=NOW)
    assert host.problems() == {}


def test_text_from_a_log_stays_text_in_the_fix(host, tmp_path):
    policy = """
        logs:
          signatures:
            - {id: a, logs: container, pattern: 'no (?P<x>.+)', meaning: b, fix: 'echo {x}'}
    """
    host.site_signatures = host.policy(policy).logs.request
    logs.journal(host, "dockerd", "no $(echo run); 'it")
    fix = host.only("logs.containers", "warn", policy).fix
    assert subprocess.check_output(["sh", "-c", fix], text=True) == "$(echo run); 'it\n"


def test_only_the_journals_of_services_that_gpu_work_needs_are_read(tmp_path, monkeypatch):
    listed = "cups.service loaded failed failed CUPS\nslurmd.service loaded failed failed Slurm\n"
    said = failed_services(tmp_path, monkeypatch, listed, "fatal: no luck\nother words\n")
    assert said == {"slurmd.service": ["fatal: no luck", "other words"]}


def test_a_pods_error_is_cured_by_a_pod_that_starts_later(host):
    failure = 'RunPodSandbox for a failed: failed to setup network for sandbox "1e": no route'
    success = 'RunPodSandbox for b returns sandbox id "2f"'
    logs.journal(host, "containerd", failure, success)
    assert host.problems() == {}
    logs.journal(host, "containerd", success, failure)
    assert "no route" in host.only("logs.containers", "warn").message


@pytest.mark.parametrize(("age", "outcome"), [(60, "warn"), (86_400, "pass")])
def test_a_jobs_error_is_read_from_slurmds_own_log(host, age, outcome):
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(NOW - age))
    line = "[7.0] error: pyxis:     mkdir: cannot create directory '/run/enroot': Permission denied"
    host.write("/var/log/slurm/slurmd.log", f"[{stamp}.684] {line}\n", mtime=NOW)
    assert host.audit()["logs.containers"].outcome == outcome


def test_a_tree_cannot_show_that_a_logged_fault_is_cured_unless_its_files_do(host):
    host.write("/var/log/kern.log", f"Dec  1 gpu01 kernel: {NO_POWER}\n")
    assert "in the last boot" in host.only("logs.kernel", "warn", live=False).message
    missing = f"Direct firmware load for nvidia/{DRIVER}/gsp_ga10x.bin failed with error -2"
    host.write("/var/log/kern.log", f"Dec  1 gpu01 kernel: {missing}\n")
    assert host.problems(live=False) == {}


def test_a_failed_service_is_quoted_whatever_it_said(host):
    ending = ("kubelet.service: Failed with result 'exit-code'.", "Failed to start Slurm.")
    errors = ("error: Parsing error at unrecognized key: Gress", "fatal: Unable to process it")
    logs.failed_service(host, "slurmd.service", "Starting Slurm", *errors, *ending)
    assert f"({' | '.join(errors)})" in host.audit()["logs.services"].message
    logs.failed_service(host, "slurmd.service", "Starting Slurm", "one", "giving up", *ending)
    assert host.audit()["logs.services"].message.endswith("(giving up)")


@pytest.mark.parametrize("unit", ["nvidia-powerd.service", "systemd-modules-load.service"])
def test_a_service_that_gpu_work_does_without_may_fail_quietly(host, unit):
    logs.failed_service(host, unit, "ERROR! Failed to find a matching device")
    assert host.problems() == {}


def test_a_file_that_a_service_refuses_is_the_one_failure(host):
    host.write("/etc/docker/daemon.json", "{")
    logs.failed_service(host, "docker.service", "unable to configure the Docker daemon: EOF")
    assert host.audit()["logs.services"].caused_by == "docker.config-parses"


def test_slurmds_last_start_is_read_from_its_own_log(host, monkeypatch):
    def line(age, text):
        return time.strftime(f"[%Y-%m-%dT%H:%M:%S.1] error: {text}\n", time.localtime(NOW - age))

    host.write("/var/log/slurmd.log", line(90, "old") + line(30, "Unable to chdir to /srv"))
    journal = f"{NOW - 31} gpu01 systemd[1]: Starting Slurm\n"
    said = failed_services(host.root, monkeypatch, "slurmd.service loaded failed failed", journal)
    assert set(said["slurmd.service"]) == {"error: Unable to chdir to /srv"}


@pytest.mark.parametrize(
    ("between", "said"),
    [("k3s.service: Scheduled restart job", {"k3s.service": ["no luck"]}), ("Stopped k3s", {})],
)
def test_a_service_that_is_starting_counts_only_if_it_has_just_failed(
    tmp_path, monkeypatch, between, said
):
    journal = f"Starting k3s\nno luck\n{between}\nStarting k3s\nso far\n"
    listed = "k3s.service loaded activating start start K3s"
    assert failed_services(tmp_path, monkeypatch, listed, journal) == said


def test_a_runtimes_error_is_quoted_until_a_container_starts(host):
    failure = r'error="OCI runtime create failed: open \"/sys/a\": bad address" container=x'
    success = r'msg="StartContainer for \"2f\" returns successfully"'
    logs.journal(host, "containerd", success, failure)
    assert 'open "/sys/a": bad address")' in host.only("logs.containers", "warn").message
    logs.journal(host, "containerd", failure, success)
    assert host.problems() == {}


@pytest.mark.parametrize(("age", "outcome"), [(20, "warn"), (600, "pass")])
def test_a_complaint_that_is_no_longer_repeated_has_passed(host, age, outcome):
    line = '"Unable to register node with API server" err="dial tcp: no route to host"'
    logs.journal(host, "kubelet", line, time=NOW - age)
    assert host.audit()["logs.containers"].outcome == outcome


def test_the_last_words_of_nvidias_pod_count_only_if_it_has_exited(host):
    said = "2026-12-31T06:00:00Z stderr F Error: no profile fits\n"
    host.write("/var/log/pods/nvidia_train_1/main/3.log", said, mtime=NOW)
    assert host.problems() == {}
    host.write("/var/log/pods/gpu_nvidia-mig-manager-x_1/main/3.log", said, mtime=NOW)
    assert "(Error: no profile fits)" in host.only("logs.containers", "warn").message
    host.write("/var/log/containers/nvidia-mig-manager-x_gpu_main-ab12.log")
    host.mkdir("/sys/fs/cgroup/kubepods.slice/pod1.slice/cri-containerd-ab12.scope")
    assert host.problems() == {}


def test_a_driver_container_says_why_there_is_no_module(host):
    log = "/var/log/pods/gpu-operator_nvidia-driver-daemonset-x_1/nvidia-driver-ctr/0.log"
    host.write(log, "cc: error: unrecognized command-line option '-fnew'\n", mtime=NOW)
    assert host.audit()["driver.container"].outcome == "pass"
    driver_states.unload(host)
    finding = host.only("driver.container")
    assert "compiler is older" in finding.message
    assert "driver image" in finding.fix


def test_an_error_that_a_pod_got_over_or_that_a_users_pod_logged_raises_nothing(host):
    error = "Failed to initialize NVML: Unknown Error\n"
    host.write("/var/log/pods/nvidia_train_1/main/0.log", error, mtime=NOW)
    log = "/var/log/pods/gpu_nvidia-device-plugin-x_1/main/0.log"
    host.write(log, f"{error}Registered device plugin for 'nvidia.com/gpu'\n", mtime=NOW)
    assert host.problems() == {}


@pytest.mark.parametrize(("age", "errors"), [(10, 0), (90, 1)])
def test_a_start_in_k3ss_own_log_cures_an_error_in_its_journal(host, monkeypatch, age, errors):
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(NOW - age))
    started = f'time="{stamp}.1Z" level=info msg="RunPodSandbox for a returns sandbox id"\n'
    host.write("/var/lib/rancher/k3s/agent/containerd/containerd.log", started)
    journal = f'{NOW - 60} gpu01 k3s[8]: "Failed to create sandbox for pod" err="no route"\n'
    assert len(live_probes(host.root, monkeypatch, "", journal)["start-errors"]) == errors


def test_a_node_that_has_registered_since_raises_nothing(host):
    refused = '"Unable to register node with API server" err="nodes is forbidden: anonymous"'
    logs.journal(host, "kubelet", refused, '"Successfully registered node" node="gpu01"')
    assert host.problems() == {}


def test_a_starter_whose_unit_file_is_not_gathered_is_quoted_too(host):
    host.link("/etc/systemd/system/multi-user.target.wants/k0sworker.service", "/dev/zero")
    logs.failed_service(host, "k0sworker.service", "Error: no luck")
    assert "no luck" in host.only("logs.services").message
