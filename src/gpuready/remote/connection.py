"""One connected pyinfra host, or the reason why there is none.

Importing this patches the standard library for gevent, so import it before pyinfra.
"""
# mypy: allow-untyped-calls

from gevent import monkey

monkey.patch_all()

# ruff: noqa: E402
import contextlib
import re
import socket
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import gevent
import paramiko
from pyinfra.api.config import Config
from pyinfra.api.exceptions import PyinfraError
from pyinfra.api.host import Host
from pyinfra.api.inventory import Inventory
from pyinfra.api.state import State
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.connectors.ssh_util import load_key_with_certificate
from pyinfra.connectors.sshuserclient.client import get_ssh_config

from gpuready.errors import InputError
from gpuready.inventory.host_data import host_key_mode
from gpuready.inventory.target import Target
from gpuready.remote import unattended
from gpuready.remote.admission import Jump, place_behind, turn_to_log_in
from gpuready.remote.route import configured, route_to
from gpuready.remote.unreachable import Unreachable, explain

CONNECT_TIMEOUT = 10
KEEPALIVE_SECONDS = 30

_private_keys: dict[str, paramiko.PKey] = {}
_jumps: dict[tuple[Any, ...], gevent.Greenlet] = {}

unattended.install()


@contextlib.contextmanager
def connected(target: Target, *, timeout: int = CONNECT_TIMEOUT) -> Iterator[Host]:
    """The host has a State of its own, `host.state`. Raises Unreachable.

    `host.disconnect()` and `host.connect()` work inside, as across a reboot.
    """
    jump = _jump_of(target)
    with place_behind(jump):
        with turn_to_log_in(jump):
            host = _connect(target, timeout)
        try:
            yield host
        finally:
            with gevent.Timeout(timeout, False):
                host.disconnect()
            _close(host)


def validate(targets: Iterable[Target]) -> None:
    """Reads every key and ssh_config, so that a bad one stops the run before any connection."""
    for target in targets:
        data, key = target.data, target.data.get("ssh_key")
        try:
            if key and key not in _private_keys:
                _private_keys[key] = load_key_with_certificate(key, data.get("ssh_key_password"))
            get_ssh_config(data.get("ssh_config_file"))
            if target.name.startswith("@"):
                Inventory(([target.name], {}))
            _jump_of(target)
        except (PyinfraError, paramiko.SSHException, OSError, ValueError) as error:
            encrypted = ", or add it to ssh-agent and name no key" * ("encrypted" in str(error))
            raise InputError(f"{target.name}: {error}{encrypted}") from None


class _Ssh(SSHConnector):
    """Shares one login to a jump host, and limits every wait."""

    def make_paramiko_kwargs(self) -> dict[str, Any]:
        kwargs = super().make_paramiko_kwargs()
        timeout = self.state.config.CONNECT_TIMEOUT
        data = self.host.data.dict()
        settings = configured(self._target())
        # pyinfra's default would override a stricter ssh_config.
        mode = data.get("ssh_strict_host_key_checking") or settings.get("stricthostkeychecking")
        kwargs["_pyinfra_ssh_strict_host_key_checking"] = host_key_mode(mode or "accept-new")
        if not data.get("ssh_known_hosts_file") and "userknownhostsfile" not in settings:
            with contextlib.suppress(OSError):
                Path("~/.ssh").expanduser().mkdir(mode=0o700, exist_ok=True)
        if route := route_to(self._target()):
            kwargs["sock"] = _tunnel(route[-1], self.address(), timeout)
        return kwargs | {"banner_timeout": timeout, "auth_timeout": 3 * timeout}

    def connect(self) -> None:
        _close(self.host)
        super().connect()
        transport = _transport(self.host)
        assert transport
        transport.set_keepalive(KEEPALIVE_SECONDS)
        if isinstance(transport.sock, socket.socket):
            transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def address(self) -> tuple[str, int]:
        settings = configured(self._target())
        name = settings.get("hostname") or self.data["ssh_hostname"] or self.host.name
        return name, int(self.data["ssh_port"] or settings.get("port", 22))

    def _target(self) -> Target:
        return Target(self.host.name, data=self.host.data.dict())


def _jump_of(target: Target) -> Jump | None:
    if target.data.get("gpuready_local") or re.match("@(?!ssh/)", target.name):
        return None
    if route := route_to(target):
        return Jump(route[0].name, is_shared=True)
    # Each host's command differs, and which jump host it uses cannot be told.
    return Jump("ProxyCommand", is_shared=False) if configured(target).get("proxycommand") else None


def _connect(target: Target, timeout: int) -> Host:
    name = "@local" if target.data.get("gpuready_local") else target.name
    groups: dict[str, Any] = {group: ([name], {}) for group in target.groups}
    inventory = Inventory(([(name, dict(target.data))], {}), **groups)
    state = State(inventory, Config(CONNECT_TIMEOUT=timeout), check_for_changes=False)
    state.private_keys = _private_keys
    host: Host = next(iter(inventory))
    if isinstance(host.connector, SSHConnector):
        host.connector = _Ssh(state, host)
    try:
        host.connect(show_errors=False, raise_exceptions=True)
    except Unreachable:
        raise
    except Exception as error:
        _close(host)
        address = host.connector.address() if isinstance(host.connector, _Ssh) else (name, 22)
        raise explain(error, address, target.data, timeout) from None
    state.activate_host(host)
    return host


def _tunnel(jump: Target, address: tuple[str, int], timeout: int) -> paramiko.Channel:
    transport = _shared_connection(replace(jump, name=jump.data["ssh_hostname"]), timeout)
    try:
        return transport.open_channel("direct-tcpip", address, ("", 0), timeout=timeout)
    except (paramiko.SSHException, EOFError, OSError) as error:
        raise Unreachable(
            f"the jump host {jump.name} could not reach {address[0]} port {address[1]}: {error}",
            "Check that the host is up, and that the jump host allows TCP forwarding.",
        ) from None


def _shared_connection(jump: Target, timeout: int) -> paramiko.Transport:
    """One for all the hosts behind it: sshd drops logins when more than ten start at once."""
    key = tuple(jump.data.items())
    attempt = _jumps.get(key)
    if attempt is None or (attempt.ready() and not (attempt.value and _transport(attempt.value))):
        attempt = _jumps[key] = gevent.spawn(_connect, jump, timeout)
    try:
        transport = _transport(attempt.get())
    except Unreachable as error:
        raise Unreachable(f"jump host {jump.name}: {error}", error.fix) from None
    if transport is None:
        raise Unreachable(f"jump host {jump.name}: the connection was closed")
    return transport


def _transport(host: Host) -> paramiko.Transport | None:
    client = getattr(host.connector, "client", None)
    transport = client.get_transport() if client else None
    return transport if transport and transport.is_active() else None


def _close(host: Host) -> None:
    """pyinfra leaves the client open, and the pipes to ssh_config's ProxyCommand."""
    client = getattr(host.connector, "client", None)
    if client is None:
        return
    tunnel = getattr(client.get_transport(), "sock", None)
    client.close()
    if isinstance(tunnel, paramiko.ProxyCommand):
        for pipe in (tunnel.process.stdin, tunnel.process.stdout, tunnel.process.stderr):
            if pipe:
                pipe.close()
