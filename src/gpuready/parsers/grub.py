"""grub.cfg, grubenv, Boot Loader Specification entries, and the settings in /etc/default/grub."""

import fnmatch
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuready.collector.encoding import has_bom
from gpuready.errors import Malformed
from gpuready.parsers.shell import UNKNOWN, Statement, comparison_holds, expand, parse_script
from gpuready.text.versions import natural_order

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL | re.ASCII)
_LOADS_LINUX = ("linux", "linux16", "linuxefi")
_BUILT_IN = {"feature_menuentry_id": "y", "menuentry_id_option": "--id"}


class MenuItem(NamedTuple):
    title: str
    id: str
    source: str
    body: Sequence[Statement] = ()
    is_submenu: bool = False


class Choice(NamedTuple):
    """The entry that GRUB would boot. Its image is None if it loads no Linux kernel."""

    title: str
    source: str
    image: str | None
    command_line: str
    dangling_default: str | None
    """A default that names no entry, so that GRUB falls back on the first."""


@dataclass
class Defaults:
    values: dict[str, str] = field(default_factory=dict)
    assignments: list[tuple[str, str, str]] = field(default_factory=list)
    """Each assignment in order: the name, the value that it then had, and file:line."""


def parse_environment(grubenv: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w+)=(.*)", grubenv))


def parse_loader_fields(text: str) -> dict[str, str]:
    """A BLS entry or loader.conf. Only `options` adds up when it is repeated."""
    fields: dict[str, str] = {}
    options = []
    for line in text.splitlines():
        key, value = [*line.split(None, 1), "", ""][:2]
        if key == "options":
            options.append(value.strip())
        elif key and key[0] != "#":
            fields[key] = value.strip()
    return fields | {"options": " ".join(options)}


def loader_item(path: str, text: str) -> MenuItem:
    """The menu entry that GRUB's blscfg command makes of a BLS entry."""
    fields = parse_loader_fields(text)
    name = path.rpartition("/")[2].removesuffix(".conf")
    linux = Statement(["linux", fields.get("linux", ""), *fields["options"].split()], 1)
    return MenuItem(fields.get("title", name), name, path, [linux])


def loader_default(entries: Mapping[str, Mapping[str, str]], patterns: Sequence[str]) -> str | None:
    """Of entries by path, the first in systemd-boot's order that the earliest pattern names."""

    def name(path: str) -> str:
        return re.sub(r"(\+\d+(-\d+)?)?\.conf$", "", path.rpartition("/")[2]).lower()

    def newest(path: str) -> tuple[object, ...]:
        version = entries[path].get("version", "") if "sort-key" in entries[path] else ""
        return natural_order(version), natural_order(name(path))

    def group(path: str) -> tuple[object, ...]:
        is_spent = bool(re.search(r"\+0+(-\d+)?\.conf$", path))
        key = entries[path].get("sort-key")
        return is_spent, key is None, key or "", entries[path].get("machine-id", "") if key else ""

    ordered = sorted(sorted(entries, key=newest, reverse=True), key=group)
    globs = (pattern.lower().removesuffix(".conf") for pattern in patterns)
    return next(
        (path for each in globs for path in ordered if fnmatch.fnmatch(name(path), each)), None
    )


def default_choice(
    config: str, path: str, environment: Mapping[str, str], loader_items: Sequence[MenuItem] = ()
) -> Choice | None:
    """Follows grub.cfg as GRUB would if nobody touched the keyboard. None if it has no menu."""
    variables = dict(_BUILT_IN)

    def menu(script: Sequence[Statement]) -> list[MenuItem]:
        items: list[MenuItem] = []
        loads: list[Statement] = []
        for words, statement in _run(script, variables, environment):
            if words[0] in _LOADS_LINUX:
                loads = [statement]
            elif words[0] == "boot" and loads:
                # It boots there and then, and no menu is ever shown.
                variables["default"] = "0"
                return [MenuItem("", "", f"{path}:{loads[0].line}", loads)]
            elif words[0] == "blscfg":
                items += loader_items
            elif words[0] in ("menuentry", "submenu") and len(words) > 2:
                name = re.search(r"\n--id[\n=](.*)", "\n".join(words))
                source, is_submenu = f"{path}:{statement.line}", words[0] == "submenu"
                items.append(
                    MenuItem(words[1], name[1] if name else "", source, statement.body, is_submenu)
                )
        return items

    items = menu(parse_script(config.replace("\r\n", "\n"), path))
    default, dangling = variables.get("default") or "0", None
    steps = iter(default.split(">"))
    while items:
        step = next(steps, "0")
        item = next(
            (each for index, each in enumerate(items) if step in (str(index), each.id, each.title)),
            None,
        )
        if item is None:
            item, steps, dangling = items[0], iter(()), default
        if item.is_submenu:
            items = menu(item.body)
            continue
        commands = (words for words, _ in _run(item.body, variables, environment))
        loads = [words[1:] for words in commands if words[0] in _LOADS_LINUX]
        image, *arguments = loads[-1] if loads and loads[-1] else [""]
        return Choice(item.title, item.source, image or None, " ".join(arguments), dangling)
    return None


def parse_defaults(files: Sequence[tuple[str, str]]) -> Defaults:
    """What grub-mkconfig has after sourcing each (path, text). Malformed where it would stop."""
    defaults = Defaults()
    for path, text in files:
        if has_bom(text):
            raise Malformed(path, "starts with a byte order mark, which the shell tries to run", 1)
        _source(parse_script(text, path), path, defaults)
    return defaults


def _run(
    script: Sequence[Statement], variables: dict[str, str], environment: Mapping[str, str]
) -> Iterator[tuple[list[str], Statement]]:
    """Applies assignments and conditions, and yields the other commands, expanded."""
    pending = list(reversed(script))
    while pending:
        statement = pending.pop()
        words = [expand(word, variables) for word in statement.words]
        if words[0] == "if":
            # Of the files that generated configurations test for, only grubenv matters.
            holds = comparison_holds(words[1:]) or any(w.endswith("/grubenv") for w in words)
            pending += reversed(statement.body if holds else statement.otherwise)
        elif words[0] == "load_env":
            variables.update(environment)
        elif assignment := _ASSIGNMENT.fullmatch(words[-1] if words[0] == "set" else words[0]):
            variables[assignment[1]] = assignment[2]
        else:
            yield words, statement


def _source(script: Sequence[Statement], path: str, defaults: Defaults) -> None:
    pending = list(reversed(script))
    while pending:
        statement = pending.pop()
        words = statement.words
        if any("\r" in word for word in words):
            raise Malformed(path, "has Windows (CRLF) line endings", statement.line)
        holds = None
        if words[0] == "if" and all(each.after == ";" for each in [statement, *statement.body[:1]]):
            holds = comparison_holds([expand(word, defaults.values) for word in words[1:]])
        if holds is not None:
            pending += reversed(statement.body if holds else statement.otherwise)
        elif statement.body or statement.otherwise:
            # These may or may not run, as after `&&`.
            inner = statement.body + statement.otherwise
            pending += (replace(each, after="&&") for each in reversed(inner))
        else:
            _assign(statement, path, defaults)


def _assign(statement: Statement, path: str, defaults: Defaults) -> None:
    first, *rest = statement.words
    if first == "unset":
        changes = dict.fromkeys(rest, "")
    elif first in (".", "eval") and not any(word.endswith("-release") for word in rest):
        changes = dict.fromkeys(("GRUB_CMDLINE_LINUX", "GRUB_CMDLINE_LINUX_DEFAULT"), UNKNOWN)
    elif first == "export":
        matches = filter(None, map(_ASSIGNMENT.fullmatch, rest))
        changes = {match[1]: expand(match[2], defaults.values) for match in matches}
    elif _ASSIGNMENT.fullmatch(first):
        changes = {}
        for word in statement.words:
            if match := _ASSIGNMENT.fullmatch(word):
                changes[match[1]] = expand(match[2], defaults.values)
            elif first.startswith("GRUB_"):
                problem = f"the shell runs {word!r} as a command; put the value in straight quotes"
                raise Malformed(path, problem, statement.line)
    elif first.startswith("GRUB_"):
        problem = f'the shell runs {first!r} as a command; write NAME="value", with no spaces'
        raise Malformed(path, problem, statement.line)
    else:
        return
    for name, value in changes.items():
        defaults.values[name] = value if statement.after == ";" else UNKNOWN
        defaults.assignments.append((name, defaults.values[name], f"{path}:{statement.line}"))
