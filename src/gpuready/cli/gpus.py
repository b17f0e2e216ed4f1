"""`gpuready gpus`."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import BinaryIO

import click

from gpuready.cli.options import source_options
from gpuready.cli.output import show
from gpuready.cli.sampling import sample_option, sample_request
from gpuready.cli.sources import Source
from gpuready.collector.commands import MAX_OUTPUT_BYTES
from gpuready.collector.encoding import decoded
from gpuready.collector.topics.hardware import PCI_TREE
from gpuready.errors import InputError, Malformed, Unknown
from gpuready.findings import Branch
from gpuready.judging import usage
from gpuready.model.hardware.topology import topology as topology_of
from gpuready.model.usage.gpu_listing import GpuListing, listing_of_report
from gpuready.parsers.nvidia_smi import parse_report
from gpuready.policy.document import Policy
from gpuready.policy.host import BASELINE
from gpuready.reports import gpu_metrics, gpu_table, topology
from gpuready.reports.json_report import hosts_document
from gpuready.suite.run import HostEvidence

_RENDERERS: dict[str, Callable[[Sequence[GpuListing]], str]] = {
    "terminal": gpu_table.render,
    "json": lambda listings: hosts_document(map(asdict, listings)),
    "prometheus": gpu_metrics.render,
}


@dataclass(frozen=True)
class _Tree:
    name: str
    topology: tuple[Branch, ...]
    note: str
    """Why it is missing, or cannot be trusted."""


@click.command("gpus")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(_RENDERERS), case_sensitive=False),
    default="terminal",
    help="Print for a person, for a program, or as metrics.",
)
@click.option(
    "--warn-at",
    "percent",
    type=click.IntRange(1, 100),
    metavar="PERCENT",
    help="Warn when a GPU, a MIG instance or a budget is this full. [default: the policy's, or 85]",
)
@click.option("--watch", is_flag=True, help="Keep refreshing, until Ctrl-C.")
@click.option(
    "--interval",
    type=click.IntRange(1, 86_400),
    default=2,
    show_default=True,
    metavar="SECONDS",
    help="The pause between refreshes under --watch.",
)
@click.option(
    "--topology",
    "as_tree",
    is_flag=True,
    help="Draw the tree of CPUs, PCIe switches, GPUs and adapters, and mark each bad link.",
)
@sample_option
@click.option(
    "--xml",
    "captures",
    type=click.File("rb"),
    multiple=True,
    metavar="FILE",
    help="Read a saved `nvidia-smi -q -x`. - is stdin.",
)
@source_options
def command(
    source: Source,
    format_name: str,
    percent: int | None,
    watch: bool,
    interval: int,
    as_tree: bool,
    sample: int | None,
    captures: tuple[BinaryIO, ...],
) -> int:
    """List the GPUs, and who is using them.

    Use is shown by process, container and pod, and against the policy's budgets.

    Warnings leave the exit status 0. Where nvidia-smi gives no answer, the list comes from /proc
    and the PCI bus, and the exit status is 3.
    """
    if captures and source.is_given:
        raise InputError("--xml cannot be used with INVENTORY, --root or --snapshot")
    if (watch or sample) and (captures or source.root or source.snapshots):
        raise InputError("--watch and --sample need a live host, not --xml, --root or --snapshot")
    if watch and format_name == "prometheus":
        raise InputError("--watch cannot be used with --format prometheus; see monitoring.timer")
    if as_tree:
        if captures or watch or format_name == "prometheus":
            raise InputError("--topology cannot be used with --xml, --watch or --format prometheus")
        return _show_topology(source, format_name, sample)
    request = usage.REQUEST | sample_request(source, sample)

    def look() -> list[GpuListing]:
        if not captures:
            return source.each(lambda host: listed(host, percent), request)
        policy = Policy(source.policy).for_host("") if source.policy else BASELINE
        threshold = percent or policy.monitoring.memory_warning_percent
        return [usage.with_warnings(_captured(file), threshold) for file in captures]

    while watch:
        _show_again(_RENDERERS[format_name](look()), format_name)
        time.sleep(interval)
    listings = look()
    show(_RENDERERS[format_name](listings))
    return 0 if all(listing.complete for listing in listings) else 3


def listed(host: HostEvidence, percent: int | None = None) -> GpuListing:
    if host.snapshot is None:
        return GpuListing(host.name, complete=False, note=host.reason, fix=host.fix)
    listing = usage.usage_of_host(host.snapshot, host.policy, percent)
    for doubt in host.doubts:
        listing.add_note(doubt.message)
        listing.complete = False
    return listing


def _show_topology(source: Source, format_name: str, sample: int | None) -> int:
    trees = source.each(_tree, sample_request(source, sample))
    if format_name == "json":
        show(hosts_document(map(asdict, trees)))
    else:
        show("\n".join(topology.render(each.name, each.topology, each.note) for each in trees))
    return 3 if any(each.note for each in trees) else 0


def _tree(host: HostEvidence) -> _Tree:
    if host.snapshot is None:
        return _Tree(host.name, (), host.reason)
    try:
        host.snapshot.probe(PCI_TREE)
        branches = topology_of(host.snapshot)
    except Unknown as error:
        return _Tree(host.name, (), str(error))
    doubts = "; ".join(doubt.message for doubt in host.doubts)
    return _Tree(host.name, branches, doubts if branches else "sysfs shows no GPU or RDMA adapter")


def _show_again(text: str, format_name: str) -> None:
    if format_name == "json":
        show(json.dumps(json.loads(text)) + "\n")
        return
    click.clear()
    show(f"{time.strftime('%F %T')}\n{text}" + ("" if sys.stdout.isatty() else "\n"))


def _captured(file: BinaryIO) -> GpuListing:
    raw = file.read(MAX_OUTPUT_BYTES + 1)
    if len(raw) > MAX_OUTPUT_BYTES:
        raise InputError(f"{file.name}: larger than the limit of {MAX_OUTPUT_BYTES >> 20} MiB")
    text = decoded(raw)
    try:
        return listing_of_report(file.name, parse_report(text, file.name))
    except Malformed as error:
        raise InputError(str(error)) from None
