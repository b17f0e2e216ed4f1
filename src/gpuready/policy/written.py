"""What a host's policy says, apart from its defaults."""

import functools
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from gpuready.collector.masks import MASK, without_digests
from gpuready.collector.reduction import kernel, units
from gpuready.collector.reduction.probes import values
from gpuready.collector.reduction.settings import docker_value, toml_value
from gpuready.collector.reduction.urls import url
from gpuready.collector.reduction.withholding import Withhold
from gpuready.policy.advisory_data import AdvisoryData
from gpuready.policy.fields import Section

_NO_DEMAND: tuple[object, ...] = ("auto", "", (), {})


def asked_keys(section: Section) -> list[str]:
    """The dotted keys and sections that ask something of the host."""
    return list(_asked(section, ""))


def digest(policy: Section) -> str:
    """The same for the same settings, however the file was laid out. No secret goes into it."""
    return _public_digest(json.dumps(policy, sort_keys=True, default=_plain))


def named_files(model: BaseModel) -> Iterator[Path]:
    """The files on this machine that a policy names, such as a mirror's key."""
    for value in _written(model).values():
        if isinstance(value, Path):
            yield value
        elif isinstance(value, AdvisoryData):
            yield from filter(None, [value.path])
        elif isinstance(value, Section):
            yield from named_files(value)


def _written(model: BaseModel) -> dict[str, Any]:
    return {name: getattr(model, name) for name in sorted(model.model_fields_set)}


def _asked(section: Section, prefix: str) -> Iterator[str]:
    for name, value in _written(section).items():
        if isinstance(value, Section):
            if getattr(value, "enabled", True):
                yield prefix + name
                yield from _asked(value, f"{prefix}{name}.")
        elif not (value is None or value is False or value in _NO_DEMAND):
            yield prefix + name


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return _written(value)
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    # A checkout in another folder has the same policy.
    return value.name if isinstance(value, Path) else str(value)


@functools.lru_cache(maxsize=64)
def _public_digest(settings: str) -> str:
    """Without what a snapshot would withhold, or the digest would let a guess at it be tested."""
    text = json.dumps(values(json.loads(settings), "", _public_part, Withhold()))
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _public_part(key: str, value: str, withhold: Withhold) -> str:
    if key.startswith("systemd.drop_ins."):
        value = units.value(key.rpartition(".")[2], value, withhold)
    elif docker := re.fullmatch(r"engines\.docker\.(?:exact_)?settings\.(.*)", key):
        value = docker_value(docker[1], value, withhold)
    elif key.startswith("toolkit.config."):
        value = toml_value(key.removeprefix("toolkit.config."), value, withhold)
    elif key == "kernel.arguments":
        value = kernel.arguments(value, withhold)
    elif key.endswith("mirror.url"):
        value = url(value, withhold)
    elif key.startswith("rollout.drain.commands."):
        value = MASK
    return without_digests(value)
