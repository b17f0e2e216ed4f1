"""What daemon.json should hold, and how to get there without losing what the site has."""

import ipaddress
import json
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any

from gpuready import templates
from gpuready.collector.redact import redact
from gpuready.collector.reduction.probes import values
from gpuready.collector.reduction.settings import docker_value
from gpuready.collector.reduction.withholding import Withhold
from gpuready.collector.topics.engines import DAEMON_JSON
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.engines import docker, toolkit
from gpuready.model.host.system import find_program
from gpuready.parsers.dockerd import flag_settings, option_name, parse_daemon_json, plain_text
from gpuready.parsers.json_edit import rewritten
from gpuready.policy.engines import DockerPolicy
from gpuready.policy.host import HostPolicy
from gpuready.text import withheld
from gpuready.wanted import injection
from gpuready.wanted.toolkit import runtime_program

Key = tuple[str, ...]

# From moby's daemon/reload.go and reload_unix.go. `features` is reloaded too, but the ones that
# matter, such as cdi, are acted on only at start.
RELOADABLE = frozenset(
    {
        "allow-nondistributable-artifacts",
        "debug",
        "default-cgroupns-mode",
        "default-ipc-mode",
        "default-runtime",
        "default-shm-size",
        "default-stop-timeout",
        "insecure-registries",
        "labels",
        "live-restore",
        "max-concurrent-downloads",
        "max-concurrent-uploads",
        "max-download-attempts",
        "network-diagnostic-port",
        "registry-mirrors",
        "runtimes",
        "shutdown-timeout",
    }
)
# Lists of name=value, in which a name may stand only once. A label's letter case counts.
_NAMED_LISTS: dict[str, Callable[[str], str]] = {
    "exec-opts": option_name,
    "storage-opts": option_name,
    "labels": lambda label: label.partition("=")[0],
}
_LIVE_LISTS = {
    "insecure-registries": "InsecureRegistries",
    "labels": "Labels",
    "registry-mirrors": "Mirrors",
}
_ALWAYS_INSECURE = {"127.0.0.0/8", "::1/128"}
_INFO_FIELDS = {
    "debug": "Debug",
    "default-runtime": "DefaultRuntime",
    "experimental": "ExperimentalBuild",
    "live-restore": "LiveRestoreEnabled",
    "log-driver": "LoggingDriver",
}


class _ExactList(list[Any]):
    """Replaces the host's list, where a plain one is added to it."""


class _ExactObject(dict[str, Any]):
    """Replaces the host's object, where a plain one is merged into it."""


def settings(host: Snapshot, policy: HostPolicy) -> dict[str, Any]:
    """To be merged into daemon.json; None removes a key. Raises Malformed."""
    if policy.engines.docker is None:
        return {}
    rendered = templates.render(
        "daemon.json",
        runtime=nvidia_runtime(host),
        default_runtime=injection.docker_default_runtime(policy),
        cgroup_driver=policy.cgroup.driver,
        cdi=injection.docker_needs_cdi_switch(host, policy),
    )
    wanted = _with_policy(json.loads(rendered), policy.engines.docker)
    # dockerd refuses a setting that is given both ways, even with one value.
    given = recognised(flag_settings(docker.flags(host)), wanted)
    return {
        key: value
        for key, value in wanted.items()
        if key not in given or any(differences(given, masked({key: value})))
    }


def edit(text: str | None, settings: dict[str, Any]) -> str:
    """The host's own daemon.json with the settings in it; the same text if it has them."""
    current = parse_daemon_json(text or "", DAEMON_JSON)
    if text is not None and not any(differences(current, settings)):
        return text
    return rewritten(plain_text(text or "", DAEMON_JSON), current, merged(current, settings))


def is_exact(value: Any) -> bool:
    return isinstance(value, _ExactList | _ExactObject)


def exclusive(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that forbid whatever else the host has under their key."""
    return {key: value for key, value in settings.items() if value is None or is_exact(value)}


def is_reloadable(key: str, value: Any) -> bool:
    """A reload keeps the old value of a key that the file no longer has."""
    return key in RELOADABLE and value is not None


def merged(current: dict[str, Any], wanted: dict[str, Any], at: Key = ()) -> dict[str, Any]:
    result, is_runtime = dict(current), len(at) == 2 and at[0] == "runtimes"
    if is_runtime and "path" in wanted:
        # A runtime has a path or a shim with options, never both.
        result = {k: v for k, v in current.items() if k not in ("runtimeType", "options") or not v}
    for key, value in wanted.items():
        old = current.get(key)
        if value is None:
            result.pop(key, None)
        elif is_exact(value):
            result[key] = value.copy()
        elif isinstance(value, dict):
            members = merged(old if isinstance(old, dict) else {}, value, (*at, key))
            # Removing a member makes no object.
            if members or not value or key in current:
                result[key] = members
        # A runtime's arguments are one command line, not a set.
        elif isinstance(old, list) and isinstance(value, list) and key != "runtimeArgs":
            result[key] = _extended(old, value, None if at else _NAMED_LISTS.get(key))
        else:
            result[key] = value
    return result


def differences(
    current: dict[str, Any], wanted: dict[str, Any], at: Key = ()
) -> Iterator[tuple[str, Any, Any]]:
    """The dotted key, the value found and the value wanted, wherever merging would change one."""
    after = merged(current, wanted, at)
    for key, value in wanted.items():
        old = current.get(key)
        if (key in current, _canonical(old)) == (key in after, _canonical(after.get(key))):
            continue
        nested = isinstance(old, dict) and isinstance(value, dict) and not is_exact(value)
        inner = list(differences(current[key], value, (*at, key))) if nested else []
        yield from [(f"{key}.{name}", was, new) for name, was, new in inner] or [(key, old, value)]


def masked(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as a snapshot would show them, without their secrets."""
    shown = parse_daemon_json(redact(json.dumps(settings)), DAEMON_JSON)
    return {
        key: _exact(value) if is_exact(settings.get(key)) else value for key, value in shown.items()
    }


def recognised(found: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """A snapshot's settings, with each withheld value that is one of these as `masked` has it."""
    withhold = Withhold()
    values(settings, "", docker_value, withhold)
    if not withhold.values:
        return found
    return masked(
        values(
            found, "", lambda key, value, seen: withheld.recognised(value, seen.values), withhold
        )
    )


def unmet_live(host: Snapshot, settings: dict[str, Any]) -> list[str]:
    """The keys that the running daemon visibly lacks. `docker info` shows only some."""
    return list(live_differences(host, settings))


def live_differences(host: Snapshot, settings: dict[str, Any]) -> dict[str, Any]:
    """What the running daemon has instead, for each key that it visibly lacks."""
    info = dict(docker.docker_info(host) or {})
    for key, field in _LIVE_LISTS.items():
        if key in settings and field in info:
            info |= recognised({field: info[field]}, {key: settings[key]})
    return {
        key: info[field]
        for key, value in masked(settings).items()
        for field, agrees in _comparisons(host, key, value, info)
        if field in info and not agrees
    }


def _comparisons(
    host: Snapshot, key: str, value: Any, info: dict[str, Any]
) -> Iterator[tuple[str, bool]]:
    """The field of `docker info` that shows a setting, and whether it agrees."""
    if key in _LIVE_LISTS and isinstance(value, list | None):
        field = _LIVE_LISTS[key]
        live, named = (
            {_comparable(each) for each in items or ()} for items in (info.get(field), value)
        )
        has_others = (value is None or is_exact(value)) and live - named - _ALWAYS_INSECURE
        yield field, named <= live and not has_others
    elif value is None:
        return
    elif key in _INFO_FIELDS and value != "":
        yield _INFO_FIELDS[key], info.get(_INFO_FIELDS[key]) == value
    elif key == "runtimes":
        running = docker.runtimes({key: info.get("Runtimes")})
        yield (
            "Runtimes",
            all(
                name in running and runtime.path in ("", running[name].path)
                for name, runtime in docker.runtimes(merged({}, {key: value})).items()
            ),
        )
    elif key == "exec-opts" and (driver := docker.cgroup_driver_option({key: value})):
        yield "CgroupDriver", info.get("CgroupDriver") == driver
    elif key == "features" and isinstance(value, dict) and value.get("cdi") is not None:
        yield "CDISpecDirs", bool(info.get("CDISpecDirs")) == value["cdi"]
    elif key == "data-root" and value:
        folder = posixpath.normpath(str(value))
        entry = host.files.get(folder)
        # The daemon shows it without links, and under userns-remap with a folder added.
        root = re.sub(r"/\d+\.\d+$", "", info.get("DockerRootDir", ""))
        yield "DockerRootDir", root in (folder, entry and entry.real)


def nvidia_runtime(host: Snapshot) -> dict[str, Any]:
    installed = runtime_program(host)
    current = docker.runtimes(docker.effective_settings(host)).get("nvidia")
    if current is None or current.is_plain:
        return {"path": installed}
    # These two work as soon as the toolkit is installed, which a plan must allow for.
    if current.program in (toolkit.RUNTIME, installed) or find_program(host, current.program):
        return {"path": current.path} if current.path else {"runtimeType": current.shim}
    return {"path": installed}


def _with_policy(own: dict[str, Any], section: DockerPolicy) -> dict[str, Any]:
    """What gpuready itself needs under a key stays, whatever the policy says of that key."""
    wanted = merged(own, section.settings)
    for key, value in section.exact_settings.items():
        wanted[key] = _exact(merged(own, {key: value})[key])
    for key, _, member in (name.partition(".") for name in section.absent_settings):
        if member:
            wanted[key] = {member: None} | wanted.get(key, {})
        else:
            wanted[key] = _exact(own[key]) if key in own else None
    return wanted


def _exact(value: Any) -> Any:
    if isinstance(value, list):
        return _ExactList(value)
    return _ExactObject(value) if isinstance(value, dict) else value


def _comparable(item: Any) -> str:
    """dockerd drops a registry's scheme, ends a mirror with a slash, and masks a network."""
    text = re.sub(r"(?i)^https?://", "", str(item)).rstrip("/")
    try:
        return str(ipaddress.ip_network(text, strict=False)) if "/" in text else text
    except ValueError:
        return text


def _extended(
    items: list[Any], wanted: list[Any], name_of: Callable[[str], str] | None
) -> list[Any]:
    named = {name_of(str(item)): item for item in wanted} if name_of else {}
    kept = [named.get(name_of(str(item)), item) if name_of else item for item in items]
    present = set(map(_canonical, kept))
    return kept + [item for item in named.values() or wanted if _canonical(item) not in present]


def _canonical(value: Any) -> str:
    """Unlike ==, this tells true from 1."""
    return json.dumps(value, sort_keys=True)
