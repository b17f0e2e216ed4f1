"""What the collector is asked for, beyond what it always gathers."""

import json
from collections.abc import Sequence
from typing import Any, TypedDict

from gpuready import vendor
from gpuready.evidence.comparison_key import comparison_key


class SignatureRequest(TypedDict):
    id: str
    logs: Sequence[str]
    pattern: str


class Verification(TypedDict, total=False):
    full: bool
    """Take the GPUs' whole memory, even on a node that seems to be in service."""
    duration: int
    """Seconds of burn-in."""


class Request(TypedDict, total=False):
    """It travels as JSON."""

    gpuready: str
    """The version that asks, which the snapshot records."""
    comparison_key: str
    time_limit: int
    """Seconds for each probe."""
    units: Sequence[str]
    """More systemd units."""
    signatures: Sequence[SignatureRequest]
    site_signatures: Sequence[SignatureRequest]
    site_files: Sequence[str]
    site_commands: Sequence[str]
    process_use: bool
    sample_seconds: int
    smoke_image: str
    verify: Verification
    whole_host: bool
    """Refuse to answer from inside a job or a pod."""


def as_sent(request: Request) -> str:
    """For a collector in another process. It holds the key, so it goes on no command line."""
    return json.dumps({**with_signatures(request), "comparison_key": comparison_key()})


def with_signatures(request: Request) -> Request:
    """The collector has no tables of its own, so each request brings them."""
    signatures: list[SignatureRequest] = [
        {
            "id": each["id"],
            "logs": [each["logs"]] if isinstance(each["logs"], str) else each["logs"],
            "pattern": each["pattern"],
        }
        for each in shipped_signatures()
    ]
    return {**request, "signatures": signatures}


def shipped_signatures() -> list[dict[str, Any]]:
    return [each for table in vendor.tables("signatures") for each in table["signature"]]
