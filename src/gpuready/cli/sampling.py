"""The option that watches the GPUs' users over time."""

import click

from gpuready.cli.sources import Source
from gpuready.errors import InputError
from gpuready.evidence.request import Request

sample_option = click.option(
    "--sample",
    type=click.IntRange(5, 3600),
    metavar="SECONDS",
    help="Also watch for this long, to find rising error counters and GPU memory leaks.",
)


def sample_request(source: Source, seconds: int | None) -> Request:
    """What to add to the collector's request."""
    if seconds and (source.root or source.snapshots):
        raise InputError("--sample needs a live host, not --root or --snapshot")
    return {"sample_seconds": seconds} if seconds else {}
