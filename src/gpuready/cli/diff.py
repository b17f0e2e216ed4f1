"""`gpuready diff`."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click

from gpuready.checks.verify.common import PROFILE
from gpuready.cli.fleet import Fleet
from gpuready.cli.options import FILE, ssh_options, terminal_or_json
from gpuready.cli.output import show
from gpuready.cli.sources import Source
from gpuready.cli.suite_options import SuiteChoice, suite_options
from gpuready.errors import InputError
from gpuready.evidence.saved import is_collector_output
from gpuready.findings import HostReport
from gpuready.judging.saved_report import as_saved, distinct, read_json, reports_in
from gpuready.reports import differences
from gpuready.suite.run import Suite
from gpuready.suite.verification import where_verified
from gpuready.text.escaping import one_line
from gpuready.text.yaml_file import did_you_mean


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option(
    "--in",
    "run",
    type=click.Path(exists=True, path_type=Path),
    help="A and B are two hosts in this JSON report or folder of snapshots.",
)
@click.option(
    "--inventory", "site", metavar="INVENTORY", help="A and B are two hosts of this inventory."
)
@click.option(
    "--policy", "rules", type=FILE, help="Judge snapshots and live hosts against this policy."
)
@terminal_or_json
@click.option("-v", "--verbose", is_flag=True, help="Show long lists in full.")
@suite_options
@ssh_options
def command(
    fleet: Fleet,
    choice: SuiteChoice,
    a: str,
    b: str,
    run: Path | None,
    site: str | None,
    rules: Path | None,
    format_name: str,
    verbose: bool,
) -> int:
    """Compare the settings and findings of two runs or two hosts.

    Each of A and B is a JSON report, a snapshot, a folder of snapshots, or a host to read now.
    Hosts are paired by name, unless each side has only one.

    The status is 0 for no difference, 1 for any, and 3 if something could not be compared.
    """
    if run and site is not None:
        raise InputError("give only one of --in and --inventory")
    suite, fleet = choice.suite([PROFILE]), replace(fleet, policy=rules)
    if run:
        saved = {report.name: report for report in _saved(run, suite, rules)}
        for name in {a, b} - saved.keys():
            raise InputError(f"{run} has no host {name}; {did_you_mean(name, saved)}")
        first, second = [saved[a]], [saved[b]]
    else:
        # Both sides are validated before either host is touched.
        sides = [_side(each, site, fleet, suite) for each in (a, b)]
        first, second = (read() for read in sides)
    changes = differences.compare(first, second)
    if all(host.only_in for host in changes):
        raise InputError(f"{a} and {b} have no host in common; for two hosts of a run, use --in")
    for label, side in ((a, first), (b, second)):
        if any(host.compared for host in changes) and not any(each.settings for each in side):
            note = f"{one_line(label)} holds no settings, so only findings are compared"
            click.echo(f"gpuready: {note}", err=True)
    if format_name == "json":
        show(differences.render_json(changes, a, b))
    else:
        show(differences.render_terminal(changes, a, b, verbose))
    if any(host.differs for host in changes):
        return 1
    return 0 if all(host.compared and not host.not_comparable for host in changes) else 3


def _side(
    text: str, site: str | None, fleet: Fleet, suite: Suite
) -> Callable[[], list[HostReport]]:
    if site is None and os.path.exists(text):
        reports = _saved(Path(text), suite, fleet.policy)
        return lambda: reports
    inventory, limit = (text, []) if site is None else (site, [text])
    chosen = Source.of(fleet, inventory=inventory, limit=limit)
    chosen.targets()
    return lambda: _judged(chosen, suite)


def _saved(path: Path, suite: Suite, policy: Path | None) -> list[HostReport]:
    if not (path.is_dir() or is_collector_output(path)):
        document = read_json(path)
        if not (isinstance(document, dict) and "taken_at" in document):
            return reports_in(document, path)
    return distinct(_judged(Source(snapshots=[path], policy=policy), suite), path)


def _judged(source: Source, suite: Suite) -> list[HostReport]:
    return [as_saved(where_verified(report)) for report in source.audit(suite)]
