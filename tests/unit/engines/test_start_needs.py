"""What a service needs of the host in order to start, as its files show it."""

import pytest

from tests.support.field_hosts import build
from tests.support.healthy_driver import LIBRARIES
from tests.support.healthy_engines import CONTAINERD_CONFIG

DAEMON_JSON, CONFIG = "/etc/docker/daemon.json", "/etc/containerd/config.toml"


def layers(host):
    return host.audit(live=False)["engines.layers"]


def test_dockers_data_may_not_lie_on_nfs_even_through_a_link(host):
    build(host, [{"mounts": ["head:/data /data nfs4 rw", "/dev/md0 /data/local xfs rw"]}])
    host.write(DAEMON_JSON, '{"data-root": "/data/local/docker"}')
    assert layers(host).outcome == "pass"
    host.write(DAEMON_JSON, '{"data-root": "/data/docker"}')
    assert layers(host).outcome == "warn"
    host.mkdir("/data/docker")
    host.link("/var/lib/docker", "/data/docker")
    host.write(DAEMON_JSON, '{"storage-driver": "overlay2"}')
    finding = layers(host)
    assert (finding.outcome, "/var/lib/docker is on nfs4" in finding.message) == ("fail", True)
    host.write(DAEMON_JSON, '{"storage-driver": "vfs"}')
    assert layers(host).outcome == "skip"


def test_a_storage_driver_must_still_be_in_this_docker(host):
    host.write(DAEMON_JSON, '{"storage-driver": "devicemapper"}')
    assert "no longer has" in layers(host).message
    host.package("docker.io", "24.0.7-1")
    assert layers(host).outcome == "skip"


def test_a_ban_on_overlay_counts_unless_the_kernel_has_it(host):
    build(host, ["no_docker"])
    host.write("/etc/modprobe.d/cis.conf", "install overlay /bin/false\n")
    host.write("/proc/filesystems", "nodev\toverlay\n")
    assert host.problems() == {}
    host.write("/proc/filesystems", "\text4\n")
    host.write("/proc/modules", host.read("/proc/modules").replace("overlay", "fuse"))
    assert "cis.conf:1" in host.only("engines.layers").message
    table = '\n[plugins."io.containerd.grpc.v1.cri".containerd]\nsnapshotter = "%s"\n'
    host.write(CONFIG, CONTAINERD_CONFIG + table % "overlayfs")
    assert layers(host).outcome == "fail"
    host.write(CONFIG, CONTAINERD_CONFIG + table % "native")
    assert layers(host).outcome == "skip"


def test_a_unit_must_start_a_program_that_is_there(host):
    host.unit("containerd.service", "[Service]\nExecStart=/usr/local/bin/containerd\n")
    assert "there is /usr/bin/containerd" in host.only("systemd.programs").message
    host.link("/usr/local/bin/containerd", "/usr/bin/containerd")
    assert host.audit()["systemd.programs"].outcome == "pass"


def test_a_unit_that_an_uninstall_left_is_no_failure(host):
    host.unit("k3s.service", "[Service]\nExecStart=/usr/local/bin/k3s\n", enabled=True)
    assert host.audit()["systemd.programs"].outcome == "pass"


def test_a_handlers_base_spec_must_exist(host):
    build(host, ["node"])
    spec = "/etc/containerd/cri-base.json"
    host.replace(CONFIG, "runtime_type", f'base_runtime_spec = "{spec}"\nruntime_type')
    assert spec in host.only("containerd.cri-loads").message
    host.write(spec, "{}")
    assert host.problems() == {}


@pytest.mark.parametrize("damaged", ["", "\0" * 62])
def test_the_kubelet_cannot_restore_a_damaged_state(host, damaged):
    build(host, ["node", {"write": {(state := "/var/lib/kubelet/cpu_manager_state"): damaged}}])
    assert "damaged" in host.only("kubernetes.kubelet-needs").message
    host.write(state, '{"policyName":"none","defaultCpuSet":"","checksum":1353318690}')
    assert host.problems() == {}


def test_a_folder_in_a_librarys_place_is_named(host):
    cuda, nvml = (f"{LIBRARIES}/{name}.so.1" for name in ("libcuda", "libnvidia-ml"))
    build(host, [{"linker_cache": [cuda, nvml]}])
    assert host.problems() == {}
    host.remove(cuda)
    host.mkdir(cuda)
    assert host.only("driver.libraries-found").fix == f"rmdir {cuda} && ldconfig"


@pytest.mark.parametrize(
    ("path", "text", "said"),
    [
        ("/proc/sys/kernel/modules_disabled", "1\n", "modules_disabled"),
        ("/etc/modprobe.d/site.conf", "install nvidia-uvm /bin/false\n", "site.conf:1"),
    ],
)
def test_the_hook_cannot_make_up_for_a_module_that_may_not_load(host, path, text, said):
    host.write(path, text)
    assert host.audit()["nodes.present"].outcome == "pass"
    host.replace("/proc/modules", "nvidia_uvm ", "fuse ")
    finding = host.audit()["nodes.present"]
    assert (finding.outcome, said in finding.message) == ("fail", True)


@pytest.mark.parametrize(("kind", "outcome"), [("pid", "fail"), ("net", "warn")])
def test_an_engine_needs_a_quota_of_namespaces(host, kind, outcome):
    host.write(quota := f"/proc/sys/user/max_{kind}_namespaces", "63000\n")
    assert host.audit()["engines.namespaces"].outcome == "pass"
    host.write(quota, "0\n")
    assert f"user.max_{kind}_namespaces=" in host.only("engines.namespaces", outcome).fix
    build(host, ["no_engines"])
    assert host.problems() == {}


def test_only_rootless_docker_needs_user_namespaces(host):
    host.write("/proc/sys/user/max_user_namespaces", "0\n")
    host.write("/home/ana/.config/docker/daemon.json", "{}")
    assert host.audit(live=False)["engines.namespaces"].outcome == "pass"
    build(host, [{"disabled": "docker.service"}])
    assert host.audit(live=False)["engines.namespaces"].outcome == "fail"
