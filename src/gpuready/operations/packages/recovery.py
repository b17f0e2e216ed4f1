"""Takes up a package transaction that was cut short, or waits for one that still runs."""

import re
from collections.abc import Iterator

from gpuready.collector.topics.system import UNFINISHED_FOLDER
from gpuready.model.software.packages import (
    has_dpkg_journal,
    unfinished_transactions,
)
from gpuready.operations.packages.managers import manager
from gpuready.operations.packages.orders import DISTRIBUTION, from_distribution
from gpuready.runner.context import Context
from gpuready.runner.steps import Change, step


@step
def recovered(context: Context) -> Iterator[Change]:
    """Each deploy that installs begins with this, and the first in a run does it."""
    yield from finished(context)


def finished(context: Context) -> Iterator[Change]:
    """No earlier transaction still runs. Only the driver's or the toolkit's is left unfinished."""
    if context.agenda.is_recovered:
        return
    context.agenda.is_recovered = True
    yield from database_at_rest(context)
    if DISTRIBUTION in unfinished_transactions(context.snapshot):
        noted = (context.read(f"{UNFINISHED_FOLDER}/{DISTRIBUTION}") or "").split()
        if names := [name for name in noted if re.fullmatch(r"\w[\w.+-]*", name)]:
            yield from from_distribution(context, names)


def database_at_rest(context: Context) -> Iterator[Change]:
    """The package database is at rest. The driver's and the toolkit's steps finish their own."""
    host = context.snapshot
    if unfinished_transactions(host) or has_dpkg_journal(host):
        yield Change(
            "wait for the last package transaction, or take up what it left",
            lambda: manager(context).recover(context),
        )
