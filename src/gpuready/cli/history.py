"""`gpuready history`."""

import click

from gpuready.cli.consent import prepare
from gpuready.cli.fleet import Fleet
from gpuready.cli.options import fleet_options, terminal_or_json
from gpuready.cli.output import show
from gpuready.cli.progress import visit_all
from gpuready.reports.history import render_history, render_history_json
from gpuready.runner.consent import Consent


@click.command("history")
@terminal_or_json
@fleet_options
def command(fleet: Fleet, format_name: str) -> int:
    """Show what was changed on each host, when and by whom.

    INVENTORY is as for `gpuready check`. Without one, this machine's history is shown.
    """
    targets, runner = prepare(fleet, Consent(), needs_policy=False)
    runs = list(visit_all(targets, runner.logs, fleet.parallel))
    show(render_history_json(runs) if format_name == "json" else render_history(runs))
    return 0 if all(run.status == "unchanged" for run in runs) else 3
