"""`gpuready plan`."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import click

from gpuready.cli.consent import consent_options, deploy_option, prepare
from gpuready.cli.fleet import Fleet
from gpuready.cli.options import fleet_options, terminal_or_json
from gpuready.cli.output import show
from gpuready.cli.progress import visit_all
from gpuready.reports.changes import render_plan, render_plan_json
from gpuready.runner.consent import Consent


@click.command("plan")
@click.option("--check", is_flag=True, help="Exit with status 1 if any host needs a change.")
@terminal_or_json
@deploy_option
@consent_options
@fleet_options
def command(
    fleet: Fleet,
    flags: Consent,
    format_name: str,
    check: bool,
    deploy_files: Sequence[Path],
) -> int:
    """Show what `apply` would change, restart and reboot. Changes nothing.

    Give it the options that `apply` will have. INVENTORY is as for `gpuready check`. Without one,
    it plans for this machine, and needs --policy.
    """
    targets, runner = prepare(fleet, flags, deploy_files=deploy_files)
    # What a site's deploy prints must not get into the plan.
    with redirect_stdout(sys.stderr):
        runs = list(visit_all(targets, runner.plan, fleet.parallel))
    show(render_plan_json(runs) if format_name == "json" else render_plan(runs))
    if any(run.summaries("stopped") or (check and run.events) for run in runs):
        return 1
    return 3 if any(run.unreachable for run in runs) else 0
