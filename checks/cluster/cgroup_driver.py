"""Everything that creates a pod's cgroups must do it the same way."""

from collections.abc import Iterator

from gpuready.checks.common.engine_fixes import register_nvidia
from gpuready.checks.common.handlers import KUBELET_CONFIG
from gpuready.checks.engines.containerd import RESTART, cri_config, cri_fault
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import (
    Verdict,
    caused_by,
    check,
    failed,
    passed,
    skipped,
    unknown,
    warned,
)
from gpuready.model.cluster import pod_runtimes
from gpuready.model.cluster.kubelet import Value
from gpuready.model.engines import containerd, crio, docker
from gpuready.model.engines.handlers import Handler, Handlers
from gpuready.model.host.boot_units import awaits_first_boot
from gpuready.parsers.containerd import Config
from gpuready.policy.host import HostPolicy
from gpuready.wanted.cluster import kubelet_cgroup_driver, pod_runtime
from gpuready.wanted.containerd import wanted_cgroup_driver

_DRAIN = "# Drain the node first: running pods keep the cgroups that they have."


@check(
    id="cgroup.driver-matches-policy",
    severity="high",
    judges=["cgroup.driver"],
    why="SystemdCgroup is set for each handler apart, and is off unless it is written.",
    fix="gpuready apply",
    requires=["containerd.nvidia-runtime", "crio.config-parses"],
)
def driver_matches_policy(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """CRI-O, k3s, RKE2 and each of containerd's handlers use the policy's cgroup driver."""
    engines = policy.engines
    if policy.cgroup.driver and engines.rancher:
        yield _bundled_against(host, engines.rancher, policy.cgroup.driver)
    elif policy.cgroup.driver and not engines.take_a_cgroup_driver:
        yield skipped("the policy names no engine that it applies to, so take it out")
    if policy.engines.crio and policy.cgroup.driver and crio.is_present(host):
        manager, where = _crio_manager(host)
        if manager == policy.cgroup.driver:
            yield passed(f"CRI-O uses {manager} cgroups")
        else:
            message = f"{where} is {manager}; the policy wants {policy.cgroup.driver}"
            yield failed(message, register_nvidia(host, policy, "crio"))
    wanted = policy.engines.containerd and policy.cgroup.driver
    config = cri_config(host) if wanted else None
    if config and wanted:
        yield passed(f"containerd's handlers use {wanted} cgroups")
        for handler in _differing(config, wanted):
            message = f"{_describe(handler, wanted)}, as the policy says"
            yield failed(message, register_nvidia(host, policy, "containerd"))


@check(
    id="cgroup.driver-agrees",
    severity="critical",
    why="With two cgroup managers, pods start and are then killed or restarted again and again."
    " An nvidia handler that was generated from an empty file has SystemdCgroup off.",
    fix=f"{_DRAIN}\n# Name the engine in the policy and run gpuready apply, or set the value and:"
    f"\n{RESTART}",
    requires=[
        "containerd.handlers-work",
        KUBELET_CONFIG,
        "crio.config-parses",
        "kubernetes.runtime-has-nvidia",
    ],
    awaits_restart=True,
)
def driver_agrees(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The kubelet and every handler of its runtime use one cgroup driver."""
    runtime = pod_runtime(host, policy)
    if runtime and (service := awaits_first_boot(host)):
        yield unknown(f"{service} writes the kubelet's and containerd's settings at the first boot")
        return
    kubelet = kubelet_cgroup_driver(host, policy, runtime) if runtime else None
    config = cri_config(host)
    promised = policy.engines.containerd and policy.cgroup.driver
    if config and promised and _differing(config, promised):
        yield caused_by(driver_matches_policy.id, "containerd's handlers differ from the policy")
    elif config:
        yield from _containerd(host, policy, config, kubelet if runtime == "containerd" else None)
    if runtime in ("k3s", "rke2", "microk8s"):
        yield from _bundled(host, runtime)
    elif kubelet and runtime == "crio" and crio.is_present(host):
        manager, where = _crio_manager(host)
        fix = "# Set cgroup_manager under [crio.runtime]. Then:\nsystemctl restart crio"
        if policy.engines.crio and policy.cgroup.driver not in (None, manager):
            yield caused_by(driver_matches_policy.id, "CRI-O's driver differs from the policy")
        else:
            yield _against(kubelet, manager, where, fix)
    elif kubelet and runtime == "docker" and (found := _docker_driver(host)):
        fix = "# Set native.cgroupdriver in exec-opts. Then:\nsystemctl restart docker"
        yield _against(kubelet, found, "Docker's cgroup driver", fix)


def _containerd(
    host: Snapshot, policy: HostPolicy, config: Config, kubelet: Value | None
) -> Iterator[Verdict]:
    found = containerd.handlers(config)
    written = containerd.handlers(config, built_in=False).by_name
    if kubelet:
        wanted, reason = str(kubelet.value), f"the kubelet ({kubelet.where})"
    elif written:
        wanted, reason = wanted_cgroup_driver(host, _without_driver(policy), config), "the others"
    else:
        return
    users = "containerd's handlers and the kubelet" if kubelet else "containerd's handlers"
    yield passed(f"{users} use {wanted} cgroups")
    for handler in _differing(config, wanted):
        message = f"{_describe(handler, wanted)}, to agree with {reason}"
        if policy.engines.containerd or handler.name in _used_by_gpu_pods(found):
            yield cri_fault(host, policy, message)
        elif handler.name in written:
            yield warned(f"{message}; only pods whose RuntimeClass names it are affected")


def _used_by_gpu_pods(found: Handlers) -> set[str]:
    """The default handler, and those that a RuntimeClass for GPUs would name."""
    is_default = found.default and found.default.is_nvidia
    named = (each.name for each in found.nvidia if "nvidia" in each.name or not is_default)
    return {found.default_name, *named}


def _bundled(host: Snapshot, distribution: str) -> Iterator[Verdict]:
    """These choose one driver for the kubelet and for runc. A template can add another."""
    found = pod_runtimes.handlers_on_disk(host, distribution)
    wanted = pod_runtimes.chosen_cgroup_driver(host, distribution)
    if found and wanted:
        yield passed(f"{distribution} uses {wanted} cgroups")
        for handler in found.nvidia:
            if handler.cgroup_driver not in (wanted, None):
                yield failed(
                    f"{_describe(handler, wanted)}, to agree with runc",
                    f"{_DRAIN}\n# Set it in the template beside that file, and restart"
                    f" {distribution}.",
                )


def _bundled_against(host: Snapshot, distribution: str, wanted: str) -> Verdict:
    chosen = pod_runtimes.chosen_cgroup_driver(host, distribution)
    if chosen is None:
        return skipped(f"{distribution} chooses its own at its first start, so take it out")
    if chosen == wanted:
        return passed(f"{distribution} uses {chosen} cgroups")
    return failed(
        f"{distribution} has chosen {chosen} cgroups; the policy wants {wanted}",
        f"# gpuready does not set this for {distribution}. Take cgroup.driver out of the policy.",
    )


def _crio_manager(host: Snapshot) -> tuple[str, str]:
    config = crio.effective_config(host)
    named = config.get("cgroup_manager")
    return crio.cgroup_manager(config), named.where if named else "CRI-O's default cgroup_manager"


def _docker_driver(host: Snapshot) -> str | None:
    info = docker.docker_info(host) if host.live else None
    if info:
        return str(info["CgroupDriver"])
    return docker.cgroup_driver_option(docker.effective_settings(host))


def _against(kubelet: Value, found: str, where: str, fix: str) -> Verdict:
    if found == kubelet.value:
        return passed(f"the kubelet and its runtime use {found} cgroups")
    message = f"{where} is {found}, but the kubelet uses {kubelet.value} ({kubelet.where})"
    return failed(message, f"{_DRAIN}\n{fix}")


def _differing(config: Config, wanted: str) -> list[Handler]:
    handlers = containerd.handlers(config).by_name.values()
    return [handler for handler in handlers if handler.cgroup_driver not in (wanted, None)]


def _describe(handler: Handler, wanted: str) -> str:
    value = str(wanted == "systemd").lower()
    return (
        f"{handler.where} uses {handler.cgroup_driver} cgroups; wanted"
        f" options.SystemdCgroup = {value}"
    )


def _without_driver(policy: HostPolicy) -> HostPolicy:
    """The policy's driver is another check's, and speaks only of the engines that it names."""
    return policy.model_copy(update={"cgroup": policy.cgroup.model_copy(update={"driver": None})})
