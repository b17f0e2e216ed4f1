"""What `apply` and `rollback` share: the question, the waves and the result."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import click

from gpuready.cli.fleet import WORKED_ON_AT_ONCE
from gpuready.cli.options import option_group
from gpuready.cli.output import Output
from gpuready.cli.progress import visit_all
from gpuready.cli.question import confirm, yes_option
from gpuready.inventory.target import Target
from gpuready.reports.changes import render_plan, render_result_json, result_summary
from gpuready.rollout import waves
from gpuready.runs.outcome import HostRun

if TYPE_CHECKING:
    from gpuready.rollout.host import Runner


@dataclass(frozen=True)
class Pace:
    yes: bool
    batch: str
    max_failures: int

    def __post_init__(self) -> None:
        waves.parse_sizes(self.batch, 1)


pace_options = option_group(
    "pace",
    Pace,
    yes_option,
    click.option(
        "--batch",
        default="1,10%",
        show_default=True,
        metavar="SIZES",
        help="How many hosts each wave has, as counts or percentages. The last size repeats.",
    ),
    click.option(
        "--max-failures",
        type=click.IntRange(0),
        default=0,
        show_default=True,
        metavar="N",
        help="How many hosts may fail before the rollout stops.",
    ),
)


def roll_out(
    targets: Sequence[Target], runner: "Runner", pace: Pace, parallel: int | None, output: Output
) -> int:
    from gpuready.cli.wave_view import WaveView
    from gpuready.remote.fleet import each_host

    # The survey keeps hosts that need nothing out of the waves. A lone host's apply plans anyway.
    surveyed = [] if pace.yes and len(targets) == 1 else targets
    # What a site's deploy prints must not get into the report.
    with redirect_stdout(sys.stderr):
        plans = list(visit_all(surveyed, runner.survey, parallel))
    if not pace.yes:
        _ask(plans)

    with redirect_stdout(sys.stderr), WaveView() as view:
        watched = replace(runner, listener=view.event)

        def change(target: Target) -> HostRun:
            run = watched.apply(target)
            view.finished(run)
            return run

        def run_wave(wave: waves.Wave) -> Iterator[HostRun]:
            view.begin(wave)
            return each_host(wave.targets, change, parallel or WORKED_ON_AT_ONCE)

        sizes = waves.parse_sizes(pace.batch, len(targets))
        by_name = {plan.name: plan for plan in plans}
        runs = waves.roll_out(targets, by_name, sizes, pace.max_failures, run_wave)

    click.echo(result_summary(runs, runner.run_id), err=True)
    command = "apply" if runner.undo is None else "rollback"
    return output.write(
        [run.report() for run in runs],
        json=lambda _: render_result_json(runs, command, runner.run_id),
    )


def _ask(plan: Sequence[HostRun]) -> None:
    click.echo(render_plan(plan), err=True, nl=False)
    if any(run.events for run in plan):
        confirm("Apply this?")
