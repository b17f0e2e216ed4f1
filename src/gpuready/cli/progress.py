"""How far a run has come, on stderr: a line for each host that is done, and a bar under them."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import click

from gpuready.inventory.target import Target

Result = TypeVar("Result")

_WIPE_LINE = "\r\x1b[K"


@contextlib.contextmanager
def progress(hosts: int) -> Iterator[Callable[[str], None]]:
    """Gives a function to call for each host, with its line or "". Only a terminal gets the bar."""
    is_watched = sys.stderr.isatty() and hosts > 0
    bar = click.progressbar(
        length=hosts, label="Reading hosts", show_pos=True, file=sys.stderr, hidden=not is_watched
    )

    def done(line: str) -> None:
        if line and hosts > 1:
            click.echo(_WIPE_LINE * is_watched + line, err=True)
        bar.update(1)

    try:
        with bar:
            yield done
    finally:
        if is_watched:
            click.echo(f"\x1b[A{_WIPE_LINE}", err=True, nl=False)


def visit_all(
    targets: Sequence[Target],
    work: Callable[[Target], Result],
    parallel: int | None,
    line: Callable[[Result], str] = lambda result: "",
) -> Iterator[Result]:
    """Results in the targets' order. Each one's line is shown as it arrives."""
    # Late, since it loads gevent.
    from gpuready.remote.fleet import each_host

    with progress(len(targets)) as done:

        def visit(target: Target) -> Result:
            result = work(target)
            done(line(result))
            return result

        yield from each_host(targets, visit, parallel)
