"""A CDI spec, in YAML or JSON, read as strictly as the CDI library reads it."""

import functools
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import yaml

from gpuready import vendor
from gpuready.errors import Malformed
from gpuready.parsers.yaml_limits import LOADER, refuse_excess
from gpuready.text.versions import Version

_NAME = r"[A-Za-z]([\w.-]*[A-Za-z0-9])?"
_NAMING_UUID = re.compile(r"(?m)(?<= name: )(?:GPU|MIG)-[0-9a-f]{8}-[0-9a-f-]{26}[0-9a-f]$")
_PATTERNS = {
    ("spec", "kind"): rf"{_NAME}/{_NAME}",
    ("device", "name"): r"[A-Za-z0-9]([\w.:-]*[A-Za-z0-9])?",
    ("node", "type"): "[bcup]",
    ("node", "permissions"): "[rwm]+|none",
    ("hook", "hookName"): "prestart|create(Runtime|Container)|startContainer|poststart|poststop",
}


class DeviceNode(NamedTuple):
    host_path: str
    numbers: tuple[int, int] | None
    """None where the engine takes them from the host's node."""
    is_complete: bool
    """With its type and numbers given, the host need not have the node."""


class Edits(NamedTuple):
    nodes: tuple[DeviceNode, ...]
    mounts: tuple[str, ...]
    hooks: tuple[str, ...]


@dataclass(frozen=True)
class Spec:
    path: str
    version: Version
    kind: str
    devices: dict[str, Edits]
    common: Edits
    needs: dict[str, Version]
    """What it uses that the first spec versions lack, and since when each is allowed."""


def parse_spec(text: str, path: str) -> Spec:
    """A fleet's specs differ only in the UUIDs that name devices, so the rest is read once."""
    stand_ins: dict[str, str] = {}

    def numbered(uuid: re.Match[str]) -> str:
        return stand_ins.setdefault(uuid[0], f"GPU-00000000-0000-0000-0000-{len(stand_ins):012}")

    try:
        spec = _parsed(_NAMING_UUID.sub(numbered, text), path)
    except Malformed:
        return _parsed(text, path)  # So that the error quotes what is written.
    uuids = {stand_in: uuid for uuid, stand_in in stand_ins.items()}
    return replace(spec, devices={uuids.get(name, name): e for name, e in spec.devices.items()})


@functools.lru_cache(maxsize=8)
def _parsed(text: str, path: str) -> Spec:
    reader = _Reader(path)
    spec = reader.value(_compose(text, path), "spec", "the spec")
    if not spec:
        raise Malformed(path, "the file is empty")
    names = Counter(device["name"] for device in spec["devices"])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise Malformed(path, f"device {repeated[0]} is defined twice")
    if any(name[0].isdigit() for name in names):
        reader.needs["a device name that starts with a digit"] = Version.of("0.5.0")
    declared = spec["cdiVersion"].removeprefix("v")
    if not re.fullmatch(r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}", declared):
        raise Malformed(path, f"cdiVersion {declared} is not a version such as 0.7.0")
    version, known = Version.of(declared), vendor.table("cdi")["versions"]
    if declared not in known and version < Version.of(known[-1]):
        raise Malformed(path, f"there is no cdiVersion {declared}")
    for feature, needed in reader.needs.items():
        if version < needed and needed > Version.of("0.3.0"):
            raise Malformed(path, f"{feature} needs cdiVersion {needed}, and it says {declared}")
    devices = {device["name"]: _edits(device["containerEdits"]) for device in spec["devices"]}
    common = _edits(spec.get("containerEdits", {}))
    return Spec(path, version, spec["kind"], devices, common, reader.needs)


class _Field(NamedTuple):
    name: str
    kind: str
    pattern: re.Pattern[str] | None
    since: Version | None


@functools.cache
def _layouts() -> dict[str, tuple[dict[str, _Field], list[str]]]:
    """For each kind of mapping: its fields by their lower-case names, and the required ones."""

    def field(kind: str, name: str, described: str) -> _Field:
        wanted, _, since = described.partition(" ")
        pattern = re.compile(_PATTERNS[kind, name]) if (kind, name) in _PATTERNS else None
        return _Field(name, wanted.rstrip("!"), pattern, Version.of(since) if since else None)

    return {
        kind: (
            {name.lower(): field(kind, name, described) for name, described in fields.items()},
            [name for name, described in fields.items() if "!" in described],
        )
        for kind, fields in vendor.table("cdi")["fields"].items()
    }


class _Reader:
    def __init__(self, path: str) -> None:
        self.path = path
        self.needs: dict[str, Version] = {}
        self._layouts = _layouts()

    def value(self, node: yaml.Node | None, kind: str, name: str) -> Any:
        if node is None or node.tag.endswith(":null"):
            return None
        if kind == "text" and isinstance(node, yaml.ScalarNode):
            return node.value
        if kind.startswith("[") and isinstance(node, yaml.SequenceNode):
            items = (self.value(item, kind[1:-1], name) for item in node.value)
            return [item for item in items if item is not None]
        if kind in self._layouts and isinstance(node, yaml.MappingNode):
            return self._fields(node, kind)
        if kind == "map" and isinstance(node, yaml.MappingNode):
            return bool(node.value)
        if kind == "number" and node.tag.endswith(":int") and len(node.value) < 24:
            try:
                return yaml.constructor.SafeConstructor().construct_object(node)
            except (ValueError, IndexError, yaml.YAMLError):
                pass
        expected = {"text": "text", "number": "a number"}.get(kind, "a mapping")
        raise self._error(node, f"{name} must be {'a list' if kind[0] == '[' else expected}")

    def _fields(self, node: yaml.MappingNode, kind: str) -> dict[str, Any]:
        fields, required = self._layouts[kind]
        values: dict[str, Any] = {}
        for key, item in node.value:
            written = self.value(key, "text", "a field's name") or ""
            # Go matches field names in any letter case.
            field = fields.get(written.lower())
            if field is None or field.name in values:
                raise self._error(key, f"{'repeated' if field else 'unknown'} field {written}")
            name, wanted, pattern, since = field
            value = values[name] = self.value(item, wanted, name)
            if value and pattern and not pattern.fullmatch(str(value)[:999]):
                raise self._error(item, f"{name} cannot be {value}")
            if name == "env" and not all(each.find("=") > 0 for each in value or ()):
                raise self._error(item, "each item of env must be NAME=value")
            if value and since:
                self.needs[name] = since
        for name in required:
            if not values.get(name):
                raise self._error(node, f"{name} is missing or empty")
        return {name: value for name, value in values.items() if value}

    def _error(self, node: yaml.Node, problem: str) -> Malformed:
        return Malformed(self.path, problem, node.start_mark.line + 1)


def _compose(text: str, path: str) -> yaml.Node | None:
    data = text.encode("utf-8", "surrogateescape")
    try:
        # The library reads only the first document.
        refuse_excess(data, path, first_only=True)
        return next(yaml.compose_all(data, LOADER), None)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise Malformed(path, f"not YAML or JSON: {error.problem}", line) from None
    except yaml.YAMLError:
        raise Malformed(path, "not UTF-8 text") from None


def _edits(edits: dict[str, Any]) -> Edits:
    return Edits(
        tuple(
            DeviceNode(
                node.get("hostPath") or node["path"],
                (node["major"], node.get("minor", 0)) if "major" in node else None,
                "major" in node and "type" in node,
            )
            for node in edits.get("deviceNodes", ())
        ),
        tuple(
            mount["hostPath"]
            for mount in edits.get("mounts", ())
            if mount.get("type", "bind") == "bind"
        ),
        tuple(hook["path"] for hook in edits.get("hooks", ())),
    )
