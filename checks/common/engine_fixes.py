"""Fixes that make the same edits to an engine's files, or to the toolkit's, as a deploy would.

`nvidia-ctk runtime configure` is no substitute: on a stock containerd 1.x it drops the runc
handler, and for CRI-O it leaves out the monitor. Either stops a working engine.
"""

from collections.abc import Callable, Mapping
from typing import Any

from gpuready.checks.common.edits import edit_fix
from gpuready.checks.common.wording import edit_command, shown
from gpuready.collector.redact import MASK, redact_data
from gpuready.collector.reduction.probes import values
from gpuready.collector.reduction.settings import docker_value, toml_value
from gpuready.collector.reduction.withholding import Withhold
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.engines import containerd, crio, docker, toolkit
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import one_line
from gpuready.wanted import containerd as wanted_containerd
from gpuready.wanted import crio as wanted_crio
from gpuready.wanted import docker as wanted_docker
from gpuready.wanted import toolkit as wanted_toolkit

_DRAIN = "# Drain the node first: this changes how its running pods were started.\n"


def register_nvidia(
    host: Snapshot, policy: HostPolicy, engine: str, *, as_default: bool = False
) -> str:
    """Gives Docker, containerd or CRI-O a working nvidia runtime."""
    if as_default:
        engines = policy.engines.model_copy(update={"default_runtime": "nvidia"})
        policy = policy.model_copy(update={"engines": engines})
    default = " and `default_runtime: nvidia`" if as_default else ""
    by_deploy = f"gpuready apply  # with engines.{engine}{default} in the policy"
    try:
        return _EDITS[engine](host, policy) or by_deploy
    except Unknown:
        return by_deploy


def toolkit_set(host: Snapshot, keys: Mapping[str, Any]) -> str:
    """Unlike `nvidia-ctk config --set`, it takes a value with commas, and keeps the comments."""
    if not _may_be_shown(keys, toml_value):
        return "gpuready apply"
    path = toolkit.config_path(host)
    wanted = one_line(", ".join(f"{key} = {shown(value)}" for key, value in keys.items()))
    if toolkit.is_operator_managed(host):
        return f"# The GPU Operator rewrites {path}. Set this in its values: {wanted}"
    try:
        fix = edit_fix(host, {path: wanted_toolkit.edit(host.text(path), dict(keys))})
    except Unknown:
        fix = None
    return fix or f"{edit_command(path)}  # {wanted}"


def docker_set(host: Snapshot, settings: dict[str, Any]) -> str:
    """Empty where the edit would show a value that a report withholds."""
    if not _may_be_shown(settings, docker_value):
        return ""
    return _edit_docker(host, settings) or ""


def _may_be_shown(settings: Mapping[str, Any], rule: Callable[[str, str, Withhold], str]) -> bool:
    return MASK not in str(redact_data(values(dict(settings), "", rule, Withhold())))


def _docker(host: Snapshot, policy: HostPolicy) -> str | None:
    settings: dict[str, Any] = {"runtimes": {"nvidia": wanted_docker.nvidia_runtime(host)}}
    if policy.engines.default_runtime:
        settings["default-runtime"] = policy.engines.default_runtime
    return _edit_docker(host, settings)


def _edit_docker(host: Snapshot, settings: dict[str, Any]) -> str | None:
    """It only reloads: the next audit says if a restart, which stops containers, is needed."""
    if docker.flag_conflicts(host, settings):
        return None
    path = docker.config_path(host)
    text = wanted_docker.edit(host.text(path), settings)
    return edit_fix(host, {path: text}, f"systemctl try-reload-or-restart {docker.UNIT}")


def _containerd(host: Snapshot, policy: HostPolicy) -> str | None:
    files = {path: host.text(path) for path in containerd.config_files(host)}
    texts = wanted_containerd.edit(host, policy, files)
    fix = edit_fix(host, texts, f"systemctl restart {containerd.UNIT}")
    config = containerd.effective_config(host)
    before = containerd.handlers(config).default
    after = wanted_containerd.wanted_handlers(host, policy, config).default
    changes_cgroups = before and after and before.cgroup_driver != after.cgroup_driver
    return _DRAIN + fix if fix and changes_cgroups else fix


def _crio(host: Snapshot, policy: HostPolicy) -> str | None:
    files = {path: host.text(path) or "" for path in crio.config_files(host)}
    texts = wanted_crio.edit(host, policy, files)
    if programs := wanted_crio.toolkit_runtimes(host):
        keys = {toolkit.RUNTIMES_KEY: programs}
        texts[toolkit.CONFIG_PATH] = wanted_toolkit.edit(host.text(toolkit.CONFIG_PATH), keys)
    fix = edit_fix(host, texts, f"systemctl restart {crio.UNIT}")
    changes_pods = wanted_crio.missing_settings(host, policy, crio.effective_config(host))
    return _DRAIN + fix if fix and changes_pods else fix


_EDITS: dict[str, Callable[[Snapshot, HostPolicy], str | None]] = {
    "docker": _docker,
    "containerd": _containerd,
    "crio": _crio,
}
