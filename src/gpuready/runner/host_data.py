"""What a host's data says under stock pyinfra, where gpuready has no command line."""

import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pyinfra.api import Host
from pyinfra.api.exceptions import DeployError

from gpuready.errors import InputError
from gpuready.inventory.policies import Policies
from gpuready.inventory.target import POLICY_KEY
from gpuready.policy.host import HostPolicy
from gpuready.remote.verification import trial
from gpuready.runner.consent import switch
from gpuready.runner.terms import TIME_LIMIT, Terms, stock_terms

GivenPolicy = str | os.PathLike[str] | Mapping[str, Any]
"""A policy file's path, or what such a file would hold."""

_POLICIES = Policies()


def policy_for(host: Host, given: GivenPolicy | None = None) -> HostPolicy | None:
    """The given one, or else that of the host's data. Raises InputError."""
    source = host.data.get(POLICY_KEY) if given is None else given
    if source is None or source == "":
        return None
    if isinstance(source, Mapping):
        policy = _POLICIES.read(Path(POLICY_KEY if given is None else "policy"), source)
    elif isinstance(source, str | os.PathLike):
        policy = _POLICIES.read(Path(source).expanduser())
    else:
        raise InputError(f"a policy is a path or a dict, not {type(source).__name__}")
    meant = policy.near_override(host.name)
    if meant and meant not in (each.name.lower() for each in host.state.inventory):
        raise InputError(
            f"the policy's override for {meant} does not apply to {host.name}. Name the host alike"
            " in the policy and the inventory"
        )
    return policy.for_host(host.name, host.groups)


def time_limit_of(host: Host) -> int:
    """Seconds for each probe. Raises InputError."""
    given = str(host.data.get("gpuready_time_limit", TIME_LIMIT))
    if not (given.isdecimal() and int(given)):
        raise InputError(f"gpuready_time_limit: {given!r} is not a number of seconds")
    return int(given)


def terms_of(host: Host) -> Terms:
    """Raises InputError."""
    terms = replace(stock_terms(), time_limit=time_limit_of(host))
    if not switch(host.data.get, "gpuready_verify", default=True):
        return terms
    return replace(terms, trial=functools.partial(trial, terms.suite, terms.time_limit))


@contextmanager
def as_deploy_error() -> Iterator[None]:
    """pyinfra prints its own errors with no traceback."""
    try:
        yield
    except InputError as error:
        raise DeployError(str(error)) from None
