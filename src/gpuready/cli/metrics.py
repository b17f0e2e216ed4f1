"""`gpuready metrics`."""

import os
from dataclasses import replace
from pathlib import Path

import click

from gpuready.cli.gpus import listed
from gpuready.cli.options import FILE, group_option, time_limit_option
from gpuready.cli.output import show
from gpuready.cli.overwrites import will_write
from gpuready.cli.sampling import sample_option, sample_request
from gpuready.cli.sources import Source
from gpuready.cli.suite_options import SuiteChoice, suite_options
from gpuready.errors import InputError
from gpuready.judging import usage
from gpuready.policy.document import Policy
from gpuready.reports import gpu_metrics, prometheus
from gpuready.text.whole_file import write_whole

# This run is what cures it.
_OWN_CHECK = "monitoring.fresh"


@click.command("metrics")
@click.option("--policy", type=FILE, help="Judge this machine against this policy.")
@click.option(
    "--output",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    metavar="FILE",
    help="Write to this file instead, and replace it atomically.",
)
@click.option("--validate", is_flag=True, help="Only validate the policy and the options.")
@group_option
@time_limit_option
@sample_option
@suite_options
def command(
    choice: SuiteChoice,
    policy: Path | None,
    output: Path | None,
    validate: bool,
    groups: tuple[str, ...],
    time_limit: int,
    sample: int | None,
) -> int:
    """Print this machine's compliance and GPU use as Prometheus metrics.

    The policy's monitoring.timer runs this. The exit status is 0 once the metrics are written,
    whatever they say.
    """
    suite = choice.suite()
    suite = replace(suite, selected=[each for each in suite.selected if each != _OWN_CHECK])
    if output and not (output.parent.is_dir() and os.access(output.parent, os.W_OK)):
        raise InputError(f"--output: {output.parent} is not a folder that can be written to")
    if output and output.exists() and not output.is_file():
        raise InputError(f"--output: {output} is not a regular file")
    will_write("--output", [output] if output else [])
    if validate:
        if policy:
            Policy(policy)
        return 0
    source = Source(policy=policy, groups=groups, time_limit=time_limit)
    [host] = source.hosts(suite.request | usage.REQUEST | sample_request(source, sample))
    # The waivers may be the fleet's, and name other hosts.
    reports = suite.conclude([suite.judge_one(host)], every_host=False)
    text = prometheus.render(reports) + gpu_metrics.render([listed(host)])
    if output:
        _replace(output, text)
    else:
        show(text)
    return 0


def _replace(path: Path, text: str) -> None:
    """The folder may be node_exporter's own, so a link in it is replaced and never followed."""
    try:
        write_whole(path, [text], 0o644)
    except OSError as error:
        raise InputError(f"--output {path}: {error.strerror}") from None
