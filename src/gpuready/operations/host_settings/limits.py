"""Resource limits: a drop-in for each service that starts jobs, and a file for logins."""

import posixpath
from collections.abc import Iterator

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.host.limits import (
    RESOURCES,
    describe_amount,
    login_limit,
    login_lines,
    running_limit,
    unit_key,
    unit_limit,
)
from gpuready.model.host.units import unit_files
from gpuready.operations import files, units
from gpuready.parsers.limits import UNLIMITED, Limit
from gpuready.policy.host import HostPolicy
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.setting import precondition, setting
from gpuready.runner.steps import Change
from gpuready.wanted import limits as wanted


@precondition("No later file lowers the limits", when=wanted.is_asked)
def possible(context: Context) -> Iterator[Change]:
    """A drop-in that another file overrides would restart its service to no effect."""
    for theirs, ours, name, floor in _too_low(context.snapshot, context.policy):
        if posixpath.basename(theirs) > posixpath.basename(ours):
            raise Stop(
                f"{theirs} sets {name} too low, and is read after {ours}."
                f" Make it {describe_amount(name, floor)} there, or take that line out"
            )
    yield from ()


@setting("The resource limits are high enough", when=wanted.is_asked)
def raised(context: Context) -> Iterator[Change]:
    """Only what the site's own files leave too low is written."""
    host, policy = context.snapshot, context.policy
    for unit, drop_ins in wanted.drop_ins(host, policy).items():
        for path in drop_ins:
            yield from _drop_in(context, unit, path, drop_ins)

    ours = wanted.login_files(policy)
    for path, floors in ours.items():
        lines = [
            f"* {kind} {name} {_written(amount, 'unlimited', RESOURCES[name].login_unit)}"
            for name, floor in floors.items()
            if (limit := wanted.raised(login_limit(host, name, without=ours), floor))
            for kind, amount in zip(Limit._fields, limit, strict=True)
        ]
        yield from files.own_lines(context, path, lines)


def _too_low(host: Snapshot, policy: HostPolicy) -> Iterator[tuple[str, str, str, float]]:
    """A site's file, our own of that kind, and the limit with its floor."""
    for unit, drop_ins in wanted.drop_ins(host, policy).items():
        for path, floors in drop_ins.items():
            for name, floor in floors.items():
                limit, where = unit_limit(host, unit, name, without=drop_ins)
                if min(limit) < floor and where in unit_files(host, unit).drop_ins:
                    yield where, path, name, floor
    ours = wanted.login_files(policy)
    for path, floors in ours.items():
        for name, floor in floors.items():
            for where, given in login_lines(host, name).items():
                if where not in ours and min(given.values(), default=floor) < floor:
                    yield where, path, name, floor


def _drop_in(context: Context, unit: str, path: str, ours: wanted.Files) -> Iterator[Change]:
    host, floors = context.snapshot, ours[path]
    settings: dict[str, tuple[str, ...]] = {
        unit_key(name): (":".join(dict.fromkeys(_written(n, "infinity") for n in limit)),)
        for name, floor in floors.items()
        if (limit := wanted.raised(unit_limit(host, unit, name, without=ours)[0], floor))
    }
    changes = list(units.drop_in(context, path, {"Service": settings} if settings else None))
    for name, floor in () if changes else floors.items():
        if (now := running_limit(host, unit, name)) and now.soft < floor:
            reason = f"it runs with {name} {describe_amount(name, now.soft)}"
            context.agenda.service(unit).restart_for.append(reason)
    yield from changes


def _written(amount: float, unlimited: str, unit: int = 1) -> str:
    return unlimited if amount == UNLIMITED else str(-(-int(amount) // unit))
