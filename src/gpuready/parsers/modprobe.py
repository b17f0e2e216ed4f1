"""modprobe.d files as kmod reads them, and modules-load.d files as systemd does."""

import re
from typing import NamedTuple

# With the number of words that each needs after it.
_COMMANDS = {
    "alias": 2,
    "blacklist": 1,
    "install": 2,
    "options": 2,
    "remove": 2,
    "softdep": 2,
    "weakdep": 2,
}


class Directive(NamedTuple):
    command: str
    module: str
    rest: str
    path: str
    line: int

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def is_valid(self) -> bool:
        return bool(self.module) + bool(self.rest) >= _COMMANDS.get(self.command, 3)


def module_name(name: str) -> str:
    return name.replace("-", "_")


def parse_directives(text: str, path: str) -> list[Directive]:
    """Every line that is no comment. To kmod, a carriage return or a BOM is part of a word."""
    directives = []
    number = 1
    for line in re.findall(r"(?s)(?:\\.?|[^\\\n]+)*\n?", text):
        words = re.split(r"[ \t]+", line.replace("\\\n", "").strip(" \t\n"), maxsplit=2)
        command, module, rest = [*words, "", ""][:3]
        if command and command[0] != "#":
            directives.append(Directive(command, module_name(module), rest, path, number))
        number += line.count("\n")
    return directives


def parse_module_list(text: str) -> list[str]:
    lines = (line.strip() for line in text.splitlines())
    return [module_name(line) for line in lines if line and line[0] not in "#;"]


def parse_number(value: str) -> int | None:
    """A module parameter's integer, which may be written as 438, 0666 or 0x1b6."""
    if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}", value):
        return int(value, 16)
    if re.fullmatch(r"0[0-7]{0,22}", value):
        return int(value, 8)
    return int(value) if re.fullmatch(r"[1-9][0-9]{0,19}", value) else None
