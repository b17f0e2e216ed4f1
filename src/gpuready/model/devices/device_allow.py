"""What systemd makes of DevicePolicy= and DeviceAllow=."""

import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuready.collector.engine_table import DAEMON_UNITS, ON_DEMAND_UNITS
from gpuready.collector.topics.cgroups import unit_of
from gpuready.device_rules.rules import EVERYTHING, Rule, RuleSet
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.devices.device_nodes import majors_matching
from gpuready.model.host.system import runs_systemd
from gpuready.model.host.units import LiveUnit, live_unit, unit_files
from gpuready.model.software.program_versions import program_version
from gpuready.parsers.systemd import Setting

ENGINE_UNITS = (*DAEMON_UNITS, *ON_DEMAND_UNITS, "kubelet.service")
PSEUDO_DEVICES = RuleSet.allowing(
    [
        *(Rule("c", 1, minor, "rwm") for minor in (3, 5, 7, 8, 9)),
        *(Rule("c", 5, minor, "rwm") for minor in (0, 2)),
        Rule("c", 136, None, "rw"),
        # What systemd's /run/systemd/inaccessible nodes are.
        *(Rule(kind, 0, 0, "rwm") for kind in "bc"),
    ]
)
"""What every policy but `strict` allows."""
_NUMBERS_NEED_NO_NODE = 240
_DEVICE_SETTING = re.compile(r"(?m)^[ \t]*Device(Allow|Policy)[ \t]*=")


class Allowance(NamedTuple):
    """One DeviceAllow= value."""

    device: str
    letters: str

    @classmethod
    def parse(cls, value: str) -> "Allowance":
        device, letters, *_ = *value.split(maxsplit=1), "", ""
        return cls(device.strip("\"'"), letters or "rwm")

    @property
    def is_path_glob(self) -> bool:
        return self.device.startswith("/") and bool(re.search(r"[*?\[{]", self.device))

    @property
    def is_well_formed(self) -> bool:
        has_form = self.device.startswith(("/dev/", "char-", "block-", "/run/systemd/inaccessible"))
        return has_form and set(self.letters) <= set("rwm")

    @property
    def written_rule(self) -> Rule | None:
        """Where the device is given by its numbers."""
        node = re.fullmatch(r"/dev/(char|block)/(\d{1,9}):(\d{1,9})", self.device)
        if node:
            return Rule(node[1][0], int(node[2]), int(node[3]), self.letters)
        group = re.fullmatch(r"(char|block)-(\*|\d{1,9})", self.device)
        if group:
            return Rule(group[1][0], None if group[2] == "*" else int(group[2]), None, self.letters)
        return None

    def __str__(self) -> str:
        return f"{self.device} {self.letters}"


def granted(host: Snapshot, allowance: Allowance) -> list[Rule]:
    """As systemd would resolve it now. Block devices are followed only by path or number."""
    if not allowance.is_well_formed or allowance.is_path_glob:
        return []
    rule = allowance.written_rule
    if rule and (rule.minor is None or reads_numbers(host)):
        return [rule]
    if allowance.device.startswith("char-"):
        majors = majors_matching(host, allowance.device.removeprefix("char-"))
        return [Rule("c", major, None, allowance.letters) for major in majors]
    entry = host.files.get(posixpath.normpath(allowance.device))
    return [Rule(entry.kind[0], *entry.device, allowance.letters)] if entry and entry.device else []


@derived
def resolved(host: Snapshot, policy: str, allowances: tuple[Allowance, ...]) -> RuleSet:
    if policy not in ("strict", "closed") and not any(each.is_well_formed for each in allowances):
        return EVERYTHING
    listed = RuleSet.allowing(rule for each in allowances for rule in granted(host, each))
    return listed if policy == "strict" else listed | PSEUDO_DEVICES


def written_allowances(host: Snapshot, unit: str) -> list[tuple[Setting, Allowance]]:
    """Those that no later, empty assignment has cleared."""
    kept: list[tuple[Setting, Allowance]] = []
    for setting in unit_files(host, unit).assignments(section_of(unit), "DeviceAllow"):
        kept = [*kept, (setting, Allowance.parse(setting.value))] if setting.value else []
    return kept


def written_value(host: Snapshot, unit: str, key: str) -> str:
    return next(reversed(unit_files(host, unit).values(section_of(unit), key)), "")


def rules_on_disk(host: Snapshot, unit: str) -> RuleSet:
    allowances = tuple(allowance for _, allowance in written_allowances(host, unit))
    return resolved(host, written_value(host, unit, "DevicePolicy"), allowances)


@derived
def rules_after_reload(host: Snapshot, unit: str) -> RuleSet:
    """What systemd will attach to the unit's cgroup when it next reloads."""
    loaded = loaded_unit(host, unit)
    if loaded is None:
        return EVERYTHING
    if loaded["NeedDaemonReload"] == "yes" and unit in units_with_rules(host):
        return rules_on_disk(host, unit)
    return resolved(host, loaded["DevicePolicy"], tuple(loaded_allowances(loaded)))


def loaded_allowances(unit: LiveUnit) -> Sequence[Allowance]:
    return [Allowance.parse(each) for each in unit.properties.get("DeviceAllow", ()) if each]


def loaded_unit(host: Snapshot, unit: str) -> LiveUnit | None:
    """With its device settings. None where systemd is not running, or has no such unit."""
    if host.live and runs_systemd(host):
        host.probe("cgroups")  # The command is part of this probe, which says why it failed.
    return live_unit(host, unit, "systemctl-show-devices")


@derived
def units_with_rules(host: Snapshot) -> list[str]:
    """The services and slices whose gathered files set device rules."""
    files = gathered_unit_files(host).items()
    return sorted({unit for at, unit in files if _DEVICE_SETTING.search(host.files[at].text or "")})


@derived
def gathered_unit_files(host: Snapshot) -> dict[str, str]:
    """The service or slice of each unit file and drop-in, by path."""
    return {path: unit for path in host.files if (unit := unit_of(path))}


def section_of(unit: str) -> str:
    return unit.rpartition(".")[2].capitalize()


def reads_numbers(host: Snapshot) -> bool:
    """Whether systemd takes /dev/char/M:m for its numbers, with no such link there."""
    version = program_version(host, "systemd", "systemd")
    return version is None or version.major >= _NUMBERS_NEED_NO_NODE
