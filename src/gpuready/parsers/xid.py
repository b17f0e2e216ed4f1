"""Xid events in the NVIDIA driver's kernel messages."""

import re
from collections.abc import Iterable
from typing import NamedTuple

FALLEN_OFF_THE_BUS = 79
RECOVERY_ACTION_CHANGED = 154

_ADDRESS = r"((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2})"
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_ADDRESS}(?:\.\d)?\): (\d{{1,6}})", re.IGNORECASE)
_NAMED_GPU = re.compile(rf"NVRM: (?:The NVIDIA )?GPU (?:at )?(?:PCI:)?{_ADDRESS}", re.IGNORECASE)


class XidEvent(NamedTuple):
    bus_id: str
    code: int
    line: str
    position: int
    """Its place among the lines given."""

    @property
    def recovery_action(self) -> str | None:
        """What an Xid 154 asks for from now on, such as `None` or `GPU Reset Required`."""
        match = re.search(r" to 0x\w+ \(([^()]*)\)", self.line)
        return match[1] if match and self.code == RECOVERY_ACTION_CHANGED else None


def parse_xid_events(lines: Iterable[str]) -> list[XidEvent]:
    """A GPU can fall off the bus with no Xid, in a message of several lines; that counts as 79."""
    events = []
    named = None
    for position, line in enumerate(lines):
        if xid := _XID.search(line):
            events.append(XidEvent(_bus_id(xid[1]), int(xid[2]), line, position))
            continue
        if gpu := _NAMED_GPU.search(line):
            named = _bus_id(gpu[1])
        if "fallen off the bus" in line:
            events.append(XidEvent(named or "(unnamed)", FALLEN_OFF_THE_BUS, line, position))
    return events


def _bus_id(address: str) -> str:
    """Xids leave out the function, which for a GPU is 0."""
    *domain, bus, device = address.lower().split(":")
    return f"{int(domain[0], 16) if domain else 0:04x}:{bus}:{device}.0"
