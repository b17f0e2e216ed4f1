"""`gpuready rollback`."""

from dataclasses import replace

import click

from gpuready.cli.consent import consent_options, gate_options, prepare
from gpuready.cli.fleet import Fleet
from gpuready.cli.options import fleet_options
from gpuready.cli.output import Output, output_options
from gpuready.cli.progress import visit_all
from gpuready.cli.rolling import Pace, pace_options, roll_out
from gpuready.cli.suite_options import SuiteChoice
from gpuready.cli.verify_options import no_verify_option
from gpuready.errors import InputError, Unknown
from gpuready.runner.consent import Consent
from gpuready.runs.history import runs_to_undo
from gpuready.text.escaping import one_line
from gpuready.text.host_names import fold_host_names


@click.command("rollback")
@pace_options
@click.option("--run", metavar="ID", help="Undo this run, not the newest. See `gpuready history`.")
@gate_options
@no_verify_option
@consent_options
@output_options
@fleet_options
def command(
    fleet: Fleet,
    flags: Consent,
    output: Output,
    pace: Pace,
    run: str | None,
    choice: SuiteChoice,
    no_verify: bool,
) -> int:
    """Undo the last apply's changes to files and packages.

    It asks, goes in waves and needs the same flags as `apply`. Change the policy too, or the next
    `apply` makes the change again. Without INVENTORY, it acts on this machine, and needs --policy.
    """
    targets, runner = prepare(fleet, flags, choice, verify=not no_verify)
    read = list(visit_all(targets, runner.history, fleet.parallel))
    unread = [each for each in read if each.status != "unchanged"]
    if unread and not run:
        # Were the newest run on those alone, an older one would be undone everywhere else.
        first = unread[0]
        why = first.unreachable.message if first.unreachable else first.summaries("stopped")[0]
        raise Unknown(
            f"the last run is not known, because {fold_host_names(each.name for each in unread)}"
            f" could not be read ({why}). Nothing was changed; name the run with --run"
        )
    runs = runs_to_undo([each.history for each in read], run)
    if not runs:
        raise InputError(f"none of these hosts has a record of {f'run {run}' if run else 'a run'}")
    click.echo(one_line(f"undoing run {', '.join(sorted(runs))}"), err=True)
    return roll_out(targets, replace(runner, undo=runs), pace, fleet.parallel, output)
