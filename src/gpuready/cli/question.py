"""Asks the operator before anything is changed."""

import sys

import click

from gpuready.errors import InputError

yes_option = click.option(
    "-y", "--yes", is_flag=True, help="Go ahead without showing the plan or asking."
)


def confirm(question: str) -> None:
    click.echo(f"{question} [y/N] ", err=True, nl=False)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        click.echo(err=True)
        raise InputError("nothing was changed; answer y, or pass --yes")
