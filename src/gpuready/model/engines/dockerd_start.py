"""Why dockerd would refuse to start with its daemon.json and flags."""

import ipaddress
import json
import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from gpuready import vendor
from gpuready.model.engines import docker
from gpuready.parsers.dockerd import Flag, key_types, option_name
from gpuready.text.versions import Version, VersionRange

# The major versions from which these hold addresses rather than any text.
_ADDRESS_LISTS = {"dns": 25, "host-gateway-ips": 28}


class Refusal(NamedTuple):
    problem: str
    is_flag: bool = False
    is_certain: bool = True
    """False for a name that a Docker newer than our table may know."""
    is_validated: bool = True
    """Whether every `dockerd --validate` notices it. Some faults show only in a real start."""


def refusals(file: dict[str, Any], flags: list[Flag], version: Version | None) -> list[Refusal]:
    found = [*_unknown_names(file, flags, version), *map(Refusal, _bad_values(file, version))]
    found += [
        Refusal(f"{key} is also given as a flag, and dockerd takes only one of the two")
        for key in docker.conflicts(file, flags)
    ]
    if found:
        return found
    settings = docker.combined(file, flags)
    late = [*_bad_runtimes(settings), *_bad_combinations(settings, version)]
    return [Refusal(problem, is_validated=False) for problem in late]


def _knows(name: str, version: Version | None) -> bool:
    versions = vendor.table("dockerd_options")["versions"].get(name)
    return not (version and versions) or version in VersionRange(versions)


def _unknown_names(
    file: dict[str, Any], flags: list[Flag], version: Version | None
) -> Iterator[Refusal]:
    table = vendor.table("dockerd_options")
    certain = not version or version in VersionRange(f">={table['oldest']},<={table['newest']}")
    keys = table["flags"]["keys"]
    known = {*key_types(), *keys, *table["flags"]["switches"], *table["flags"]["values"]}
    names = [(name, False) for name in docker.directives(file)]
    for name, is_flag in names + [(flag.name, True) for flag in flags if flag.name]:
        shown = f"--{name}" if is_flag else name
        if name not in known:
            close = get_close_matches(name[:100].lower(), key_types(), 1, 0.7)
            hint = f" (did you mean {close[0]}?)" if close else ""
            yield Refusal(f"dockerd has no option {shown}{hint}", is_flag, certain)
        elif not (_knows(name, version) and _knows(keys.get(name, name), version)):
            yield Refusal(f"Docker {version} does not take {shown}", is_flag)


def _bad_values(file: dict[str, Any], version: Version | None) -> Iterator[str]:
    for key, value in file.items():
        kind = "text-map" if key == "proxies" else key_types().get(key)
        if kind is None or value is None:
            continue
        expected, fits = _TYPES[kind]
        if lacking := _wanted_instead(key, value, version) if fits(value) else expected:
            yield f"{key} is {json.dumps(value, ensure_ascii=False)}; it must be {lacking}"


def _wanted_instead(key: str, value: Any, version: Version | None) -> str | None:
    choices = vendor.table("dockerd_options")["choices"].get(key)
    if choices and value and (value.lower() if key == "log-level" else value) not in choices:
        return f"one of {', '.join(choices)}"
    if (key == "mtu" or key.startswith("max-")) and value < 0:
        return "zero or more"
    if key == "labels" and not all("=" in (label or "") for label in value):
        return "a list of name=value"
    holds_addresses = key in _ADDRESS_LISTS and version and version.major >= _ADDRESS_LISTS[key]
    if holds_addresses and not all(map(_is_address, filter(None, value))):
        return "a list of IP addresses"
    if key == "registry-mirrors" and not all(re.match("(?i)https?://", url or "") for url in value):
        return "a list of http or https URLs"
    return None


def _bad_runtimes(settings: dict[str, Any]) -> Iterator[str]:
    runtimes = docker.runtimes(settings)
    for name, runtime in runtimes.items():
        if name == "runc":
            yield "runtimes.runc: the name is reserved"
        elif bool(runtime.path) == bool(runtime.shim):
            yield f"runtimes.{name} must have either path or runtimeType"
        elif (runtime.path and runtime.options) or (runtime.shim and runtime.args):
            yield f"runtimes.{name}: runtimeArgs go with path, and options with runtimeType"
    default = settings.get("default-runtime") or "runc"
    # A name with a dot is taken for a containerd shim, which needs no entry.
    if default not in (*docker.STOCK_RUNTIMES, *runtimes) and not re.fullmatch(
        r"[^/]*\.[^/]*", default
    ):
        yield f'default-runtime is "{default}", which is not among the runtimes'


def _bad_combinations(settings: dict[str, Any], version: Version | None) -> Iterator[str]:
    for option in settings.get("exec-opts", ()):
        unknown = option_name(str(option)) != "native.cgroupdriver"
        if unknown and version and version.major >= 28:
            yield f"exec-opts has {option}; native.cgroupdriver is the only option"
    driver = docker.cgroup_driver_option(settings)
    if driver not in (None, "systemd", "cgroupfs"):
        yield f'native.cgroupdriver is "{driver}"; it must be systemd or cgroupfs'
    if settings.get("bridge") and settings.get("bip"):
        yield "bridge and bip exclude each other"
    if settings.get("icc") is False and settings.get("iptables") is False:
        yield "icc can be false only while iptables is true"
    if settings.get("bip") and not re.fullmatch(r"[\d.]+/\d+", settings["bip"]):
        yield f'bip is "{settings["bip"]}"; it must be an address and prefix, as in 10.9.0.1/24'


def _is_address(value: Any) -> bool:
    try:
        return isinstance(value, str) and (not value or bool(ipaddress.ip_address(value)))
    except ValueError:
        return False


Test = Callable[[Any], bool]


def _of(kind: type) -> Test:
    """Go reads null as the zero of any type."""
    return lambda value: value is None or type(value) is kind


def _list_of(fits: Test) -> Test:
    return lambda value: _of(list)(value) and all(map(fits, value or ()))


def _map_of(fits: Test) -> Test:
    return lambda value: _of(dict)(value) and all(map(fits, (value or {}).values()))


def _struct(**members: Test) -> Test:
    return lambda value: (
        _of(dict)(value)
        and all(
            members[key.lower()](item)
            for key, item in (value or {}).items()
            if key.lower() in members
        )
    )


_TEXT, _NUMBER = _of(str), _of(int)
_TYPES: dict[str, tuple[str, Test]] = {
    "switch": ("true or false, without quotes", _of(bool)),
    "number": ("a whole number, without quotes", _NUMBER),
    "text": ("text in quotes", _TEXT),
    "address": ("an IP address", _is_address),
    "size": (
        'a size in quotes, such as "8G"',
        lambda value: (
            isinstance(value, str) and bool(re.fullmatch(r"(?i)\d+(\.\d+)? ?([kmgtp]i?)?b?", value))
        ),
    ),
    "texts": ("a list of texts", _list_of(_TEXT)),
    "text-map": ("an object whose values are all in quotes", _map_of(_TEXT)),
    "switch-map": ("an object of true or false", _map_of(_of(bool))),
    "object": ("an object", _of(dict)),
    "runtimes": (
        'an object such as {"nvidia": {"path": "nvidia-container-runtime", "runtimeArgs": []}}',
        _map_of(
            _struct(path=_TEXT, runtimeargs=_list_of(_TEXT), runtimetype=_TEXT, options=_of(dict))
        ),
    ),
    "ulimits": (
        'an object such as {"memlock": {"Name": "memlock", "Soft": -1, "Hard": -1}}',
        _map_of(_struct(name=_TEXT, soft=_NUMBER, hard=_NUMBER)),
    ),
    "pools": (
        'a list such as [{"base": "10.9.0.0/16", "size": 24}]',
        _list_of(_struct(base=_TEXT, size=_NUMBER)),
    ),
}
