"""`gpuready devices`."""

import json
from dataclasses import asdict, replace
from typing import BinaryIO

import click

from gpuready.cli.options import source_options, terminal_or_json
from gpuready.cli.output import show
from gpuready.cli.sources import Source
from gpuready.device_rules.interpreter import MAX_PROGRAM_BYTES, interpret
from gpuready.device_rules.rules import EVERYTHING
from gpuready.errors import InputError, Unknown
from gpuready.model.devices.access_listing import AccessListing, access_listing
from gpuready.reports import access_table
from gpuready.reports.json_report import hosts_document
from gpuready.suite.run import HostEvidence


@click.command("devices")
@terminal_or_json
@click.option(
    "--program",
    "programs",
    type=click.File("rb"),
    multiple=True,
    metavar="FILE",
    help="Print what a filter allows, from `bpftool prog dump xlated id N file FILE`."
    " Repeat it for filters that are in effect together. - is stdin.",
)
@source_options
def command(source: Source, format_name: str, programs: tuple[BinaryIO, ...]) -> int:
    """Show which containers and units may open which GPU.

    The rules are read from the kernel. The exit status is 3 if any rule could not be read.
    """
    if programs:
        if source.is_given:
            raise InputError("--program cannot be used with INVENTORY, --root or --snapshot")
        lines = _allowed_together(programs)
        as_json = json.dumps({"format": 1, "rules": lines}, indent=2) + "\n"
        show(as_json if format_name == "json" else "".join(f"{line}\n" for line in lines))
        return 0
    listings = source.each(_listed)
    if format_name == "json":
        show(hosts_document(map(asdict, listings)))
    else:
        show(access_table.render(listings))
    return 0 if all(listing.complete for listing in listings) else 3


def _allowed_together(programs: tuple[BinaryIO, ...]) -> list[str]:
    allowed = EVERYTHING
    for file in programs:
        try:
            allowed &= interpret(file.read(MAX_PROGRAM_BYTES + 1))
        except Unknown as error:
            raise Unknown(f"{file.name}: unknown: {error}") from None
    return allowed.lines()


def _listed(host: HostEvidence) -> AccessListing:
    if host.snapshot is None:
        return AccessListing(host.name, complete=False, note=host.reason, fix=host.fix)
    listing = access_listing(host.snapshot, host.policy.devices.unit_rules)
    if not host.doubts:
        return listing
    notes = (listing.note, *(doubt.message for doubt in host.doubts))
    return replace(listing, complete=False, note="; ".join(filter(None, notes)))
