"""What Slurm's files say about one node."""

import posixpath
from dataclasses import replace
from typing import NamedTuple

from gpuready.collector.topics.slurm import (
    CACHE_FOLDERS,
    MAX_SLURM_FILES,
    SLURM_FOLDERS,
    SPOOL_FOLDERS,
    folders_beside,
    plugin_patterns,
)
from gpuready.errors import Malformed, Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.host.system import daemons, find_program
from gpuready.model.host.units import command_line, environment
from gpuready.parsers.slurm import Line, count_of, parse_config, parse_slurmd_options

UNIT = "slurmd.service"
_NAME_KEYS = ("nodename", "nodehostname")


class Slurmd(NamedTuple):
    """How the host starts it, by its unit and by its running process."""

    program: str | None
    config: str | None
    node_name: str | None
    is_configless: bool
    dynamic_node: Line | None
    """What it tells the controller of itself, where slurm.conf need not name it."""


class SlurmFiles(NamedTuple):
    folder: str
    slurm: list[Line]
    gres: list[Line]
    cgroup: list[Line]
    dynamic_node: Line | None = None

    def value(self, key: str) -> str:
        """Of a setting in slurm.conf. Empty if it is not there."""
        return (setting(self.slurm, key) or [""])[0]

    def node(self, name: str) -> Line | None:
        """The node's line, with what the NodeName=DEFAULT lines before it set."""
        defaults: dict[str, str] = {}
        for line in self.slurm:
            if line.values.get("nodename", "").upper() == "DEFAULT":
                defaults |= line.values
            elif any(name in line.names(key) for key in _NAME_KEYS):
                return replace(line, values=defaults | line.values)
        return self.dynamic_node

    def gres_for(self, name: str) -> list[Line]:
        """The lines for every node, and those for this one, by either of its names."""
        node = self.node(name)
        if node and name in (hosts := node.names("nodehostname")):
            name = dict(zip(hosts, node.names("nodename"), strict=False)).get(name, name)
        return [
            line
            for line in self.gres
            if "nodename" not in line.values or name in line.names("nodename")
        ]


def setting(lines: list[Line], key: str) -> tuple[str, Line] | None:
    return next(((line.values[key], line) for line in reversed(lines) if key in line.values), None)


@derived
def slurmd(host: Snapshot) -> Slurmd:
    in_unit = command_line(host, UNIT) or []
    # The collector reads the environment of no other process.
    may_run = host.live and (
        in_unit or host.seen("/proc/*/environ") or find_program(host, "slurmd")
    )
    running = [each for each in daemons(host, "slurmd") if not each.uid] if may_run else []
    commands = [words for words in (in_unit, *(each.argv for each in running[:1])) if words]
    options = parse_slurmd_options([word for words in commands for word in words[1:]])
    named = (word for words in commands for word in words[:1] if word.endswith("/slurmd"))
    programs = [path for path in named if path in host.files and host.exists(path)]
    variables = [host.text(path) or "" for path in host.seen("/proc/*/environ")]
    given = [each.partition("=")[2] for each in variables if each.startswith("SLURM_CONF=")]
    where = "slurmd's command line"
    dynamic = [*parse_config(options.conf, where), Line({}, where, 1)][0]
    return Slurmd(
        programs[-1] if programs else find_program(host, "slurmd"),
        options.file or next(iter(given), None) or environment(host, UNIT).get("SLURM_CONF"),
        options.node_name,
        bool(options.conf_server),
        dynamic if options.is_dynamic or options.future else None,
    )


@derived
def slurm_files(host: Snapshot) -> SlurmFiles | None:
    """Those that slurmd reads. Raises Malformed for a line that Slurm would refuse."""
    main = _main_file(host)
    if main is None:
        return None
    folder = posixpath.dirname(main)
    paths = (main, f"{folder}/gres.conf", f"{folder}/cgroup.conf")
    slurm, gres, cgroup = (_read(host, path, []) for path in paths)
    return SlurmFiles(folder, slurm, gres, cgroup, slurmd(host).dynamic_node)


def sockets(node: Line) -> int:
    on_boards = count_of(node, "boards") * count_of(node, "socketsperboard")
    return max(on_boards, count_of(node, "sockets"))


def plugin_folder(host: Snapshot, files: SlurmFiles) -> str | None:
    """Of the first plug-in that every build has. None if there is none where it was sought."""
    mapped = [
        folder for path in host.seen("/proc/*/maps") for folder in (host.text(path) or "").split()
    ]
    named = [posixpath.normpath(each) for each in files.value("plugindir").split(":") if each]
    beside = [each for program in _programs(host) for each in plugin_patterns(program)]
    for pattern in named or [*mapped, *beside]:
        if found := host.seen(f"{pattern}/gres_gpu.so") + host.seen(f"{pattern}/gpu_generic.so"):
            return posixpath.dirname(found[0])
    return None


def has_run(host: Snapshot, files: SlurmFiles) -> bool:
    """slurmd leaves this file in its spool folder."""
    folders = (files.value("slurmdspooldir"), *SPOOL_FOLDERS)
    return any(f"{posixpath.normpath(folder)}/cred_state" in host.files for folder in folders)


def _main_file(host: Snapshot) -> str | None:
    daemon = slurmd(host)
    if daemon.config and not daemon.is_configless:
        main = posixpath.normpath(daemon.config)
        if not host.exists(main):
            host.require_live(main)
            raise Malformed(main, "slurmd is given this file, which does not exist")
        return main
    own = [folder for program in _programs(host) for folder in folders_beside(program)]
    folders = CACHE_FOLDERS if daemon.is_configless else (*own, *SLURM_FOLDERS, *CACHE_FOLDERS)
    for name in ("slurm.conf", "gres.conf"):
        for folder in folders:
            path = f"{folder}/{name}"
            if (folder not in own or path in host.files) and host.exists(path):
                return f"{folder}/slurm.conf"
    return None


def _programs(host: Snapshot) -> list[str]:
    """By its name and, if that is a link, by its real path."""
    program = slurmd(host).program
    return [program, host.files[program].real or program] if program else []


@derived
def own_node_name(host: Snapshot) -> str:
    """As slurmd finds it: by the host's short name, then its full one, then as `localhost`."""
    words = (host.text("/proc/sys/kernel/hostname") or host.text("/etc/hostname") or "").split()
    if not words:
        host.require_live("the host's name")
        raise Unknown("the host has no name")
    short, files = words[0].partition(".")[0], slurm_files(host)
    if files is None or files.dynamic_node or files.node(short):
        return short
    named = [name for line in files.slurm for key in _NAME_KEYS for name in line.names(key)]
    # The resolver may know a full name that the kernel does not.
    full = words[:1] if "." in words[0] else [x for x in named if x.startswith(f"{short}.")]
    return next((name for name in (*full, "localhost") if name in named), short)


def _read(host: Snapshot, path: str, seen: list[str]) -> list[Line]:
    seen.append(path)
    lines = []
    for line in parse_config(host.text(path) or "", path):
        if "include" not in line.values:
            lines.append(line)
            continue
        named = posixpath.normpath(posixpath.join(posixpath.dirname(path), line.values["include"]))
        if "%" in named or "*" in named:
            raise Unknown(f"{line.where}: gpuready does not expand {named}")
        if not host.exists(named):
            host.require_live(named)
            raise Malformed(path, f"includes {named}, which does not exist", line.number)
        if len(seen) >= MAX_SLURM_FILES:
            raise Malformed(path, "includes itself, or too many files", line.number)
        lines += _read(host, named, seen)
    return lines
