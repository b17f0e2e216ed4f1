"""A policy file: one base, with overrides for groups and for hosts."""

import functools
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from gpuready.errors import InputError
from gpuready.policy.fields import FormatOne
from gpuready.policy.host import HostPolicy
from gpuready.text.domains import is_same_host
from gpuready.text.host_names import MAX_MENTIONS, count_host_names, expand_host_names
from gpuready.text.yaml_data import as_yaml_file
from gpuready.text.yaml_file import Location, read_yaml

_LAYOUT_KEYS = ("format", "groups", "hosts")


class PolicyFile(HostPolicy):
    """A gpuready policy."""

    format: FormatOne = 1
    """The version of this file's format."""
    groups: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    """Overrides by inventory group, applied in the order written."""
    hosts: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    """Overrides by host name or range (`gpu[01-08]`), applied after the groups'."""


class Policy:
    def __init__(self, path: Path, data: Mapping[str, Any] | None = None) -> None:
        """`data` stands in for the file, which then need not exist."""
        self._file = read_yaml(path) if data is None else as_yaml_file(path, data)
        if not self._file.data:
            raise self._file.error((), "the policy is empty; `gpuready init` writes an example")
        layout = self._file.validate(PolicyFile, self._file.data)
        self.groups = list(layout.groups)
        self._host_overrides: dict[str, list[Location]] = {}
        if sum(map(count_host_names, layout.hosts)) > MAX_MENTIONS:
            raise self._file.error(("hosts",), f"its ranges name more than {MAX_MENTIONS} hosts")
        for pattern in layout.hosts:
            try:
                names = expand_host_names(pattern)
            except ValueError as error:
                raise self._file.error(("hosts", pattern), str(error)) from None
            for name in names:
                self._host_overrides.setdefault(name.lower(), []).append(("hosts", pattern))

        self._resolve = functools.cache(self._merge_and_validate)
        for kind, overrides in (("groups", layout.groups), ("hosts", layout.hosts)):
            for name in overrides:
                self._resolve(((kind, name),))

    @property
    def hosts(self) -> list[str]:
        """Those that have an override."""
        return list(self._host_overrides)

    def for_host(self, name: str, groups: Collection[str] = ()) -> HostPolicy:
        return self._resolve(self._layers(name, groups))

    def near_override(self, name: str) -> str | None:
        """The host with an override that may be this one, with or without its domain."""
        if name.lower() in self._host_overrides:
            return None
        alike = self._by_short_name.get(name.lower().partition(".")[0], ())
        return next((each for each in alike if is_same_host(each, name)), None)

    def error(self, name: str, groups: Collection[str], key: Location, message: str) -> InputError:
        """Blames the line from which a host has this key."""
        written = ((*layer, *key) for layer in reversed(self._layers(name, groups)))
        return self._file.error(
            next((at for at in written if at in self._file.lines), key), message
        )

    @functools.cached_property
    def _by_short_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self._host_overrides:
            names.setdefault(name.partition(".")[0], []).append(name)
        return names

    def _layers(self, name: str, groups: Collection[str]) -> tuple[Location, ...]:
        memberships = {"all", *(group.lower() for group in groups)}
        layers: list[Location] = [("groups", g) for g in self.groups if g.lower() in memberships]
        return (*layers, *self._host_overrides.get(name.lower(), ()))

    def _merge_and_validate(self, layers: tuple[Location, ...]) -> HostPolicy:
        data = {key: value for key, value in self._file.data.items() if key not in _LAYOUT_KEYS}
        for kind, name in layers:
            data = _overlay(data, self._file.data[kind][name])
        policy = self._file.validate(HostPolicy, data, [(), *layers])
        policy.monitoring.remember(data)
        return policy


def _overlay(base: Any, override: Any) -> Any:
    """Mappings merge key by key; anything else is replaced."""
    if not isinstance(base, dict):
        return override
    if override is None or override is True:
        return base
    if not isinstance(override, dict):
        return override
    return base | {key: _overlay(base.get(key), value) for key, value in override.items()}
