"""Verifies one host that is already connected."""

from dataclasses import replace
from typing import TYPE_CHECKING

from gpuready.checks.verify.gpus import tested
from gpuready.errors import Unknown
from gpuready.evidence.request import Request
from gpuready.findings import Finding, HostReport, Outcome
from gpuready.inventory.target import Target
from gpuready.remote.evidence import take_snapshot
from gpuready.suite.run import HostEvidence, Suite
from gpuready.suite.verification import including, is_verification

if TYPE_CHECKING:
    from pyinfra.api import Host


def verify_host(
    host: "Host", target: Target, suite: Suite, *, is_drained: bool, time_limit: int
) -> HostReport:
    """One round trip gives the suite's findings, the `verify.*` ones and the measurements.

    Raises Unknown if the host gives no snapshot.
    """
    suite = including(suite)
    request: Request = {"time_limit": time_limit, "units": target.policy.unit_names}
    request |= suite.request
    request["verify"] = {"full": is_drained}
    snapshot = take_snapshot(host, request, lambda: None)
    return suite.judge_one(HostEvidence(target.name, target.groups, target.policy, snapshot))


def trial(
    suite: Suite, time_limit: int, host: "Host", target: Target, is_drained: bool
) -> list[Finding]:
    """For the gate, where a GPU that could not be tested is worth a warning and no more."""
    try:
        report = verify_host(host, target, suite, is_drained=is_drained, time_limit=time_limit)
    except Unknown as error:
        return [tested.finding(Outcome.UNKNOWN, str(error))]
    return [
        replace(each, outcome=Outcome.WARN) if each.outcome is Outcome.UNKNOWN else each
        for each in report.findings
        if is_verification(each.id)
    ]
