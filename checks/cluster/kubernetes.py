"""Do this node's pods get the GPUs that they ask for, and only those."""

import shlex
from collections.abc import Iterator

from gpuready.checks.common.engine_fixes import register_nvidia
from gpuready.checks.common.handlers import (
    KUBELET_CONFIG,
    is_operator_node,
    missing_nvidia_handler,
    missing_program,
)
from gpuready.collector.topics.cri import (
    BUNDLED_CONFIGS,
    CONTAINERD_CONFIG,
    HANDLER_SOURCES,
    MICROK8S_TEMPLATE,
)
from gpuready.collector.topics.engines import DAEMON_JSON
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, check, failed, passed, skipped, warned
from gpuready.model.absence import is_whole
from gpuready.model.cluster import pod_runtimes, rancher
from gpuready.model.cluster.gpu_routes import route_without_handler
from gpuready.model.cluster.kubelet import find_kubelet
from gpuready.model.cluster.pod_runtimes import TITLES
from gpuready.model.engines import containerd, docker, toolkit
from gpuready.model.engines.bundled import bundled_config
from gpuready.model.engines.handlers import Handler, Handlers
from gpuready.model.host.pending import pending_changes
from gpuready.policy.device_plugin import ENVIRONMENT_KEY, MOUNTS_KEY
from gpuready.policy.host import HostPolicy
from gpuready.wanted.cluster import pod_runtime


@check(
    id="kubernetes.runtime-has-nvidia",
    severity="critical",
    why="k3s, RKE2 and MicroK8s run a containerd of their own, from a file that they write anew"
    " at each start. They read neither daemon.json nor /etc/containerd.",
    fix="# Install the toolkit, then restart the distribution.",
    requires=[KUBELET_CONFIG, "toolkit.installed"],
)
def runtime_has_nvidia(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The runtime inside k3s, RKE2 or MicroK8s, or the Docker behind a kubelet, has nvidia."""
    runtime = pod_runtime(host, policy)
    if runtime == "docker":
        try:
            found = _docker_handlers(host)
        except Malformed:
            yield caused_by("docker.config-parses", "Docker's runtimes cannot be read")
            return
        if found.default and found.default.is_nvidia:
            yield passed("pods run in Docker, whose default runtime is nvidia")
        else:
            yield missing_nvidia_handler(
                host,
                found,
                f"pods run in Docker, whose default-runtime is {found.default_name}; wanted nvidia",
                register_nvidia(host, policy, "docker", as_default=True),
            )
    elif runtime in BUNDLED_CONFIGS:
        try:
            yield from _bundled(host, str(runtime))
        except Malformed as error:
            yield failed(str(error), f"# Correct {_source(host, str(runtime))}.")


@check(
    id="kubernetes.gpu-runtime-chosen",
    severity="medium",
    judges=["cluster.kubernetes.runtime_class"],
    why="A pod that names no RuntimeClass runs under the default handler. Under runc, the device"
    " plugin cannot load NVML and the node offers no nvidia.com/gpu.",
    fix="# Give the device plugin and GPU pods a runtimeClassName, and say so with"
    " cluster.kubernetes.runtime_class in the policy. Or make nvidia the default.",
    requires=[
        runtime_has_nvidia.id,
        "containerd.default-runtime",
        "crio.nvidia-runtime",
        "crio.default-runtime",
        "rancher.default-runtime",
    ],
)
def gpu_runtime_chosen(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Pods get the nvidia runtime by default, or are known to ask for it."""
    runtime = pod_runtime(host, policy)
    found = pod_runtimes.handlers_on_disk(host, runtime)
    if not (runtime and found and found.nvidia):
        return
    says_so = policy.cluster.kubernetes and policy.cluster.kubernetes.runtime_class
    if found.default and found.default.is_nvidia:
        yield passed(f"the default handler is {found.default_name}")
    elif is_operator_node(host, found):
        yield passed("the GPU Operator chooses the runtime for its pods")
    elif route := route_without_handler(host):
        yield passed(f"{route}, which needs no handler")
    elif says_so or (runtime in policy.engines.named and policy.engines.default_runtime == "runc"):
        yield passed("the policy leaves the choice to a RuntimeClass")
    elif host.seen("/var/lib/kubelet/device-plugins/nvidia*.sock"):
        yield passed("the device plugin has found the GPUs, so its pod names a RuntimeClass")
    else:
        yield warned(
            f"{TITLES[runtime]} has the handler {found.nvidia[0].name}, but its default is"
            f" {found.default_name}, so only pods with that RuntimeClass get GPUs",
            f"{gpu_runtime_chosen.fix}\n"
            + (
                _make_default(host, runtime, found.nvidia[0].name)
                if runtime in BUNDLED_CONFIGS
                else register_nvidia(host, policy, runtime, as_default=True)
            ),
        )


@check(
    id="kubernetes.gpus-isolated",
    severity="medium",
    why="CUDA images set NVIDIA_VISIBLE_DEVICES=all. Under a default nvidia runtime that obeys"
    " it, a pod that asked for no GPU gets them all, unseen by the scheduler.",
    fix="# First set the device plugin's deviceListStrategy to volume-mounts, or pods that do ask"
    " will get none.\n"
    f"nvidia-ctk config --in-place --set {ENVIRONMENT_KEY}=false --set {MOUNTS_KEY}=true",
    requires=[gpu_runtime_chosen.id, "toolkit.config-parses"],
)
def gpus_isolated(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """A pod cannot take GPUs through its environment alone."""
    runtime = pod_runtime(host, policy)
    found = pod_runtimes.handlers_on_disk(host, runtime)
    found = _docker_handlers(host) if runtime == "docker" else found
    if not (found and found.default and found.default.is_nvidia):
        return
    if found.default.is_operators:
        yield skipped("the GPU Operator's own settings decide this")
    elif toolkit.toolkit_config(host)[ENVIRONMENT_KEY]:
        yield warned(
            f"{found.default_name} is the default runtime, and {ENVIRONMENT_KEY} is true in"
            f" {toolkit.config_path(host)} (as it is by default), so any pod can take every GPU"
        )
    else:
        yield passed("unprivileged pods cannot ask for GPUs through their environment")


def _bundled(host: Snapshot, name: str) -> Iterator[Verdict]:
    config, path = bundled_config(host, name), BUNDLED_CONFIGS[name]
    restart = _restart(host, name)
    change = f"# Change {_source(host, name)}. Then:\n{restart}"
    template = _template(host, name)
    source = host.text(template) if template else None
    if source is not None and not HANDLER_SOURCES.search(source):
        message = f"{template} has no nvidia handler, and {name} makes {path} from it at each start"
        if config is None or containerd.handlers(config).nvidia:
            yield missing_nvidia_handler(host, Handlers("", {}), message, change)
            return
    if config is None:
        kubelet = find_kubelet(host)
        is_set_up = template or (kubelet and kubelet.get("default-runtime"))
        if toolkit.RUNTIME in (host.text(CONTAINERD_CONFIG) or "") and not is_set_up:
            yield warned(
                f"{CONTAINERD_CONFIG} has an nvidia handler, but {name} does not read that file",
                _make_default(host, name, "nvidia"),
            )
        yield skipped(f"{name} has not yet written {path}")
        return
    for refusal in config.refusals + containerd.cri_refusals(config):
        yield failed(refusal, change)
        return
    found = containerd.handlers(config)
    if not found.nvidia:
        edited = [
            each
            for each in (CONTAINERD_CONFIG, DAEMON_JSON, *host.seen("/etc/containerd/*/*.toml"))
            if each in host.files and "nvidia" in (host.files[each].text or "")
        ]
        unread = f"; it does not read {' or '.join(edited)}" if edited else ""
        adds_it = f"{restart}  # it adds the handler if nvidia-container-runtime is on its PATH"
        fix = change if template else adds_it
        message = f"pods run in {TITLES[name]}, and {path} has no nvidia handler{unread}"
        yield missing_nvidia_handler(host, found, message, fix)
        return
    # MicroK8s always lists the handler, whether or not there is a toolkit.
    faults = [missing_program(host, each, each.binary) for each in found.nvidia]
    if all(faults) and (name != "microk8s" or found.default in found.nvidia):
        yield failed(str(faults[0]), f"# Install the toolkit. Then:\n{restart}")
        return
    yield passed(f"{TITLES[name]} has {', '.join(each.name for each in found.nvidia)}")
    kubelet = find_kubelet(host)
    asked = kubelet.settings.get("default-runtime") if kubelet else None
    written = config.cri.get("containerd", "default_runtime_name")
    has_source = asked or template or not is_whole(host)
    if kubelet and pending_changes(host, kubelet.unit):
        yield caused_by("host.nothing-pending", f"{name} has yet to write {path} again")
        return
    if asked and asked.value and asked.value != found.default_name:
        yield failed(
            f"{asked.where} is {asked.value!r}, but {path} has the default {found.default_name!r}",
            change if template else restart,
        )
    elif found.default in found.nvidia and written and written.path == path and not has_source:
        yield warned(
            f"{written.where} was set by hand, and {name} overwrites that file at each start",
            _make_default(host, name, found.nvidia[0].name),
        )
    live = pod_runtimes.live_cri(host, name) if host.live else None
    if live and live.served and (differences := found.differences(live.handlers)):
        yield failed(
            f"{TITLES[name]} is running with other settings than {path} ({', '.join(differences)}),"
            " and edits to that file are lost at the next start",
            change,
        )


def _docker_handlers(host: Snapshot) -> Handlers:
    settings = docker.effective_settings(host)
    found = {
        name: Handler(name, "", runtime.program, None, docker.config_path(host))
        for name, runtime in docker.runtimes(settings).items()
    }
    return Handlers(str(settings.get("default-runtime") or "runc"), found)


def _template(host: Snapshot, distribution: str) -> str | None:
    return MICROK8S_TEMPLATE if distribution == "microk8s" else rancher.template(host, distribution)


def _source(host: Snapshot, distribution: str) -> str:
    source = _template(host, distribution) or f"/etc/rancher/{distribution}/config.yaml"
    return " ".join(source.split())


def _restart(host: Snapshot, distribution: str) -> str:
    kubelet = find_kubelet(host)
    return f"systemctl restart {kubelet.unit if kubelet else distribution}"


def _make_default(host: Snapshot, runtime: str, handler: str) -> str:
    if runtime == "microk8s":
        return f"sudoedit {MICROK8S_TEMPLATE} && {_restart(host, runtime)}  # default_runtime_name"
    line = shlex.quote(f"default-runtime: {handler}")
    # config.yaml may have the key already, or end without a line break.
    path = f"/etc/rancher/{runtime}/config.yaml.d/zz-default-runtime.yaml"
    return f"echo {line} | install -D -m 644 /dev/stdin {path} && {_restart(host, runtime)}"
