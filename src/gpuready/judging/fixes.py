"""Makes a fix, which a check writes for root, one that the login user can safely paste."""

import functools
import itertools
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace

from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import Finding, Outcome

# These raise their own privileges, use the login's credentials, or only steer the shell.
_AS_ONESELF = re.compile(
    r"(sudo|sudoedit|gpuready|kubectl|helm|cd|systemctl --user|! echo)(?![\w-])"
)
_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\."""
_COMMENT = re.compile(rf"{_QUOTED}|(?P<comment>(?:^|[ \t]+)#[^\n]*)", re.DOTALL)
_SEPARATOR = re.compile(r"(\s*(?:&&|\|\||;|\|)\s*)")
# At the end of a pipe, sh runs the kubectl commands that gpuready has printed.
_FILTERS = re.compile(r"grep |sha256sum|sh$")
# What the login's own shell would do before sudo runs: open a file, match names, or steer.
_NEEDS_ROOT_SHELL = re.compile(r"[<>`*{]|(?<!\$)\(|\$\((?!uname )|^\s*(for|if|while|\w+=\S*) ")
_SURVIVE_RELOAD = "containers.survive-reload"
_RELOADS = re.compile(
    r"^[^#\n]*\b(systemctl (daemon-re|enable|disable|mask|unmask|edit)|(apt-get|dnf) \w*install)",
    re.MULTILINE,
)


def login_is_root(host: Snapshot) -> bool:
    """Root may have no sudo. A snapshot that does not say is taken at its user id."""
    through_sudo = host.probes.get("through-sudo")
    return host.uid == 0 and not (through_sudo and through_sudo.data)


def warning_of_reloads(findings: dict[str, Finding]) -> dict[str, Finding]:
    """Where a reload of systemd would take GPUs from containers, a fix that reloads says so."""
    exposure = findings.get(_SURVIVE_RELOAD)
    if exposure is None or exposure.outcome not in (Outcome.FAIL, Outcome.WARN):
        return findings
    warning = f"# This reloads systemd, which takes GPUs from containers: see {_SURVIVE_RELOAD}.\n"
    return {
        id: replace(each, fix=warning + each.fix) if _RELOADS.search(each.fix) else each
        for id, each in findings.items()
    }


@functools.lru_cache(maxsize=4096)
def with_sudo(fix: str) -> str:
    """Comments stay as they are."""
    return "\n".join(_commands_with_sudo(iter(fix.split("\n"))))


def _commands_with_sudo(lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        # A quotation or a backslash carries the command on to the next line.
        while re.search(r"""['"]|\\$""", _masked(_without_comment(line))):
            if (more := next(lines, None)) is None:
                break
            line += f"\n{more}"
        command = _without_comment(line)
        yield _raised(command) + line.removeprefix(command)


def _raised(command: str) -> str:
    masked = _masked(command)
    if not command.strip() or masked.startswith("sudo "):
        return command
    cuts = [0, *(at for found in _SEPARATOR.finditer(masked) for at in found.span()), len(command)]
    parts = [command[start:end] for start, end in itertools.pairwise(cuts)]
    if all(_AS_ONESELF.match(part) for part in parts[::2]):
        return command
    if _NEEDS_ROOT_SHELL.search(masked):
        is_plain = not re.search(r'["$`\\!]', command) and "'" in command
        return f'sudo sh -c "{command}"' if is_plain else f"sudo sh -c {shlex.quote(command)}"
    for index in range(0, len(parts), 2):
        is_filter = index and parts[index - 1].strip() == "|" and _FILTERS.match(parts[index])
        if parts[index] and not (is_filter or _AS_ONESELF.match(parts[index])):
            parts[index] = f"sudo {parts[index]}"
    return "".join(parts)


def _without_comment(line: str) -> str:
    comments = (found for found in _COMMENT.finditer(line) if found["comment"])
    return next((line[: found.start()] for found in comments), line)


def _masked(command: str) -> str:
    """Of the same length, with nothing left of what is quoted."""
    return re.sub(_QUOTED, lambda quoted: "_" * len(quoted[0]), command, flags=re.DOTALL)
