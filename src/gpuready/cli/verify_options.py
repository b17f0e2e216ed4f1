"""The options of the commands that verify."""

import click
from pydantic import TypeAdapter, ValidationError

from gpuready.policy.fields import Duration

_LONGEST_BURN_IN = 7 * 86_400


def _duration(text: str) -> int:
    try:
        seconds = TypeAdapter(Duration).validate_python(text)
    except ValidationError:
        seconds = 0
    if not 0 < seconds <= _LONGEST_BURN_IN:
        raise ValueError(f"expected from 1 second to 7 days, as in 90 or 30m, not {text!r}")
    return seconds


full_option = click.option(
    "--full",
    is_flag=True,
    help="Test in full even on a node that is in service, where the tests are otherwise brief.",
)
duration_option = click.option(
    "--duration",
    type=_duration,
    metavar="DURATION",
    help="Burn the GPUs in for this long, such as 30m. Implies --full.",
)
no_verify_option = click.option(
    "--no-verify", is_flag=True, help="Skip the container and GPU tests of `gpuready verify`."
)
