"""Groups of options that commands share. Each group reaches its command as one argument.

@click.command()
@source_options
def command(source: Source) -> int:
    listings = source.each(listed)
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from gpuready.cli.fleet import Fleet
from gpuready.cli.sources import Source
from gpuready.text.durations import parse_seconds

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def option_group(name: str, holder: Any, *options: Decorator) -> Decorator:
    """Gathers options into the dataclass `holder`, whose fields are named after them."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**values: Any) -> Any:
            names = [field.name for field in dataclasses.fields(holder) if field.name in values]
            fields = {each: values.pop(each) for each in names}
            return command(**values, **{name: holder(**fields)})

        decorated: Command = gathered
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _seconds(flag: str, default: int, help: str) -> Decorator:
    kind = click.IntRange(1, 86_400)
    return click.option(
        flag, type=kind, default=default, show_default=True, metavar="SECONDS", help=help
    )


def _max_age(text: str) -> int | None:
    return None if text.lower() == "none" else parse_seconds(text)


policy_option = click.option(
    "--policy", type=FILE, help="Use this policy, in place of the inventory's."
)
group_option = click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="NAME",
    help="Apply the overrides of this group of the policy. For hosts with no inventory file.",
)
time_limit_option = _seconds(
    "--time-limit", 30, "How long to wait for each probe, such as nvidia-smi."
)

_TARGETS = (
    click.argument("inventory", required=False),
    policy_option,
    click.option(
        "--limit",
        multiple=True,
        metavar="HOSTS",
        help="Only these hosts, ranges, patterns or groups. '!name' leaves one out.",
    ),
    group_option,
)
_SSH = (
    click.option("--user", metavar="NAME", help="SSH user."),
    click.option("--key", type=FILE, help="SSH private key."),
    click.option("--port", type=click.IntRange(1, 65535), metavar="PORT", help="SSH port."),
    click.option("--jump", metavar="[USER@]HOST[:PORT]", help="SSH jump host."),
    click.option("--sudo/--no-sudo", default=None, help="Become root with sudo."),
    click.option(
        "--ask-sudo-password",
        is_flag=True,
        help="Ask for sudo's password once, before connecting. Implies --sudo.",
    ),
    click.option(
        "--known-hosts",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Use this file in place of ~/.ssh/known_hosts.",
    ),
    click.option(
        "--host-keys",
        type=click.Choice(["strict", "accept-new"]),
        help="'accept-new' trusts a host that is not yet in known_hosts, and 'strict' refuses it."
        " [default: as in ssh_config, or else strict]",
    ),
    click.option("--ssh-config", type=FILE, help="Use this file in place of ~/.ssh/config."),
    click.option(
        "--parallel",
        type=click.IntRange(1),
        metavar="N",
        help="How many hosts to contact at once. By default 200 are read, and 32 are changed.",
    ),
    _seconds("--connect-timeout", 10, "How long to wait for SSH."),
    time_limit_option,
)

terminal_or_json = click.option(
    "--format",
    "format_name",
    type=click.Choice(["terminal", "json"], case_sensitive=False),
    default="terminal",
    help="Print for a person, or for a program.",
)

ssh_options = option_group("fleet", Fleet, *_SSH)
"""For a command that names its hosts in a way of its own."""

fleet_options = option_group("fleet", Fleet, *_TARGETS, *_SSH)
"""INVENTORY, --policy, --limit and the SSH options, for a command that needs live hosts."""

source_options = option_group(
    "source",
    Source,
    click.option(
        "--root", type=FOLDER, help="Read the files of an image or host that is mounted here."
    ),
    click.option(
        "--snapshot",
        "snapshots",
        multiple=True,
        type=click.Path(exists=True, path_type=Path),
        help="Read a saved snapshot, or a folder of them.",
    ),
    click.option(
        "--max-age",
        type=_max_age,
        default="24h",
        show_default=True,
        metavar="DURATION",
        help="How old a saved snapshot may be, such as 7d, or 'none' for any age.",
    ),
    click.option(
        "--save",
        type=click.Path(file_okay=False, path_type=Path),
        help="Save each host's snapshot in this folder, for --snapshot.",
    ),
    *_TARGETS,
    *_SSH,
)
"""Those, with --root, --snapshot and --save, for a command that only reads."""
