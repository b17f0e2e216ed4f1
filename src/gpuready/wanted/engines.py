"""Which of a policy's engines a host lacks, and why they cannot be deployed to it."""

import posixpath
from collections.abc import Iterator

from gpuready.collector.engine_table import ENGINES
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.cluster import rancher
from gpuready.model.cluster.kubelet import runtime_in_use
from gpuready.model.cluster.pod_runtimes import TITLES, chosen_cgroup_driver
from gpuready.model.engines import docker, podman, toolkit
from gpuready.model.engines.engine import model_of
from gpuready.model.families import family
from gpuready.model.host.units import environment
from gpuready.model.os_release import os_release
from gpuready.policy.host import HostPolicy
from gpuready.wanted.toolkit import runtime_program


def refusals(host: Snapshot, policy: HostPolicy) -> Iterator[str]:
    engines = policy.engines
    if engines.docker or (policy.toolkit and not toolkit.is_installed(host)):
        yield from _docker(host, policy)
    if any(ENGINES[name].cri_socket for name in engines.named):
        yield from _bundled_runtime(host, policy)
    for name in missing(host, policy):
        section = getattr(engines, name)
        if not hasattr(section, "install"):
            yield f"engines.{name} is in the policy, but is not installed; install it first"
        elif not packages(host, name):
            yield (
                f"{name} is not installed, and {os_release(host).name} has no package of its own"
                " for it; install it first, or name another engine"
            )
        elif not section.install:
            yield f"{name} is not installed; install it, or set engines.{name}.install: true"
    if engines.podman and (reason := podman_refusal(host)):
        yield reason
    if engines.rancher and (unit := rancher.unit_name(host, engines.rancher)):
        yield from _rancher(host, engines.rancher, unit)
    if policy.cgroup.driver and (reason := _why_not_the_cgroup_driver(host, policy)):
        yield f"{reason}; take cgroup.driver out of this host's policy"


def podman_refusal(host: Snapshot) -> str | None:
    if podman.reads_cdi(host):
        return None
    return (
        f"Podman {podman.podman_version(host)} cannot read NVIDIA's CDI specs; upgrade it to"
        f" {podman.FIRST_WITH_CDI} or later"
    )


def missing(host: Snapshot, policy: HostPolicy) -> list[str]:
    """The policy's engines that the host does not have."""
    return [name for name in policy.engines.named if not model_of(name).is_installed(host)]


def packages(host: Snapshot, engine: str) -> dict[str, list[str]]:
    """The `required` and `optional` packages of an engine; empty if the distribution has none."""
    found = ENGINES[engine].distribution_packages.get(family(host).engine_source)
    return {"required": list(found[0]), "optional": list(found[1])} if found else {}


def _docker(host: Snapshot, policy: HostPolicy) -> Iterator[str]:
    if docker.is_snap(host):
        section = "engines.docker" if policy.engines.docker else "toolkit"
        yield (
            "Docker here is the snap, which brings its own toolkit and is checked but not deployed"
            f" to; take {section} out of this host's policy, or replace the snap"
        )
    elif policy.engines.docker and docker.runs_rootless(host) and not docker.runs_rootful(host):
        yield (
            "Docker here is rootless, which reads only its user's files and is checked but not"
            " deployed to; take engines.docker out of this host's policy, or enable"
            f" {docker.UNIT} if a rootful Docker is wanted too"
        )


def _bundled_runtime(host: Snapshot, policy: HostPolicy) -> Iterator[str]:
    runtime = runtime_in_use(host)
    for_pods = [name for name in policy.engines.named if ENGINES[name].cri_socket]
    named = " and ".join(f"engines.{name}" for name in for_pods)
    if runtime == "microk8s":
        yield (
            f"pods here run in {TITLES[runtime]}, which is checked but not deployed to; take"
            f" {named} out of this host's policy"
        )
    elif runtime in rancher.TITLES and runtime != policy.engines.rancher:
        yield f"pods here run in {TITLES[runtime]}, not in {named}; name engines.{runtime}"


def _why_not_the_cgroup_driver(host: Snapshot, policy: HostPolicy) -> str | None:
    name = policy.engines.rancher
    if name and (chosen := chosen_cgroup_driver(host, name)):
        return None if chosen == policy.cgroup.driver else f"{name} has chosen {chosen} cgroups"
    if policy.engines.take_a_cgroup_driver:
        return None
    if name:
        return f"{name} chooses its own cgroup driver at its first start"
    return "the policy names no engine whose cgroup driver gpuready sets"


def _rancher(host: Snapshot, name: str, unit: str) -> Iterator[str]:
    runtime = runtime_in_use(host)
    if runtime not in (*rancher.TITLES, "microk8s", None):
        yield f"{name} here runs its pods in {TITLES[str(runtime)]}; name that engine instead"
    elif rancher.is_active(host, unit) and rancher.live_handlers(host, name) is None:
        yield f"{unit} is running, but its containerd does not answer; see journalctl -u {unit}"
    program = runtime_program(host)
    search_path = environment(host, unit).get("PATH")
    folders = [posixpath.normpath(each) for each in (search_path or "").split(":")]
    # They add the GPU Operator's folder themselves.
    is_found = posixpath.dirname(program) in folders or toolkit.is_operator_managed(host)
    if search_path is not None and not is_found:
        yield f"{unit} sets PATH={search_path}, where {name} would not find {program}"
