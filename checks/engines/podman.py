"""Podman, which takes its GPUs from CDI specs or, before 4.1, from an OCI hook."""

import shlex
import stat
from collections.abc import Iterator

from gpuready.checks.common.presence import passed_if_shown
from gpuready.checks.common.wording import edit_command
from gpuready.collector.topics.engines import OCI_HOOK_FOLDERS
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, check, failed, passed, skipped, warned
from gpuready.model import absence
from gpuready.model.engines import cdi, podman, toolkit
from gpuready.policy.host import HostPolicy
from gpuready.wanted.engines_in_use import is_in_use


@check(
    id="podman.installed",
    severity="critical",
    judges=["engines.podman"],
    why="The policy names Podman as one of this host's engines.",
    fix="Set engines.podman.install in the policy and run `gpuready apply`.",
)
def installed(host: Snapshot, policy: HostPolicy) -> Verdict:
    """Podman is installed where the policy names it."""
    if podman.is_installed(host):
        return passed(f"Podman {podman.podman_version(host) or 'of unknown version'} is installed")
    if policy.engines.podman and absence.is_whole(host):
        fix = "gpuready apply" if policy.engines.podman.install else ""
        return failed("the policy names Podman, which is not installed", fix)
    return skipped("Podman is not installed")


@check(
    id="podman.config-parses",
    severity="high",
    why="Every podman command stops at a containers.conf that it cannot read, and every container"
    " at a broken hook file.",
    fix="Correct the file.",
)
def config_parses(host: Snapshot, policy: HostPolicy) -> Verdict:
    """Podman can read containers.conf and NVIDIA's hook files."""
    if not _is_present(host):
        return skipped("Podman is not installed")
    try:
        podman.nvidia_hooks(host)
    except Malformed as error:
        return failed(str(error), edit_command(error.source))
    return passed("Podman's settings parse")


@check(
    id="podman.runtime-exists",
    severity="high",
    why="Podman starts no container while its default OCI runtime is missing.",
    fix="Install the toolkit, or remove `runtime` from [engine] in containers.conf.",
    requires=["podman.config-parses", "toolkit.installed"],
)
def runtime_exists(host: Snapshot, policy: HostPolicy) -> Verdict:
    """An nvidia runtime that containers.conf makes the default is there."""
    name = podman.settings(host).get("engine.runtime") if _is_present(host) else None
    if not isinstance(name, str) or "nvidia" not in name:
        return skipped("nvidia is not Podman's default runtime")
    listed = podman.settings(host).get(f"engine.runtimes.{name}")
    # Podman falls back to looking for the name itself on the PATH.
    programs = [*map(str, listed if isinstance(listed, list) else ()), name]
    possible = [program for program in programs if not absence.lacks_program(host, program)]
    if not possible:
        return failed(
            f'containers.conf: engine.runtime is "{name}"; not there: {", ".join(programs)}'
        )
    return passed_if_shown(host, possible[:1], f"the default runtime {name} is there")


@check(
    id="podman.oci-hook",
    severity="high",
    why="Toolkits before 1.14 and older guides install a hook that runs for every container. It"
    " outlives its program, and beside CDI it injects the driver a second time.",
    fix="Remove the hook file, and run with --device nvidia.com/gpu=all.",
    requires=["podman.config-parses"],
)
def oci_hook(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No leftover OCI hook breaks Podman's containers."""
    if not _is_present(host):
        return
    hooks = podman.nvidia_hooks(host)
    yield passed_if_shown(host, (hook.program for hook in hooks), "no OCI hook is in the way")
    for hook in hooks:
        fix = f"mv {shlex.quote(hook.path)} {shlex.quote(hook.path + '.off')}"
        if absence.lacks_program(host, hook.program):
            yield failed(f"{hook.path} runs {hook.program}, which is not there", fix)
        elif podman.reads_cdi(host) and cdi.offers_gpus(cdi.registry_of(host, "Podman")):
            yield warned(f"{hook.path} conflicts with the CDI spec for the same GPUs", fix)


@check(
    id="podman.gpu-route",
    severity="medium",
    why="Podman knows nothing of the toolkit. Without a CDI spec, `--device nvidia.com/gpu=all`"
    " and `--gpus` give `unresolvable CDI devices`.",
    fix="nvidia-ctk cdi generate --output=/var/run/cdi/nvidia.yaml",
    requires=[
        "podman.config-parses",
        "toolkit.installed",
        "driver.loaded",
        "cdi.spec-present",
        "devices.boot-units",
    ],
)
def gpu_route(host: Snapshot, policy: HostPolicy) -> Verdict:
    """Podman has a way to give a container a GPU."""
    if not podman.is_installed(host) or not toolkit.runtime_path(host):
        return skipped("needs both Podman and the toolkit")
    if not is_in_use(host, policy, "podman"):
        return skipped("this node's jobs do not run in Podman")
    runtime = str(podman.settings(host).get("engine.runtime"))
    if not policy.engines.podman and (podman.nvidia_hooks(host) or "nvidia" in runtime):
        return passed("Podman calls the toolkit itself")
    fault = failed if policy.engines.podman else warned
    if not podman.reads_cdi(host):
        return fault(
            f"Podman {podman.podman_version(host)} cannot read NVIDIA's CDI specs",
            f"Upgrade Podman to {podman.FIRST_WITH_CDI} or later.",
        )
    found = cdi.registry_of(host, "Podman")
    if paths := [spec.path for spec in found.devices.values() if spec.kind == cdi.GPU_KIND]:
        return _readable_by_users(host, paths[0])
    if cdi.offers_gpus(found):
        return caused_by("cdi.specs-load", f"no spec for {cdi.GPU_KIND} loads")
    host.require_live("/var/run/cdi is filled at boot")
    folders = " or ".join(podman.cdi_folders(host)) or "any folder"
    is_elsewhere = cdi.offers_gpus(cdi.registry(host))
    return fault(
        f"no CDI spec in {folders} offers {cdi.GPU_KIND}, so Podman's containers get no GPU",
        "gpuready apply  # with engines.podman in the policy" if is_elsewhere else "",
    )


def _readable_by_users(host: Snapshot, spec: str) -> Verdict:
    entry = host.entry(spec)
    if entry and not entry.mode & stat.S_IROTH:
        problem = f"other users may not read {spec}, so their containers get no GPU"
        return warned(problem, f"chmod o+r {shlex.quote(spec)}")
    return passed(f"a CDI spec offers {cdi.GPU_KIND}")


def _is_present(host: Snapshot) -> bool:
    """CRI-O and Buildah bring the same files, but a sparse tree has nothing else to go by."""
    has_files = podman.config_files(host) or any(host.seen(f"{f}/*") for f in OCI_HOOK_FOLDERS)
    return podman.is_installed(host) or (bool(has_files) and not absence.is_whole(host))
