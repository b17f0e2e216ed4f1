"""`gpuready quarantine`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import click

from gpuready.cli.fleet import WORKED_ON_AT_ONCE, Fleet
from gpuready.cli.options import fleet_options
from gpuready.cli.output import Output, output_options
from gpuready.cli.question import confirm, yes_option
from gpuready.cli.sources import Source
from gpuready.cli.suite_options import SuiteChoice, suite_options
from gpuready.errors import InputError, Unknown
from gpuready.findings import HostReport, Outcome
from gpuready.inventory.target import Target
from gpuready.reports.hosts import some_hosts
from gpuready.suite.catalogue import QUARANTINE
from gpuready.text.escaping import one_line

if TYPE_CHECKING:
    from gpuready.drain import Scheduler
    from gpuready.quarantine.decisions import Decision

# In the plan; afterwards; as a finding.
_WORDS = {
    "take": ("take out of service", "taken out of service", Outcome.WARN),
    "return": ("verify, and return to service", "returned to service", Outcome.PASS),
    "keep": ("keep in quarantine", "kept in quarantine", Outcome.WARN),
    "leave": ("leave", "not taken", Outcome.WARN),
    "error": ("error", "error", Outcome.FAIL),
}


@click.command("quarantine")
@click.option(
    "--max-nodes",
    type=click.IntRange(0),
    default=3,
    show_default=True,
    metavar="N",
    help="The most nodes that may be in quarantine, counting those that are there already.",
)
@click.option("--evict", is_flag=True, help="Also empty the nodes, as a rollout's drain does.")
@click.option("--verify", is_flag=True, help="Also take nodes that fail a brief `gpuready verify`.")
@yes_option
@output_options
@suite_options
@fleet_options
def command(
    fleet: Fleet,
    choice: SuiteChoice,
    output: Output,
    max_nodes: int,
    evict: bool,
    verify: bool,
    yes: bool,
) -> int:
    """Take broken nodes out of service, and return those that are mended.

    It closes nodes to new work through the policy's rollout.drain, and leaves running work alone.
    A node is not taken if it only differs from its policy, if it could not be judged, or if most
    hosts share its failure. Only nodes that it took are returned, once they pass the audit and
    `gpuready verify`.
    """
    # Late, so that --help does without pyinfra and gevent.
    from gpuready.drain import DrainError
    from gpuready.quarantine.acting import Quarantine
    from gpuready.quarantine.decisions import Node, decide
    from gpuready.quarantine.diagnosis import Examiner
    from gpuready.remote.fleet import each_host

    suite, source = choice.suite(), Source.of(fleet)
    examiner = Examiner(suite, {"full": False} if verify else None)
    verifier = Examiner(suite, {"full": True})
    targets = {target.name: target for target in source.targets_to_change()}
    quarantine = Quarantine(
        {name: _scheduler(target, evict) for name, target in targets.items()},
        max_nodes,
        examine=partial(source.again, examiner.diagnose, examiner.request),
        verify=partial(source.again, verifier.diagnose, verifier.request),
        locked=lambda name: _locked(targets[name], fleet.connect_timeout),
    )
    try:
        reasons, held = quarantine.held()
    except DrainError as error:
        raise Unknown(f"could not list the nodes in quarantine: {error}") from None
    found = {each.report.name: each for each in source.each(examiner.diagnose, examiner.request)}
    nodes = {
        name: Node(quarantine.schedulers[name], found[name], reasons.get(name)) for name in found
    }
    decisions = decide(nodes, held, max_nodes, verifier.counted)

    if not yes and any(each.action in ("take", "return") for each in decisions.values()):
        _show(decisions, column=0)
        confirm("Go ahead?")
    decisions |= dict(quarantine.carry_out(decisions))
    if evict:
        inside = [targets[name] for name in decisions if decisions[name].action in ("take", "keep")]
        decisions |= dict(
            each_host(
                inside,
                lambda each: (each.name, quarantine.evict(each.name, decisions[each.name])),
                fleet.parallel or WORKED_ON_AT_ONCE,
            )
        )
    _show(decisions, column=1)
    reports = suite.conclude((each.report for each in found.values()), every_host=not fleet.limit)
    return output.write([_with(each, decisions.get(each.name)) for each in reports])


def _scheduler(target: Target, evict: bool) -> "Scheduler":
    from gpuready.drain import DrainError, scheduler_of

    drain = target.policy.rollout.drain
    if drain is None:
        raise InputError(f"{target.name} needs a policy with rollout.drain")
    if drain.commands and not drain.commands.is_drained:
        raise InputError(
            f"{target.policy_path}: add rollout.drain.commands.is_drained. Without it, a node that"
            " someone else drained could be returned"
        )
    if drain.commands and not (drain.commands.cordon or evict):
        raise InputError(
            f"{target.policy_path}: the drain command empties a node. Add"
            " rollout.drain.commands.cordon, or pass --evict"
        )
    try:
        return scheduler_of(target.policy, target.name, target.data)
    except DrainError as error:
        raise InputError(str(error)) from None


@contextmanager
def _locked(target: Target, connect_timeout: int) -> Iterator[None]:
    from gpuready.remote.connection import connected
    from gpuready.runner.lock import Lock

    with connected(target, timeout=connect_timeout) as host:
        lock = Lock.take(host)
        try:
            yield
        finally:
            lock.release()


def _show(decisions: Mapping[str, "Decision"], column: int) -> None:
    alike: dict[Decision, list[str]] = {}
    for name, decision in decisions.items():
        alike.setdefault(decision, []).append(name)
    for decision, names in alike.items():
        line = f"{some_hosts(names)}: {_WORDS[decision.action][column]}: {decision.why}"
        click.echo(one_line(line), err=True)
    if not decisions:
        click.echo("No node is to be taken or returned.", err=True)


def _with(report: HostReport, decision: "Decision | None") -> HostReport:
    if decision is None:
        return report
    _, words, outcome = _WORDS[decision.action]
    finding = QUARANTINE.finding(outcome, f"{words}: {decision.why}")
    return replace(report, findings=(finding, *report.findings))
