"""Prometheus rules over the host timer's metrics and the DCGM exporter's. Either will do alone."""

import json
import re
from collections.abc import Sequence
from typing import Any

from gpuready import vendor
from gpuready.manifests import dcgm
from gpuready.manifests.members import Member
from gpuready.manifests.yaml_text import dump

_DCGM_MEMORY = "gpu:dcgm_memory_used:ratio"
_DCGM_XIDS = "gpu:dcgm_xids:max1h"
_THRESHOLD = "on (host) group_left () max by (host) (gpuready_gpu_memory_warning_ratio)"
_GPU = "{{ $labels.gpu }}{{ with $labels.gpu_instance }} (instance {{ . }}){{ end }}"
_LEAST_SILENCE_SECONDS = 600
_MISSED_RUNS = 5
# For a report that a scheduled `gpuready check` writes, perhaps once a day.
_REPORT_SECONDS = 26 * 3600


def render(members: Sequence[Member]) -> str:
    harmless = "|".join(map(str, vendor.table("xids")["actions"]["none"]))
    xids = f'max_over_time(DCGM_EXP_XID_ERRORS_COUNT{{xid=~".+", xid!~"0|{harmless}"}}[1h])'
    rules = [
        {"record": _DCGM_MEMORY, "expr": dcgm.MEMORY_RATIO},
        # The count goes back to nothing after five minutes, and the fault does not.
        {"record": _DCGM_XIDS, "expr": dcgm.by_gpu(xids, xid="code")},
        *_memory(members),
        *_faults(),
        *_hosts(members),
    ]
    return dump({"groups": [{"name": "gpuready", "rules": rules}]})


def _alert(name: str, wait: str, severity: str, summary: str, *terms: str) -> dict[str, Any]:
    return {
        "alert": name,
        "expr": "\n".join(terms),
        "for": wait,
        "labels": {"severity": severity},
        "annotations": {"summary": "{{ $labels.host }}: " + summary},
    }


def _memory(members: Sequence[Member]) -> list[dict[str, Any]]:
    used = "gpuready_gpu_memory_used_bytes / gpuready_gpu_memory_total_bytes"
    spent = "gpuready_budget_used_bytes / gpuready_budget_limit_bytes"
    return [
        _alert(
            "GpuMemoryHigh",
            "5m",
            "warning",
            f"the memory of {_GPU} is {{{{ $value | humanizePercentage }}}} full",
            f"max by (host, gpu, gpu_instance) ({used}) >= {_THRESHOLD}",
            f"or (({_dcgm_over_threshold(members)})",
            "  unless on (gpu) gpuready_gpu_memory_total_bytes)",
        ),
        _alert(
            "GpuBudgetNearlySpent",
            "5m",
            "warning",
            "{{ $labels.budget }} uses {{ $value | humanizePercentage }} of its budget on " + _GPU,
            f"max by (host, gpu, budget, enforced_by) ({spent}) >= {_THRESHOLD}",
        ),
    ]


def _dcgm_over_threshold(members: Sequence[Member]) -> str:
    """A host's timer serves its own threshold. The exporter does not, so hosts are named here."""
    usual = Member(members[0].file).policy.monitoring.memory_warning_percent
    nodes: dict[int, list[str]] = {}
    for member in members:
        if member.node and (percent := member.policy.monitoring.memory_warning_percent) != usual:
            nodes.setdefault(percent, []).append(member.node)
    named = [node for each in nodes.values() for node in each]
    selectors = {usual: f"{{host!~{_any_of(named)}}}" if named else ""}
    selectors |= {percent: f"{{host=~{_any_of(each)}}}" for percent, each in nodes.items()}
    return " or ".join(
        f"{_DCGM_MEMORY}{selector} >= {percent / 100}" for percent, selector in selectors.items()
    )


def _any_of(names: Sequence[str]) -> str:
    return json.dumps("|".join(map(re.escape, names)), ensure_ascii=False)


def _faults() -> list[dict[str, Any]]:
    return [
        _alert(
            "GpuXid",
            "0m",
            "critical",
            "{{ $labels.gpu }} reported Xid {{ $labels.code }}; see `gpuready check --only health`",
            "max by (host, gpu, code) (gpuready_gpu_xid) > 0",
            f"or on (gpu, code) max by (host, gpu, code) ({_DCGM_XIDS}) > 0",
        ),
        _alert(
            "GpuStaleContext",
            "10m",
            "warning",
            "a process holds a GPU after its container has gone; see `gpuready gpus`",
            "max by (host) (gpuready_stale_processes) > 0",
        ),
        _alert(
            "GpuMemoryUnaccounted",
            "10m",
            "warning",
            "no process accounts for {{ $value | humanize1024 }}B on {{ $labels.gpu }}",
            "max by (host, gpu) (gpuready_gpu_memory_unaccounted_bytes) > 0",
        ),
        _alert(
            "GpuUsageUnknown",
            "10m",
            "warning",
            "who holds its GPUs cannot be read, so other alerts may be missing",
            "min by (host) (gpuready_gpu_usage_complete) == 0",
        ),
    ]


def _hosts(members: Sequence[Member]) -> list[dict[str, Any]]:
    timers = [member.policy.monitoring.timer for member in members]
    slowest = max((timer.interval for timer in timers if timer and timer.enabled), default=0)
    silence = max(_LEAST_SILENCE_SECONDS, _MISSED_RUNS * slowest)
    older_than = "and ignoring (host) time() - gpuready_last_run_timestamp_seconds >"
    return [
        _alert(
            "GpuHostNotCompliant",
            "15m",
            "warning",
            "a check fails or cannot be judged; see `gpuready check`",
            "min by (host) (gpuready_host_compliant and gpuready_host_reachable == 1) == 0",
        ),
        _alert(
            "GpuHostSilent",
            "10m",
            "warning",
            "its gpuready metrics are old or missing, or it could not be reached",
            "group by (host) (",
            "  gpuready_host_reachable == 0",
            f"  or (gpuready_gpu_usage_complete {older_than} {silence})",
            f"  or (gpuready_host_reachable {older_than} {max(silence, _REPORT_SECONDS)})",
            "  or (last_over_time(gpuready_host_reachable[1d])",
            "    unless on (host) gpuready_host_reachable)",
            ")",
        ),
    ]
