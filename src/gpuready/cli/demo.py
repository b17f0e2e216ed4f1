"""`gpuready demo`."""

import shlex
import tomllib
from pathlib import Path

import click

from gpuready import demo_fleet
from gpuready.cli.output import Output, output_options
from gpuready.cli.sources import Source
from gpuready.cli.suite_options import SuiteChoice
from gpuready.reports.terminal import wrapped

FLEET = Path(demo_fleet.__file__).parent


@click.command("demo")
@output_options
def command(output: Output) -> None:
    """Run the real checks over a small recorded fleet. Needs no GPU, SSH or root."""
    beside_a_report = output.on_stdout != "terminal"
    origins = tomllib.loads((FLEET / "origins.toml").read_text("utf-8"))
    preface = [
        "Recorded snapshots, judged now by the real checks. No host is contacted.",
        *(line for hosts, text in origins.items() for line in wrapped(f"{hosts}: {text}", "  ")),
    ]
    click.echo("\n".join(preface) + "\n", err=beside_a_report)
    fleet = Source(snapshots=[FLEET], policy=FLEET / "policy.yaml")
    status = output.write(fleet.audit(SuiteChoice().suite()))
    click.echo(
        f"\n`gpuready check` would exit with status {status} here. Next, try:\n"
        f"  gpuready gpus --snapshot {shlex.quote(str(FLEET))} --max-age none\n"
        "  gpuready explain docker.config-parses\n"
        "  gpuready check        # this machine; it changes nothing",
        err=beside_a_report,
    )
