"""Why a connection failed, in the operator's terms."""

import re
import shlex
import socket
from collections.abc import Mapping
from typing import Any

import paramiko
from paramiko.ssh_exception import NoValidConnectionsError
from pyinfra.api.exceptions import ConnectError

from gpuready.errors import Unknown


class Unreachable(Unknown, ConnectError):
    """It is a ConnectError too, so that pyinfra knows it when it reconnects."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(reason)
        self.fix = fix


def fix_for(error: Unknown) -> str:
    """For a host that gave no snapshot, whether or not it let us in."""
    if isinstance(error, Unreachable):
        return error.fix
    if re.search(r"sudo.*incorrect (password|authentication) attempt", str(error)):
        return "Give the password that sudo wants from this user."
    if "sudo" in str(error):
        return "Allow sudo without a password, or use --ask-sudo-password or --no-sudo."
    if "no python3" in str(error):
        return "Install it: apt-get install python3, or dnf install python3."
    return ""


def explain(
    error: Exception, address: tuple[str, int], data: Mapping[str, Any], timeout: int
) -> Unreachable:
    name, port = address
    cause = error.__context__ if isinstance(error, ConnectError) and error.__context__ else error
    where = f"{name} port {port}"
    entry = shlex.quote(name if port == 22 else f"[{name}]:{port}")
    known_hosts = data.get("ssh_known_hosts_file")
    file = shlex.quote(known_hosts) if known_hosts else "~/.ssh/known_hosts"
    user = data.get("ssh_user")

    if isinstance(cause, paramiko.BadHostKeyException):
        return Unreachable(
            f"the host key of {where} has changed: it is now {cause.key.fingerprint}",
            "Unless the host was reinstalled, someone may be intercepting the connection."
            f" If it was:\nssh-keygen -f {file} -R {entry}",
        )
    if unknown := re.search(r"No host key for \[?([^\s\]]+)(?:\]:(\d+))?", str(cause)):
        return Unreachable(
            f"the host key of {unknown[1]} is not in known_hosts",
            "Fetch it, and compare its fingerprint with the host's own:\n"
            f"ssh-keyscan -p {unknown[2] or 22} {shlex.quote(unknown[1])} >> {file}",
        )
    if isinstance(cause, paramiko.AuthenticationException) or re.search(
        r"No authentication methods|not a valid \w+ private key|encountered \w+ key", str(cause)
    ):
        refused = f"{where} refused the login" + (f" of {user}" if user else "")
        if key := data.get("ssh_key"):
            return Unreachable(
                f"{refused} with {key}",
                "Check --user and --key: the key's public half must be in that user's"
                " authorized_keys.",
            )
        return Unreachable(
            refused,
            "Name the account and its key with --user and --key, or load the key with ssh-add.",
        )
    if isinstance(cause, socket.gaierror):
        return Unreachable(
            f"the name {name} does not resolve", "Correct it, or give the host an address."
        )
    up = "Check that the host is up, and that sshd listens on that port."
    if isinstance(cause, NoValidConnectionsError):
        refusal = next(iter(cause.errors.values()))
        return Unreachable(f"could not connect to {where}: {refusal.strerror}", up)  # type: ignore[attr-defined]
    if isinstance(cause, TimeoutError):
        return Unreachable(f"no answer from {where} within {timeout} s", up)
    if re.search(r"protocol banner|No existing session", str(cause)):
        return Unreachable(f"{where} is open, but gave no SSH greeting within {timeout} s", up)
    return Unreachable(f"could not connect to {where}: {cause or type(cause).__name__}", up)
