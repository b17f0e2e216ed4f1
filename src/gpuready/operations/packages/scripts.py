"""Runs a package manager's script on the host."""

import base64
import shlex

from gpuready.evidence.complaints import complaint
from gpuready.operations.packages.transaction import Busy, Sources
from gpuready.policy.packages import PackagesPolicy
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.templates import render

INSTALL_TIMEOUT = 3600
_QUERY_TIMEOUT = 240
SCRATCH = "/run/gpuready-packages"
# How apt, dpkg, dnf and rpm say that another program holds a lock.
_BUSY = (
    "Could not get lock|Unable to lock|Unable to acquire|lock was locked by|is locked by another"
    "|already locked by|can't create transaction lock"
)


def run(
    context: Context,
    script: str,
    purpose: str,
    sources: Sources | None = None,
    *,
    changes_packages: bool = False,
) -> str:
    """Runs it to its end whatever becomes of the controller, after any earlier run's script."""
    if sources and sources.is_read_only:
        return _query(context, script, purpose)
    policy = context.policy.packages
    detached = render(
        "scripts/packages-detached.sh",
        script=_framed(script, SCRATCH, sources or Sources(), policy.lock_timeout, INSTALL_TIMEOUT),
        environment=_proxy_variables(policy),
        changes_packages=changes_packages,
    )
    timeout = INSTALL_TIMEOUT + 2 * policy.lock_timeout
    try:
        return context.run(detached, purpose=purpose, timeout=timeout)
    except Stop as failure:
        if "packages.lock_timeout" in str(failure):
            raise Busy(str(failure)) from None
        raise


def _query(context: Context, script: str, purpose: str) -> str:
    """In a folder of its own, so that a plan does not wait for a transaction."""
    framed = _framed(script, f"{SCRATCH}-plan", Sources(), 0, _QUERY_TIMEOUT // 2)
    result = context.query(f"printf %s {shlex.quote(framed)} | sh -s", _QUERY_TIMEOUT)
    if result.status:
        raise Stop(f"could not {purpose}: {complaint(result.text)}")
    return result.text


def _framed(
    script: str, scratch: str, sources: Sources, lock_timeout: int, own_timeout: int
) -> str:
    return render(
        "scripts/packages-frame.sh",
        script=script,
        scratch=scratch,
        staged=_staged(sources),
        busy=_BUSY,
        lock_timeout=lock_timeout,
        own_timeout=own_timeout,
    )


def _staged(sources: Sources) -> list[tuple[str, str | None, str]]:
    """Each file's path, content and mode. A staged source names the staged copy of its key."""
    staged = []
    for path, file in sources.files.items():
        content = file.after
        if content is not None:
            for key in sources.files:
                for mark in ("signed-by=", "gpgkey=file://"):
                    content = content.replace(mark + key, mark + SCRATCH + key)
            content = base64.b64encode(content.encode(errors="surrogateescape")).decode()
        staged.append((path, content, f"{file.mode:o}"))
    return staged


def _proxy_variables(policy: PackagesPolicy) -> dict[str, str]:
    """The environment is the one place that neither a log nor the process list shows."""
    proxy = policy.proxy_url()
    variables = {"http_proxy": proxy, "https_proxy": proxy} if proxy else {}
    return variables | ({"no_proxy": ",".join(policy.no_proxy)} if policy.no_proxy else {})
