"""Working hosts that are not built like the test host, each beside the fault that it resembles."""

import pytest

from tests.support import logs
from tests.support.field_hosts import build
from tests.support.healthy_driver import KERNEL
from tests.support.healthy_engines import CONTAINERD_CONFIG
from tests.support.host import NOW

POD = "/var/log/pods/gpu-operator_nvidia-operator-validator-x_1"


@pytest.mark.parametrize("system", ["cos", "flatcar", "nixos"])
def test_some_systems_load_the_module_from_elsewhere(host, system):
    host.write(f"/lib/modules/{KERNEL}/modules.dep", "")
    host.remove(f"/lib/modules/{KERNEL}/updates")
    assert host.problems()["driver.module-for-kernel"] == "fail"
    host.write("/etc/os-release", f"ID={system}\n")
    assert not [id for id in host.problems() if id.startswith(("driver.", "boot."))]


def test_enroot_needs_only_the_toolkits_library(host):
    library = {"libnvidia-container-tools": "1.20.0-1", "libnvidia-container1": "1.20.0-1"}
    build(host, ["no_engines", "no_toolkit", {"packages": library}])
    host.program("/usr/bin/nvidia-container-cli")
    assert host.problems()["toolkit.installed"] == "fail"
    build(host, ["enroot"])
    assert host.problems() == {}


def test_gkes_device_plugin_needs_no_toolkit(host):
    build(host, ["no_toolkit"])
    assert host.audit()["toolkit.installed"].outcome == "fail"
    host.write("/var/lib/kubelet/device-plugins/nvidiaGPU-1797086400.sock")
    assert host.audit()["toolkit.installed"].outcome == "skip"


def test_a_driver_container_labels_its_own_nodes(host):
    build(host, [{"crio": ""}, {"write": {"/sys/fs/selinux/enforce": "1"}}])
    host.write("/etc/crio/crio.conf.d/50-selinux.conf", "[crio.runtime]\nselinux = true\n")
    assert host.audit()["toolkit.selinux"].outcome == "warn"
    host.write("/run/nvidia/nvidia-driver.pid", "4711")
    assert host.audit()["toolkit.selinux"].outcome == "pass"


def test_containerds_file_may_be_named_by_a_variable(host):
    host.unit(
        "containerd.service",
        "[Service]\nEnvironment=CONTAINERD_CONFIG=/usr/share/containerd/config.toml\n"
        "ExecStart=/usr/bin/containerd --config ${CONTAINERD_CONFIG}\n",
    )
    host.write("/usr/share/containerd/config.toml", CONTAINERD_CONFIG)
    assert host.problems() == {}


def test_talos_keeps_the_kubelets_containerd_apart_from_its_own(host):
    no_cri = 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n'
    build(host, ["node"])
    host.write("/etc/containerd/config.toml", no_cri)
    host.write("/etc/cri/containerd.toml", 'version = 2\nimports = ["/etc/cri/conf.d/cri.toml"]\n')
    host.write("/etc/cri/conf.d/cri.toml", CONTAINERD_CONFIG)
    assert host.audit()["containerd.cri-enabled"].outcome == "fail"
    host.write("/etc/os-release", "ID=talos\n")
    assert host.audit()["containerd.nvidia-runtime"].outcome == "pass"
    host.write("/etc/cri/containerd.toml", no_cri)
    assert "/etc/cri/containerd.toml" in host.only("containerd.cri-enabled").message


def test_containerd_may_set_up_loopback_itself(host):
    build(host, ["node", {"remove": ["/opt/cni/bin/loopback"]}])
    assert "loopback" in host.only("kubernetes.pod-network").message
    table = '\n[plugins."io.containerd.grpc.v1.cri".cni]\nuse_internal_loopback = true\n'
    build(host, [{"append": {"/etc/containerd/config.toml": table}}])
    assert host.audit()["kubernetes.pod-network"].outcome == "pass"


@pytest.mark.parametrize(
    "error",
    [
        'exec: "/usr/bin/nvidia-smi": stat /usr/bin/nvidia-smi: no such file or directory',
        'exec: "nvidia-ctk": executable file not found in $PATH',
        'error during container init: exec: "runc": executable file not found in $PATH',
    ],
)
def test_a_command_that_an_image_lacks_is_no_fault_of_the_host(host, error):
    start = "OCI runtime create failed: runc create failed: unable to start container process: "
    logs.journal(host, "dockerd", start + error)
    assert host.problems() == {}


def test_an_init_container_has_succeeded_once_the_next_has_begun(host):
    said = 'stderr F level=warning msg="Could not create symlink: file exists"\n'
    host.write(f"{POD}/driver-validation/1.log", f"2026-12-11T15:39:00.5Z {said}", mtime=NOW)
    host.write(f"{POD}/toolkit-validation/0.log", "2026-12-01T09:00:00.1Z stdout F ok\n")
    assert "keeps exiting" in host.only("logs.containers", "warn").message
    host.write(f"{POD}/toolkit-validation/1.log", "2026-12-11T15:39:02.1Z stdout F ok\n")
    assert host.problems() == {}
