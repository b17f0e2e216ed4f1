"""Where evidence comes from: a fleet, this machine, a file tree or saved snapshots."""

import functools
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from gpuready.cli.progress import with_progress
from gpuready.errors import InputError, Unknown
from gpuready.inventory.limit import apply_limit
from gpuready.inventory.load import load_targets
from gpuready.inventory.target import JUMP_KEY, Target
from gpuready.local_snapshot import snapshot_here
from gpuready.policy.document import Policy
from gpuready.policy.host import BASELINE, HostPolicy
from gpuready.snapshot import Snapshot
from gpuready.snapshot_files import load_snapshot, snapshot_paths
from gpuready.suite.run import HostEvidence
from gpuready.tree_snapshot import snapshot_tree

__all__ = ["Fleet", "HostEvidence", "Source"]

Request = Mapping[str, Any]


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
    parallel: int = 32
    connect_timeout: int = 10
    time_limit: int = 30

    def targets(self) -> list[Target]:
        """Validated, with their policies, and never empty. With no inventory, this machine."""
        overrides = self.host_data()
        if self.inventory is None:
            overrides["gpuready_local"] = True
        if self.ask_sudo_password:
            overrides |= {"_sudo": True, "_sudo_password": self._sudo_password}
        targets = load_targets(
            f"{socket.gethostname()}," if self.inventory is None else self.inventory,
            policy=self.policy,
            limit=self.limit,
            overrides=overrides,
        )
        # Late, here and below: a command that reaches no host does without pyinfra and gevent.
        from gpuready.remote.connection import validate

        validate(targets)
        return targets

    def request(self, policy: HostPolicy, more: Request | None = None) -> dict[str, Any]:
        """What the collector is asked for."""
        return {"time_limit": self.time_limit, "units": policy.unit_names, **(more or {})}

    def collect(
        self, targets: Sequence[Target], more: Request | None = None
    ) -> Iterator[HostEvidence]:
        from gpuready.remote.connection import connected
        from gpuready.remote.evidence import take_snapshot
        from gpuready.remote.fleet import each_host
        from gpuready.remote.unreachable import fix_for

        def visit(target: Target) -> HostEvidence:
            identity = (target.name, target.groups, target.policy)
            try:
                with connected(target, timeout=self.connect_timeout) as host:
                    snapshot = take_snapshot(host, self.request(target.policy, more))
            except Unknown as error:
                return HostEvidence(*identity, None, str(error), fix_for(error))
            except Exception as error:  # One host must not cost the report on the others.
                return HostEvidence(*identity, None, f"the snapshot failed: {error!r}")
            node = str(target.data.get("gpuready_node") or "")
            names = {"name": target.name, "groups": list(target.groups), "node": node}
            return HostEvidence(*identity, snapshot.model_copy(update=names))

        return with_progress(each_host(targets, visit, self.parallel), len(targets))

    @functools.cached_property
    def _sudo_password(self) -> str:
        """Asked for once, however often the hosts are read."""
        return str(click.prompt("sudo password", hide_input=True, err=True))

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


@dataclass(frozen=True)
class Source(Fleet):
    root: Path | None = None
    snapshots: Sequence[Path] = ()
    save: Path | None = None

    @property
    def is_given(self) -> bool:
        """Whether anything but this machine was asked for."""
        return self.inventory is not None or bool(self.root or self.snapshots)

    def hosts(
        self,
        more: Request | None = None,
        amend: Callable[[HostEvidence], HostEvidence] | None = None,
    ) -> Iterator[HostEvidence]:
        """Raises InputError at once, before any host is touched.

        `more` goes to the collector, and `amend` adds evidence before a snapshot is saved.
        """
        if (self.inventory is not None) + bool(self.root) + bool(self.snapshots) > 1:
            raise InputError("give only one of INVENTORY, --root and --snapshot")
        # An empty variable in a script must not turn a fleet's audit into this machine's.
        if self.inventory is None and self.host_data().keys() - {"_sudo"}:
            raise InputError("the SSH options need an INVENTORY")
        needs_sudo = (self.sudo or self.ask_sudo_password) and os.geteuid() != 0
        if needs_sudo and (self.root or self.snapshots):
            raise InputError("--sudo is for live hosts; to read files as root, run sudo gpuready")
        if self.inventory is not None or needs_sudo:
            hosts = self.collect(self.targets(), more)
        else:
            policy = Policy(self.policy) if self.policy else None
            hosts = self._saved(policy) if self.snapshots else self._nearby(policy, more)
        hosts = map(amend, hosts) if amend else hosts
        return _saving(hosts, self.save) if self.save else hosts

    def _nearby(self, policy: Policy | None, more: Request | None) -> Iterator[HostEvidence]:
        name = str(self.root) if self.root else socket.gethostname()
        apply_limit([Target(name)], self.limit)
        wanted = policy.for_host(name) if policy else BASELINE
        request = self.request(wanted, more)
        snapshot = snapshot_tree(self.root, request) if self.root else snapshot_here(request)
        return iter([HostEvidence(name, (), wanted, snapshot)])

    def _saved(self, policy: Policy | None) -> Iterator[HostEvidence]:
        paths = snapshot_paths(self.snapshots)
        if self.limit:
            # Read twice, so that a fleet's snapshots are never all in memory.
            names = [Target(each.name, tuple(each.groups)) for each in map(load_snapshot, paths)]
            chosen = {target.name for target in apply_limit(names, self.limit)}
            paths = [path for path, each in zip(paths, names, strict=True) if each.name in chosen]
        for snapshot in with_progress(map(load_snapshot, paths), len(paths)):
            wanted = policy.for_host(snapshot.name, snapshot.groups) if policy else BASELINE
            usable = None if snapshot.unreachable else snapshot
            yield HostEvidence(snapshot.name, snapshot.groups, wanted, usable, snapshot.unreachable)


def _saving(hosts: Iterable[HostEvidence], folder: Path) -> Iterator[HostEvidence]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--save {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"--save {folder}: not writable")

    def save(host: HostEvidence) -> HostEvidence:
        # A host that was missed is saved as missed, or an older snapshot would pass in its place.
        snapshot = host.snapshot or Snapshot.of_unreachable(host.name, host.groups, host.reason)
        snapshot.save(folder / f"{quote(host.name, safe='@', errors='surrogateescape')}.json")
        return host

    return map(save, hosts)
