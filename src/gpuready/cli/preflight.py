"""`gpuready preflight`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click
from pydantic import ValidationError

from gpuready.checks.cluster.preflight import EITHER
from gpuready.checks.verify.common import PROFILE
from gpuready.cli.options import source_options
from gpuready.cli.output import Output, output_options
from gpuready.cli.sources import Source
from gpuready.cli.suite_options import SuiteChoice, site_checks_option, skip_option, waivers_option
from gpuready.cli.verify_options import full_option, no_verify_option
from gpuready.errors import InputError, Unknown
from gpuready.evidence.request import Request
from gpuready.findings import Basis, Finding, HostReport, Outcome
from gpuready.model.cluster import kubelet
from gpuready.model.cluster.slurm import slurmd
from gpuready.policy.cluster import AssumedSlurmPolicy, ClusterPolicy, KubernetesPolicy
from gpuready.reports import preflight
from gpuready.suite.run import HostEvidence
from gpuready.suite.verification import is_verification, where_verified


@click.command("preflight")
@click.option(
    "--kubernetes-version",
    metavar="VERSION",
    help="The hosts are to join a Kubernetes cluster of this version, such as 1.34.",
)
@click.option("--slurm", is_flag=True, help="The hosts are to join a Slurm cluster.")
@no_verify_option
@full_option
@output_options
@skip_option
@waivers_option
@site_checks_option
@source_options
def command(
    source: Source,
    output: Output,
    kubernetes_version: str | None,
    slurm: bool,
    no_verify: bool,
    full: bool,
    skip: Sequence[str],
    waivers: Sequence[Path],
    check_files: Sequence[Path],
) -> int:
    """Say go or no-go for each host that is to join a cluster. Changes no setting.

    Runs every check of `gpuready check` and `gpuready verify`, and those of the join. Whatever
    fails or cannot be judged is a blocker.

    --kubernetes-version or --slurm says which cluster, or else the policy does. With neither, it
    is Slurm if the host has a slurmd and no kubelet, and otherwise Kubernetes.
    """
    if output.fail_on not in ("fail", "warn"):
        raise InputError("--fail-on: a blocker of any severity is a no-go; give 'fail' or 'warn'")
    try:
        version = KubernetesPolicy(version=kubernetes_version).version
    except ValidationError:
        raise InputError(
            f"--kubernetes-version: expected a version such as 1.34, not {kubernetes_version!r}"
        ) from None
    choice = SuiteChoice(skip=skip, waivers=waivers, check_files=check_files)
    suite = choice.suite(EITHER if no_verify else [*EITHER, PROFILE])
    suite = replace(suite, is_for_a_join=True)
    verifies = any(map(is_verification, suite.selected))

    def as_a_member(host: HostEvidence) -> HostEvidence:
        cluster = _cluster(host, version, slurm)
        policy = host.policy.model_copy(update={"cluster": cluster})
        return replace(host, policy=policy, written_policy=host.policy)

    asked: Request = {"verify": {"full": full}} if verifies else {}
    judged = list(map(where_verified, source.audit(suite, asked, as_a_member)))
    joins = {report.name: _joins(report) for report in judged}
    reports = [_for_the_join(report, joins[report.name]) for report in judged]
    clusters = {name: "+".join(kinds) for name, kinds in joins.items()}
    strict = output.fail_on == "warn"
    return output.write(
        reports,
        terminal=lambda each: preflight.render_terminal(each, clusters, strict, output.verbose),
        json=lambda each: preflight.render_json(each, clusters, strict),
    )


def _cluster(host: HostEvidence, version: str | None, slurm: bool) -> ClusterPolicy:
    named = host.policy.cluster
    kubernetes = named.kubernetes or KubernetesPolicy()
    if version or slurm:
        given = kubernetes.model_copy(update={"version": version}) if version else None
        node = (named.slurm or AssumedSlurmPolicy()) if slurm else None
        return named.model_copy(update={"kubernetes": given, "slurm": node})
    if named.kubernetes or named.slurm:
        return named
    with suppress(Unknown):
        snapshot = host.snapshot
        if snapshot and slurmd(snapshot).program and not kubelet.is_installed(snapshot):
            return ClusterPolicy(slurm=AssumedSlurmPolicy())
    return ClusterPolicy(kubernetes=kubernetes)


def _joins(report: HostReport) -> list[str]:
    keys = report.basis.policy_keys if report.basis else ()
    return [name for name in EITHER if f"cluster.{name}" in keys]


def _for_the_join(report: HostReport, kinds: list[str]) -> HostReport:
    """A check of the join that was skipped is not a pass."""
    found = report.findings
    blocking = {each.id for each in found if each.outcome in (Outcome.FAIL, Outcome.UNKNOWN)}

    def strictly(finding: Finding) -> Finding:
        is_open = finding.outcome is Outcome.SKIP and finding.caused_by not in blocking
        is_ours = finding.id.startswith("preflight.")
        return replace(finding, outcome=Outcome.UNKNOWN) if is_open and is_ours else finding

    basis = report.basis and _of_the_join(report.basis, kinds)
    return preflight.worst_first(replace(report, findings=tuple(map(strictly, found)), basis=basis))


def _of_the_join(basis: Basis, kinds: list[str]) -> Basis:
    profiles = (each for each in basis.selection.profiles if each in kinds or each not in EITHER)
    basis = replace(basis, selection=replace(basis.selection, profiles=tuple(profiles)))
    return basis if basis.policy else replace(basis, policy_keys=(), unjudged_keys=())
