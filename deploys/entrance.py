"""The one way into a run. Every deploy goes through it, whoever calls that deploy."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Protocol

from pyinfra.api import Host
from pyinfra.api import deploy as pyinfra_deploy
from pyinfra.api.exceptions import DeployError
from pyinfra.api.operation import OperationMeta
from pyinfra.context import ctx_host

from gpuready.errors import InputError
from gpuready.operations import guards, settle
from gpuready.operations.declared import declared_in
from gpuready.policy.host import HostPolicy
from gpuready.runner.consent import Consent
from gpuready.runner.host_data import GivenPolicy, as_deploy_error, policy_for, terms_of
from gpuready.runner.session import Session
from gpuready.runner.setting import Setting
from gpuready.runner.site_operations import SiteOperation
from gpuready.runner.steps import is_step

Definition = Callable[[], object]
"""Adds operations to the host that pyinfra is working on."""

_CALLS = "gpuready_calls"


@dataclass
class _Calls:
    """A run has each of our deploys once, however often it is called."""

    added_by: dict[str, list[str]] = field(default_factory=dict)
    """The hashes of each one's operations."""
    asked_for: list[str] = field(default_factory=list)
    """The same, again for every call."""


@dataclass(frozen=True)
class Result:
    """For the `_if` of a site's later operation."""

    operations: Sequence[OperationMeta] = field(repr=False)

    def did_change(self) -> bool:
        return any(each.did_change() for each in self.operations)


class Deploy(Protocol):
    def __call__(self, *, policy: GivenPolicy | None = None, **arguments: Any) -> Result: ...


def deploy(name: str, *, needs: Sequence[Deploy] = ()) -> Callable[[Definition], Deploy]:
    """Declares a deploy that is safe to call by itself. Those that it `needs` go first."""

    def declare(define: Definition) -> Deploy:
        def once() -> None:
            host = ctx_host.get()
            calls: _Calls = host.connector_data[_CALLS]
            if define.__name__ not in calls.added_by:
                start = len(host.op_hash_order)
                _each(host, needs)
                pyinfra_deploy(name)(define)()
                calls.added_by[define.__name__] = host.op_hash_order[start:]
            calls.asked_for += calls.added_by[define.__name__]

        @functools.wraps(define)
        def call(*, policy: GivenPolicy | None = None, **arguments: Any) -> Result:
            return run([once], policy=policy, **arguments)

        return call

    return declare


def run(
    deploys: Sequence[Definition],
    afterwards: Sequence[Definition] = (),
    *,
    policy: GivenPolicy | None = None,
    **arguments: Any,
) -> Result:
    """The lock, the deploys, the restarts and the reboot, then `afterwards`, then the gate.

    Inside another run, the deploys only join that. `arguments` are pyinfra's global ones.
    """
    host: Host | None = ctx_host.get()
    if host is None:
        raise DeployError("gpuready's deploys run only from a pyinfra deploy")
    start, calls = len(host.op_hash_order), host.connector_data.get(_CALLS)
    with as_deploy_error():
        if calls:
            earlier = _join(host, calls, deploys, policy, arguments)
        else:
            session, earlier = _session(host, policy), []
            _with_arguments(host, lambda: _define(session, deploys, afterwards), arguments)
    added = (host.state.ops[host].get(each) for each in [*earlier, *host.op_hash_order[start:]])
    return Result([each.operation_meta for each in added if each])


def run_if_deploy_file(module_name: str, *deploys: Definition) -> None:
    """pyinfra executes a file that is named on its command line with no module of its own."""
    if module_name in ("builtins", "__main__"):
        run(deploys)


def current_policy() -> HostPolicy:
    return Session.current().policy


def add_settings(package: ModuleType, *, preconditions: bool = False) -> None:
    """The steps in a folder of `operations` that the policy asks for."""
    for each in ctx_host.get().loop(declared_in(package, Setting)):
        if each.is_precondition == preconditions and each.is_asked(current_policy()):
            each.step(name=each.name)


def _session(host: Host, given: GivenPolicy | None) -> Session:
    session = Session.of(host)
    if session and session.terms.is_rollout:
        return session
    policy = policy_for(host, given)
    if session:
        session.policy = policy or session.policy
        return session
    if policy is None:
        raise InputError(
            f"{host.name} has no policy: set gpuready_policy in the inventory,"
            " or pass --data gpuready_policy=FILE"
        )
    return Session(host, policy, Consent.from_data(host.data.get), terms=terms_of(host))


def _define(
    session: Session, deploys: Sequence[Definition], afterwards: Sequence[Definition]
) -> None:
    host = session.host
    start, host.connector_data[_CALLS] = len(host.op_hash_order), _Calls()
    try:
        guards.supported(session.policy, name="The system is supported, and the host is locked")
        _each(host, deploys)
        if afterwards:
            settle.in_effect(name="Services and the kernel run what is on disk")
            _each(host, afterwards)
            settle.audited(name="The host passes its audit")
        else:
            settle.settled(name="Services and the kernel run what is on disk")
    finally:
        del host.connector_data[_CALLS]
    operations = host.state.ops[host]
    added = [each for each in host.op_hash_order[start:] if each in operations]
    for op_hash in added:
        if not is_step(host, op_hash):
            SiteOperation(session, op_hash, operations[added[0]].global_arguments).adopt()


def _join(
    host: Host,
    calls: _Calls,
    deploys: Sequence[Definition],
    given: GivenPolicy | None,
    arguments: dict[str, Any],
) -> list[str]:
    """Returns the operations that stand for our deploys among them."""
    if given is not None and policy_for(host, given) != current_policy():
        raise InputError(f"{host.name}: a run has one policy, and a deploy in it was given another")
    start = len(calls.asked_for)
    if arguments:
        _with_arguments(host, lambda: _each(host, deploys), arguments)
    else:
        _each(host, deploys)
    return calls.asked_for[start:]


def _each(host: Host, deploys: Sequence[Definition]) -> None:
    """pyinfra knows an operation by line numbers alone, which two files can share."""
    for each in host.loop(deploys):
        each()


def _with_arguments(host: Host, define: Definition, arguments: dict[str, Any]) -> None:
    """Each `_if` is asked once. pyinfra would ask before every step, and might skip the last."""
    outer = host.current_deploy_kwargs
    conditions = [
        functools.cache(condition)
        for given in (outer and outer.get("_if"), arguments.get("_if"))
        for condition in ([given] if callable(given) else given or ())
    ]
    arguments = {**arguments, "_if": conditions}
    host.current_deploy_kwargs = outer and outer | {"_if": []}
    try:
        pyinfra_deploy("gpuready")(define)(**arguments)
    finally:
        host.current_deploy_kwargs = outer
