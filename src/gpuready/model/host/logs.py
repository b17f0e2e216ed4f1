"""What the collector matched in the host's logs. A snapshot from before it did has nothing."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from gpuready.evidence.snapshot import Snapshot


@dataclass(frozen=True)
class Match:
    id: str
    """The signature's."""
    text: str
    values: dict[str, str]
    at: int
    superseded: bool = False
    """In the kernel log: whether the nvidia module has been loaded again since."""


class Excerpt(NamedTuple):
    """The matches in one log, or in one container's error."""

    where: str
    matches: list[Match]
    time: float = 0
    kernel: str = ""
    """The one that a build was for, if its log says."""
    compiler: str = ""
    """The one that built that kernel."""


def kernel_matches(host: Snapshot) -> list[Match]:
    log = _gathered(host, "kernel-log" if host.live else "saved-kernel-log") or {}
    return [Match(**each) for each in log.get("matches", ())]


def builds(host: Snapshot) -> list[Excerpt]:
    return _excerpts(host, "build-logs")


def failed_services(host: Snapshot) -> list[Excerpt]:
    """The last attempt of each service that GPU work may need, and that has failed."""
    journals = _gathered(host, "failed-services") or {}
    return [Excerpt(unit, [Match(**each) for each in found]) for unit, found in journals.items()]


def container_errors(host: Snapshot) -> list[Excerpt]:
    return _excerpts(host, "container-errors") + _excerpts(host, "start-errors")


def site_signatures_searched(host: Snapshot) -> list[str]:
    return _gathered(host, "site-signatures") or []


def _excerpts(host: Snapshot, probe: str) -> list[Excerpt]:
    return [
        Excerpt(**each | {"matches": [Match(**match) for match in each["matches"]]})
        for each in _gathered(host, probe) or ()
    ]


def _gathered(host: Snapshot, probe: str) -> Any:
    return host.probe(probe) if probe in host.probes else None
