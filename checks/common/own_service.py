"""A service that is wholly gpuready's is as a deploy would leave it."""

import re
from collections.abc import Mapping

from gpuready.collector.engine_table import STARTING_UNITS
from gpuready.collector.redact import redact
from gpuready.collector.reduction.files import reduced
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, failed
from gpuready.model.host.units import unit_files
from gpuready.text.withheld import differ_only_in_key, require_our_key


def wrong_file(host: Snapshot, texts: Mapping[str, str]) -> Verdict | None:
    for path, text in texts.items():
        found, wanted = (reduced(path, each) for each in (host.text(path) or "", redact(text)))
        if differ_only_in_key([found, wanted]):
            require_our_key(found)
        if _essentials(host, found) != _essentials(host, wanted):
            return failed(f"{path} is {'out of date' if host.exists(path) else 'missing'}")
    return None


def not_enabled(host: Snapshot, unit: str) -> Verdict | None:
    if unit_files(host, unit).enabled:
        return None
    return failed(f"{unit} is not enabled", f"systemctl enable {unit}")


def _essentials(host: Snapshot, text: str) -> tuple[str, set[str]]:
    """The text apart from its Before= lines, and their units apart from engines that are absent."""
    before = re.compile(r"(?m)^Before=(.*)\n")
    units = {unit for line in before.findall(text) for unit in line.split()}
    absent = {unit for unit in units & set(STARTING_UNITS) if not unit_files(host, unit).fragment}
    return before.sub("", text), units - absent
