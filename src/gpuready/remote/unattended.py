"""What pyinfra must do differently when nobody is there to answer, and offers no setting for."""

import contextlib
import functools
import logging
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gevent
import paramiko
import pyinfra.api.inventory
import pyinfra.connectors.util
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey
from pyinfra.api import connectors
from pyinfra.connectors.sshuserclient import client
from pyinfra.connectors.sshuserclient.client import get_ssh_config
from pyinfra.connectors.util import read_buffer


def install() -> None:
    # With no password sudo fails as any command does, and an unknown host key is refused.
    vars(pyinfra.connectors.util)["getpass"] = lambda prompt: ""
    vars(client)["input"] = lambda prompt: "n"
    vars(client)["get_host_keys"] = _known_hosts
    vars(client)["get_ssh_config"] = _without_jump_hosts
    vars(pyinfra.connectors.util)["read_buffer"] = _read_any_bytes
    paramiko.ProxyCommand.close = _end_proxy  # type: ignore[method-assign]
    # Every Inventory searches the installed packages for these, and each host has its own.
    for name in ("get_all_connectors", "get_execution_connectors"):
        vars(pyinfra.api.inventory)[name] = functools.cache(getattr(connectors, name))
    # Failures become findings; these would print them again, with tracebacks.
    for name in ("paramiko", "pyinfra"):
        logging.getLogger(name).addHandler(logging.NullHandler())
    gevent.get_hub().exception_stream = None


def _without_jump_hosts(file: str | None = None) -> Any:
    """pyinfra logs in to a ProxyJump anew for each host, and takes `none` for a name or command."""
    config = get_ssh_config(file)

    def lookup(name: str) -> dict[str, Any]:
        settings = config.lookup(name).items()
        return {key: value for key, value in settings if key != "proxyjump" and value is not None}

    return config and SimpleNamespace(lookup=lookup)


def _end_proxy(self: paramiko.ProxyCommand) -> None:
    """paramiko signals the pid, twice, even when the command has ended and the pid is free."""
    with contextlib.suppress(ProcessLookupError):
        self.process.terminate()


def _read_any_bytes(name: str, stream: Any, *arguments: Any, **options: Any) -> None:
    """pyinfra drops all output from the first byte that is not UTF-8, as in a login banner."""
    if isinstance(stream, paramiko.BufferedFile):
        vars(stream)["_flags"] |= stream.FLAG_BINARY
    read_buffer(name, (line.decode(errors="replace") for line in stream), *arguments, **options)


@functools.cache
def _known_hosts(files: tuple[str, ...]) -> paramiko.HostKeys:
    """paramiko's own loader takes quadratic time, and stops at a line such as `@cert-authority`.

    Every host after that line would then count as new, and a changed key be accepted.
    """
    keys = paramiko.HostKeys()
    for file in filter(Path.exists, map(Path, files)):
        for line in file.read_text("utf-8-sig", "replace").split("\n"):
            if line.strip()[:1] not in "#@":
                with contextlib.suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                    entry = HostKeyEntry.from_line(" ".join(line.split()))
                    vars(keys)["_entries"] += [entry] if entry else []
    return keys
