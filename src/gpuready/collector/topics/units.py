"""systemd units: their files, their drop-ins, and what the manager has loaded."""

import glob
import os
import re
from typing import List

from ..engine_table import BUNDLED, STARTING_UNITS
from ..gatherer import Gatherer
from ..reduction.commands import GPU_WORDS, environment_file

# In order of precedence.
UNIT_FOLDERS = (
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
)
DISTRIBUTION_UNITS = {engine.name: engine.daemon_units for engine in BUNDLED}
UNITS = (
    *STARTING_UNITS,
    "kubelet.service",
    "slurmd.service",
    "munge.service",
    "nvidia-persistenced.service",
    "nvidia-fabricmanager.service",
    "nvidia-cdi-refresh.service",
    "nvidia-cdi-refresh.path",
    "gpuready-devices.service",
)
PROPERTIES = (
    "Id,Names,LoadState,ActiveState,SubState,Result,UnitFileState,FragmentPath,DropInPaths,"
    "NeedDaemonReload,InvocationID,MainPID,After,ControlGroup,NRestarts"
)
SITE_SERVICES = ("/etc/systemd/system/*.service", "/etc/systemd/system/*.service.d/*.conf")

_PROGRAM = re.compile(r"(?m)^[ \t]*ExecStart[ \t]*=[ \t@+!:]*(/[\w./+-]+)(?!\S)")


def files(gatherer: Gatherer) -> None:
    gatherer.stat("/etc/systemd/system/*.d/*gpuready*.conf", "/etc/systemd/system/gpuready*")
    gatherer.stat("/etc/systemd/system/*.wants/*", "/etc/systemd/system/*.requires/*")
    for unit in _wanted_units(gatherer):
        names = [unit] + ([re.sub(r"@.*\.", "@.", unit)] if "@" in unit else [])
        patterns = [glob.escape(name) for name in names]
        patterns += [glob.escape(name) + "/*.conf" for name in drop_in_folders(unit)]
        for folder in UNIT_FOLDERS:
            gatherer.stat(folder + "/" + patterns[0] + ".d/*")
            for path in gatherer.read(*(folder + "/" + each for each in patterns)):
                for named in re.findall(
                    r"(?m)^[ \t]*EnvironmentFile[ \t]*=[ \t]*-?(/\S+)", gatherer.text(path)
                ):
                    gatherer.read(os.path.normpath(named), reducer=environment_file)


def after_files(gatherer: Gatherer) -> None:
    """Only the services that no topic wanted whole are cut down to their words about GPUs."""
    gatherer.read(*SITE_SERVICES, keep=_gpu_words)
    # Last, since a program may lie on a shared file system that hangs.
    for path in gatherer.files.copy():
        if path.endswith(UNITS) or os.path.dirname(path)[: -len(".d")].endswith(UNITS):
            gatherer.stat(*map(os.path.normpath, _PROGRAM.findall(gatherer.text(path))))


def live(gatherer: Gatherer) -> None:
    if "/run/systemd/system" in gatherer.files:
        units = [unit for unit in _wanted_units(gatherer) if "@." not in unit]
        gatherer.start("systemctl-show", show_command(gatherer, PROPERTIES, units))


def show_command(gatherer: Gatherer, properties: str, units: List[str]) -> List[str]:
    """systemd loads a unit that is asked for by name, but not one that a pattern would match."""
    if not gatherer.may_load_units:
        units = [if_loaded(unit) if _may_load_a_service(gatherer, unit) else unit for unit in units]
    return ["systemctl", "show", "-p", properties, "--", *units]


def if_loaded(unit: str) -> str:
    """A pattern that matches only this name."""
    return "{}[{}]".format(unit[:-1], unit[-1])


def _may_load_a_service(gatherer: Gatherer, unit: str) -> bool:
    """A timer or a path loads its own. An alias is loaded already, and no pattern finds it."""
    entries = (gatherer.files.get(folder + "/" + unit, {}) for folder in UNIT_FOLDERS)
    is_renamed = any(not each.get("real", "/" + unit).endswith("/" + unit) for each in entries)
    return not (unit.endswith(".slice") or is_renamed)


def drop_in_folders(unit: str) -> List[str]:
    """The folders whose drop-ins apply to the unit, most specific first."""
    stem, _, kind = unit.rpartition(".")
    prefix, instance, _ = stem.partition("@")
    parts = prefix.split("-")
    stems = [stem] + ([prefix + "@"] if instance else [])
    stems += ["-".join(parts[:count]) + "-" for count in range(len(parts) - 1, 0, -1)]
    return ["{}.{}.d".format(name, kind) for name in stems] + [kind + ".d"]


def _gpu_words(unit: str) -> str:
    """A command can hold a secret anywhere, so only known words are kept, on their own line."""
    lines: List[str] = []
    for line in re.findall(r"(?:.*\\\r?\n)*.*\n?", unit):
        is_command = line.lstrip().startswith("Exec")
        words = GPU_WORDS.findall(re.sub(r"(?m)^[ \t]*[#;].*", "", line)) if is_command else []
        header = "[Service]" if line.strip() == "[Service]" else ""
        kept = "ExecStart=" + " ".join(words) if words else header
        lines.append(kept + "\n" * line.count("\n"))
    return "".join(lines)


def _wanted_units(gatherer: Gatherer) -> List[str]:
    """Ours are included unasked, so that a snapshot can be judged against a policy later."""
    ours = []
    for path in gatherer.files.copy():
        if path.startswith("/etc/systemd/system/") and "gpuready" in path and ".wants/" not in path:
            ours.append(re.sub(r"\.d$", "", path.split(os.sep)[4]))
    return sorted({*UNITS, *gatherer.request.get("units", ()), *(u for u in ours if "." in u)})
