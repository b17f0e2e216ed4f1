"""The hosts that a command line names, and how to reach them."""

import functools
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from gpuready.cli.overwrites import files_of, will_read
from gpuready.errors import InputError
from gpuready.evidence.comparison_key import comparison_key
from gpuready.inventory.address import JUMP_KEY
from gpuready.inventory.load import load_targets
from gpuready.inventory.target import Target

WORKED_ON_AT_ONCE = 32
"""Without --parallel, for the commands that hold a dialogue with each host."""


@dataclass(frozen=True)
class Fleet:
    inventory: str | None = None
    policy: Path | None = None
    limit: Sequence[str] = ()
    user: str | None = None
    key: Path | None = None
    port: int | None = None
    jump: str | None = None
    sudo: bool | None = None
    ask_sudo_password: bool = False
    known_hosts: Path | None = None
    host_keys: str | None = None
    ssh_config: Path | None = None
    parallel: int | None = None
    connect_timeout: int = 10
    time_limit: int = 30

    def targets(self) -> list[Target]:
        """Validated, with their policies, and never empty. With no inventory, this machine."""
        return self._targets

    @functools.cached_property
    def _targets(self) -> list[Target]:
        """Kept, so that an inventory is run, and a password asked for, only once."""
        self.refuse_stray_ssh_options()
        comparison_key()
        overrides = self.host_data()
        if self.inventory is None:
            overrides["gpuready_local"] = True
        if self.ask_sudo_password:
            password = click.prompt("sudo password", hide_input=True, err=True)
            overrides |= {"_sudo": True, "_sudo_password": password}
        targets = load_targets(
            f"{socket.gethostname()}," if self.inventory is None else self.inventory,
            policy=self.policy,
            limit=self.limit,
            overrides=overrides,
        )
        will_read(files_of(targets))
        # Late: a command that reaches no host does without pyinfra and gevent.
        from gpuready.remote.connection import validate

        validate(targets)
        return targets

    def refuse_stray_ssh_options(self) -> None:
        """An empty variable in a script must not turn a run on a fleet into one on this machine."""
        if self.inventory is None and self.host_data().keys() - {"_sudo"}:
            raise InputError("the SSH options need an INVENTORY")

    def host_data(self) -> dict[str, Any]:
        given = {
            "ssh_user": self.user,
            "ssh_key": self.key and self.key.absolute(),
            "ssh_port": self.port,
            JUMP_KEY: self.jump,
            "_sudo": self.sudo,
            "ssh_known_hosts_file": self.known_hosts and self.known_hosts.absolute(),
            "ssh_strict_host_key_checking": self.host_keys,
            "ssh_config_file": self.ssh_config and self.ssh_config.absolute(),
        }
        return {key: value for key, value in given.items() if value is not None}
