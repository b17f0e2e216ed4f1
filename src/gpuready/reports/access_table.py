"""`gpuready devices` for a person."""

from collections.abc import Iterator, Sequence

import click

from gpuready.model.devices.access_listing import AccessListing, Subject
from gpuready.reports.columns import table
from gpuready.text.escaping import counted, one_line

_KEY = "rw: may open  -: denied  ?: unknown  !: given, but lost  *: lost at the next daemon-reload"


def render(listings: Sequence[AccessListing]) -> str:
    return "\n".join("\n".join(_host(listing)) + "\n" for listing in listings)


def _host(listing: AccessListing) -> Iterator[str]:
    name = click.style(one_line(listing.name), bold=True)
    if listing.note:
        yield f"{name}: unknown: {one_line(listing.note)}"
        if not (listing.devices or listing.subjects):
            return
    gpus = sum(node.role == "gpu" for node in listing.devices)
    containers = sum(subject.kind == "container" for subject in listing.subjects)
    yield f"{name}: {counted(gpus, 'GPU')}, {counted(containers, 'running container')}"
    if listing.devices:
        nodes = [(n.name, f"{n.major}:{n.minor}", n.path, n.uuid or "") for n in listing.devices]
        yield from ["", *table(("DEVICE", "NUMBERS", "NODE", "UUID"), nodes)]
    if listing.subjects:
        names = [node.name for node in listing.devices]
        rows = [
            (each.name, each.engine or "systemd", *(_cell(each, node) for node in names))
            for each in listing.subjects
        ]
        yield from ["", *table(("CONTAINER OR UNIT", "RUN BY", *names), rows), ""]
        yield click.style(f"  {_KEY}", dim=True)
        for subject in listing.subjects:
            yield from (one_line(f"  {subject.name}: {note}") for note in subject.notes)


def _cell(subject: Subject, node: str) -> str:
    if subject.access is None:
        return "" if subject.complete else "?"
    opens = [request for request in subject.access[node] if request != "m"]
    text = "rw" if len(opens) == 3 else ",".join(opens) or "-"
    return text + "!" * (node in subject.lost) + "*" * (node in subject.at_risk)
