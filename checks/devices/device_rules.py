"""Device rules that do not do what their author meant."""

import fnmatch
import re
import shlex
from collections.abc import Iterable, Iterator

from gpuready.checks.common.each_container import each_container, restart_command
from gpuready.collector.topics.cgroups import HAND_MADE_GROUPS
from gpuready.collector.topics.units import UNITS
from gpuready.device_rules.rules import Access, Rule, RuleSet
from gpuready.errors import NeedsLiveHost, Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, unknown, warned
from gpuready.model.devices import device_allow
from gpuready.model.devices.cgroups import effective_rules
from gpuready.model.devices.containers import Container, given_nodes, opens_any_gpu, require_spec
from gpuready.model.devices.device_allow import ENGINE_UNITS, Allowance
from gpuready.model.devices.device_nodes import (
    NVIDIA_MAJOR,
    control_nodes,
    gpu_nodes,
    is_dynamic,
    listed,
    owner_of,
)
from gpuready.parsers.systemd import Setting
from gpuready.policy.host import HostPolicy
from gpuready.wanted.container_rules import declared_for

Line = tuple[Setting, Allowance]

_ABOUT_GPUS = re.compile(r"nvidia|gpuready|\b195\b")
_NAMES_OF_195 = ("nvidia", "nvidiactl", "nvidia-frontend", "nvidia-modeset")
_UNIT_ROUTE = (
    "# Write one DeviceAllow= for each node, or declare the unit under devices.units or"
    " devices.slices and run gpuready apply."
)
_CONTAINER_ROUTE = (
    "# Create it again without --device-cgroup-rule, and with --gpus device=GPU-<uuid> or"
    " --device nvidia.com/gpu=<id>."
)


@check(
    id="devices.engine-unit-rules",
    severity="medium",
    why="Containers live in scopes of their own, outside the engine's unit. The rule confines only"
    " the daemon, and leaves every container as it was.",
    fix="# Declare a slice under devices.slices, and start containers with --cgroup-parent.",
)
def engine_unit_rules(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No GPU rule is set on a container engine's own unit."""
    gathered = {*UNITS, *device_allow.units_with_rules(host)}
    for unit in ENGINE_UNITS:
        for setting, allowance in _gpu_lines(host, unit) if unit in gathered else ():
            glob = ", and a path with a glob matches no device" if allowance.is_path_glob else ""
            yield failed(
                f"{_at(setting)} never reaches containers, which run outside {unit}{glob}",
                f"sed -i -E 's/^[[:space:]]*Device(Allow|Policy)/#&/' {shlex.quote(setting.path)}\n"
                "# Then reload systemd once containers.survive-reload passes. To limit containers,"
                " declare a slice under devices.slices and start them with --cgroup-parent.",
            )
    yield passed("no container engine's unit has a GPU rule")


@check(
    id="devices.allow-lines-grant",
    severity="high",
    why="The first DeviceAllow= turns a unit's access into an allow list. If the line then matches"
    " nothing, the unit has lost its GPUs.",
    fix=_UNIT_ROUTE,
)
def allow_lines_grant(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Every DeviceAllow= that is meant for a GPU grants one."""
    yield from _unread_units(host)
    for unit in _undeclared_units(host, policy):
        lines = _gpu_lines(host, unit)
        for setting, allowance in lines:
            if allowance.is_path_glob:
                yield failed(f"{_at(setting)} grants nothing: systemd expands no glob in a path")
            elif not allowance.is_well_formed:
                yield failed(f"{_at(setting)} is ignored: expected a path or char-NAME, then rwm")
        if host.live and gpu_nodes(host):
            rules = device_allow.rules_on_disk(host, unit)
            for setting, allowance in lines:
                names_a_gpu = re.fullmatch(
                    r"/dev/nvidia\d+|char-nvidia(-frontend)?", allowance.device
                )
                if names_a_gpu and not any(gpu.access(rules) for gpu in gpu_nodes(host)):
                    yield warned(f"{_at(setting)} matches no device here, so {unit} has no GPU")
        if lines:
            yield passed(f"the DeviceAllow= lines of {unit} are ones that systemd follows")


@check(
    id="devices.wildcard-rules",
    severity="high",
    why="Major 195 is every GPU on the host. The rule chooses none, caps nothing, and leaves out"
    " nvidia-uvm, which CUDA needs.",
    fix=_UNIT_ROUTE,
)
def wildcard_rules(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No rule opens every GPU at once, as `c 195:* rw` does."""

    def judge(container: Container) -> Iterator[Verdict]:
        given = given_nodes(host, container)
        if declared_for(policy, container, with_allow=True) or not opens_any_gpu(host, container):
            return
        rules = effective_rules(host, container.cgroup)
        written = [str(r) for r in container.spec_rules if r.minor is None and _covers_gpus(r)]
        what = (
            f"{container.label} has {'the rule ' + written[0] if written else 'no device filter'}"
        )
        others = (gpu for gpu in gpu_nodes(host) if gpu not in given)
        if extra := [gpu for gpu in others if gpu.access(rules) & Access.OPEN]:
            yield failed(
                f"{what}, so it can open {listed(extra)}, which it was not given", _CONTAINER_ROUTE
            )
        else:
            yield warned(f"{what}, which permits every GPU", _CONTAINER_ROUTE)

    for unit in _undeclared_units(host, policy):
        for setting, allowance in _gpu_lines(host, unit):
            # A package cannot know the host's GPUs, so for its units this is the right way.
            if _is_whole_major(allowance) and not setting.path.startswith(("/usr/lib/", "/lib/")):
                yield warned(f"{_at(setting)} permits every GPU: a group is a whole major, 195:*")
    yield from _unread_units(host)
    yield from each_container(host, judge, "no container has a wildcard for GPUs")


@check(
    id="devices.fixed-numbers",
    severity="high",
    why="The major of nvidia-uvm is handed out when the module loads. A number copied from another"
    " host, or kept from another boot, opens some other driver's device.",
    fix="# Use the path, such as /dev/nvidia-uvm, or CDI. nvidia-modeset is always 195:254.",
)
def fixed_numbers(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No GPU rule relies on a major that the kernel hands out anew."""

    def judge(container: Container) -> Iterator[Verdict]:
        require_spec(host, container)
        uvm = next((node for node in control_nodes(host) if node.role == "uvm"), None)
        for path, major, _ in container.nodes:
            if uvm and path == uvm.path and major != uvm.major:
                yield failed(
                    f"{path} in {container.label} has major {major}, which {_now(host, major)}",
                    f"# Refresh the CDI spec if it uses one, then:\n{restart_command(container)}",
                )
        with_a_node = {node[1:] for node in (*container.devices, *container.nodes)}
        written = [r for r in container.spec_rules if (r.major, r.minor) not in with_a_node]
        if container.nodes or any(rule.major == NVIDIA_MAJOR for rule in written):
            for rule in filter(_has_dynamic_major, written):
                rules = effective_rules(host, container.cgroup)
                yield _fixed_number(host, f"{container.label} has the rule {rule}", rule, rules)

    for unit in device_allow.units_with_rules(host):
        lines = device_allow.written_allowances(host, unit)
        if unit not in ENGINE_UNITS and _gpu_lines(host, unit):
            for setting, allowance in lines:
                if (rule := allowance.written_rule) and _has_dynamic_major(rule):
                    yield _fixed_in_file(host, unit, setting, rule)
    yield from _unread_units(host)
    yield from each_container(host, judge, "no container's rule has a major that can move")


@check(
    id="devices.hand-made-cgroups",
    severity="low",
    why="No cgroup has a gpu.memory.* file, and on cgroup v2 none has devices.allow. The writes"
    " that were meant to limit GPUs failed, and left an empty group that limits nothing.",
    fix="# Declare a slice under devices.slices. To cap GPU memory use MIG or MPS.",
)
def hand_made_cgroups(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No empty cgroup is left from a guide that limits GPUs by writing cgroup files."""
    for name in HAND_MADE_GROUPS:
        folder = f"/sys/fs/cgroup/{name}"
        if "populated 0" not in (host.text(f"{folder}/cgroup.events") or ""):
            continue
        unit = device_allow.loaded_unit(host, name) if name.endswith(".slice") else None
        if not (unit and unit["ControlGroup"]):
            yield warned(
                f"{folder} was made by hand, is empty, and has no file that limits a GPU",
                f"rmdir {folder}\n{hand_made_cgroups.fix}",
            )
    host.require_live("/sys/fs/cgroup")
    yield passed("no cgroup from such a guide is there")


def _gpu_lines(host: Snapshot, unit: str) -> list[Line]:
    lines = device_allow.written_allowances(host, unit)
    return [line for line in lines if _ABOUT_GPUS.search(line[0].value)]


def _undeclared_units(host: Snapshot, policy: HostPolicy) -> Iterable[str]:
    """The others have checks of their own."""
    others = {*ENGINE_UNITS, *policy.devices.unit_rules}
    return [unit for unit in device_allow.units_with_rules(host) if unit not in others]


def _unread_units(host: Snapshot) -> Iterator[Verdict]:
    """Any of them may hold a rule."""
    try:
        for path in device_allow.gathered_unit_files(host):
            if host.files[path].unread:
                host.text(path)
    except Unknown as error:
        yield unknown(str(error))


def _at(setting: Setting) -> str:
    return f"{setting.path}:{setting.line}: DeviceAllow={setting.value}"


def _covers_gpus(rule: Rule) -> bool:
    return rule.kind != "b" and rule.major in (None, NVIDIA_MAJOR) and rule.letters != "m"


def _is_whole_major(allowance: Allowance) -> bool:
    pattern = allowance.device.removeprefix("char-")
    is_group = allowance.device.startswith("char-") and allowance.letters != "m"
    return is_group and any(fnmatch.fnmatchcase(n, pattern) for n in ("195", *_NAMES_OF_195))


def _has_dynamic_major(rule: Rule) -> bool:
    return rule.kind == "c" and is_dynamic(rule.major or 0) and rule.letters != "m"


def _now(host: Snapshot, major: int) -> str:
    owner, uvm = owner_of(host, major), [n.major for n in control_nodes(host) if n.role == "uvm"]
    really = f"; nvidia-uvm has {uvm[0]}" if uvm and owner != "nvidia-uvm" else ""
    return f"now belongs to {owner or 'no driver'}{really}"


def _fixed_number(host: Snapshot, what: str, rule: Rule, rules: RuleSet) -> Verdict:
    """It fails where the number stands in for a uvm that then cannot be opened."""
    what += f", and major {rule.major} {_now(host, rule.major or 0)}"
    if any(node.role == "uvm" and not node.is_usable(rules) for node in control_nodes(host)):
        return failed(what)
    return warned(f"{what}; that can change at any boot")


def _fixed_in_file(host: Snapshot, unit: str, setting: Setting, rule: Rule) -> Verdict:
    try:
        what = f"{_at(setting)} is fixed"
        return _fixed_number(host, what, rule, _with_uvm_by_path(host, unit))
    except NeedsLiveHost:
        return warned(f"{_at(setting)} fixes major {rule.major}, which can change at any boot")


def _with_uvm_by_path(host: Snapshot, unit: str) -> RuleSet:
    """A tree may have /proc and no /dev, and the path would be right on the running host."""
    paths = {each.device for _, each in device_allow.written_allowances(host, unit)}
    by_path = RuleSet.allowing(node.rule() for node in control_nodes(host) if node.path in paths)
    return device_allow.rules_on_disk(host, unit) | by_path
