"""From a bare guest to a node of a real cluster, joined by the real kubeadm."""

import json

import pytest

from tests.support.kubernetes import KUBECTL

from . import kubernetes_node as node
from .cluster_site import SITES_INSTANCES, await_the_clock, furnish, kubernetes_site, ready_to_join
from .control_plane import VERSION, ControlPlane
from .guest import Guest

ITS_GPU_ONLY = ["opens 1", "/dev/nvidia1"]
CONTAINERD = "/etc/containerd/config.toml"
RESTART = "systemctl restart containerd"
# Each with the blocker that preflight should name.
BROKEN = {
    "swap": ("swapon /swap.img", "preflight.swap"),
    "forwarding": ("sysctl net.ipv4.ip_forward=0", "preflight.forwarding"),
    "port": ("busybox httpd -p 10250 -h /tmp", "preflight.ports"),
    "runtime-stopped": ("systemctl stop docker.socket docker containerd", "containerd.running"),
    "no-cri": (
        f"sed -i '1a disabled_plugins = [\"io.containerd.grpc.v1.cri\"]' {CONTAINERD} && {RESTART}",
        "containerd.cri-enabled",
    ),
    "earlier-join": (
        "install -D /dev/stdin /etc/kubernetes/pki/ca.crt </etc/hosts",
        "preflight.kubelet",
    ),
    "host-name": ("echo gpu_01 >/proc/sys/kernel/hostname", "preflight.kubelet"),
    "removed-gate": (
        "sed -i 's/$/ --feature-gates=CPUManager=true/' /etc/default/kubelet",
        "kubernetes.kubelet-flags",
    ),
    "no-handler": (
        f"sed -i 's/runtimes.nvidia/runtimes.other/; /BinaryName/d' {CONTAINERD} && {RESTART}",
        "containerd.nvidia-runtime",
    ),
    "no-cni-plugin": ("rm /usr/lib/cni/host-local", "kubernetes.pod-network"),
    "not-needed": ("modprobe -r br_netfilter && rm /usr/sbin/iptables /usr/sbin/ip", None),
    "clock": ("systemctl stop chrony && date --set=now", "preflight.clock"),
}
# docs/preflight.md says why this blocks, though a join works today.
BLOCKS_ON_PURPOSE = {"preflight.clock"}


@pytest.fixture(scope="module")
def ready_image(bare_image, repository, tmp_path_factory):
    return ready_to_join(bare_image, repository, tmp_path_factory.mktemp("ready"))


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(control_plane):
    yield control_plane
    control_plane.forget_nodes()


@pytest.fixture
def ready(ready_image, cluster, repository, tmp_path):
    with Guest.start(tmp_path, ready_image) as guest, cluster.reachable_from(guest):
        await_the_clock(guest)
        yield kubernetes_site(tmp_path, guest, repository)


def blockers(site, *arguments):
    result = site.gpuready("preflight", "--format", "json", *arguments, check=False)
    assert result.stdout, result.stderr
    host = json.loads(result.stdout)["hosts"][0]
    for each in host["findings"]:
        if each["outcome"] not in ("pass", "skip"):
            print(each["outcome"], each["id"], each["message"])
    assert (host["verdict"] == "go") == (result.returncode == 0) == (not host["blockers"])
    return host["blockers"]


def joined(guest, cluster):
    ended = node.join(guest, cluster)
    assert ended.returncode == 0, ended.stderr
    guest.wait_until(lambda: cluster.is_ready(guest.name), timeout=300, pause=2)


def test_a_bare_host_joins_and_its_pod_opens_one_gpu(ready, cluster):
    guest = ready.guest
    # The guest has booted since these were set.
    names = "net.ipv4.ip_forward fs.inotify.max_user_instances fs.inotify.max_user_watches"
    values = guest.run(f"sysctl -n {names}; swapon --show").stdout.split()
    assert values == ["1", str(SITES_INSTANCES), "524288"]
    guest.run("grep 'locked memory *unlimited' /proc/$(pidof containerd)/limits")
    assert ready.plan("--reboot") == []
    ready.verifies = True
    assert blockers(ready) == []

    joined(guest, cluster)
    assert node.gpus_in_a_pod(guest, cluster) == ITS_GPU_ONLY


@pytest.mark.extended
def test_check_judges_the_joined_node_as_a_node(ready, cluster):
    guest = ready.guest
    joined(guest, cluster)
    assert ready.problems() == {}

    guest.run("swapon /swap.img && systemctl restart kubelet")
    assert list(ready.problems()) == ["kubernetes.swap"]
    guest.run("swapoff -a && systemctl stop kubelet")
    assert list(ready.problems()) == ["kubernetes.kubelet-running"]


def test_so_does_one_that_stock_pyinfra_deploys(bare_guest, repository, cluster, tmp_path):
    site = kubernetes_site(tmp_path, bare_guest, repository)
    site.verifies = True
    furnish(bare_guest)
    site.pyinfra("gpuready.deploy", "--yes", "--data", "gpuready_reboot=true")
    node.install_kubelet(bare_guest)
    assert blockers(site) == []
    with cluster.reachable_from(bare_guest):
        joined(bare_guest, cluster)
        assert node.gpus_in_a_pod(bare_guest, cluster) == ITS_GPU_ONLY


@pytest.mark.extended
def test_a_driver_upgrade_drains_reboots_and_returns_the_node(ready, cluster, repository):
    guest, (old, new) = ready.guest, repository.driver_versions
    ready.policy["driver"]["version"] = old
    ready.apply("--reboot")
    joined(guest, cluster)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "1"}
    script = "exec sleep 1d </dev/nvidia1"
    node.start_pod(
        cluster, guest.name, "job", script, ownerReferences=[owner | {"controller": True}]
    )
    guest.wait_until(
        lambda: node.pod_status(cluster, "job")["phase"] == "Running", timeout=400, pause=2
    )
    first_boot = guest.boot_id

    access = {"kubectl": [KUBECTL], "kubeconfig": str(cluster.kubeconfig)}
    ready.policy["rollout"] = {"drain": {"kubernetes": access}}
    ready.policy["driver"]["version"] = new
    said = ready.apply("--reboot").stderr
    print(said)
    assert said.index("drain gpu01") < said.index("return gpu01 to service")
    assert new in guest.read("/proc/driver/nvidia/version")
    assert cluster.api("GET", "/api/v1/pods")["items"] == []
    returned = cluster.node(guest.name)
    assert cluster.is_ready(guest.name) and "unschedulable" not in returned["spec"]
    assert returned["status"]["nodeInfo"]["bootID"] == guest.boot_id != first_boot
    assert node.gpus_in_a_pod(guest, cluster) == ITS_GPU_ONLY


@pytest.mark.extended
@pytest.mark.parametrize("state", BROKEN)
def test_the_verdict_is_that_of_the_real_join(ready, cluster, state):
    guest, (breakage, blocker) = ready.guest, BROKEN[state]
    # So that the verdict is on the join alone, and not on what else the policy asks for.
    ready.policy = {"cluster": {"kubernetes": {"version": VERSION, "runtime_class": True}}}
    guest.run(breakage)
    found = blockers(ready)

    ended = node.join(guest, cluster, patience=50)
    outcome = node.gpus_in_a_pod(guest, cluster) if ended.returncode == 0 else ended.stderr[-900:]
    print(outcome)
    assert (outcome == ITS_GPU_ONLY) == (set(found) <= BLOCKS_ON_PURPOSE)
    assert found == ([blocker] if blocker else [])
