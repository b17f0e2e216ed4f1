import json

import pytest

from tests.support.cri import (
    KUBEADM_DROP_IN,
    KUBELET_CONFIG,
    KUBELET_HEADER,
    MAIN,
    OLD,
    add_kubelet,
    make_node,
    only,
    serve,
)
from tests.support.healthy_engines import CONTAINERD_CONFIG, RUNTIME

DEFAULT = f'[{OLD}.containerd]\ndefault_runtime_name = "nvidia"\n'
RUNC_ONLY = CONTAINERD_CONFIG.rpartition("\n\n")[0] + "\n"
TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
HARDENED = (
    "accept-nvidia-visible-devices-envvar-when-unprivileged = false\n"
    "accept-nvidia-visible-devices-as-volume-mounts = true\n"
)
BUNDLED = {
    "k3s": "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
    "rke2": "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
    "microk8s": "/var/snap/microk8s/current/args/containerd.toml",
}
K3S_CONFIG = "/etc/rancher/k3s/config.yaml"


def harden(host):
    host.write(TOOLKIT_CONFIG, HARDENED + host.read(TOOLKIT_CONFIG))


def start(host, distribution, text):
    host.daemon(distribution.replace("microk8s", "kubelite"))
    host.write(BUNDLED[distribution], text)
    serve(host, f"{distribution.replace('rke2', 'k3s')}-cri", BUNDLED[distribution])


def test_any_pod_can_take_every_gpu(host):
    host.write(MAIN, CONTAINERD_CONFIG + DEFAULT)
    serve(host)
    assert host.problems() == {}, "no pods run here"
    add_kubelet(host)
    assert "any pod can take every GPU" in only(host, "kubernetes.gpus-isolated", "warn")
    harden(host)
    assert host.problems() == {}
    assert host.audit()["kubernetes.gpus-isolated"].outcome == "pass"


def test_the_runtime_is_registered_but_never_chosen(host):
    add_kubelet(host)
    assert "its default is runc" in only(host, "kubernetes.gpu-runtime-chosen", "warn")
    assert host.problems("cluster: {kubernetes: {runtime_class: true}}") == {}
    host.write(MAIN, CONTAINERD_CONFIG + DEFAULT)
    serve(host)
    harden(host)
    assert host.problems() == {}


@pytest.mark.parametrize("distribution", BUNDLED)
def test_the_edited_file_is_not_the_one_in_use(host, distribution):
    host.write("/var/lib/kubelet/device-plugins/nvidia-gpu.sock")
    start(host, distribution, RUNC_ONLY)
    message = only(host, "kubernetes.runtime-has-nvidia")
    assert f"{BUNDLED[distribution]} has no nvidia handler" in message
    assert f"does not read {MAIN} or /etc/docker/daemon.json" in message
    start(host, distribution, CONTAINERD_CONFIG)
    assert host.problems() == {}


def test_an_edited_file_that_is_not_in_use_from_files_alone(empty_host):
    empty_host.write(MAIN, CONTAINERD_CONFIG)
    empty_host.write(BUNDLED["k3s"], RUNC_ONLY)
    empty_host.write(BUNDLED["k3s"] + ".tmpl", '{{ template "base" . }}\n')
    only(empty_host, "kubernetes.runtime-has-nvidia", live=False)
    assert ".tmpl" in empty_host.audit(live=False)["kubernetes.runtime-has-nvidia"].fix


def test_k3s_keeps_a_default_only_if_its_own_config_asks_for_it(host):
    harden(host)
    start(host, "k3s", CONTAINERD_CONFIG + DEFAULT)
    assert "set by hand" in only(host, "kubernetes.runtime-has-nvidia", "warn")
    host.write(K3S_CONFIG, "default-runtime: runc\n")
    assert f"{K3S_CONFIG}: default-runtime" in only(host, "kubernetes.runtime-has-nvidia")
    host.write(f"{K3S_CONFIG}.d/gpu.yaml", "default-runtime: nvidia\n")
    assert host.problems() == {}


def test_an_edit_of_the_generated_file_has_no_effect(host):
    start(host, "k3s", RUNC_ONLY)
    host.write(BUNDLED["k3s"], CONTAINERD_CONFIG)
    assert "lost at the next start" in only(host, "kubernetes.runtime-has-nvidia")


def test_a_templates_handler_with_another_cgroup_driver(host):
    host.write("/var/lib/kubelet/device-plugins/nvidia-gpu.sock")
    start(host, "rke2", CONTAINERD_CONFIG.replace('", SystemdCgroup = true', '"'))
    only(host, "cgroup.driver-agrees")


def test_k3s_pointed_at_the_hosts_containerd_needs_its_cri(host):
    host.write(K3S_CONFIG, "container-runtime-endpoint: /run/containerd/containerd.sock\n")
    host.write(MAIN, 'disabled_plugins = ["cri"]\n')
    assert host.problems() == {}, "with no unit and no process, the file is a leftover"
    host.daemon("k3s-server")
    only(host, "containerd.cri-enabled")


def test_a_kubelet_on_docker_needs_its_default_and_its_driver(host):
    add_kubelet(host, "cgroupDriver: cgroupfs\n", socket="cri-dockerd")
    harden(host)
    assert "default-runtime is runc" in only(host, "kubernetes.runtime-has-nvidia")
    settings = {"runtimes": {"nvidia": {"path": RUNTIME}}, "default-runtime": "nvidia"}
    host.write("/etc/docker/daemon.json", json.dumps(settings))
    host.data("docker-info")["DefaultRuntime"] = "nvidia"
    assert "Docker's cgroup driver is systemd" in only(host, "cgroup.driver-agrees")
    host.replace(KUBELET_CONFIG, "cgroupfs", "systemd")
    assert host.problems() == {}


def test_a_drop_in_keeps_the_keys_of_a_mapping_that_it_does_not_name(host):
    make_node(host)
    host.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--config-dir=/etc/k\n")
    reserved = KUBELET_HEADER + "cpuManagerPolicy: static\nkubeReserved: {%s}\n"
    host.write("/etc/k/10-a.conf", reserved % "cpu: 500m")
    host.write("/etc/k/20-b.conf", reserved % "memory: 1Gi")
    assert host.problems() == {}
    host.remove("/etc/k/10-a.conf")
    assert "no CPU is reserved" in only(host, "kubernetes.kubelet-needs")


def test_drop_ins_override_the_file_and_flags_override_both(host):
    make_node(host)
    unit = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"
    host.write(
        unit, KUBEADM_DROP_IN.replace("$KUBELET_EXTRA", "--config-dir /etc/k $KUBELET_EXTRA")
    )
    host.write("/etc/k/10-a.conf", KUBELET_HEADER + "cgroupDriver: cgroupfs\n")
    host.write("/etc/k/20-b.yaml", "not: [read")
    assert "/etc/k/10-a.conf: cgroupDriver" in only(host, "cgroup.driver-agrees")
    host.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--cgroup-driver=systemd\n")
    assert host.problems() == {}


def test_a_kubelet_that_has_not_joined_expects_kubeadms_default(host):
    make_node(host, config=None)
    assert host.problems() == {}
    host.replace(MAIN, "true", "false")
    serve(host)
    assert "kubeadm's default" in only(host, "cgroup.driver-agrees")


@pytest.mark.parametrize(
    "text, says",
    [
        (KUBELET_HEADER + "a: [\nb: c\n", "config.yaml:5"),
        ("cgroupDriver: systemd\n", "kind is missing"),
        (KUBELET_HEADER + "cgroupDriver: Systemd\n", "must be systemd or cgroupfs"),
    ],
)
def test_a_configuration_that_the_kubelet_refuses(host, text, says):
    make_node(host)
    host.write(KUBELET_CONFIG, text)
    assert says in only(host, "kubernetes.kubelet-config")


@pytest.mark.parametrize(
    "flag, version, outcome",
    [
        ("--feature-gates=DevicePlugins=true", "1.34.1", "fail"),
        ("--feature-gates A=false,DevicePlugins=true", "1.27.1", "warn"),
        ("--pod-infra-container-image=pause", "1.35.0", "fail"),
    ],
)
def test_removed_flags_and_gates(host, flag, version, outcome):
    make_node(host, version=version)
    host.program("/usr/sbin/conntrack")
    assert host.audit()["kubernetes.kubelet-flags"].outcome == "pass"
    host.write("/etc/default/kubelet", f'KUBELET_EXTRA_ARGS="{flag}"\n')
    others = ("kubernetes.runtime-version",)
    assert "/etc/default/kubelet: --" in only(
        host, "kubernetes.kubelet-flags", outcome, apart_from=others
    )


@pytest.mark.parametrize(
    "version, config, outcome",
    [("1.35.0", "", "fail"), ("1.35.0", "failCgroupV1: false\n", "warn"), ("1.34.1", "", "warn")],
)
def test_cgroup_v1(host, version, config, outcome):
    make_node(host, config=f"cgroupDriver: systemd\n{config}", version=version)
    assert host.audit()["kubernetes.cgroup-version"].outcome == "pass"
    host.remove("/sys/fs/cgroup/cgroup.controllers")
    host.mkdir("/sys/fs/cgroup/memory")
    assert host.audit()["kubernetes.cgroup-version"].outcome == outcome


def test_no_credential_is_gathered(host):
    add_kubelet(host, "staticPodURLHeader:\n  X-Site:\n  - s3cr3t\ncgroupDriver: systemd\n")
    host.write("/etc/kubernetes/kubelet.conf", "users:\n- name: s3cr3t\n")
    host.write(K3S_CONFIG, "token: two s3cr3t\n# was s3cr3t\nvpn-auth: >\n  s3cr3t\ndocker: no\n")
    host.write("/etc/slurm/slurm.conf", "JobCompLoc=s3cr3t\nGresTypes=gpu\n")
    snapshot = host.snapshot()
    assert "s3cr3t" not in snapshot.model_dump_json()
    assert "/etc/kubernetes/kubelet.conf" not in snapshot.files
    assert "cgroupDriver: systemd" in snapshot.text(KUBELET_CONFIG)
    assert "docker: no" in snapshot.text(K3S_CONFIG)
