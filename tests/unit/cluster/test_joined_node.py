"""`check` judges a node that has joined as a node."""

import json

import pytest

from gpuready.model.cluster.kubelet import find_kubelet
from tests.support.cri import (
    KUBELET_CONFIG,
    MAIN,
    OLD,
    add_kubelet,
    add_network,
    make_node,
    only,
    prepare_to_join,
    serve,
    use_containerd,
)
from tests.support.host import NOW

UNIT, RUNNING, NETWORK = "kubelet.service", "kubernetes.kubelet-running", "kubernetes.pod-network"
LOOPING = {"ActiveState": "activating", "SubState": "auto-restart"}
SWAP = "Filename\tType\n/swap.img file 1 0 -2\n"


@pytest.fixture
def node(host):
    prepare_to_join(host)
    make_node(host)
    add_network(host, "calico")
    host.write("/etc/kubernetes/kubelet.conf")
    return host


def append(host, path, text):
    host.write(path, host.read(path) + text)


def started_just_now(host, name):
    next(each for each in host.data("processes") if each["name"] == name)["started"] = NOW - 2


def test_a_sound_node_passes(node):
    findings = node.audit()
    names = "swap forwarding kernel-modules cgroup-controllers kubelet-running kubelet-needs"
    ids = [f"kubernetes.{name}" for name in f"{names} pod-network runtime-version".split()]
    assert {id: findings[id].outcome for id in ids} == dict.fromkeys(ids, "pass")
    assert node.problems() == {}


@pytest.mark.parametrize("live", [True, False])
def test_swap_is_named_as_the_cause_of_a_crash_loop(node, live):
    node.write("/proc/swaps", SWAP)
    node.unit(UNIT, **LOOPING)
    assert only(node, "kubernetes.swap", live=live) == "swap is on: /swap.img"


def test_swap_is_no_fault_where_it_is_accepted_or_nothing_has_joined(node):
    node.write("/proc/swaps", SWAP)
    append(node, KUBELET_CONFIG, "failSwapOn: false\n")
    assert node.problems() == {}
    node.remove(KUBELET_CONFIG)
    node.unit(UNIT, **LOOPING)
    assert node.problems() == {}


def test_nor_where_the_unit_turns_it_off(node):
    node.write("/etc/fstab", "UUID=1 none swap sw 0 0\n")
    node.write(
        f"/etc/systemd/system/{UNIT}.d/20.conf", "[Service]\nExecStartPre=/sbin/swapoff -a\n"
    )
    assert node.problems() == {}


@pytest.mark.parametrize(
    "path, text, id",
    [
        ("/etc/fstab", "UUID=1 none swap sw 0 0\n", "kubernetes.swap"),
        ("/proc/sys/net/ipv4/ip_forward", "0\n", "kubernetes.forwarding"),
        ("/sys/fs/cgroup/cgroup.controllers", "cpu pids\n", "kubernetes.cgroup-controllers"),
    ],
)
def test_what_blocks_a_join_fails_a_node(node, path, text, id):
    node.write(path, text)
    only(node, id)


def test_br_netfilter_matters_only_to_a_bridge(node):
    node.remove("/proc/sys/net/bridge")
    assert node.problems() == {}
    add_network(node, "bridge")
    assert "the network plugin bridge needs it" in only(node, "kubernetes.kernel-modules")


@pytest.mark.parametrize(
    "state, says",
    [
        (LOOPING, "keeps exiting"),
        ({"ActiveState": "failed"}, "has failed"),
        ({"ActiveState": "inactive"}, "is inactive"),
    ],
)
def test_a_dead_kubelet_is_not_compliant(node, state, says):
    node.unit(UNIT, **state)
    assert says in node.only(RUNNING, among="kubernetes.").message


def test_nor_is_one_that_is_up_between_two_exits(node):
    node.unit(UNIT, NRestarts="200")
    assert node.problems() == {}
    started_just_now(node, "kubelet")
    only(node, RUNNING)


def test_one_that_waits_for_a_runtime_that_has_just_started_only_warns(node):
    node.unit(UNIT, **LOOPING)
    started_just_now(node, "containerd")
    node.only(RUNNING, "warn", among="kubernetes.")


def test_lost_credentials_are_named(node):
    node.remove("/etc/kubernetes/kubelet.conf")
    node.unit(UNIT, **LOOPING)
    assert "kubelet.conf is missing" in node.only(RUNNING, among="kubernetes.").message
    node.unit(UNIT, ActiveState="inactive", SubState="dead", InvocationID="")
    assert node.problems() == {}


@pytest.mark.parametrize(
    "settings, files, says",
    [
        (
            "cpuManagerPolicy: static\nreservedSystemCPUs: '0'\n",
            {"/var/lib/kubelet/cpu_manager_state": '{"policyName":"none","checksum":1}'},
            "was saved under none",
        ),
        ("cpuManagerPolicy: static\n", {}, "no CPU is reserved"),
        ("protectKernelDefaults: true\n", {"/proc/sys/kernel/panic": "0\n"}, "kernel.panic is 0"),
        ("resolvConf: /run/systemd/resolve/resolv.conf\n", {}, "resolv.conf, which does not exist"),
    ],
)
def test_what_its_settings_demand(node, settings, files, says):
    for path, text in files.items():
        node.write(path, text)
    assert node.problems() == {}
    append(node, KUBELET_CONFIG, settings)
    assert says in only(node, "kubernetes.kubelet-needs")


@pytest.mark.parametrize(
    "gate",
    [
        "DevicePluginCDIDevices: true",
        "KubeletPodResources: true",
        "CPUManager: true",
        "TopologyManager: false",
        "SidecarContainers: false",
    ],
)
def test_gates_that_the_kubelet_refuses(node, gate):
    append(node, KUBELET_CONFIG, "featureGates:\n  MemoryManager: true\n")
    assert node.problems() == {}
    append(node, KUBELET_CONFIG, f"  {gate}\n")
    assert gate.split(":")[0] in only(node, "kubernetes.kubelet-flags")


@pytest.mark.parametrize(
    "containerd, version, outcome",
    [("1.7.24", "1.35.0", "warn"), ("1.7.24", "1.38.0", "fail"), ("2.1.4", "1.38.0", "pass")],
)
def test_containerd_1_is_on_its_way_out(node, containerd, version, outcome):
    use_containerd(node, containerd)
    add_kubelet(node, version=version)
    assert node.audit()["kubernetes.runtime-version"].outcome == outcome


def test_a_wrapper_does_not_hide_the_flags(node):
    node.write(
        f"/etc/systemd/system/{UNIT}.d/99.conf", "[Service]\nExecStart=\nExecStart=/opt/run\n"
    )
    node.stop_daemon("kubelet")
    node.daemon("kubelet", "/opt/bin/kubelet", f"--config={KUBELET_CONFIG}", "--fail-swap-on=false")
    assert find_kubelet(node.snapshot()).get("failSwapOn") is False


def test_plugins_in_a_folder_that_containerd_does_not_read(node):
    append(node, MAIN, f'[{OLD}.cni]\nbin_dir = "/usr/lib/cni"\n')
    finding = node.only(NETWORK)
    assert "not in /usr/lib/cni but in /opt/cni/bin" in finding.message
    assert finding.fix.endswith(" /opt/cni/bin/loopback /usr/lib/cni")
    node.remove(KUBELET_CONFIG, "/etc/cni")
    assert "add-ons install theirs in /opt/cni/bin" in only(node, NETWORK, "warn")


def test_only_the_first_network_counts_and_only_its_plugins_are_taken(node):
    node.write("/etc/cni/net.d/99-other.conf", '{"name": "other", "type": "gone"}')
    assert node.problems() == {}
    assert "hunter2" not in node.snapshot().model_dump_json()
    node.write("/etc/cni/net.d/05-cut.conf", '{"name": ')
    assert "05-cut.conf is not a CNI network" in only(node, NETWORK)


def test_a_network_add_on_that_has_not_come(node):
    add_network(node, "flannel")
    assert "subnet.env" in only(node, NETWORK)
    node.remove("/etc/cni")
    node.data("containerd-cri")["conditions"]["NetworkReady"] = False
    assert "no network in /etc/cni/net.d" in only(node, NETWORK)
    started_just_now(node, "kubelet")
    only(node, NETWORK, "warn")


@pytest.mark.parametrize(
    "sign",
    [
        "/run/cdi/k8s.gpu.nvidia.com-claim_1.yaml",
        "/var/lib/kubelet/plugins_registry/gpu.nvidia.com-reg.sock",
        "/var/lib/kubelet/device-plugins/nvidiaGPU-1797000000.sock",
    ],
)
def test_routes_that_need_no_handler(node, sign):
    node.write(MAIN, node.read(MAIN).rpartition(f"[{OLD}.containerd.runtimes.nvidia]")[0])
    serve(node)
    among = ("containerd.", "kubernetes.", "preflight.cri")
    node.only("containerd.nvidia-runtime", among=among)
    node.write(sign)
    assert not [id for id in node.problems(profiles=["kubernetes"]) if id.startswith(among)]


def test_a_handler_that_gpu_pods_do_not_use_only_warns(node):
    options = 'options = { BinaryName = "/usr/bin/nvidia-container-runtime" }'
    table = f"{OLD}.containerd"
    append(node, MAIN, f'[{table}.runtimes.untrusted]\nruntime_type = "io.containerd.runc.v2"\n')
    append(node, MAIN, f'{options}\n[{table}]\ndefault_runtime_name = "nvidia"\n')
    serve(node)
    assert "untrusted" in node.only("cgroup.driver-agrees", "warn", among="cgroup.").message


SETTINGS = {"token": "hunter2", "default-runtime": "nvidia", "kubelet-arg": ["port=1", "a=[b]"]}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(SETTINGS, indent=2),
        json.dumps(SETTINGS, indent="\t").replace("\n", "\r\n"),
        json.dumps(SETTINGS),
        "---\n{token: hunter2, default-runtime: nvidia, kubelet-arg: [port=1]}\n",
        "# ours\n  token: hunter2\n  default-runtime: nvidia\n  kubelet-arg:\n  - port=1\n",
    ],
)
def test_ranchers_settings_in_any_form(host, text):
    host.unit("rke2-agent.service", "[Service]\nExecStart=/usr/bin/rke2 agent\n", enabled=True)
    host.write("/etc/rancher/rke2/config.yaml.d/50-rancher.yaml", text)
    snapshot = host.snapshot()
    assert [find_kubelet(snapshot).get(key) for key in ("default-runtime", "port")] == [
        "nvidia",
        "1",
    ]
    assert "hunter2" not in snapshot.model_dump_json()
