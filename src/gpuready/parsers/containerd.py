"""containerd's configuration files, put together as each version of containerd does it."""

import posixpath
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gpuready.collector.encoding import has_bom
from gpuready.errors import Malformed
from gpuready.parsers.toml_settings import Setting, parse_toml
from gpuready.text.versions import Version

CRI_SHORT_NAME = "cri"
CRI_URI = "io.containerd.grpc.v1.cri"
CRI_RUNTIME_URI = "io.containerd.cri.v1.runtime"
CRI_IMAGES_URI = "io.containerd.cri.v1.images"
CRI_TABLES = (CRI_SHORT_NAME, CRI_URI, CRI_RUNTIME_URI)
MAX_FILES = 256

_V2, _V2_3 = Version.of("2.0"), Version.of("2.3")
# containerd/containerd#13939 took back a rule that came with 2.3.0.
_TAKES_NEWER_DROP_INS = Version.of("2.3.5")
_LISTS = ("imports", "disabled_plugins", "required_plugins")

Read = Callable[[str], str | None]
Expand = Callable[[str], list[str]]


class ConfigFile(NamedTuple):
    path: str
    data: dict[str, Any]

    @property
    def version(self) -> int:
        """0 when the file names none."""
        return int(self.data.get("version", 0))

    def plugin(self, name: str) -> Setting | None:
        table = self.data.get("plugins", {}).get(name)
        return None if table is None else Setting.of(table, self.path, ("plugins", name))

    def listed(self, key: str) -> list[Setting]:
        return [Setting(item, self.path, (key,)) for item in self.data.get(key, [])]


@dataclass(frozen=True)
class Config:
    binary: Version
    files: list[ConfigFile]
    """In load order."""
    version: int
    """The config version that the files add up to."""
    cri: Setting
    """The CRI's runtime table. Where no file has one, an empty table in the place for it."""
    cri_disabled_by: list[Setting] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    """Why containerd would not start with these files."""


def parse_file(text: str, path: str, binary: Version) -> ConfigFile:
    if has_bom(text) and binary >= _V2:
        raise Malformed(path, "starts with a byte order mark, which containerd 2 refuses", 1)
    data = parse_toml(text, path)
    if type(data.get("version", 0)) is not int or data.get("version", 0) < 0:
        raise Malformed(path, f"version must be a whole number, not {data['version']!r}")
    for key in _LISTS:
        items = data.get(key, [])
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise Malformed(path, f"{key} must be a list of strings")
    if not isinstance(data.get("plugins", {}), dict):
        raise Malformed(path, "plugins must be a table")
    return ConfigFile(path, data)


def load(main: str, binary: Version, read: Read, expand: Expand) -> Config:
    """`read` gives a file's text, or None if it is absent; `expand` the matches of a pattern."""
    files: dict[str, ConfigFile] = {}
    refusals = []
    pending = deque([(main, "")])
    while pending:
        path, importer = pending.popleft()
        if path in files:
            continue
        if len(files) == MAX_FILES:
            raise Malformed(main, f"imports more than {MAX_FILES} files")
        text = read(path)
        if text is not None:
            files[path] = parse_file(text, path, binary)
            pending += [(found, path) for found in _imports(files[path], binary, expand)]
        elif importer:
            refusals.append(f"{importer}: imports names {path}, which does not exist")
    combine = _as_version_1 if binary < _V2 else _as_version_2
    config = combine(main, binary, list(files.values()))
    cri = _respell_options(config.cri, binary)
    return replace(config, cri=cri, refusals=refusals + config.refusals)


def newest_config_version(binary: Version) -> int:
    return 2 if binary < _V2 else 3 if binary < _V2_3 else 4


def _imports(file: ConfigFile, binary: Version, expand: Expand) -> list[str]:
    # These releases match a relative pattern against the daemon's working folder.
    from_root = binary < Version.of("1.6.29") or Version.of("1.7") <= binary < Version.of("1.7.16")
    paths = []
    for name in file.data.get("imports", []):
        folder = "/" if "*" in name and from_root else posixpath.dirname(file.path)
        path = posixpath.normpath(posixpath.join(folder, name))
        paths += expand(path) if "*" in name else [path]
    return paths


def _as_version_1(main: str, binary: Version, files: list[ConfigFile]) -> Config:
    """containerd 1.x: the last file that names a plugin gives the whole of its table."""
    versioned = [file for file in files if file.version]
    version = versioned[-1].version if versioned else 1
    name = CRI_SHORT_NAME if version == 1 else CRI_URI
    tables = [table for file in files if (table := file.plugin(name))]
    refusals = []
    if version > 1:
        named = _listed(files, "disabled_plugins") + _listed(files, "required_plugins")
        named += [
            Setting(plugin, file.path, ("plugins",))
            for file in files
            for plugin in file.data.get("plugins", {})
        ]
        refusals = [
            _short_name(each, version)
            for each in named
            if not re.match(r"io\.containerd\..*\.", each.value)
        ]
    checks_version = Version.of("1.6.32") <= binary < Version.of("1.7") or (
        binary >= Version.of("1.7.17")
    )
    if version > 2 and checks_version:
        refusals = [_too_new(versioned[-1], binary)]
    cri = tables[-1] if tables else Setting({}, main, ("plugins", name))
    disabled = [each for each in _listed(files, "disabled_plugins") if each.value == name]
    return Config(binary, files, version, _with_old_style_default(cri), disabled, refusals)


def _with_old_style_default(cri: Setting) -> Setting:
    """A `default_runtime` table with a type becomes the handler `default`, and is the default."""
    kind = cri.get("containerd", "default_runtime", "runtime_type")
    if not (kind and kind.value):
        return cri
    old = cri.table["containerd"].table["default_runtime"]
    runtimes = Setting({"default": old}, old.path, (*old.key[:-1], "runtimes"))
    added = {"default_runtime_name": replace(old, value="default"), "runtimes": runtimes}
    return cri.merged(replace(cri, value={"containerd": replace(old, value=added)}))


def _respell_options(setting: Setting, binary: Version) -> Setting:
    """Gives options their usual names. containerd 2 takes any letter case, and 1.x a few."""
    if not setting.table:
        return setting
    table = {name: _respell_options(each, binary) for name, each in setting.table.items()}
    for usual in ("BinaryName", "SystemdCgroup") if setting.key[-1] == "options" else ():
        if binary < _V2:
            spellings = [usual, usual.lower(), usual.upper(), usual[0].lower() + usual[1:]]
        else:
            spellings = sorted((n for n in table if n.lower() == usual.lower()), reverse=True)
        found = [table.pop(name) for name in spellings if name in table]
        table |= {usual: found[0]} if found else {}
    return replace(setting, value=table)


def _as_version_2(main: str, binary: Version, files: list[ConfigFile]) -> Config:
    """containerd 2.x merges tables deeply. From 2.3 each file is migrated before the merge."""
    version = newest = newest_config_version(binary)
    old: Setting | None = None
    new: Setting | None = None
    disabled, refusals = [], []
    for file in files:
        is_first_format = file.version < 2
        its_old = (is_first_format and file.plugin(CRI_SHORT_NAME)) or file.plugin(CRI_URI)
        its_new = file.plugin(CRI_RUNTIME_URI)
        if binary >= _V2_3 and file.version < newest:
            its_new = _migrated(its_old, its_new)
        elif not is_first_format:
            version = file.version
        old, new = _merged(old, its_old), _merged(new, its_new)
        for each in file.listed("disabled_plugins") + file.listed("required_plugins"):
            if "." not in each.value and not is_first_format:
                refusals.append(_short_name(each, file.version))
        names = {CRI_URI, CRI_RUNTIME_URI, CRI_IMAGES_URI}
        names |= {CRI_SHORT_NAME} if is_first_format else set()
        disabled += [each for each in file.listed("disabled_plugins") if each.value in names]

    versioned = [file for file in files if file.version]
    if version > newest:
        refusals.append(_too_new(next(f for f in reversed(files) if f.version > 1), binary))
    elif binary >= _V2_3:
        refusals += [
            f"{file.path}: version {file.version} is higher than version "
            f"{versioned[0].version} of {versioned[0].path}"
            for file in versioned
            if file.version > versioned[0].version and binary < _TAKES_NEWER_DROP_INS
        ]
        version = (files[0].version or 1) if files else newest
    elif version == 2:
        new = _migrated(old, new)
    name = CRI_URI if version == 2 else CRI_RUNTIME_URI
    cri = new or Setting({}, main, ("plugins", name))
    return Config(binary, files, version, cri, disabled, refusals)


def _migrated(old: Setting | None, new: Setting | None) -> Setting | None:
    """The old table fills in what the new one lacks, but its runtimes are taken whole or not."""
    if not (old and new):
        return old or new
    table = old.table | new.table
    if "containerd" in old.table and "containerd" in new.table:
        both = old.table["containerd"].table | new.table["containerd"].table
        table["containerd"] = replace(new.table["containerd"], value=both)
    return replace(new, value=table)


def _merged(earlier: Setting | None, later: Setting | None) -> Setting | None:
    return earlier.merged(later) if earlier and later else earlier or later


def _listed(files: list[ConfigFile], key: str) -> list[Setting]:
    return [each for file in files for each in file.listed(key)]


def _short_name(plugin: Setting, version: int) -> str:
    return (
        f"{plugin.where} has the short name {plugin.value!r}, but config version {version} "
        f"needs a full one such as {CRI_URI!r}"
    )


def _too_new(file: ConfigFile, binary: Version) -> str:
    return (
        f"{file.path}: version is {file.version}, but containerd {binary} reads at most "
        f"version {newest_config_version(binary)}"
    )
