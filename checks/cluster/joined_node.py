"""A host that has joined, or that the policy prepares, is judged as a node by `check` too."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from gpuready.checks.cluster import agents, preflight_kubernetes
from gpuready.checks.cluster.kubelet import cgroup_version_suits, kubelet_flags, runtime_version
from gpuready.checks.cluster.kubelet_needs import kubelet_needs, missing_credentials
from gpuready.checks.common.handlers import KUBELET_CONFIG
from gpuready.checks.common.signatures import journal_cause
from gpuready.collector.engine_table import ENGINES
from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import Outcome
from gpuready.judging.check import Check, Verdict, check, failed, passed, warned
from gpuready.model.cluster.kubelet import find_kubelet, has_joined
from gpuready.model.host.system import daemons
from gpuready.model.host.units import live_unit, unit_files
from gpuready.policy.host import HostPolicy
from gpuready.wanted.cluster import pod_runtime

# A kubelet exits until its runtime answers, and systemd starts it again ten seconds later.
_CATCH_UP_SECONDS = 45


def _for_nodes(of_the_join: Check, id: str, *, when_prepared: bool = True) -> Check:
    """Only its failures: what merely warns before a join is plainly working after it.

    It requires the original, so that `preflight`, which runs both, names one blocker.
    """

    def judge(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
        if has_joined(host) or (when_prepared and policy.cluster.prepares_kubernetes):
            result = of_the_join.judge(host, policy)
            for verdict in [result] if isinstance(result, Verdict) else result:
                is_advice = verdict.outcome is Outcome.WARN
                yield passed(verdict.message) if is_advice else verdict

    requires = tuple(dict.fromkeys([KUBELET_CONFIG, *of_the_join.requires, of_the_join.id]))
    return replace(of_the_join, id=id, profiles=(), requires=requires, judge=judge)


swap = _for_nodes(preflight_kubernetes.swap, "kubernetes.swap")
forwarding = _for_nodes(
    preflight_kubernetes.forwarding, "kubernetes.forwarding", when_prepared=False
)
kernel_modules = _for_nodes(
    preflight_kubernetes.kernel_modules, "kubernetes.kernel-modules", when_prepared=False
)
cgroup_controllers = _for_nodes(
    preflight_kubernetes.cgroup_controllers, "kubernetes.cgroup-controllers", when_prepared=False
)


@check(
    id="kubernetes.kubelet-running",
    severity="critical",
    why="Without its kubelet the node is NotReady, and its GPUs take no work.",
    fix="journalctl -u kubelet -n 50",
    requires=[
        KUBELET_CONFIG,
        kubelet_flags.id,
        kubelet_needs.id,
        cgroup_version_suits.id,
        runtime_version.id,
        swap.id,
        cgroup_controllers.id,
        "preflight.ports",
        "containerd.running",
        "containerd.cri-enabled",
        "crio.running",
        "rancher.live-matches-policy",
    ],
)
def kubelet_running(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """A kubelet that has been given its configuration is running."""
    kubelet = find_kubelet(host)
    if kubelet is None or not kubelet.is_configured:
        return
    unit, live = kubelet.unit, live_unit(host, kubelet.unit)
    if live is None:
        if kubelet.distribution == "kubelet":
            is_there = daemons(host, "kubelet")
            yield passed("the kubelet is running") if is_there else failed("no kubelet is running")
        return
    name = shlex.quote(unit)
    look = f"journalctl -u {name} -n 50"
    lacks = missing_credentials(host, kubelet)
    if crash := agents.crash(host, live, "kubelet"):
        if _runtime_is_new(host, policy):
            yield warned(f"{unit} has yet to reach its runtime, which has only just started", look)
        elif lacks:
            yield failed(f"{unit} {crash}: {lacks} is missing", "# Join the node again.")
        else:
            yield journal_cause(host, policy, unit) or failed(f"{unit} {crash}", look)
    elif live.is_active:
        yield passed(f"{unit} is running")
    elif live["ActiveState"] == "activating":
        yield warned(f"{unit} has not finished starting", look)
    elif _awaits_its_first_start(host, unit, bool(lacks), live["InvocationID"]):
        yield passed(f"{unit} has not been started yet")
    else:
        yield failed(f"{unit} is {live['ActiveState']}", f"systemctl enable --now {name}")


def _awaits_its_first_start(host: Snapshot, unit: str, lacks_keys: bool, invocation: str) -> bool:
    return (lacks_keys and not invocation) or not (
        has_joined(host) or unit_files(host, unit).enabled
    )


def _runtime_is_new(host: Snapshot, policy: HostPolicy) -> bool:
    engine = ENGINES.get(pod_runtime(host, policy) or "")
    return bool(engine and agents.started_within(host, engine.program, _CATCH_UP_SECONDS))
