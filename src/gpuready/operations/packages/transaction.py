"""What apt and dnf are both asked to do, and how their scripts are run."""

import base64
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpuready.collector.topics.system import UNFINISHED_FOLDER
from gpuready.evidence.complaints import complaint
from gpuready.model.software.packages import Package
from gpuready.parsers.offers import Move, Offer
from gpuready.policy.packages import PackagesPolicy
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.templates import render
from gpuready.text.versions import Version

INSTALL_TIMEOUT = 3600
_QUERY_TIMEOUT = 240
SCRATCH = "/run/gpuready-packages"
# How apt, dpkg, dnf and rpm say that another program holds a lock.
_BUSY = (
    "Could not get lock|Unable to lock|Unable to acquire|lock was locked by|is locked by another"
    "|already locked by|can't create transaction lock"
)
# From this priority on, apt would even downgrade a package.
_INSISTS = 1000


class Busy(Stop):
    """Another program kept the package manager's lock."""


@dataclass(frozen=True)
class SourceFile:
    before: str | None
    after: str | None
    mode: int = 0o644


@dataclass
class Sources:
    """Changes to the host's package sources. They are tried in a copy before they are made."""

    files: dict[str, SourceFile] = field(default_factory=dict)
    keys_to_fetch: dict[str, str] = field(default_factory=dict)
    """URLs by path. Once fetched, a key is among the files."""
    borrowed: list[str] = field(default_factory=list)
    """dnf's disabled repositories that serve this transaction alone."""
    serves: Callable[[str], bool] = lambda _: False
    """Whether an offer's origin is the repository that was asked for."""
    is_read_only: bool = False
    """For a plan: the package lists are taken as they are, and nothing is written."""

    def put(self, context: Context, path: str, text: str | None, mode: int = 0o644) -> None:
        if (before := context.read(path)) != text:
            self.files[path] = SourceFile(before, text, mode)


@dataclass(frozen=True)
class Catalogue:
    offers: Sequence[Offer] = ()
    update_errors: str = ""
    """An unrelated source may be broken, so these matter only when a package is not found."""
    pin_files: Sequence[str] = ()
    """The host's files that ban a package, or insist on one."""

    def bans(self, name: str, version: str) -> bool:
        """Whether the host's pins forbid this version, or insist on another."""
        name = name.partition(":")[0]
        priorities = {each.version: each.priority for each in self.offers if each.name == name}
        own = priorities.get(version)
        return own is not None and (own < 0 or own < _INSISTS <= max(priorities.values()))

    def not_found(self, problem: str, cure: str, instead: Sequence[str] = ()) -> Stop:
        if instead:
            problem += f"; there are {', '.join(list(dict.fromkeys(instead))[:12])}"
        if self.update_errors:
            problem += f" (refreshing the sources gave: {self.update_errors})"
        return Stop(f"{problem}. {cure}")


@dataclass(frozen=True)
class Transaction:
    name: str
    """`driver`, `toolkit` or `distribution`."""
    packages: Sequence[str]
    """`name`, `name=version`, or `name-` to remove one."""
    may_change: Callable[[str], bool] = lambda _: False
    """The installed packages that it is meant to replace."""
    holds: Callable[[Package], bool] = lambda _: False
    """Which of the packages that it names or moves end up held."""
    kernel_holds: Sequence[str] = ()
    sources: Sources = field(default_factory=Sources)
    catalogue: Catalogue = Catalogue()
    objection: Callable[[Sequence[Move]], str | None] = lambda _: None
    """What is wrong with its simulation, to follow "the package manager would"."""
    cure: str = "install the packages yourself"
    """What the operator can do if it is refused, to follow "To go on,"."""
    is_long_shot: bool = False
    """If a later candidate is refused too, that one's reason is the one to give."""
    restores: bool = False
    driver_version: str = ""
    """The version that the driver's dependencies must come at, rather than the newest."""
    build: str = ""
    """Of a driver: `dkms` or `prebuilt`."""
    build_tools: Sequence[str] = ()
    """Those of its packages that DKMS needs."""
    compiler: str | None = None

    @property
    def title(self) -> str:
        if self.driver_version:
            return f"driver {Version.find(self.driver_version)}"
        return " ".join(self.packages)

    @property
    def wanted(self) -> dict[str, str]:
        """Versions by name. An empty one is left to the package manager."""
        pairs = (each.partition("=") for each in self.packages if not each.endswith("-"))
        return {name: version for name, _, version in pairs}

    @property
    def removals(self) -> list[str]:
        return [each[:-1] for each in self.packages if each.endswith("-")]

    @property
    def note(self) -> str:
        return f"{UNFINISHED_FOLDER}/{self.name}"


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
