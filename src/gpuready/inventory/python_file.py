"""A pyinfra inventory, with its group_data, read by pyinfra itself."""

import contextlib
import re
import sys
import traceback
from pathlib import Path
from typing import Any

from gpuready.errors import InputError
from gpuready.inventory.target import Target

# What gpuready's other inventories take apart, and pyinfra would look up in DNS as it stands.
_NOT_ONE_NAME = re.compile(r"[\[,\s@]|^[^:]+:\d+$")


def python_targets(path: Path) -> list[Target]:
    # Late, because it takes a third of a second and patches the standard library for gevent.
    from pyinfra_cli import inventory as loader  # isort: skip
    import logging.handlers

    from pyinfra.api.state import State
    from pyinfra.context import ctx_state

    # The loader warns of a malformed group and drops it, which would leave its hosts unaudited.
    # What a connector or the file itself logs is no fault.
    dropped = logging.handlers.BufferingHandler(sys.maxsize)
    dropped.setLevel(logging.WARNING)
    dropped.addFilter(lambda record: record.pathname == loader.__file__)
    logging.getLogger("pyinfra").addHandler(dropped)
    try:
        # What the file prints must not end up in a JSON report.
        with contextlib.redirect_stdout(sys.stderr), ctx_state.use(State()):
            targets = _targets(loader.make_inventory_from_files(str(path), cwd=str(Path.cwd())))
    except (Exception, SystemExit) as error:
        cause = getattr(error, "exception", error)
        inside_pyinfra = cause is error and isinstance(
            error, ValueError | TypeError | AttributeError
        )
        hint = "; a group is a list of hosts, or (list, data)" if inside_pyinfra else ""
        raise InputError(describe_exception(path, cause) + hint) from None
    finally:
        logging.getLogger("pyinfra").removeHandler(dropped)
    if dropped.buffer:
        raise InputError(f"{path}: {dropped.buffer[0].getMessage()}")
    for host in targets:
        is_address = not host.name.startswith("@") and "ssh_hostname" not in host.data
        if is_address and _NOT_ONE_NAME.search(host.name):
            raise InputError(
                f"{path}: '{host.name}': pyinfra takes one plain name. Use a loop for a range,"
                " and ssh_user and ssh_port for a user and a port"
            )
    return targets


def _targets(inventory: Any) -> list[Target]:
    return [
        Target(
            host.name,
            tuple(dict.fromkeys(host.groups)),
            inventory.get_data()
            | inventory.get_groups_data(host.groups)
            | inventory.get_host_data(host.name),
        )
        for host in inventory
    ]


def describe_exception(path: Path, error: BaseException) -> str:
    """An error in the operator's own Python, at the last line of theirs that ran."""
    if isinstance(error, SyntaxError):
        hint = "; save the file without a byte order mark" if "U+FEFF" in error.msg else ""
        return f"{error.filename or path}:{error.lineno or 1}: {error.msg}{hint}"
    places = [
        f"{frame.filename}:{frame.lineno}"
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).absolute() == path.absolute()
        or Path(frame.filename).parent.name == "group_data"
    ]
    return f"{places[-1] if places else path}: {type(error).__name__}: {error}"
