"""The operator's key for the digests of withheld values. It is made when first needed."""

import contextlib
import functools
import os
import secrets
import tempfile
from pathlib import Path

from gpuready.collector.digests import THROWAWAY_KEY
from gpuready.errors import InputError
from gpuready.text.state_folder import state_folder
from gpuready.text.withheld import KEY_VARIABLE

SHORTEST_KEY = 32


@functools.cache
def comparison_key() -> str:
    """Raises InputError for one that could be guessed."""
    if key := given_key():
        return key
    try:
        path = state_folder() / "comparison-key"
        return _long_enough(_kept_in(path), str(path))
    except (OSError, RuntimeError):  # No home to keep it in, as under the timer.
        return THROWAWAY_KEY


def given_key() -> str | None:
    key = os.environ.get(KEY_VARIABLE)
    return _long_enough(key, KEY_VARIABLE) if key else None


def _long_enough(key: str, origin: str) -> str:
    if len(key.strip()) < SHORTEST_KEY:
        raise InputError(
            f"{origin}: a key needs {SHORTEST_KEY} characters or more;"
            " `openssl rand -hex 32` makes one"
        )
    return key.strip()


def _kept_in(path: Path) -> str:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as staged:
            print(secrets.token_hex(32), file=staged, flush=True)
            # Of two runs that start together, both take the first one's.
            with contextlib.suppress(FileExistsError):
                os.link(staged.name, path)
    return path.read_text("utf-8-sig", "replace")
