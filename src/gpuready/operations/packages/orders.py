"""Installs packages, whichever the package manager.

A transaction is resolved, measured and downloaded first, against a copy of the sources. Only then
are the sources written and the packages changed, so what cannot be had leaves the host as it was.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.families import family
from gpuready.model.software.packages import (
    Package,
    has_dpkg_journal,
    installed_packages,
    unfinished_transactions,
)
from gpuready.operations.guards import protect_containers
from gpuready.operations.packages import listing, resolving, room
from gpuready.operations.packages.managers import manager as manager
from gpuready.operations.packages.resolving import Objection, Resolved
from gpuready.operations.packages.transaction import Catalogue, Sources, Transaction
from gpuready.parsers.offers import Move
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change
from gpuready.text.versions import Version

DISTRIBUTION = "distribution"


@dataclass
class Order:
    """A transaction that this run means to make."""

    what: str
    reason: str
    sources: Sources
    patterns: Sequence[str]
    """Of the package names that `choose` wants to see."""
    choose: Callable[[Catalogue], Iterable[Transaction]]
    """Those that would fill the order, best first. It raises Stop if there is none."""
    verb: str = "install"
    expected: Mapping[str, str] = field(default_factory=dict)
    """What a plan can say of each package's new version without the package manager."""
    expected_kernel_holds: Sequence[str] = ()
    resolved: Resolved | None = None
    """Set once it is downloaded or, in a plan, if the host's package lists tell."""
    reserved: Counter[str] = field(default_factory=Counter)
    """The room that it will take, until it is installed."""
    is_taken: bool = False
    is_tried: bool = False
    """Its kernel module has been built on trial."""

    @property
    def driver_version(self) -> Version | None:
        return Version.find(self.resolved.transaction.driver_version) if self.resolved else None

    @property
    def kernel_holds(self) -> Sequence[str]:
        resolved = self.resolved
        return resolved.transaction.kernel_holds if resolved else self.expected_kernel_holds

    @property
    def title(self) -> str:
        what = f"{self.what} {self.driver_version or ''}".strip()
        return f"{what} ({self.reason})" if self.reason else what


def orders(context: Context) -> dict[str, Order]:
    return context.agenda.orders


def take(context: Context, what: str) -> Order | None:
    """The order, for the one step that is to install it."""
    order = orders(context).get(what)
    if order is None or order.is_taken:
        return None
    order.is_taken = True
    return order


def downloaded(context: Context, order: Order) -> Iterator[Change]:
    """Once in a run. It changes nothing but the package manager's caches."""
    if order.what not in orders(context):
        orders(context)[order.what] = order
        lines = _forecast(context, order) if context.is_shown_as_plan else []
        summary = "download" if order.verb == "install" else f"prepare to {order.verb}"
        yield Change(
            f"{summary} {order.title}",
            lambda: _download(context, order),
            diff="".join(f"{line}\n" for line in lines),
            self_contained=True,
        )


def installation(context: Context, summary: str, make: Callable[[], object]) -> Iterator[Change]:
    """A change that calls `install`, which sees to the snapshot itself."""
    protect_containers(context, "installing packages")

    def guarded() -> None:
        protect_containers(context, "installing packages", imminent=True)
        make()

    yield Change(summary, guarded, self_contained=True)


def install(context: Context, order: Order) -> None:
    """Makes a downloaded transaction, holds included."""
    assert order.resolved
    try:
        commit(context, order.resolved.transaction)
    finally:
        order.reserved.clear()


def commit(context: Context, transaction: Transaction) -> None:
    """It is simulated and measured again, since the host may have changed."""
    host, simulate = context.snapshot, functools.partial(manager(context).simulate, context)
    moves = resolving.checked(host, transaction, simulate).moves
    room.require(context, _room(host, transaction, moves), f"install {transaction.title}")
    versions = transaction.wanted | {move.name: move.new for move in moves if move.new}
    hold = [name for name, version in versions.items() if transaction.holds(Package(name, version))]
    touched = {*versions, *transaction.removals, *(move.name for move in moves)}
    release = sorted(filter(transaction.may_change, touched - set(hold)))
    for sentence in listing.sentences(family(host), moves):
        context.note(sentence)
    if transaction.kernel_holds:
        context.note(f"hold {', '.join(transaction.kernel_holds)}")
    try:
        manager(context).commit(context, transaction, [*hold, *transaction.kernel_holds], release)
    finally:
        context.forget_snapshot()


def distribution_downloaded(
    context: Context, names: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[Change]:
    def choose(catalogue: Catalogue) -> list[Transaction]:
        offered = {each.name for each in catalogue.offers}
        if missing := [name for name in names if name not in offered]:
            raise catalogue.not_found(
                f"the host's sources do not offer {', '.join(missing)}",
                "Add a source that does, or install it yourself",
            )
        request = [*names, *(name for name in optional if name in offered)]
        unfinished = {
            p.name for p in installed_packages(context.snapshot).values() if not p.configured
        }
        return [Transaction(DISTRIBUTION, request, unfinished.intersection(request).__contains__)]

    expected = dict.fromkeys(names, "the newest on offer")
    order = Order(names[0], "", Sources(), [*names, *optional], choose, expected=expected)
    yield from downloaded(context, order)


def from_distribution(
    context: Context, names: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[Change]:
    """Installs these from the host's own sources, with those of `optional` that are on offer."""
    yield from distribution_downloaded(context, names, optional)
    if order := take(context, names[0]):
        yield from installation(context, f"install {names[0]}", lambda: install(context, order))


def _download(context: Context, order: Order) -> None:
    room.require(context, room.for_lists(), f"download {order.what}")
    resolved = _resolve(context, order, order.sources)
    order.reserved = _room(context.snapshot, resolved.transaction, resolved.moves)
    needs = order.reserved + room.for_downloads(resolved.moves)
    for other in orders(context).values():
        if other is not order:
            needs.update(other.reserved - room.for_lists())
    room.require(context, needs, f"install {order.what}")
    manager(context).download(context, resolved.transaction)
    order.resolved = resolved


def _resolve(context: Context, order: Order, sources: Sources) -> Resolved:
    catalogue = manager(context).catalogue(context, sources, order.patterns)
    candidates = (replace(each, sources=sources) for each in order.choose(catalogue))
    simulate = functools.partial(manager(context).simulate, context)
    return resolving.first_harmless(context.snapshot, catalogue, candidates, simulate)


def _forecast(context: Context, order: Order) -> list[str]:
    """A plan downloads nothing, so it goes by the package lists that the host has."""
    host, sources = context.snapshot, order.sources
    is_at_rest = not (unfinished_transactions(host) or has_dpkg_journal(host))
    if is_at_rest and not sources.files and host.seen(family(host).lists_folder):
        try:
            order.resolved = _resolve(context, order, replace(sources, is_read_only=True))
        except Objection as objection:
            raise Stop(f"by the host's package lists as they are, {objection}") from None
        except Stop:
            pass  # What the lists lack may be on offer once they are refreshed.
    if order.resolved:
        holds = [f"hold {name}" for name in order.kernel_holds]
        lines = [*listing.table(family(host), order.resolved.moves), *holds]
        return [*lines, "This is by the host's package lists, which apply refreshes first."]
    installed = installed_packages(host)
    moves = [
        Move(name, installed[name].version if name in installed else None, version or None)
        for name, version in order.expected.items()
    ]
    unknown = "The exact packages and versions are not known until apply refreshes the lists."
    return [*listing.table(family(host), moves), unknown]


def _room(host: Snapshot, transaction: Transaction, moves: Sequence[Move]) -> Counter[str]:
    return room.for_transaction(host, moves, is_driver=transaction.name == "driver")
