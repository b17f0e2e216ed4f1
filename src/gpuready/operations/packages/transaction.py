"""What apt and dnf are both asked to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpuready.collector.topics.system import UNFINISHED_FOLDER
from gpuready.model.software.packages import Package
from gpuready.parsers.offers import Move, Offer
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.text.versions import Version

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
