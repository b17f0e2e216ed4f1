"""`gpuready apply`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from gpuready.cli.consent import consent_options, deploy_option, gate_options, prepare
from gpuready.cli.fleet import Fleet
from gpuready.cli.options import FILE, fleet_options
from gpuready.cli.output import Output, output_options
from gpuready.cli.rolling import Pace, pace_options, roll_out
from gpuready.cli.suite_options import SuiteChoice
from gpuready.cli.verify_options import no_verify_option
from gpuready.errors import InputError
from gpuready.rollout.retry import load_result
from gpuready.runner.consent import Consent
from gpuready.text.host_names import fold_host_names


@click.command("apply")
@pace_options
@click.option(
    "--retry",
    type=FILE,
    metavar="REPORT",
    help="Only the hosts that this JSON result of an earlier apply left unfinished.",
)
@deploy_option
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
    retry: Path | None,
    choice: SuiteChoice,
    no_verify: bool,
    deploy_files: Sequence[Path],
) -> int:
    """Bring hosts to their policy in waves, and audit them.

    It shows the plan and asks. Then it changes one host, and the others in waves. A changed host
    must pass an audit and `gpuready verify` before the next wave starts. A change that would stop
    running work waits until you allow it with --reboot, --restart or --allow-gpu-loss.

    INVENTORY is as for `gpuready check`. Without one, --policy is applied to this machine.
    """
    targets, runner = prepare(fleet, flags, choice, deploy_files, verify=not no_verify)
    if retry:
        earlier = load_result(retry)
        unfinished = earlier.unfinished
        if not fleet.limit and (missing := unfinished - {each.name for each in targets}):
            raise InputError(f"{retry}: not in the inventory: {fold_host_names(missing)}")
        targets = [each for each in targets if each.name in unfinished]
        if not targets:
            raise InputError(f"{retry}: none of these hosts was left unfinished")
        # One rollout still, so that one rollback undoes both parts.
        runner = replace(runner, run_id=earlier.run)
    return roll_out(targets, runner, pace, fleet.parallel, output)
