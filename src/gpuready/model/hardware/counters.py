"""Error counters against their limits: as rates where there are two readings, else as totals."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gpuready import vendor
from gpuready.collector.topics import error_counters
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.hardware.parts import gathered

_MICROSECONDS = 1_000_000


class Excess(NamedTuple):
    text: str
    is_failure: bool


def kernel_totals(host: Snapshot) -> error_counters.Counters:
    return gathered(host, error_counters.KERNEL)


def excesses(host: Snapshot, family: str, part: str, totals: Mapping[str, int]) -> Iterator[Excess]:
    """`family` is a table of vendor/error_limits.toml. A name may start with `Link 3: `."""
    limits = vendor.table("error_limits")[family]
    sample = gathered(host, error_counters.RISES)
    rises = sample.get("counters", {}).get(part)
    for name in dict.fromkeys([*totals, *(rises or ())]):
        link, _, counter = name.rpartition(": ")
        if (limit := limits.get(counter)) is None:
            continue
        scale = _MICROSECONDS if limit.get("microseconds") else 1
        what = limit["counts"] + (f" on {link.lower()}" if link else "")
        if rises is not None and "per_minute" in limit:
            rise, seconds = rises.get(name, 0) / scale, sample["seconds"]
            if rise * 60 > limit["per_minute"] * seconds:
                yield Excess(
                    f"{_counted(rise, what)} in {seconds:.0f} s", limit.get("fails", False)
                )
        elif "total" in limit and (total := totals.get(name, 0) / scale) >= limit["total"]:
            is_failure = "per_minute" not in limit and limit.get("fails", False)
            yield Excess(f"{_counted(total, what)} so far", is_failure)


def _counted(amount: float, what: str) -> str:
    ending = 1 if round(amount) == 1 else 2
    return f"{amount:,.0f} " + re.sub(r"\[(\w*)\|(\w*)\]", lambda both: both[ending], what)
