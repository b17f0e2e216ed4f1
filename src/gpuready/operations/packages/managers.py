"""What every package manager's module provides, and which of them a host uses."""

import importlib
from collections.abc import Sequence
from typing import Protocol, cast

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.families import family
from gpuready.operations.packages.repositories import Repository
from gpuready.operations.packages.transaction import Catalogue, Sources, Transaction
from gpuready.parsers.offers import Move
from gpuready.runner.context import Context


class Manager(Protocol):
    def sources_for(self, context: Context, repository: Repository) -> Sources: ...
    def add_driver_needs(
        self, context: Context, sources: Sources, *, is_nvidias: bool, dkms: bool
    ) -> None: ...
    def needed_for_holds(self, host: Snapshot) -> list[str]: ...
    def recover(self, context: Context) -> None: ...
    def catalogue(
        self, context: Context, sources: Sources, patterns: Sequence[str]
    ) -> Catalogue: ...
    def simulate(self, context: Context, transaction: Transaction) -> list[Move]: ...
    def download(self, context: Context, transaction: Transaction) -> None: ...
    def commit(
        self,
        context: Context,
        transaction: Transaction,
        hold: Sequence[str],
        release: Sequence[str],
    ) -> None: ...
    def unpack(
        self, context: Context, transaction: Transaction, moves: Sequence[Move], folder: str
    ) -> None: ...
    def set_holds(self, context: Context, hold: Sequence[str], release: Sequence[str]) -> None: ...


def manager(context: Context) -> Manager:
    return named(family(context.snapshot).manager)


def named(name: str) -> Manager:
    return cast(Manager, importlib.import_module(f"{__package__}.{name}"))
