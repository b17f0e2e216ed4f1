"""What the earlier steps of a run leave for the later ones: installs, restarts and reboots."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from gpuready.evidence.snapshot import Snapshot

Shortfall = Callable[[Snapshot], list[str]]
"""Says what a host still lacks. It gives the reason to act, and then confirms the result."""


@dataclass
class Service:
    should_run: Callable[[Snapshot], bool] = lambda _: False
    reload_for: list[str] = field(default_factory=list)
    restart_for: list[str] = field(default_factory=list)
    cured_by_reload: Shortfall = lambda _: []
    cured_by_restart: Shortfall = lambda _: []
    restart_is_harmless: bool = False
    work: Callable[[Snapshot], str | None] | None = None
    """What a start or a restart would disturb, for a service that knows best."""


@dataclass
class Agenda:
    is_recovered: bool = False
    """Package transactions that were cut short have been seen to."""
    orders: dict[str, Any] = field(default_factory=dict)
    """Each a `packages.Order`, by what it installs."""
    services: dict[str, Service] = field(default_factory=dict)
    """In the order in which they are started."""
    daemon_reload: bool = False
    cured_by_reboot: list[Shortfall] = field(default_factory=list)
    before_reboot: dict[str, Callable[[], None]] = field(default_factory=dict)
    """Work that breaks a running host, by its description. It is done only if a reboot follows."""
    with_final_driver: list[Callable[[], Iterable[Any]]] = field(default_factory=list)
    """Each yields the changes that wait for the driver which the restarts or the reboot bring."""

    def service(self, unit: str) -> Service:
        return self.services.setdefault(unit, Service())

    def reboot_reasons(self, host: Snapshot) -> list[str]:
        return [reason for shortfall in self.cured_by_reboot for reason in shortfall(host)]
