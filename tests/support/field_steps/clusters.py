"""Kubernetes, Slurm and enroot."""

import json
import time

from tests.support import cri, pod_runtimes
from tests.support.containers import Containers
from tests.support.field_steps import containers, driver, system
from tests.support.healthy_driver import (
    LIBRARIES,
)
from tests.support.healthy_engines import CONTAINERD_CONFIG
from tests.support.host import NOW


def ready_to_join(host):
    cri.prepare_to_join(host)


def kubelet(host, config):
    cri.add_kubelet(host, config)


def node(host, has_registered=True):
    """A joined Kubernetes node with Calico."""
    containers.no_docker(host)
    ready_to_join(host)
    cri.add_kubelet(host)
    network(host, "calico")
    system.write(
        host, {"/etc/kubernetes/kubelet.conf": "", "/var/lib/kubelet/pods/1/etc-hosts": ""}
    )
    sockets = ["kubelet.sock", "nvidia-gpu.sock"] if has_registered else ["kubelet.sock"]
    system.write(host, {f"/var/lib/kubelet/device-plugins/{name}": "" for name in sockets})


def network(host, plugin):
    plugins = [{"type": plugin, "ipam": {"type": "host-local"}}]
    config = json.dumps({"name": "pods", "plugins": plugins})
    system.write(host, {"/etc/cni/net.d/10-pods.conflist": config})
    system.programs(host, [f"/opt/cni/bin/{name}" for name in (plugin, "host-local", "loopback")])


def network_not_ready(host):
    host.data("containerd-cri")["conditions"]["NetworkReady"] = False


def pod_with_hook(host):
    """It runs, and the hook gave it the first GPU."""
    nodes = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia0")
    Containers(host).run("train", engine="containerd", hook=nodes)


def crio(host, more):
    """In place of the other engines, with more settings than its package has."""
    containers.no_engines(host)
    pod_runtimes.add_crio(host)
    network(host, "calico")
    system.daemons(host, ["/usr/bin/crio"])
    if more:
        system.write(host, {f"{pod_runtimes.CRIO_FOLDER}/99-nvidia.conf": more})
        packaged = pod_runtimes.CRIO_PACKAGED.split("\n", 2)[2]
        pod_runtimes.serve_crio(host, more + packaged)


def k3s(host):
    containers.no_engines(host)
    pod_runtimes.add_rancher(host)
    pod_runtimes.start_rancher(host, "k3s", pod_runtimes.generated())


def slurm(host):
    cri.add_slurm(host)


def slurmd(host):
    """A running node, with the plug-ins of Debian's packages."""
    slurm(host)
    slurmd_at(host, "/usr/sbin/slurmd --systemd")
    plugins = ("gpu_generic", "gpu_nvml", "gres_gpu", "cgroup_v1", "cgroup_v2")
    system.write(host, {f"{LIBRARIES}/slurm-wlm/{name}.so": "" for name in plugins})


def slurmd_at(host, command):
    """A running slurmd and MUNGE, as yet without Slurm's files."""
    ready_to_join(host)
    system.programs(host, [command.split()[0], "/usr/sbin/munged"])
    system.services(host, {"slurmd.service": command, "munge.service": "/usr/sbin/munged"})
    system.daemons(host, [command, "/usr/sbin/munged"])


def slurmd_log(host, lines):
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S.000", time.localtime(NOW - 60))
    text = "".join(f"[{stamp}] {line}\n" for line in lines)
    system.write_now(host, {"/var/log/slurm/slurmd.log": text})


def enroot(host):
    system.programs(host, ["/usr/bin/enroot", "/usr/bin/enroot-nsenter", "/usr/bin/unsquashfs"])
    system.programs(host, ["/etc/enroot/hooks.d/98-nvidia.sh"])
    system.write(host, {"/proc/sys/user/max_user_namespaces": "63000\n"})


def pod_log(host, lines_by_pod):
    for pod, lines in lines_by_pod.items():
        text = "".join(f"2026-12-11T15:39:00Z stdout F {line}\n" for line in lines)
        system.write_now(host, {f"/var/log/pods/gpu-operator_{pod}-x7k2p_1/main/3.log": text})


def awaits_operator(host):
    """A joined node with no driver or toolkit of its own, as the GPU Operator finds it."""
    node(host, has_registered=False)
    driver.no_driver(host)
    containers.no_toolkit(host)
    host.remove("/etc/nvidia-container-runtime")
    containers.containerd_config(host, CONTAINERD_CONFIG.rpartition("\n\n")[0])
