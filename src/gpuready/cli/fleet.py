"""The hosts that a command line names, and how to reach them."""

import functools
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from gpuready.cli.overwrites import files_of, will_read
from gpuready.errors import InputError
from gpuready.evidence.comparison_key import given_key
from gpuready.findings import Finding
from gpuready.inventory.address import JUMP_KEY
from gpuready.inventory.load import load_targets
from gpuready.inventory.target import Target
from gpuready.policy.document import Policy
from gpuready.suite import doubts
from gpuready.text.yaml_file import did_you_mean

WORKED_ON_AT_ONCE = 32
"""Without --parallel, for the commands that hold a dialogue with each host."""


@dataclass(frozen=True)
class Fleet:
    inventory: str | None = None
    policy: Path | None = None
    limit: Sequence[str] = ()
    groups: Sequence[str] = ()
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
        self.validate_options()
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
        return list(map(self.placed, targets))

    def validate_options(self) -> None:
        given_key()  # A bad one stops the run, and is not taken for each host's fault.
        # An empty variable in a script must not turn a run on a fleet into one on this machine.
        if self.inventory is None and self.host_data().keys() - {"_sudo"}:
            raise InputError("the SSH options need an INVENTORY")
        if self.groups and self._has_inventory_file:
            raise InputError(f"--group: {self.inventory} already says which groups a host is in")
        known = {group.lower() for group in self._policy.groups} if self._policy else set()
        for group in self.groups:
            if known and group.lower() not in {"all", *known}:
                hint = did_you_mean(group, {"all", *known})
                raise InputError(f"--group {group}: not in the policy; {hint}")

    def placed(self, target: Target, saved_groups: Sequence[str] = ()) -> Target:
        """With its groups and its policy. It has no group at all only where they are unknown."""
        if self._has_inventory_file:
            return replace(target, groups=target.groups or ("all",))
        groups = tuple(self.groups or saved_groups)
        if self._policy is None:
            return replace(target, groups=groups)
        policy = self._policy.for_host(target.name, groups)
        return replace(target, groups=groups, policy=policy, policy_path=self.policy)

    def doubts_of_policy(self, target: Target) -> list[Finding]:
        """Why a host that was placed may not have got the policy that is meant for it."""
        if self._policy is None or self._has_inventory_file:
            return []
        return list(doubts.of_policy(self._policy, target.name, bool(target.groups)))

    def targets_to_change(self) -> list[Target]:
        """No host is given a policy's base while an override may be meant for it."""
        for target in self.targets():
            for doubt in self.doubts_of_policy(target):
                raise InputError(f"{target.name}: {doubt.message}. {doubt.fix.removeprefix('# ')}")
        return self.targets()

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

    @functools.cached_property
    def _has_inventory_file(self) -> bool:
        return bool(self.inventory) and os.path.exists(str(self.inventory))

    @functools.cached_property
    def _policy(self) -> Policy | None:
        return Policy(self.policy) if self.policy else None
