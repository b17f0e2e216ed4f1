"""Reads the JSON result of an earlier `apply`, for the hosts that it did not finish."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from gpuready.errors import InputError
from gpuready.runs.history import RunId
from gpuready.runs.outcome import UNFINISHED, Status

MAX_RESULT_BYTES = 1 << 30


class _Host(BaseModel):
    name: str
    status: Status


class Result(BaseModel):
    format: Literal[1]
    command: Literal["apply"]
    run: RunId
    hosts: list[_Host]

    @property
    def unfinished(self) -> set[str]:
        return {host.name for host in self.hosts if host.status in UNFINISHED}


def load_result(path: Path) -> Result:
    if path.stat().st_size > MAX_RESULT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_RESULT_BYTES >> 30} GiB")
    try:
        return Result.model_validate(json.loads(path.read_bytes()))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not JSON: {error.msg}") from None
    except (ValidationError, UnicodeError, RecursionError):
        raise InputError(
            f"{path}:1: not the result of `gpuready apply --format json={path.name}`"
        ) from None
