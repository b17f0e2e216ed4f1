"""`gpuready explain`."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from gpuready.cli.output import show
from gpuready.cli.suite_options import site_checks_option
from gpuready.errors import InputError
from gpuready.judging.check import Check
from gpuready.reports.terminal import wrapped
from gpuready.suite.catalogue import RUN_CHECKS, load_checks
from gpuready.suite.selection import named_checks


@click.command("explain")
@click.argument("name", metavar="[ID]", default="*")
@site_checks_option
def command(name: str, check_files: Sequence[Path]) -> None:
    """Say what a check means, and how to fix it.

    Without ID, it lists all checks. With an area such as `driver`, or a pattern, it lists those.
    """
    checks = [*load_checks(check_files), *RUN_CHECKS]
    try:
        found = named_checks(name, checks)
    except ValueError as error:
        raise InputError(str(error)) from None
    lines = _described(found[0], checks) if len(found) == 1 else _listed(found)
    show("\n".join(lines).strip() + "\n")


def _listed(checks: Sequence[Check]) -> Iterator[str]:
    width = max(len(check.id) for check in checks)
    by_area = sorted(checks, key=lambda check: check.area)
    for _, area in itertools.groupby(by_area, lambda check: check.area):
        yield from (f"{check.id:{width}}  {check.severity:8}  {check.title}" for check in area)
        yield ""


def _described(check: Check, checks: Sequence[Check]) -> Iterator[str]:
    yield f"{click.style(check.id, bold=True)} ({check.severity})"
    yield from wrapped(check.title, "  ")
    yield from ("", "Why it matters", *wrapped(check.why, "  "))
    yield from ("", "Fix", *(f"  {line}" for line in check.fix.splitlines()))
    related = {
        "Not judged while one of these fails": check.requires,
        "Blocks these when it fails": [each.id for each in checks if check.id in each.requires],
        "Runs only with --profile": check.profiles,
        "Tags": check.tags,
        "Links": check.links,
    }
    for heading, names in related.items():
        if names:
            yield from ("", heading, *wrapped(", ".join(names), "  "))
