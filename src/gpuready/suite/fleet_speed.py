"""Compares each GPU's speeds with those of the same model on the run's other hosts."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpuready.checks.verify.speed import fleet
from gpuready.findings import Finding, HostReport, Outcome, worst
from gpuready.model.verify.speeds import OF_ONE_GPU, Speed

Kind = tuple[str, Speed]
"""A model of GPU, and one of its speeds."""


def compared(reports: Sequence[HostReport]) -> Iterator[HostReport]:
    """Fills in each host's `verify.fleet`, which one snapshot cannot answer."""
    best: dict[Kind, dict[str, float]] = {}
    for report in reports:
        for kind, _, value in _speeds(report):
            of_hosts = best.setdefault(kind, {})
            of_hosts[report.name] = max(value, of_hosts.get(report.name, 0))
    usual = {
        kind: statistics.median_high(of_hosts.values())
        for kind, of_hosts in best.items()
        if len(of_hosts) > 1
    }
    for report in reports:
        if found := _finding(report, usual):
            findings = (found if each.id == fleet.id else each for each in report.findings)
            report = replace(report, findings=tuple(findings))
        yield report


def _speeds(report: HostReport) -> Iterator[tuple[Kind, str, float]]:
    for gpu in report.measurements or ():
        for speed in OF_ONE_GPU:
            if gpu.is_comparable and speed.name in gpu.figures:
                yield (gpu.model, speed), f"GPU {gpu.gpu} ({gpu.uuid})", gpu.figures[speed.name]


def _finding(report: HostReport, usual: Mapping[Kind, float]) -> Finding | None:
    outcomes, problems = [], []
    for kind, label, value in _speeds(report):
        if kind in usual:
            speed = kind[1]
            outcomes.append(speed.outcome(value, usual[kind]))
            if outcomes[-1] is not Outcome.PASS:
                problems.append(f"{label}: " + speed.short_of(value, usual[kind], "the fleet's"))
    if problems:
        return fleet.finding(worst(outcomes), "; ".join(problems), f"# {fleet.fix}")
    return (
        fleet.finding(Outcome.PASS, "as fast as the same model on other hosts")
        if outcomes
        else None
    )
