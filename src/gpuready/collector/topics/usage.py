"""The processes that hold a GPU, and the timer that reports on them."""

import re
from typing import Any, Dict

from .. import holders
from ..gatherer import Gatherer
from ..reduction.withholding import Withhold
from .driver import start_nvidia_smi, wait_for_report

TIMER, SERVICE = "gpuready-metrics.timer", "gpuready-metrics.service"
POLICY_COPY = "/etc/gpuready/timer-policy.yaml"


def files(gatherer: Gatherer) -> None:
    gatherer.read(POLICY_COPY, keep=fingerprint)
    gatherer.read("/etc/systemd/system/" + TIMER)
    for service in gatherer.read("/etc/systemd/system/" + SERVICE):
        named = re.findall(r"(?m)(?:^ExecStart=| --output )(/[\w@+./-]+)", gatherer.text(service))
        gatherer.stat(*named)


def fingerprint(text: str) -> str:
    """A policy can hold secrets under any name, so it does not leave the host."""
    return Withhold().stand_in(text)


def live(gatherer: Gatherer) -> None:
    gatherer.probe("gpu-holders", lambda: _scan(gatherer))
    # It measures for a second, which an audit need not wait for.
    if gatherer.request.get("process_use"):
        arguments = ("pmon", "-c", "1", "-s", "u")
        start_nvidia_smi(gatherer, "nvidia-smi-pmon", *arguments, keep=_without_commands)


def _scan(gatherer: Gatherer) -> Dict[str, Any]:
    # For half of the time at most: the holders matter most when nvidia-smi hangs.
    report = wait_for_report(gatherer, gatherer.deadline - gatherer.time_limit / 2)
    return holders.scan(gatherer.tree.local_path("/").rstrip("/"), holders.listed_pids(report))


def _without_commands(table: str) -> str:
    """The last column is the start of a command line."""
    rows = [line.lstrip("#").split() for line in table.splitlines()]
    width = next((row.index("command") for row in rows if "command" in row), None)
    return "".join(" ".join(row[:width]) + "\n" for row in rows) if width else ""
