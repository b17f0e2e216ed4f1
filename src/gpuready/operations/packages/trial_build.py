"""Builds a new kernel module on trial, before the packages' scripts remove the one that works."""

import re
from collections.abc import Iterator

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver import driver
from gpuready.model.host.system import find_program
from gpuready.model.software.packages import Package
from gpuready.operations.boot.reboot import next_kernel
from gpuready.operations.packages import orders as packages
from gpuready.operations.packages.resolving import Resolved
from gpuready.operations.packages.scripts import run
from gpuready.operations.packages.transaction import Transaction
from gpuready.parsers.offers import Move
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change
from gpuready.templates import render
from gpuready.wanted.driver_changes import why_finish

_FOLDER = "/var/lib/gpuready/trial-build"
_HAS_SOURCES = re.compile(r"(?<!no-)dkms|kernel-(open-)?source")


def passed(context: Context, order: packages.Order, *, may_install: bool) -> Iterator[Change]:
    """Once for an order. If DKMS lacks a tool, that waits for a call that `may_install` it."""
    host, resolved = context.snapshot, order.resolved
    if order.is_tried or resolved is None or not _is_worth_trying(host, resolved):
        return
    kernel, transaction = next_kernel(host), resolved.transaction
    coming = {each.name for each in resolved.moves if not each.old}
    tools = [each for each in ("dkms", *transaction.build_tools) if each.split("=")[0] in coming]
    lacks_compiler = any(each in (transaction.compiler or "") for each in tools)
    if "dkms" in tools or lacks_compiler or not driver.has_headers(host, kernel):
        if not may_install:
            return
        first = Transaction(packages.DISTRIBUTION, tools, sources=transaction.sources)
        yield from packages.installation(
            context, "install what DKMS needs", lambda: packages.commit(context, first)
        )
    order.is_tried = True
    yield Change(
        f"build the module of driver {order.driver_version} for {kernel}, on trial",
        lambda: _build(context, resolved, kernel),
        self_contained=True,
    )


def _is_worth_trying(host: Snapshot, resolved: Resolved) -> bool:
    has_dkms = find_program(host, "dkms") or any(each.name == "dkms" for each in resolved.moves)
    has_module = any(driver.module_path(host, kernel) for kernel in driver.kernels(host))
    builds = resolved.transaction.build == "dkms"
    return bool(builds and has_dkms and has_module) and not why_finish(host)


def _with_sources(resolved: Resolved) -> list[Move]:
    """A package that is named may be there already, and still hold half of the sources."""
    versions = resolved.transaction.wanted | {m.name: m.new for m in resolved.moves if m.new}
    return [
        Move(name, None, version)
        for name, version in versions.items()
        if _HAS_SOURCES.search(name) and driver.is_driver_package(Package(name, version))
    ]


def _build(context: Context, resolved: Resolved, kernel: str) -> None:
    transaction = resolved.transaction
    packages.manager(context).unpack(context, transaction, _with_sources(resolved), _FOLDER)
    script = render(
        "scripts/packages-trial-build.sh",
        folder=_FOLDER,
        kernel=kernel,
        compiler=transaction.compiler,
    )
    try:
        run(context, script, f"build the module of {transaction.title} for {kernel}")
    except Stop as failure:
        raise Stop(
            f"{failure}. The installed driver stays. Set driver.version to one that supports this"
            " kernel, or try another driver.flavour"
        ) from None
