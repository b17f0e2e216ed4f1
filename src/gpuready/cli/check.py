"""`gpuready check`."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import click

from gpuready.cli.options import FILE, source_options
from gpuready.cli.output import Output, output_options
from gpuready.cli.sampling import sample_option, sample_request
from gpuready.cli.sources import Source
from gpuready.cli.suite_options import SuiteChoice, suite_options
from gpuready.collector.verify import IMAGE_NAME
from gpuready.errors import InputError
from gpuready.evidence.request import Request
from gpuready.judging.saved_report import load_report
from gpuready.reports.hosts import some_hosts
from gpuready.suite.baseline import Baseline


@click.command("check")
@click.option(
    "--smoke-test",
    "image",
    metavar="IMAGE",
    help="Also run nvidia-smi in a container on each engine. The host must have the image already.",
)
@sample_option
@click.option(
    "--kubeconfig",
    type=FILE,
    help="Also ask this file's cluster about each host's node and pods. Needs kubectl.",
)
@click.option(
    "--baseline",
    type=FILE,
    metavar="REPORT",
    help="An earlier JSON report. Only what is new or worse since then sets the exit status.",
)
@output_options
@suite_options
@source_options
def command(
    source: Source,
    choice: SuiteChoice,
    output: Output,
    image: str | None,
    sample: int | None,
    kubeconfig: Path | None,
    baseline: Path | None,
) -> int:
    """Audit hosts against a policy. Changes nothing.

    INVENTORY is a pyinfra .py file, a YAML file, an Ansible inventory, a file of host names, or
    hosts such as 'gpu[01-08],ops@head'. Without one, this machine is audited. Without a policy,
    it detects what is installed and fails only what is broken.
    """
    suite = replace(choice.suite(), includes_cluster=True)
    earlier = Baseline(load_report(baseline)) if baseline else None
    request: Request = sample_request(source, sample)
    if image is not None:
        if not re.fullmatch(IMAGE_NAME, image):
            raise InputError(f"--smoke-test {image!r}: not the name of an image")
        if source.root or source.snapshots:
            raise InputError("--smoke-test needs a live host, not --root or --snapshot")
        request["smoke_image"] = image
    amend = None
    if kubeconfig:
        if source.root:
            raise InputError("--kubeconfig needs a host that has joined, not --root")
        # Late, since these load gevent.
        from gpuready.remote.cluster_evidence import ClusterEvidence
        from gpuready.remote.kubernetes_api import KubernetesApi

        amend = ClusterEvidence(KubernetesApi(kubeconfig, source.time_limit)).add_to
    if sys.stderr.isatty() and (bare := _without_policy(source)):
        click.echo(f"No policy is named for {bare}, so only what is broken fails.", err=True)
    reports = source.audit(suite, request, amend)
    return output.write(list(map(earlier.apply, reports)) if earlier else reports)


def _without_policy(source: Source) -> str:
    if source.policy or source.root or source.snapshots:
        return ""
    if source.inventory is None:
        return "this machine"
    return some_hosts([each.name for each in source.targets() if each.policy_path is None])
