"""All that a site's own check needs. docs/site-checks.md has an example."""

from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import (
    Verdict,
    caused_by,
    check,
    failed,
    passed,
    skipped,
    unknown,
    warned,
)
from gpuready.policy.host import HostPolicy

__all__ = [
    "HostPolicy",
    "Snapshot",
    "Unknown",
    "Verdict",
    "caused_by",
    "check",
    "failed",
    "passed",
    "skipped",
    "unknown",
    "warned",
]
