"""Podman, able to read the CDI spec."""

import functools
from collections.abc import Iterator

from gpuready.model.engines import cdi
from gpuready.operations import files
from gpuready.operations.engines import require_toolkit
from gpuready.operations.injection import SPEC_SERVICE
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change, step
from gpuready.wanted import engines as wanted
from gpuready.wanted import podman as wanted_podman


@step
def configured(context: Context) -> Iterator[Change]:
    """Podman looks where the CDI spec is written, and can read it. It has no daemon to tell."""
    require_toolkit(context)
    host = context.snapshot
    # Its version is known only once it is installed.
    if reason := wanted.podman_refusal(host):
        raise Stop(reason)
    read = functools.cache(context.read)
    for path, text in wanted_podman.edit(host, read).items():
        reader = files.Reader(SPEC_SERVICE) if path == cdi.REFRESH_SETTINGS else None
        if reader:
            context.agenda.service(SPEC_SERVICE).restart_is_harmless = True
        yield from files.replace(context, path, read(path), text, reader=reader)
