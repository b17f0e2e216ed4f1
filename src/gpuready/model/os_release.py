"""Which system a host has, by its own word."""

import re
from typing import NamedTuple

from gpuready.collector.encoding import without_bom
from gpuready.evidence.snapshot import Snapshot, derived


class OsRelease(NamedTuple):
    id: str
    version: str
    like: tuple[str, ...]
    name: str

    @property
    def major(self) -> str:
        return self.version.partition(".")[0]


@derived
def os_release(host: Snapshot) -> OsRelease:
    text = host.text("/etc/os-release") or host.text("/usr/lib/os-release") or ""
    fields = {
        key: value.strip().strip("\"'")
        for key, value in re.findall(r"(?m)^[ \t]*(\w+)=(.*)", without_bom(text))
    }
    return OsRelease(
        fields.get("ID", "").lower(),
        fields.get("VERSION_ID", ""),
        tuple(fields.get("ID_LIKE", "").lower().split()),
        fields.get("PRETTY_NAME") or fields.get("ID") or "an unknown system",
    )
