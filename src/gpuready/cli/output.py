"""Which reports are written, and where."""

import functools
import importlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from gpuready.cli.destinations import STDOUT, Destination, destination, write_to
from gpuready.cli.options import option_group
from gpuready.cli.overwrites import Identity, identity, will_write
from gpuready.errors import InputError, Unknown
from gpuready.findings import HostReport, Severity, exit_status
from gpuready.text.yaml_file import did_you_mean

FORMATS = ("terminal", "json", "junit", "sarif", "markdown", "html", "prometheus")

Renderer = Callable[[Sequence[HostReport]], str | Iterable[str]]
"""Gives the whole text, or its pieces."""


@dataclass(frozen=True)
class Output:
    formats: Sequence[str] = ()
    fail_on: str = "fail"
    verbose: bool = False

    def __post_init__(self) -> None:
        will_write("--format", (each for each in self.destinations if isinstance(each, Path)))

    @functools.cached_property
    def destinations(self) -> dict[Destination, str]:
        """Formats by destination. Stdout gets the terminal report unless told otherwise."""
        chosen: dict[Destination, str] = {}
        taken: dict[Identity | int, str] = {}
        for text in self.formats:
            name, has_file, file = text.partition("=")
            if name.lower() not in FORMATS:
                raise InputError(f"--format {name}: {did_you_mean(name, FORMATS)}")
            place = destination(file) if has_file else STDOUT
            key = identity(place) if isinstance(place, Path) else place
            if key in taken:
                raise InputError(
                    f"--format: {taken[key]} and {name} both go to"
                    f" {'stdout' if place == STDOUT else file};"
                    f" give one its own file, as in --format {name}=FILE"
                )
            chosen[place] = taken[key] = name.lower()
        # Last, so that a closed pipe costs no file.
        on_stdout = chosen.pop(STDOUT, "terminal")
        return chosen | {STDOUT: on_stdout}

    @property
    def on_stdout(self) -> str:
        return self.destinations[STDOUT]

    def write(self, reports: Sequence[HostReport], **own: Renderer) -> int:
        """Returns the exit status. `own` replaces a format's renderer, as in `terminal=...`."""
        problems = []
        for place, name in self.destinations.items():
            text = own[name](reports) if name in own else self._render(name, reports)
            pieces = [text] if isinstance(text, str) else text
            if place == STDOUT:
                for piece in pieces:
                    show(piece)
                continue
            try:
                write_to(place, map(click.unstyle, pieces) if name == "terminal" else pieces)
            except OSError as error:
                # The run may have taken hours, so the other reports are still written.
                where = place if isinstance(place, Path) else f"/dev/fd/{place}"
                problems.append(f"{where}: the {name} report was not written: {error.strerror}")
        if problems:
            raise Unknown("\n".join(problems))
        return exit_status(reports, self.fail_on)

    def _render(self, name: str, reports: Sequence[HostReport]) -> str | Iterable[str]:
        file = "json_report" if name == "json" else name
        module = importlib.import_module(f"gpuready.reports.{file}")
        settings: dict[str, list[object]] = {"terminal": [self.verbose], "junit": [self.fail_on]}
        render: Callable[..., Iterable[str]] = getattr(module, "pieces", None) or module.render
        return render(reports, *settings.get(name, ()))


def show(text: str) -> None:
    click.echo(text, nl=False, color=False if os.environ.get("NO_COLOR") else None)


output_options = option_group(
    "output",
    Output,
    click.option(
        "--format",
        "formats",
        multiple=True,
        metavar="NAME[=FILE]",
        help=f"Print this report, or write it to FILE: {', '.join(FORMATS)}. May be repeated.",
    ),
    click.option(
        "--fail-on",
        type=click.Choice(["fail", "warn", *map(str, Severity)], case_sensitive=False),
        default="fail",
        metavar="LEVEL",
        help="With 'warn', warnings give status 1 too. With a severity such as 'high', only"
        " findings of that severity or higher set the status.",
    ),
    click.option("-v", "--verbose", is_flag=True, help="Also show what passed or was skipped."),
)
