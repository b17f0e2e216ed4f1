"""systemd units: what their files say, and what the running manager has loaded."""

import glob
import posixpath
import re
from dataclasses import dataclass
from typing import NamedTuple

from gpuready.collector.engine_table import STANDALONE_UNITS
from gpuready.collector.topics.units import UNIT_FOLDERS, drop_in_folders, if_loaded
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.host.system import drop_ins_in_effect, runs_systemd
from gpuready.parsers.systemd import (
    Setting,
    effective_values,
    parse_environment_file,
    parse_show,
    parse_unit_file,
    split_words,
)

ENGINE_UNITS = (*STANDALONE_UNITS, "kubelet.service")


class UnitFiles(NamedTuple):
    name: str
    fragment: str | None
    masked: bool
    enabled: bool
    drop_ins: tuple[str, ...]
    settings: tuple[Setting, ...]
    """From the unit file and its drop-ins, in the order systemd applies them."""

    def assignments(self, section: str, key: str) -> list[Setting]:
        return [each for each in self.settings if (each.section, each.key) == (section, key)]

    def values(self, section: str, key: str) -> list[str]:
        """What a list setting holds: an empty assignment clears what came before it."""
        values: list[str] = []
        for setting in self.assignments(section, key):
            if setting.value:
                values.append(setting.value)
            # Dependencies can only be added to.
            elif section != "Unit" or key.startswith(("Condition", "Assert", "Documentation")):
                values.clear()
        return values

    def effective(self, section: str, key: str) -> list[str]:
        """A single setting's last value, or a list's items one by one."""
        return effective_values(key, (each.value for each in self.assignments(section, key)))


@dataclass(frozen=True)
class LiveUnit:
    properties: dict[str, list[str]]

    def __getitem__(self, name: str) -> str:
        return self.properties.get(name, [""])[-1]

    @property
    def is_active(self) -> bool:
        return self["ActiveState"] in ("active", "reloading")


@derived
def unit_files(host: Snapshot, unit: str) -> UnitFiles:
    names = dict.fromkeys([unit, re.sub(r"@.*\.", "@.", unit)])
    candidates = (f"{folder}/{name}" for name in names for folder in UNIT_FOLDERS)
    fragment = next((path for path in candidates if host.exists(path)), None)

    *own_folders, type_folder = drop_in_folders(unit)
    drop_ins = drop_ins_in_effect(
        path
        for group in (own_folders, [type_folder])
        for folder in UNIT_FOLDERS
        for name in group
        for path in host.glob(f"{folder}/{glob.escape(name)}/*.conf")
    )

    paths = [fragment, *drop_ins] if fragment else drop_ins
    return UnitFiles(
        unit,
        fragment,
        masked=fragment is not None and host.text(fragment) == "",
        enabled=unit in _enabled_units(host),
        drop_ins=tuple(drop_ins),
        settings=tuple(
            setting for path in paths for setting in parse_unit_file(host.text(path) or "", path)
        ),
    )


@derived
def environment(host: Snapshot, unit: str) -> dict[str, str]:
    """A service's variables. Those that the collector took for secrets are masked."""
    files = unit_files(host, unit)
    pairs = (_percent(word).partition("=") for word in files.effective("Service", "Environment"))
    variables = {name: value for name, equals, value in pairs if equals}
    for named in files.values("Service", "EnvironmentFile"):
        pattern = named.removeprefix("-")
        for path in host.glob(posixpath.normpath(pattern)) if pattern.startswith("/") else ():
            variables |= parse_environment_file(host.text(path) or "")
    return variables


@derived
def command_line(host: Snapshot, unit: str) -> list[str] | None:
    """What the service would run at its next start; None if it has no ExecStart."""
    commands = unit_files(host, unit).values("Service", "ExecStart")
    if not commands:
        return None
    first, *words = map(_percent, split_words(commands[-1]))
    program = first.lstrip("@-:+!|")
    prefixes = first.removesuffix(program)
    # With @, the second word is only the name that the process goes by.
    words = words[1:] if "@" in prefixes else words
    if ":" in prefixes:
        return [program, *words]
    variables = environment(host, unit)
    return [program, *(argument for word in words for argument in _expand(word, variables))]


def live_unit(host: Snapshot, unit: str, shown_by: str = "systemctl-show") -> LiveUnit | None:
    """None where systemd is not running, or has no such unit."""
    host.require_live("systemctl show")
    if not runs_systemd(host):
        return None
    properties = _shown(host, shown_by).get(unit)
    if properties is None:
        if if_loaded(unit) not in host.command(shown_by).argv:
            raise Unknown(f"systemd was not asked about {unit}")
        return _not_loaded(unit_files(host, unit))
    return None if properties.get("LoadState") == ["not-found"] else LiveUnit(properties)


def _not_loaded(files: UnitFiles) -> LiveUnit | None:
    """What systemd would show once it had loaded the unit, which the collector spared it."""
    if files.fragment is None:
        return None
    single = {
        "Id": files.name,
        "LoadState": "masked" if files.masked else "loaded",
        "ActiveState": "inactive",
        "SubState": "dead",
        "Result": "success",
        "MainPID": "0",
        "NeedDaemonReload": "no",
        "UnitFileState": "enabled" if files.enabled else "disabled",
        "FragmentPath": files.fragment,
        "DropInPaths": " ".join(files.drop_ins),
        "After": " ".join(files.values("Unit", "After")),
        "DevicePolicy": ["auto", *files.values("Service", "DevicePolicy")][-1],
    }
    allowed = files.values("Service", "DeviceAllow")
    return LiveUnit({key: [value] for key, value in single.items()} | {"DeviceAllow": allowed})


@derived
def _enabled_units(host: Snapshot) -> set[str]:
    patterns = (f"/etc/systemd/system/*.{kind}/*" for kind in ("wants", "requires"))
    return {posixpath.basename(link) for pattern in patterns for link in host.glob(pattern)}


@derived
def _shown(host: Snapshot, command: str) -> dict[str, dict[str, list[str]]]:
    return parse_show(host.output(command) or "")


def _expand(word: str, variables: dict[str, str]) -> list[str]:
    if re.match(r"\$[^{$]", word):
        return split_words(variables.get(word[1:], ""))
    return [re.sub(r"\$\$|\$\{(\w+)\}", lambda m: variables.get(m[1], "") if m[1] else "$", word)]


def _percent(word: str) -> str:
    """Expands the specifiers that mean the same in every system unit."""
    known = {"%%": "%", "%t": "/run", "%E": "/etc", "%S": "/var/lib", "%L": "/var/log"}
    return re.sub(r"%.", lambda match: known.get(match[0], match[0]), word)
