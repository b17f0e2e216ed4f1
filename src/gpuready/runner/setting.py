"""How a setting declares its steps. The deploy of the folder that holds its module finds them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuready.policy.host import HostPolicy
from gpuready.runner.context import Context
from gpuready.runner.steps import Change, Operation, step

Changes = Callable[[Context], Iterator[Change]]
IsAsked = Callable[[HostPolicy], object]


@dataclass(frozen=True)
class Setting:
    name: str
    is_asked: IsAsked
    step: Operation
    is_precondition: bool


def setting(name: str, *, when: IsAsked) -> Callable[[Changes], Setting]:
    """A step for the hosts whose policy asks for it."""
    return lambda changes: Setting(name, when, step(changes), is_precondition=False)


def precondition(name: str, *, when: IsAsked) -> Callable[[Changes], Setting]:
    """A step that comes before every change of a run, to refuse a host while it is untouched."""
    return lambda changes: Setting(name, when, step(changes), is_precondition=True)
