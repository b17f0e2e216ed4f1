"""Docker's nvidia runtime and settings: wanted, on disk and in the running daemon."""

import re
from collections.abc import Iterator
from typing import Any

from gpuready.checks.common.engine_fixes import docker_set, register_nvidia, toolkit_set
from gpuready.checks.common.presence import passed_if_shown
from gpuready.checks.common.signatures import journal_cause
from gpuready.checks.common.wording import RESTART_DOCKER, as_seen, edit_command, shown
from gpuready.collector.topics.engines import DOCKER_SOCKET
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
from gpuready.model import absence
from gpuready.model.engines import containerd, docker, injection, programs, toolkit
from gpuready.model.host.boot_units import starts_at_boot
from gpuready.model.host.pending import pending_changes
from gpuready.model.host.system import daemons, find_program
from gpuready.model.host.units import live_unit, unit_files
from gpuready.policy.host import HostPolicy
from gpuready.wanted import docker as wanted
from gpuready.wanted.toolkit import config_keys

_UNMASK = "systemctl unmask docker.service docker.socket && systemctl enable --now docker.service"


@check(
    id="docker.running",
    severity="critical",
    why="A Docker that is stopped starts no container, and one that is not enabled is gone after"
    " the next boot.",
    fix="systemctl enable --now docker  # if it fails: journalctl -u docker",
    requires=[
        "docker.config-valid",
        "systemd.units-valid",
        "containerd.config-parses",
        "engines.answer",
    ],
)
def running(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Docker is running, and starts at boot."""
    if not docker.is_installed(host):
        return
    unit = docker.unit_name(host)
    files = unit_files(host, unit)
    if policy.engines.docker and files.masked:
        yield failed(f"{unit} is masked", _UNMASK)
        return
    if policy.engines.docker and files.fragment and not starts_at_boot(host, unit):
        yield failed(f"{unit} is not enabled")
    host.require_live("docker info")
    if docker.running_daemon(host):
        system = live_unit(host, containerd.UNIT)
        if system and not system.is_active and not daemons(host, "containerd"):
            yield failed(
                f"{containerd.UNIT} is {system['ActiveState']}, so Docker starts no container",
                f"systemctl unmask {containerd.UNIT} && systemctl start {containerd.UNIT}",
            )
            return
        answers = docker.docker_info(host) is not None
        yield passed("Docker is running") if answers else _no_socket(host)
        return
    live = live_unit(host, unit)
    if live and (live["ActiveState"] == "failed" or live["SubState"] == "auto-restart"):
        result = live["Result"] or "no reason recorded"
        yield journal_cause(host, policy, unit) or failed(f"{unit} has failed ({result})")
    elif policy.engines.docker:
        yield failed("Docker is not running")
    elif files.enabled:
        yield warned(f"{unit} is enabled, and not running", f"systemctl start {unit}")
    else:
        yield skipped("Docker is stopped and not enabled")


@check(
    id="docker.runtimes-exist",
    severity="critical",
    why="Docker does not look for a runtime until a container starts. If it is the default one,"
    " every container then fails, with or without a GPU.",
    fix="Install the program, or remove the runtime from daemon.json.",
    requires=["docker.config-valid", "toolkit.installed"],
)
def runtimes_exist(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The program of each of Docker's runtimes is there."""
    if not docker.is_present(host) or docker.is_snap(host):
        return
    settings, path = docker.effective_settings(host), docker.config_path(host)
    runtimes, caller = docker.runtimes(settings), docker.shim_caller(host)
    if named := [runtime.program for runtime in runtimes.values()]:
        yield passed_if_shown(host, named, "every runtime's program is there")
    default = str(settings.get("default-runtime") or "runc")
    if default not in (*docker.STOCK_RUNTIMES, *runtimes) and _lacks_shim(host, default):
        yield failed(
            f"{path}: default-runtime is {shown(default)}, which is not among the runtimes, and"
            f" there is no shim {programs.shim_program(default)}, so no container starts",
            edit_command(path),
        )
    for name, runtime in runtimes.items():
        if not runtime.program or not absence.lacks_program(host, runtime.program):
            continue
        if programs.may_find(host, caller, runtime.program):
            continue
        problem = f"{path}: runtimes.{name} is {runtime.program}, which is not there"
        can_register = name == "nvidia" and toolkit.runtime_path(host)
        fix = register_nvidia(host, policy, "docker") if can_register else edit_command(path)
        if name == settings.get("default-runtime"):
            yield failed(f"{problem}; it is the default, so no container starts", fix)
        else:
            yield (failed if name == "nvidia" and policy.engines.docker else warned)(problem, fix)


@check(
    id="docker.nvidia-runtime",
    severity="high",
    why="`--runtime nvidia`, Compose's `runtime:` and a default of nvidia all need the entry."
    " `--gpus` alone does not.",
    fix="gpuready apply  # with engines.docker in the policy",
    requires=["docker.config-valid", "docker.runtimes-exist"],
)
def nvidia_runtime(host: Snapshot, policy: HostPolicy) -> Verdict:
    """daemon.json registers the nvidia runtime."""
    if not docker.is_present(host):
        return skipped("Docker is not installed")
    path = docker.config_path(host)
    runtime = docker.runtimes(docker.effective_settings(host)).get("nvidia")
    if runtime is None and policy.engines.docker:
        return failed(f"{path} has no runtimes.nvidia", register_nvidia(host, policy, "docker"))
    if runtime is None:
        return skipped(f"{path} has no runtimes.nvidia, which `--gpus` does not need")
    if runtime.is_plain:
        program = runtime.program or "runc"
        return failed(
            f"{path}: runtimes.nvidia runs {program}, not {toolkit.RUNTIME}",
            register_nvidia(host, policy, "docker"),
        )
    return passed(f"runtimes.nvidia is {runtime.program}")


@check(
    id="docker.settings",
    severity="high",
    judges=[
        "engines.docker.settings",
        "engines.docker.exact_settings",
        "engines.docker.absent_settings",
        "engines.default_runtime",
        "cgroup.driver",
    ],
    why="The policy gives Docker's default runtime and other settings.",
    fix="gpuready apply",
    requires=["docker.config-valid", "docker.nvidia-runtime"],
)
def settings(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """daemon.json and dockerd's flags have the policy's settings."""
    if not policy.engines.docker or not docker.is_present(host):
        return
    asked_for = wanted.settings(host, policy)
    lacking = wanted.masked(asked_for)
    current = {"default-runtime": "runc"} | docker.effective_settings(host)
    current = wanted.recognised(current, asked_for)
    if policy.cgroup.driver and not docker.cgroup_driver_option(current):
        default = f"native.cgroupdriver={docker.default_cgroup_driver(host)}"
        current = wanted.merged(current, {"exec-opts": [default]})
    flagged = docker.flag_conflicts(host, lacking)
    seen = [as_seen(key, current.get(key)) for key in lacking]
    yield passed("daemon.json has the policy's settings", seen)
    for key, found, value in wanted.differences(current, lacking):
        asked = "it absent" if value is None else shown(value)
        asked = f"exactly {asked}" if wanted.is_exact(value) else asked
        problem = f"{key} is {shown(found)}; the policy wants {asked}"
        if key.partition(".")[0] in flagged:
            yield failed(f"dockerd's flags: {problem}", "systemctl edit docker  # drop the flag")
        else:
            yield failed(f"{docker.config_path(host)}: {problem}", docker_set(host, asked_for))


@check(
    id="docker.gpus-flag",
    severity="high",
    why="dockerd looks for the toolkit once, as it starts. Until it is restarted `--gpus` gives:"
    ' could not select device driver "" with capabilities: [[gpu]]. A reload is not enough.',
    fix=RESTART_DOCKER,
    requires=["docker.running", "toolkit.config-parses", "toolkit.config-valid"],
    awaits_restart=True,
)
def gpus_flag(host: Snapshot, policy: HostPolicy) -> Verdict:
    """`docker run --gpus` reaches the toolkit."""
    if not docker.runs_rootful(host) or docker.is_snap(host) or not toolkit.is_present(host):
        return skipped("needs both Docker and the toolkit")
    if toolkit.is_operator_managed(host):
        return skipped("the GPU Operator's toolkit serves pods")
    if absence.lacks_program(host, toolkit.HOOK) and not docker.gpus_flag_hooks(host):
        return warned(
            f"{toolkit.HOOK} is not installed, so `--gpus` fails",
            "Install the package nvidia-container-toolkit, then restart Docker.",
        )
    if find_program(host, toolkit.HOOK) and not docker.gpus_flag_is_wired(host):
        if docker.toolkit_born(host) is None:
            return warned(
                f"{toolkit.HOOK} is newer than the running dockerd; `--gpus` fails if that was its"
                " first install, which this file system does not record"
            )
        return failed("dockerd was started before the toolkit was installed, so `--gpus` fails")
    config = toolkit.toolkit_config(host)
    mode = config[toolkit.MODE]
    refuses = mode not in ("auto", "legacy") and toolkit.MODE not in config_keys(policy)
    if (
        refuses
        and not config["nvidia-container-runtime-hook.skip-mode-detection"]
        and injection.gpus_flag_calls_hook(host, docker.effective_settings(host))
    ):
        return warned(
            f'{toolkit.CONFIG_PATH}: {toolkit.MODE} is "{mode}", in which the hook refuses'
            " `--gpus` without `--runtime nvidia`",
            "# Make nvidia the default runtime, or:\n" + toolkit_set(host, {toolkit.MODE: "auto"}),
        )
    host.require_live("when dockerd started")
    return passed("dockerd has seen the toolkit")


@check(
    id="docker.live-matches-config",
    severity="high",
    why="An edit does nothing until Docker is reloaded or restarted, and `systemctl reload`"
    " succeeds even when dockerd rejects the file.",
    fix=RESTART_DOCKER,
    requires=["docker.running", "docker.settings", "docker.gpus-flag"],
    awaits_restart=True,
)
def live_matches_config(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The running Docker has the runtimes and settings that are on disk."""
    if not docker.is_present(host) or not (info := docker.docker_info(host)):
        return
    on_disk = {"default-runtime": "runc"} | docker.effective_settings(host)
    on_disk |= wanted.exclusive(wanted.settings(host, policy))
    if policy.engines.docker and policy.cgroup.driver:
        on_disk["exec-opts"] = [f"native.cgroupdriver={policy.cgroup.driver}"]
    differing = wanted.live_differences(host, on_disk)
    if differing and pending_changes(host, docker.UNIT):
        yield caused_by("host.nothing-pending", "Docker has yet to be restarted")
        return
    yield passed("the running Docker has what is on disk")
    required = set(wanted.settings(host, policy))
    if docker.defaults_to_nvidia(on_disk) or info.get("DefaultRuntime") == "nvidia":
        required.add("default-runtime")
    if "nvidia" in docker.runtimes(on_disk):
        required.add("runtimes")
    can_reload = all(wanted.is_reloadable(key, on_disk[key]) for key in differing)
    for key, live in differing.items():
        yield (failed if key in required else warned)(
            f"{docker.config_path(host)}: {key} is {_brief(key, on_disk[key])} on disk,"
            f" and {_brief(key, live)} in the running daemon",
            "systemctl reload docker" if can_reload else "",
        )


def _lacks_shim(host: Snapshot, runtime_type: str) -> bool:
    """Of a sparse tree, only a name that no shim has: theirs end in a version."""
    shim, caller = programs.shim_program(runtime_type), docker.shim_caller(host)
    if programs.may_find(host, caller, shim, programs.own_folders(host, caller)):
        return False
    is_like_one = re.fullmatch(r".+\.v\d+", runtime_type) or absence.shows(host, shim)
    return absence.lacks_program(host, shim) or not is_like_one


def _no_socket(host: Snapshot) -> Verdict:
    """With `hosts` of its own, dockerd may listen where the collector does not ask."""
    if set(docker.effective_settings(host).get("hosts", ())) - {"fd://", f"unix://{DOCKER_SOCKET}"}:
        return unknown("dockerd's socket was not found")
    has_unit = host.seen("/etc/systemd/system/*.wants/docker.socket")
    return failed(
        f"dockerd is running, but nothing answers on {DOCKER_SOCKET}",
        RESTART_DOCKER.replace("docker ", "docker.socket docker ", 1)
        if has_unit
        else RESTART_DOCKER,
    )


def _brief(key: str, value: Any) -> str:
    if key != "runtimes":
        return shown(value)
    runtimes = docker.runtimes({key: value})
    return shown({name: each.program for name, each in runtimes.items() if "runc" not in name})
