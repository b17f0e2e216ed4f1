"""What Kubernetes asks of a host that is about to join. Only `gpuready preflight` runs these."""

import re
import shlex
from collections.abc import Iterator

from gpuready import vendor
from gpuready.checks.cluster.preflight import KUBERNETES
from gpuready.checks.common.causes import fault
from gpuready.checks.common.edits import BACKUPS
from gpuready.checks.common.handlers import KUBELET_CONFIG, missing_nvidia_handler
from gpuready.collector.topics.cluster import CLUSTER_KEY, KUBEADM_CREDENTIALS
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, unknown, warned
from gpuready.model.cluster import pod_runtimes
from gpuready.model.cluster.kubelet import (
    accepts_swap,
    find_kubelet,
    has_joined,
    is_bundled,
    kubelet_version,
    turns_swap_off,
)
from gpuready.model.cluster.pod_network import pod_network
from gpuready.model.cluster.pod_runtimes import TITLES
from gpuready.model.engines import toolkit
from gpuready.model.hardware.gpus import loaded_modules
from gpuready.model.host import modprobe
from gpuready.model.host.boot_units import starts_at_boot
from gpuready.model.host.kernel_modules import is_in_kernel
from gpuready.model.host.swap import FSTAB, active_swap, swap_at_boot
from gpuready.model.host.sysctl import FORWARDING, sysctl_at_boot, sysctl_now
from gpuready.model.host.system import cgroup_version, find_program, in_container
from gpuready.policy.host import HostPolicy
from gpuready.text.versions import Version
from gpuready.wanted.cluster import cluster_version, kubernetes_version, pod_runtime

_NODE_NAME = re.compile(r"(?i)[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")
_KUBELET_PROCESSES = ("kubelet", "kubelite", "k3s", "rke2")


@check(
    id="preflight.cri-answers",
    severity="critical",
    why="The join waits for the kubelet, and the kubelet for a CRI with a handler for GPU pods.",
    fix="gpuready apply",
    requires=[
        "containerd.live-matches-config",
        "crio.live-matches-config",
        "kubernetes.runtime-has-nvidia",
    ],
    profiles=[KUBERNETES],
)
def cri_answers(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The node's runtime answers on its CRI socket, and can give pods GPUs."""
    runtime = pod_runtime(host, policy) or "containerd"
    if runtime in ("docker", "other"):
        return unknown(f"pods run in {TITLES[runtime]}, whose CRI gpuready does not ask")
    live = pod_runtimes.live_cri(host, runtime)
    if live is None and is_bundled(host) and not pod_runtimes.handlers_on_disk(host, runtime):
        if toolkit.runtime_path(host):
            return passed(f"{runtime} will start its own containerd, and find the nvidia runtime")
        return failed(f"{runtime} will find no nvidia-container-runtime when it starts")
    if live is None or not (live.served and live.ready):
        kubelet = find_kubelet(host)
        unit = kubelet.unit if kubelet and kubelet.distribution == runtime else runtime
        return failed(f"{TITLES[runtime]} serves no CRI", f"systemctl restart {unit}")
    if live.handlers.nvidia:
        return passed(f"{TITLES[runtime]} answers, with {live.handlers.nvidia[0].name}")
    return missing_nvidia_handler(
        host, live.handlers, f"{TITLES[runtime]} answers, and has no nvidia handler", ""
    )


@check(
    id="preflight.kubelet",
    severity="high",
    why="A kubelet may be a few releases behind its cluster, and never ahead of it.",
    fix="# Install the kubelet of the cluster's release.",
    requires=[KUBELET_CONFIG],
    profiles=[KUBERNETES],
)
def kubelet_suits(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The kubelet suits the cluster's version, and kubeadm will not refuse the host."""
    host.require_live("the kubelet")
    kubelet, data = find_kubelet(host), vendor.table("kubernetes")
    own, cluster = kubelet_version(host), cluster_version(policy)
    yield passed(f"kubelet {own}" if own else "the kubelet is installed")
    if kubelet is None:
        yield warned("no kubelet is installed yet, so its defaults under kubeadm were assumed")
        return
    if kubelet.distribution != "kubelet":
        return
    if cluster and own is None:
        yield unknown(
            f"neither `kubelet --version` nor a package says whether the kubelet suits {cluster}",
            "systemctl cat kubelet  # does ExecStart name a program that runs?",
        )
    elif own and cluster and not 0 <= cluster.numbers[1] - own.numbers[1] <= data["kubelet_lag"]:
        yield failed(f"kubelet {own} cannot join a {cluster} cluster")
    if not starts_at_boot(host, kubelet.unit):
        yield warned(f"{kubelet.unit} does not start at boot", "systemctl enable kubelet")
    if not kubelet.is_configured:
        yield from _kubeadm_refusals(host, policy)


@check(
    id="preflight.cgroup-controllers",
    severity="critical",
    why="The kubelet cannot enforce a pod's limits without them, and exits.",
    fix="# Remove cgroup_disable= from the kernel's arguments, and reboot.",
    profiles=[KUBERNETES],
)
def cgroup_controllers(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The cpu, cpuset, memory and pids controllers are available."""
    wanted = vendor.table("kubernetes")["controllers"]
    if cgroup_version(host) == 2:
        found = (host.text("/sys/fs/cgroup/cgroup.controllers") or "").split()
    else:
        found = (host.kernel_text("/proc/mounts") or "").replace(",", " ").split()
    missing = [name for name in wanted if name not in found]
    if missing:
        return failed(f"cgroup controllers that are not available: {', '.join(missing)}")
    return passed(f"{', '.join(wanted)} are available")


@check(
    id="preflight.swap",
    severity="high",
    why="The kubelet exits when swap is on, unless failSwapOn is false.",
    # With no swap line in fstab, systemd would turn on any swap partition that it finds.
    fix="swapoff -a &&"
    r" sed -i.bak -E 's/^\s*[^#[:space:]]+\s+\S+\s+swap\s+\S+/&,noauto/' /etc/fstab",
    requires=[KUBELET_CONFIG],
    profiles=[KUBERNETES],
)
def swap(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Swap is off, now and after a reboot, or the kubelet is set to accept it."""
    if accepts_swap(host):
        yield passed("the kubelet accepts swap")
    elif turns_swap_off(host):
        yield passed("the kubelet's unit turns swap off before it starts")
    elif not in_container(host) and (active := active_swap(host)):
        yield failed(f"swap is on: {', '.join(active)}")
    elif at_boot := swap_at_boot(host):
        for source, names in at_boot.items():
            yield failed(
                f"{source} turns swap on at the next boot: {', '.join(names)}",
                "" if source == FSTAB else "# Disable that, or set cluster.kubernetes.prepare.",
            )
    else:
        host.kernel_text("/proc/swaps")
        yield passed("swap is off")


@check(
    id="preflight.forwarding",
    severity="high",
    why="Pod traffic is routed through the node, and kubeadm refuses to join without it.",
    fix=f"echo '{FORWARDING} = 1' >>/etc/sysctl.d/99-zz-kubernetes.conf"
    f" && sysctl -w {FORWARDING}=1",
    requires=[KUBELET_CONFIG],
    profiles=[KUBERNETES],
)
def forwarding(host: Snapshot, policy: HostPolicy) -> Verdict:
    """IPv4 forwarding is on, now and after a reboot."""
    if is_bundled(host):
        return passed("the distribution turns forwarding on when it starts")
    now = sysctl_now(host, FORWARDING)
    if now is None:
        return skipped("/proc/sys/net/ipv4/ip_forward is not there")
    if now != "1":
        return failed(f"{FORWARDING} is {now}; wanted 1")
    path, value = sysctl_at_boot(host, FORWARDING)
    if value != "1":
        says = f"{path} sets it to {value}" if path else "no file in sysctl.d sets it"
        return warned(f"{FORWARDING} is 1 now, but {says} at boot")
    return passed(f"{FORWARDING} is 1, from {path}")


@check(
    id="preflight.kernel-modules",
    severity="high",
    why="Images are unpacked on overlay. Under a network plugin that uses a bridge, such as"
    " flannel, services work only with br_netfilter.",
    fix="printf 'overlay\\nbr_netfilter\\n' >>/etc/modules-load.d/kubernetes.conf"
    " && modprobe -a overlay br_netfilter",
    requires=[KUBELET_CONFIG, "containerd.config-parses", "crio.config-parses"],
    profiles=[KUBERNETES],
)
def kernel_modules(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """overlay is there, and so is br_netfilter if the network plugin needs it."""
    if is_bundled(host):
        yield passed("the distribution loads its modules when it starts")
        return
    host.require_live("loaded modules")
    yield passed("the pods' network has the modules that it needs")
    if not is_in_kernel(host, "overlay"):
        yield warned("overlay is not loaded, and the runtime will have to load it")
    network = pod_network(host, pod_runtime(host, policy))
    plugins = network.plugins if network and (has_joined(host) or not network.is_stock) else ()
    users = [name for name in plugins if name in vendor.table("kubernetes")["needs_br_netfilter"]]
    if plugins and not users:
        return
    needs = f"the network plugin {users[0]} needs it" if users else "some network plugins need it"
    if not is_in_kernel(host, "br_netfilter"):
        yield fault(users, f"br_netfilter is not loaded, and {needs}")
    elif "br_netfilter" in loaded_modules(host) - modprobe.loaded_at_boot(host).keys():
        yield warned("br_netfilter is loaded, but no file in modules-load.d loads it at boot")


@check(
    id="preflight.ports",
    severity="high",
    why="The kubelet exits if another program holds its port.",
    fix="ss -ltnp",
    requires=[KUBELET_CONFIG],
    profiles=[KUBERNETES],
)
def ports(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The kubelet's port is free, or the kubelet itself holds it."""
    kubelet = find_kubelet(host)
    port = str((kubelet and kubelet.get("port")) or 10250)
    names = [each["name"] for each in host.probe("processes") or ()]
    tables = [host.text(f"/proc/net/{name}") for name in ("tcp", "tcp6")]
    if tables[0] is None:
        return unknown("/proc/net/tcp is not there")
    if port not in " ".join(filter(None, tables)).split():
        return passed(f"port {port} is free")
    if any(name.startswith(_KUBELET_PROCESSES) for name in names):
        return passed(f"port {port} is in use, and the kubelet is running")
    return failed(
        f"something other than a kubelet listens on port {port}",
        f"ss -ltnp {shlex.quote(f'sport = :{port}')}",
    )


def _kubeadm_refusals(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    version = kubernetes_version(host, policy)
    missing = [
        name
        for name, until in vendor.table("kubernetes")["programs"].items()
        if not find_program(host, name) and (not until or (version and version < Version.of(until)))
    ]
    if missing:
        yield failed(f"kubeadm needs {', '.join(missing)}", "# Install the missing programs.")
    # A control plane node is given the cluster's certificate, with its key, before it joins.
    unwanted = KUBEADM_CREDENTIALS[:2] if CLUSTER_KEY in host.files else KUBEADM_CREDENTIALS
    if left := [path for path in unwanted if path in host.files]:
        # `kubeadm reset` would also wipe a control plane's etcd data.
        fix = f"mkdir -p {BACKUPS} && mv --backup=numbered {' '.join(left)} {BACKUPS}/"
        yield failed(f"an earlier join has left {', '.join(left)}", fix)
    name = (host.text("/proc/sys/kernel/hostname") or "").strip()
    if name and not _NODE_NAME.fullmatch(name):
        yield failed(
            f"the host's name, {name!r}, cannot be a node's",
            "# Give it a name of letters, digits, dashes and dots, or join with --node-name.",
        )
