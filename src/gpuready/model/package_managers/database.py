"""Which package database a host has."""

from gpuready.collector.topics.system import RPM_DATABASES
from gpuready.evidence.snapshot import Snapshot, derived

DPKG_STATUS = "/var/lib/dpkg/status"


@derived
def package_format(host: Snapshot) -> str | None:
    """`deb` or `rpm`, by the database that is there. A sparse tree may have neither."""
    has_rpms = any(host.exists(path) for path in RPM_DATABASES)
    # Either family can install the other's tool, which brings an empty database.
    if host.exists(DPKG_STATUS) and (host.files[DPKG_STATUS].size or not has_rpms):
        return "deb"
    return "rpm" if has_rpms else None
