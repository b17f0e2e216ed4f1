"""Words and commands that the checks of the toolkit and the engines share."""

import json
import re
import shlex
from typing import Any

RESTART_DOCKER = "systemctl restart docker  # stops containers, unless live-restore is on"


def shown(value: Any) -> str:
    """A value as JSON and TOML both write it."""
    return "not set" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def as_seen(key: str, value: Any) -> str:
    """What a pass shows of a setting. Longer text may hold a secret, so it is only vouched for."""
    is_plain = re.fullmatch(r'not set|\[?"?[\w/.:%-]{0,24}"?\]?', shown(value))
    return f"{key} is {shown(value) if is_plain else 'as the policy says'}"


def edit_command(path: str) -> str:
    return f"sudoedit {shlex.quote(path)}"


def set_aside(path: str) -> str:
    """For a file in a folder whose reader goes by the suffix."""
    return shlex.join(["mv", path, f"{path}.off"])
