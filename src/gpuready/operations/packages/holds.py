"""Keeps packages at their versions."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.software.packages import (
    Package,
)
from gpuready.operations.packages.managers import manager
from gpuready.operations.packages.orders import from_distribution
from gpuready.runner.context import Context
from gpuready.runner.steps import Change, step


@step
def held(context: Context, packages: Callable[[Snapshot], Iterable[Package]]) -> Iterator[Change]:
    """Neither a routine upgrade nor an automatic one moves these packages."""
    loose = [package.name for package in packages(context.snapshot) if not package.held]
    yield from added(context, loose)


def added(context: Context, names: Sequence[str]) -> Iterator[Change]:
    if names:
        if tools := manager(context).needed_for_holds(context.snapshot):
            yield from from_distribution(context, tools)
        yield from changed(context, names, [])


def changed(context: Context, hold: Sequence[str], release: Sequence[str]) -> Iterator[Change]:
    parts = {"hold": hold, "release": release}
    if summary := "; ".join(f"{verb} {', '.join(names)}" for verb, names in parts.items() if names):
        yield Change(
            summary, lambda: manager(context).set_holds(context, hold, release), self_contained=True
        )
