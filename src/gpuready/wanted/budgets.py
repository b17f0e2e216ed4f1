"""The budgets of GPU memory that hold on a host: whose they are, and what enforces each."""

import functools
from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpuready.collector.containers import lineage
from gpuready.collector.reduction.withholding import Withhold
from gpuready.collector.topics.mps import slice_cgroup
from gpuready.device_rules.names import DeviceName
from gpuready.device_rules.rules import EVERYTHING, Access, RuleSet
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.devices import cgroups
from gpuready.model.devices.containers import (
    Container,
    given_nodes,
    require_spec,
    running_containers,
)
from gpuready.model.devices.device_allow import rules_on_disk
from gpuready.model.devices.device_nodes import Node, gpu_nodes, mig_instances, nodes_named
from gpuready.model.sharing import memory_limits
from gpuready.model.sharing.memory_limits import MIB
from gpuready.model.sharing.mps import control_daemon, size_shown
from gpuready.model.usage.gpu_processes import require_whole_view
from gpuready.model.usage.holders import Holder, holders
from gpuready.policy.budgets import BudgetRule
from gpuready.policy.host import HostPolicy
from gpuready.text.withheld import require_our_key

Enforcer = Literal["hardware", "driver", "cooperation", "nothing", "unknown"]
OWN_REQUEST = "NVIDIA_GPU_MEMORY_LIMIT"


class Budget(NamedTuple):
    holder: str
    """`slice a.slice` or `container web`."""
    cgroup: str
    """Every process at or below it counts."""
    gpu: Node
    size: int
    hard: bool
    source: str
    """The policy's key, or OWN_REQUEST."""
    enforced_by: Enforcer
    how: str
    at_most: int
    """Its size, or less where a cap is lower."""

    def __str__(self) -> str:
        return f"the budget of {self.holder} ({in_units(self.size)} on {self.gpu.name})"


class BudgetUse(NamedTuple):
    budget: Budget
    holders: tuple[Holder, ...]
    used: int | None
    """In bytes. None if the driver gives no figure for one of its processes."""


def in_units(size: int) -> str:
    """As a policy would write it."""
    return f"{size // MIB}M" if size % (1 << 30) else f"{size >> 30}G"


def budgets(host: Snapshot, policy: HostPolicy) -> list[Budget]:
    """One for each holder and GPU. A container's own limit counts where no label gives it one."""
    found = []
    for name, rule in policy.budgets.slices.items():
        rules = _slice_rules(host, policy, name)
        usable = [gpu for gpu in gpu_nodes(host) if gpu.is_usable(rules)]
        found += [
            _budget(host, policy, f"slice {name}", slice_cgroup(name), gpu, rule, name, rules)
            for gpu in gpus_named(host, rule.gpus) or usable
        ]
    for container in running_containers(host):
        found += _of_container(host, policy, container)
    return found


def budget_use(host: Snapshot, policy: HostPolicy) -> list[BudgetUse]:
    uses = []
    for budget in budgets(host, policy):
        require_whole_view(host)
        inside = users(host, budget.cgroup, budget.gpu)
        sizes = [holder.memory_bytes for holder in inside]
        used = None if None in sizes else sum(filter(None, sizes))
        uses.append(BudgetUse(budget, tuple(inside), used))
    return uses


def users(host: Snapshot, cgroup: str, gpu: Node) -> list[Holder]:
    return _users_below(host).get((cgroup, gpu.bus_id), [])


@derived
def _users_below(host: Snapshot) -> dict[tuple[str, str | None], list[Holder]]:
    """By bus id, under their own cgroup and each one above it."""
    found: dict[tuple[str, str | None], list[Holder]] = {}
    for each in holders(host):
        for path in lineage(each.cgroup) if each.has_context and each.cgroup else ():
            found.setdefault((path, each.bus_id), []).append(each)
    return found


def gpus_named(host: Snapshot, names: Iterable[DeviceName] | None) -> list[Node]:
    return list(dict.fromkeys(gpu for name in names or () for gpu in nodes_named(host, name)))


def gpus_of(host: Snapshot, container: Container) -> list[Node]:
    given = given_nodes(host, container)
    return [gpu for gpu in gpu_nodes(host) if container.is_privileged or gpu in given]


def _of_container(host: Snapshot, policy: HostPolicy, container: Container) -> list[Budget]:
    matching = _matching_rules(host, policy, container)
    asked = memory_limits.asked_limit(container)
    if container.sandbox or not (matching or asked):
        return []
    found = []
    for gpu in gpus_of(host, container):
        here = {
            label: rule
            for label, rule in matching.items()
            if rule.gpus is None or gpu in gpus_named(host, rule.gpus)
        }
        if asked and not here:
            here = {OWN_REQUEST: BudgetRule.model_construct(memory=asked)}
        if here:
            # Of several labels the smallest budget holds, and is hard if any of them is.
            source = min(here, key=lambda label: here[label].memory)
            rule = here[source].model_copy(update={"hard": any(r.hard for r in here.values())})
            found.append(
                _budget(host, policy, container.label, container.cgroup, gpu, rule, source)
            )
    return found


def _matching_rules(
    host: Snapshot, policy: HostPolicy, container: Container
) -> dict[str, BudgetRule]:
    if not policy.budgets.labels:
        return {}
    require_spec(host, container)
    if container.labels is None:
        raise Unknown(f"the labels of {container.label} were not gathered")
    require_our_key(" ".join(container.labels))
    return {
        label: rule
        for label, rule in policy.budgets.labels.items()
        if label in container.labels or _withheld(label) in container.labels
    }


@functools.cache
def _withheld(label: str) -> str:
    return Withhold().after_name(label)


def _slice_rules(host: Snapshot, policy: HostPolicy, name: str) -> RuleSet:
    path = slice_cgroup(name)
    if any(each["path"] == path for each in cgroups.survey(host, "cgroups")):
        return cgroups.effective_rules(host, path)
    return rules_on_disk(host, name) if name in policy.devices.slices else EVERYTHING


def _budget(
    host: Snapshot,
    policy: HostPolicy,
    holder: str,
    cgroup: str,
    gpu: Node,
    rule: BudgetRule,
    source: str,
    rules: RuleSet | None = None,
) -> Budget:
    enforcer: Enforcer
    try:
        if memory_limits.in_mig_mode(host, gpu):
            reach = cgroups.effective_rules(host, cgroup) if rules is None else rules
            enforcer, how, cap = _by_mig(host, gpu, reach, rule.memory)
        else:
            enforcer, how, cap = _by_software(host, policy, cgroup, gpu, rule.memory)
    except Unknown as error:
        enforcer, how, cap = "unknown", str(error), rule.memory
    return Budget(holder, cgroup, gpu, rule.memory, rule.hard, source, enforcer, how, cap)


def _by_mig(host: Snapshot, gpu: Node, rules: RuleSet, size: int) -> tuple[Enforcer, str, int]:
    """Compute instances share their GPU instance's memory, so that counts once."""
    shown = memory_limits.reported(host, gpu)
    known = {each.name: each for each in mig_instances(host)}
    reachable = {}
    for device in shown.sections("mig_devices/mig_device") if shown else ():
        name = f"mig:{gpu.index}:{device.number('index')}"
        memory = device.number("fb_memory_usage/total")
        if name not in known or memory is None:
            raise Unknown(f"the memory or the device nodes of {name} are not known")
        if known[name].capabilities[0].access(rules) & Access.OPEN:
            reachable[device.number("gpu_instance_id")] = memory * MIB
    total = sum(reachable.values())
    how = f"the MIG instances that it can open have {in_units(total)}"
    return ("hardware", how, total) if total <= size else ("nothing", how, size)


def _by_software(
    host: Snapshot, policy: HostPolicy, cgroup: str, gpu: Node, size: int
) -> tuple[Enforcer, str, int]:
    how = memory_limits.why_no_limits(host) or "its cgroup has no limit"
    limit = memory_limits.hard_limit(host, cgroup, gpu)
    if limit is not None:
        how = f"its cgroup is limited to {in_units(limit)}"
        if escaped := _limited_apart(host, cgroup):
            how += f", but {escaped.label} has a limit of its own, which replaces that"
        elif limit <= size:
            return "driver", how, limit
    if _mps_holds(host, policy, gpu, size):
        if all(each.is_mps_client for each in users(host, cgroup, gpu)):
            return "cooperation", "MPS limits each process that connects to it", size
        how = "a process of it bypasses MPS"
    return "nothing", how, size


def _limited_apart(host: Snapshot, cgroup: str) -> Container | None:
    return None if memory_limits.limits_nest(host) else _limited_below(host).get(cgroup)


@derived
def _limited_below(host: Snapshot) -> dict[str, Container]:
    """For each cgroup, the first container below it that asked for a limit of its own."""
    limited = filter(memory_limits.asked_limit, reversed(running_containers(host)))
    return {path: each for each in limited for path in lineage(each.cgroup)[:-1]}


def _mps_holds(host: Snapshot, policy: HostPolicy, gpu: Node, size: int) -> bool:
    """The daemon rounds its answer down, so the policy's figure is taken where the two agree."""
    daemon, mps = control_daemon(host), policy.enabled_mps
    if daemon is None or (mps and gpu not in (gpus_named(host, mps.gpus) or [gpu])):
        return False
    exact = mps.memory_limit if mps else None
    for limits in (daemon.defaults, *daemon.servers):
        agrees = exact and limits.memory.get(gpu.uuid or "") == size_shown(exact)
        limit = exact if agrees else limits.memory_bytes(gpu.uuid)
        if limit is None or limit > size:
            return False
    return True
