"""The services that keep the host's time."""

import re

from gpuready.collector.topics.host_settings import TIME_SERVICES, VENDOR_UNIT_FOLDERS
from gpuready.evidence.snapshot import Snapshot


def time_service(host: Snapshot) -> str | None:
    """The one that starts at boot, or else one that is installed and needs no setting up."""
    installed = [
        unit
        for unit in TIME_SERVICES
        if any(host.exists(f"{folder}/{unit}") for folder in VENDOR_UNIT_FOLDERS)
        and (TIME_SERVICES[unit] or is_enabled(host, unit))
    ]
    return max(installed, key=lambda unit: is_enabled(host, unit), default=None)


def is_enabled(host: Snapshot, unit: str) -> bool:
    return bool(host.glob(f"/etc/systemd/system/*.wants/{unit}"))


def is_synchronised(host: Snapshot) -> bool:
    return bool(host.probe("clock")["synchronised"])


def time_servers(host: Snapshot, unit: str) -> list[str]:
    """Those in the file that gpuready would add its own to."""
    return servers_in(host.text(TIME_SERVICES[unit]) or "") if TIME_SERVICES[unit] else []


def servers_in(text: str) -> list[str]:
    lines = re.findall(r"(?m)^[ \t]*(?:(?i:server|pool)[ \t]+(\S+)|NTP=(.*))", text)
    return [server for one, several in lines for server in (one or several).split()]
