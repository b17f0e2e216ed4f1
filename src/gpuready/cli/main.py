"""The `gpuready` command: finds a subcommand, and turns every ending into an exit status."""

import gc
import importlib
import os
import sys
from typing import NoReturn

import click

from gpuready.errors import InputError, Unknown
from gpuready.text.escaping import printable

# Each is `command` in the module of its name, imported only when it is asked for.
# --help lists them in this order.
COMMANDS = (
    "demo",
    "init",
    "plan",
    "apply",
    "rollback",
    "history",
    "check",
    "verify",
    "preflight",
    "quarantine",
    "diff",
    "devices",
    "gpus",
    "metrics",
    "manifests",
    "collector",
    "explain",
    "schema",
)

BAD_INPUT, UNKNOWN, INTERRUPTED, CLOSED_PIPE = 2, 3, 130, 141


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing or cmd_name.startswith("-"):
                return None
            from gpuready.text.yaml_file import did_you_mean  # Late: it loads PyYAML and pydantic.

            ctx.fail(f"no command is '{cmd_name}'; {did_you_mean(cmd_name, COMMANDS)}")
        command: click.Command = importlib.import_module(f"gpuready.cli.{cmd_name}").command
        return command


@click.group("gpuready", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gpuready", message="gpuready %(version)s")
def cli() -> None:
    """Take Linux servers with NVIDIA GPUs to the state in which containers can use them, and
    prove it.

    Start with `gpuready demo`, which needs no GPU, or with `gpuready init`.

    \b
    Exit status:
      0    compliant
      1    a check or a change failed
      2    bad usage, policy or inventory; no host was touched
      3    nothing failed, but something is unknown or unreachable
      130  interrupted
    """


def main(arguments: list[str]) -> int:
    """Runs one command line. A command's return value is its exit status."""
    try:
        try:
            with cli.make_context("gpuready", arguments) as context:
                return int(cli.invoke(context) or 0)
        finally:
            sys.stdout.flush()
    except click.exceptions.Exit as ending:
        return ending.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except InputError as error:
        return _complain(str(error), BAD_INPUT)
    except (KeyboardInterrupt, click.Abort):
        return _complain("interrupted", INTERRUPTED)
    except BrokenPipeError:
        _discard_output()
        return CLOSED_PIPE
    except OSError as error:
        _discard_output()
        return _complain(str(error), UNKNOWN)
    except Unknown as error:
        return _complain(str(error), UNKNOWN)
    except Exception as error:
        if os.environ.get("GPUREADY_DEBUG"):
            raise
        return _complain(f"internal error: {error!r}; GPUREADY_DEBUG=1 shows where", UNKNOWN)


def run() -> NoReturn:
    # A closed stream's number would go to the next file that is opened.
    if sys.stdout is None or sys.stderr is None:
        sys.exit(_complain("stdout or stderr is closed; send it to /dev/null instead", BAD_INPUT))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # With the default, a fifth of the start goes to looking for garbage among the imports.
    gc.set_threshold(250_000, 3, 3)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def _complain(message: str, status: int) -> int:
    for line in printable(message).split("\n"):
        click.echo(f"gpuready: {line}", err=True)
    return status


def _discard_output() -> None:
    """Python flushes stdout once more as it exits, and would fail again, noisily."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
