"""containerd: what its files add up to, and what the running daemon serves."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gpuready.collector.encoding import has_bom, without_bom
from gpuready.collector.engine_table import ENGINES, Engine
from gpuready.collector.topics.cri import CONTAINERD_CONFIG, TALOS_CONFIG
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.engines import programs, toolkit
from gpuready.model.engines.engine import EngineModel
from gpuready.model.engines.handlers import Handler, Handlers, LiveCri
from gpuready.model.engines.programs import RUNC_SHIM as RUNC_SHIM
from gpuready.model.engines.programs import Caller, Need
from gpuready.model.host.system import find_program
from gpuready.model.host.units import command_line
from gpuready.model.os_release import os_release
from gpuready.model.software.packages import installed_packages
from gpuready.model.software.program_versions import program_version
from gpuready.parsers.containerd import CRI_SHORT_NAME, CRI_TABLES, CRI_URI, Config, load
from gpuready.parsers.flags import last_value
from gpuready.parsers.toml_settings import Setting
from gpuready.text.versions import Version

[UNIT] = ENGINES["containerd"].daemon_units
PACKAGES = ENGINES["containerd"].packages
_HANDLER_KEYS = (("runtimes",), ("default_runtime_name",))


def model(engine: Engine) -> EngineModel:
    return EngineModel(
        is_installed=is_installed,
        version=containerd_version,
        compared_settings=_compared_settings,
        handlers=lambda host: handlers(effective_config(host)) if is_present(host) else None,
        live_cri=live_cri,
        needs=_needs,
        pivots_root=lambda host: pivots_root(effective_config(host)),
        data_folders=data_folders,
        uses_cdi=_uses_cdi,
        labels_containers=_labels_containers,
    )


@derived
def is_installed(host: Snapshot) -> bool:
    program = find_program(host, "containerd") or programs.unit_program(host, UNIT, "containerd")
    return bool(program) or any(name in installed_packages(host) for name in PACKAGES)


def caller(host: Snapshot) -> Caller:
    return programs.unit_caller(host, UNIT, "containerd")


def data_folders(host: Snapshot) -> list[str]:
    settings = dict(zip(("root", "state"), ENGINES["containerd"].data_folders, strict=True))
    for file in effective_config(host).files:
        settings |= {key: file.data[key] for key in settings if file.data.get(key)}
    return [posixpath.normpath(str(folder)) for folder in settings.values()]


def containerd_version(host: Snapshot) -> Version | None:
    return program_version(host, "containerd", *PACKAGES)


def config_flag(host: Snapshot) -> str | None:
    return last_value(command_line(host, UNIT) or (), "config", "c")


def config_path(host: Snapshot) -> str:
    if host.seen(TALOS_CONFIG) and os_release(host).id == "talos":
        return TALOS_CONFIG
    return posixpath.normpath(posixpath.join("/", config_flag(host) or CONTAINERD_CONFIG))


@derived
def effective_config(host: Snapshot) -> Config:
    """Raises Malformed if one of the files does not parse."""
    return load_config(host, config_path(host), containerd_version(host))


def is_present(host: Snapshot) -> bool:
    """Installed or, in a file tree, configured. On a live host, files alone are leftovers."""
    if is_installed(host):
        return True
    return not host.live and bool(
        host.exists(config_path(host)) or host.glob("/etc/containerd/*/*.toml")
    )


def config_files(host: Snapshot) -> list[str]:
    """In load order. The main file comes first, whether or not it exists."""
    return [file.path for file in effective_config(host).files] or [config_path(host)]


def load_config(
    host: Snapshot, main: str, binary: Version | None, texts: Mapping[str, str | None] = {}
) -> Config:
    """What a containerd of this version makes of the host's files, or of `texts` in their place."""

    def read(path: str) -> str | None:
        return texts[path] if path in texts else host.text(path)

    return load(main, binary or _version_that_suits(read(main) or ""), read, host.glob)


def handlers(config: Config, *, built_in: bool = True) -> Handlers:
    """The handlers on disk. containerd 1.x drops its own runc as soon as a file lists any."""
    listed = config.cri.get("containerd", "runtimes")
    found = {
        name: _handler(name, table.plain, table.where)
        for name, table in (listed.table if listed else {}).items()
    }
    only_old_style = listed and all(each.key[-2] != "runtimes" for each in listed.table.values())
    if built_in and (config.binary.major > 1 or not listed or (found and only_old_style)):
        runc = listed and listed.get("runc")
        where = runc.where if runc else "containerd's built-in runc handler"
        table = _table(runc.plain if runc else None)
        found["runc"] = _handler("runc", {"runtime_type": RUNC_SHIM} | table, where)
    default = config.cri.get("containerd", "default_runtime_name")
    return Handlers(str(default.plain) if default else "runc", found)


def handler_setting(config: Config, name: str, *key: str) -> Setting | None:
    return config.cri.get("containerd", "runtimes", name, *key)


def cri_refusals(config: Config) -> list[str]:
    """Why the CRI plugin would not load, or not reliably. containerd starts all the same."""
    found = handlers(config)
    refusals = []
    if found.default is None:
        named = config.cri.get("containerd", "default_runtime_name")
        where = named.where if named else config.cri.nearest("containerd", "runtimes")[0].where
        why = "" if named else " (containerd 1.x drops its own runc once a file lists a handler)"
        refusals.append(f"{where}: the default handler {found.default_name!r} is not defined{why}")
    if config.binary.major > 1:
        return refusals + [
            f"{file.path} has both plugins.cri and plugins.{CRI_URI!r}, and containerd 2 takes"
            " one of them at random"
            for file in config.files
            if file.version < 2 and file.plugin(CRI_SHORT_NAME) and file.plugin(CRI_URI)
        ]
    for name in ("systemd_cgroup", "no_pivot"):
        old = config.cri.get(name)
        if old and old.value is True and found.default and found.default.cgroup_driver:
            refusals.append(f"{old.where} is true, which {found.default.type} does not support")
    folder, mirrors = (config.cri.get("registry", name) for name in ("config_path", "mirrors"))
    if folder and folder.value and mirrors and mirrors.table:
        refusals.append(f"{mirrors.where} cannot be set together with config_path")
    return refusals


def ignored_settings(config: Config) -> list[tuple[tuple[str, ...], Setting]]:
    """What the files say about the CRI to no effect, by key within the CRI's table."""
    in_effect = {(each.path, each.key) for _, each in config.cri.leaves()}
    ignored = []
    for table in (file.plugin(name) for file in config.files for name in CRI_TABLES):
        for key, each in table.leaves() if table else ():
            # containerd 2 shares the old table's other settings out among several plugins.
            is_judged = config.binary.major == 1 or key[1:2] in _HANDLER_KEYS
            is_lost = (each.path, each.key) not in in_effect and not config.cri.get(*key)
            if is_judged and is_lost and each.value and not _is_respelt(config, key):
                ignored.append((key, each))
    return ignored


def live_cri(host: Snapshot, probe: str = "containerd-cri") -> LiveCri | None:
    """None where nothing listens on the socket."""
    status = host.probe(probe)
    if status is None:
        return None
    config = status.get("config", {}).get("containerd", {})
    found = {
        name: _handler(
            name, {"runtime_type": table.get("runtimeType")} | table, "the running containerd"
        )
        for name, table in (config.get("runtimes") or {}).items()
    }
    return LiveCri(
        status["served"],
        bool(status.get("conditions", {}).get("RuntimeReady")),
        Handlers(config.get("defaultRuntimeName", ""), found),
    )


def pivots_root(config: Config | None) -> bool:
    settings = config.cri.leaves() if config else ()
    return not any(key[-1].lower() == "nopivotroot" and each.value for key, each in settings)


def has_cdi_on(config: Config) -> bool:
    enabled = config.cri.get("enable_cdi")
    return bool(enabled.plain) if enabled else config.binary.major > 1


def _needs(host: Snapshot) -> Iterator[Need]:
    config = effective_config(host)
    found, own = handlers(config), caller(host)
    in_use = dict.fromkeys(filter(None, (found.default, *found.for_gpus)))
    for handler in () if config.cri_disabled_by else in_use:
        # A type that names no shim of today's kind is a fault in the handler itself.
        if "." not in handler.type or handler.type.endswith((".v1.linux", ".runc.v1")):
            continue
        shim = handler_setting(config, handler.name, "runtime_path")
        is_default = handler is found.default
        needs = programs.shim_needs(
            host, own, handler.type, handler.binary, is_only_for_gpus=not is_default
        )
        by_type, *runtime = needs
        yield replace(by_type, programs=(str(shim.value),)) if shim and shim.value else by_type
        yield from runtime
        if is_default and handler.is_nvidia:
            yield from toolkit.low_level_runtime(host, own)


def _uses_cdi(host: Snapshot) -> bool:
    try:
        is_known = is_installed(host) and containerd_version(host) is not None
        return is_known and has_cdi_on(effective_config(host))
    except Malformed:
        return False


def _labels_containers(host: Snapshot) -> bool:
    status = host.probe("containerd-cri") if host.live and is_installed(host) else None
    return bool(status and status.get("config", {}).get("enableSelinux"))


def _compared_settings(host: Snapshot) -> dict[str, Any]:
    if not is_present(host):
        return {}
    config = effective_config(host)
    return {"cri": not config.cri_disabled_by} | handlers(config).compared_settings


def _handler(name: str, table: Any, where: str) -> Handler:
    kind = str(_table(table).get("runtime_type") or "")
    options = _table(_table(table).get("options"))
    # Files have been respelt by now, but the running daemon repeats what it was given.
    options = {key.lower(): value for key, value in sorted(options.items())}
    binary = options.get("runtime" if kind.endswith(".v1.linux") else "binaryname")
    driver = "systemd" if options.get("systemdcgroup") is True else "cgroupfs"
    uses_runc_shim = kind.startswith("io.containerd.runc.")
    return Handler(name, kind, str(binary or ""), driver if uses_runc_shim else None, where)


def _is_respelt(config: Config, key: tuple[str, ...]) -> bool:
    options = config.cri.get(*key[:-1]) if key[-2:-1] == ("options",) else None
    return bool(options and any(name.lower() == key[-1].lower() for name in options.table))


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _version_that_suits(main_text: str) -> Version:
    """For a tree that does not say which containerd it has: the one most at ease with the file."""
    written = re.search(r"(?m)^[ \t]*version\s*=\s*(\d{1,9})", without_bom(main_text))
    version = int(written[1]) if written else 1
    if version < 2 or (version == 2 and has_bom(main_text)):
        return Version.of("1.7.27")
    return Version.of("2.2" if version < 4 else "2.3.5")
