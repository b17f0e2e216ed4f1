"""No file that a command reads is one that it writes, under any of its names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from gpuready.errors import InputError
from gpuready.inventory.target import Target
from gpuready.policy.written import named_files

_OUTPUTS, _INPUTS = f"{__name__}.outputs", f"{__name__}.inputs"
_WRITTEN_PARAMETERS = ("output", "save", "root")
_KEYS_OF_FILES = ("ssh_key", "ssh_known_hosts_file", "ssh_config_file")

Identity = tuple[int, int] | str


def identity(path: Path) -> Identity:
    """The same for every name of one file, also before it exists."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def will_write(flag: str, paths: Iterable[Path]) -> None:
    """Raises InputError for a file that the command reads, or already writes for another flag."""
    if not (context := click.get_current_context(silent=True)):
        return
    if _OUTPUTS not in context.meta:
        context.meta[_OUTPUTS] = {}
        will_read(_on_the_command_line(context))
    for path in paths:
        _refuse_inside_tree(flag, path, context.params.get("root"))
        key = identity(path)
        if read := context.meta[_INPUTS].get(key):
            raise _refusal(flag, read)
        if (other := context.meta[_OUTPUTS].setdefault(key, flag)) != flag:
            raise InputError(f"{other} and {flag} would both write {path}")


def will_read(paths: Iterable[Path]) -> None:
    """For the files that other files name. Raises InputError for one that the command writes."""
    if not (context := click.get_current_context(silent=True)):
        return
    inputs = context.meta.setdefault(_INPUTS, {})
    for path in filter(os.path.isfile, dict.fromkeys(paths)):
        key = identity(path)
        inputs[key] = path
        if flag := context.meta.get(_OUTPUTS, {}).get(key):
            raise _refusal(flag, path)


def files_of(targets: Iterable[Target]) -> Iterator[Path]:
    """The policies, and the files that they and the inventory name."""
    policies, named = {}, set()
    for target in targets:
        policies[id(target.policy)] = target.policy
        named |= {target.policy_path, *(target.data.get(key) for key in _KEYS_OF_FILES)}
    yield from (Path(each).expanduser() for each in named if each)
    for policy in policies.values():
        yield from named_files(policy)


def _on_the_command_line(context: click.Context) -> Iterator[Path]:
    for name, value in context.params.items():
        if name == "inventory" and value:
            yield from _inventory_files(Path(value))
        elif name not in _WRITTEN_PARAMETERS:
            values = value if isinstance(value, tuple) else (value,)
            yield from (each for each in values if isinstance(each, Path))


def _inventory_files(path: Path) -> Iterator[Path]:
    if not os.path.exists(path):
        return
    yield from path.rglob("*") if path.is_dir() else [path]
    for folder in ("group_data", "group_vars", "host_vars"):
        yield from (path.parent / folder).rglob("*")


def _refuse_inside_tree(flag: str, path: Path, root: Path | None) -> None:
    """An audit leaves an image as it was. Someone who works inside the tree may write there."""
    if root is None or Path.cwd().is_relative_to(root.resolve()):
        return
    if Path(os.path.realpath(path)).is_relative_to(root.resolve()):
        raise InputError(f"{flag} would write {path} into the tree that is judged; write elsewhere")


def _refusal(flag: str, path: Path) -> InputError:
    return InputError(f"{flag} would overwrite {path}, which this run reads; write elsewhere")
