"""What modprobe and systemd-modules-load will do, from their files and the kernel's arguments."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuready.collector.encoding import has_bom, without_bom
from gpuready.collector.topics.driver import MODPROBE_FOLDERS
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.host.system import drop_ins_in_effect
from gpuready.parsers.modprobe import Directive, module_name, parse_directives, parse_module_list
from gpuready.parsers.proc import argument_values, parse_command_line

COMMAND_LINE = "the kernel's command line"
_ABOUT_GPUS = re.compile(r"nvidia|nouveau|NVreg")
_LEFT_OUT_ON_PURPOSE = re.compile(r"\.(conf|conf\W.*|bak|old|orig|off|disabled)$|/\.")
_DOES_NOTHING = re.compile(r"(/usr)?(/bin/)?(true|false)")


class Option(NamedTuple):
    value: str
    where: str


@derived
def directives(host: Snapshot) -> list[Directive]:
    """Every line of every file in effect, in order, with those that kmod rejects."""
    return [
        directive
        for path in _effective_files(host, "modprobe.d")
        for directive in parse_directives(host.text(path) or "", path)
    ]


def about(host: Snapshot, command: str, *modules: str) -> list[Directive]:
    return [
        each
        for module in map(module_name, modules)
        for each in directives(host)
        if (each.command, each.module) == (command, module) and each.is_valid
    ]


def blacklist(host: Snapshot, arguments: Sequence[str] = ()) -> dict[str, str]:
    """The modules that no device will cause to be loaded, each with where that is said."""
    listed = {
        module_name(module): COMMAND_LINE
        for name in ("modprobe.blacklist", "module_blacklist")
        for value in argument_values(arguments, name)
        for module in value.split(",")
    }
    return listed | {each.module: each.where for each in directives(host) if keeps_out(each)}


def keeps_out(directive: Directive) -> bool:
    return directive.is_valid and (directive.command == "blacklist" or disables(directive))


def disables(directive: Directive) -> bool:
    """Whether even `modprobe NAME` will not load the module."""
    if directive.command == "install":
        return bool(_DOES_NOTHING.fullmatch(directive.rest))
    return (directive.command, directive.rest) == ("alias", "off")


@derived
def real_name(host: Snapshot, module: str) -> str:
    """The module that `modprobe NAME` loads. Debian's driver redirects nvidia to nvidia-current."""
    for alias in about(host, "alias", module)[:1]:
        return module_name(alias.rest.split()[0] if alias.rest.split() else module)
    for install in about(host, "install", module)[:1]:
        if match := re.search(r"modprobe (?:-i|--ignore-install) ([\w-]+)", install.rest):
            return module_name(match[1])
    return module_name(module)


def options(host: Snapshot, module: str, arguments: Sequence[str] = ()) -> dict[str, Option]:
    """The parameters that the module is loaded with. Of two values, the later wins."""
    names = dict.fromkeys((real_name(host, module), module_name(module)))
    words = [
        (word, each.where)
        for each in about(host, "options", *names)
        for word in parse_command_line(each.rest)
    ]
    for argument in arguments:
        prefix, dot, word = argument.partition(".")
        if dot and module_name(prefix) in names:
            words.append((word, COMMAND_LINE))
    return {word.partition("=")[0]: Option(word.partition("=")[2], where) for word, where in words}


def loaded_at_boot(host: Snapshot, arguments: Sequence[str] = ()) -> dict[str, str]:
    """The modules that systemd-modules-load is asked for, each with where."""
    listed = {
        module_name(module): COMMAND_LINE
        for value in argument_values(arguments, "modules_load")
        for module in value.split(",")
    }
    # Debian and Ubuntu link /etc/modules into modules-load.d.
    for path in _effective_files(host, "modules-load.d"):
        listed |= dict.fromkeys(parse_module_list(host.text(path) or ""), path)
    return listed


def ignored_lines(host: Snapshot) -> list[str]:
    """What is written about nvidia or nouveau and has no effect, each with the reason."""
    problems = []
    for each in directives(host):
        line = f"{each.command} {each.module} {each.rest}".strip(" ")
        if not _ABOUT_GPUS.search(line):
            continue
        if has_bom(line):
            reason = "a byte order mark hides" if line[1:2] != "#" else None
        elif "\r" in line:
            reason = "a Windows (CRLF) line ending spoils"
        else:
            reason = None if each.is_valid else "modprobe does not understand"
        if reason:
            problems.append(f"{each.where}: {reason} {without_bom(line.strip())[:80]!r}")
    for path in host.glob("/etc/modprobe.d/*"):
        if not _LEFT_OUT_ON_PURPOSE.search(path) and host.files[path].kind == "file":
            unread = parse_directives(host.text(path) or "", path)
            problems += [
                f"{path}: not named *.conf, so `{each.command} {each.module}` is not read"
                for each in unread[:1]
            ]
    return problems


@derived
def _effective_files(host: Snapshot, kind: str) -> list[str]:
    paths = (path for folder in MODPROBE_FOLDERS for path in host.glob(f"{folder}/{kind}/*.conf"))
    return drop_ins_in_effect(path for path in paths if host.files[path].kind != "dir")
