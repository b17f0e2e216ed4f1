"""`gpuready manifests`."""

from collections.abc import Sequence
from pathlib import Path

import click

from gpuready.cli.options import policy_option
from gpuready.errors import InputError
from gpuready.manifests import alerts, dashboard, helm, members, objects
from gpuready.manifests.cluster import cluster_of
from gpuready.wanted.device_plugin import NODE_LABEL


@click.command("manifests")
@click.argument("inventory", required=False)
@policy_option
@click.option("--limit", multiple=True, metavar="HOSTS", help="Only these hosts or groups.")
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(objects.PARTS, case_sensitive=False),
    help="Only these objects.",
)
@click.option(
    "--helm",
    "chart",
    type=click.Choice(helm.CHARTS, case_sensitive=False),
    help="Print values for this NVIDIA Helm chart instead.",
)
@click.option("--node-labels", is_flag=True, help="Print the commands that label nodes instead.")
@click.option("--alerts", "as_alerts", is_flag=True, help="Print Prometheus alert rules instead.")
@click.option(
    "--dashboard", "as_dashboard", is_flag=True, help="Print a Grafana dashboard instead."
)
def command(
    inventory: str | None,
    policy: Path | None,
    limit: Sequence[str],
    only: Sequence[str],
    chart: str | None,
    node_labels: bool,
    as_alerts: bool,
    as_dashboard: bool,
) -> None:
    """Print what Kubernetes and Prometheus need. Contacts nothing.

    By default it prints the RuntimeClass, NVIDIA's device plugin and the DCGM exporter, for
    `kubectl apply -f -`. It needs no policy. Give INVENTORY if the policy has overrides, so that
    it knows which hosts get which.
    """
    if sum(map(bool, (only, chart, node_labels, as_alerts, as_dashboard))) > 1:
        raise InputError("give only one of --only, --helm, --node-labels, --alerts and --dashboard")
    if inventory is None and node_labels:
        raise InputError("--node-labels needs an INVENTORY")
    everyone = members.load_members(inventory, policy, limit)

    if as_dashboard:
        text = dashboard.render(everyone)
    elif as_alerts:
        text = alerts.render(everyone)
        thresholds = {each.policy.monitoring.memory_warning_percent for each in everyone}
        if inventory is None and len(thresholds) > 1:
            _note("give the INVENTORY for a group's threshold to reach the DCGM exporter's metrics")
    elif node_labels:
        text = objects.label_commands(cluster_of(everyone))
    else:
        cluster = cluster_of(everyone)
        usual = [part for part in objects.PARTS if cluster.has_exporter or part != "dcgm-exporter"]
        text = helm.render(cluster, chart) if chart else objects.render(cluster, only or usual)
        if cluster.others and "device-plugin" in ([chart] if chart else only or usual):
            _note(
                f"nodes differ, and the label {NODE_LABEL} says how: see --node-labels"
                + ("" if inventory else ". Give the INVENTORY if overrides meet on one host")
            )
    click.echo(text, nl=False)


def _note(message: str) -> None:
    click.echo(f"gpuready: {message}", err=True)
