"""Finds what the modules of a package declare, so that no central list has to name it."""

import functools
import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

Kind = TypeVar("Kind")


def declared_in(package: ModuleType, kind: type[Kind]) -> list[Kind]:
    """In the order of the modules' names."""
    values = (value for module in _modules(package) for value in vars(module).values())
    return list(dict.fromkeys(value for value in values if isinstance(value, kind)))


@functools.cache
def _modules(package: ModuleType) -> list[ModuleType]:
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return list(map(importlib.import_module, sorted(each.name for each in found)))
