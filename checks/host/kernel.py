"""Kernel arguments: wanted, running, in the boot menu and in its source."""

import difflib
import functools
import re
from collections.abc import Iterator, Sequence

from gpuready.checks.common.driver_fixes import REBOOT, regenerate_menu
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.judging.check import Verdict, check, failed, passed, skipped, unknown, warned
from gpuready.model.host import boot
from gpuready.model.host.boot_sources import later_kernels
from gpuready.parsers.proc import argument_name, argument_values, parse_command_line
from gpuready.policy.host import HostPolicy
from gpuready.wanted.kernel import GRUB_DROP_IN, is_repeatable, unmet

RUNNING = "/proc/cmdline"
APPLY = "gpuready apply --reboot"
NEEDS_MENU = ["boot.default-entry", "boot.grub-defaults-parse"]
_MATTERS_TO_GPUS = re.compile(r"iommu|nouveau|nvidia|^pci$|^pcie_|hugepage|blacklist")
_OFTEN_MISSPELT = (boot.UNIFIED, "intel_iommu", "amd_iommu", "modprobe.blacklist", "cgroup_no_v1")
_LEFT_BY_A_TEMPLATE = re.compile(r"None|null|undefined|\{\{.*|.*\}\}|.*[\u201c\u201d].*")


@check(
    id="kernel.arguments",
    severity="high",
    judges=["kernel.arguments"],
    why="An argument counts only once it is in the boot menu and the host has booted with it.",
    fix=APPLY,
    requires=NEEDS_MENU,
)
def arguments(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The policy's kernel arguments are in effect, and will stay so."""
    wanted = policy.kernel.arguments
    if not wanted:
        yield skipped("the policy sets no kernel.arguments")
        return
    views = command_lines(host) | later_kernels(host)
    missing = {view: unmet(have, wanted) for view, have in views.items()}
    for view, lacking in missing.items():
        if not lacking:
            yield passed(f"{' '.join(wanted)} in effect")
            continue
        found = [
            f"{argument_name(each)}={value}"
            for each in lacking
            if not is_repeatable(each)
            for value in argument_values(views[view], each)[-1:]
        ]
        instead = f" (it has {' '.join(found)})" if found else ""
        only_running = len(views) > 1 and not any(
            missing[each] for each in views if each != RUNNING
        )
        fix = REBOOT if only_running else APPLY
        yield failed(f"{view} lacks {' '.join(lacking)}{instead}", fix)
    yield from _unread_changes(host, wanted)


@check(
    id="kernel.arguments-settled",
    severity="medium",
    why="An argument that is missing from the boot menu, or from its source, comes or goes at"
    " whatever reboot or kernel update happens next.",
    fix="# Put the argument in the file that assigns the variable last, then: update-grub",
    requires=[*NEEDS_MENU, "kernel.arguments"],
    awaits_restart=True,
)
def arguments_settled(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The arguments that bear on GPUs are the same now, at the next boot and in GRUB's settings."""
    views = {view: list(filter(_matters, have)) for view, have in command_lines(host).items()}
    for (one, first), (other, second) in zip(views.items(), list(views.items())[1:], strict=False):
        for has, lacks, extra in (
            (one, other, unmet(second, first)),
            (other, one, unmet(first, second)),
        ):
            if extra:
                yield warned(f"{has} has {' '.join(extra)}, and {lacks} does not")
        yield passed("they agree", [f"{one}: {' '.join(first)}"] if first else [])
    configured, complete = boot.configured_arguments(host)
    names = {argument_name(each) for each in configured}
    assignments = boot.grub_defaults(host).assignments if complete else []
    last = {name: where for name, _, where in assignments}
    for name, value, where in assignments:
        written = parse_command_line(value) if name in boot.COMMAND_LINE_VARIABLES else ()
        lost = [each for each in written if argument_name(each) not in names]
        if lost := [each for each in lost if _matters(each) or "cgroup" in each]:
            yield warned(f"{where} sets {' '.join(lost)}, but {last[name]} assigns {name} anew")


@check(
    id="kernel.arguments-valid",
    severity="medium",
    why="The kernel passes over a word that it does not know without any error.",
    fix="# Correct or remove it in /etc/default/grub or its drop-ins, then: update-grub",
    requires=NEEDS_MENU,
)
def arguments_valid(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The kernel's command line holds no junk, and no GPU or cgroup setting that does nothing."""
    seen = {each: view for view, have in command_lines(host).items() for each in have}
    for argument, view in seen.items():
        if problem := _mistake(argument):
            yield warned(f"{view} has {argument!r}, {problem}")
    if seen:
        yield passed("no argument is a known mistake")


@derived
def command_lines(host: Snapshot) -> dict[str, Sequence[str]]:
    """Each command line in sight, by its source: now, at the next boot, and after update-grub."""
    views: dict[str, Sequence[str]] = {}
    if host.live or host.exists(RUNNING):
        views[RUNNING] = boot.running_arguments(host)
    entry = boot.next_entry(host)
    if entry:
        views[entry.source] = entry.arguments
    configured, complete = boot.configured_arguments(host)
    if not complete and boot.grub_default_files(host)[-1:] == [GRUB_DROP_IN]:
        # The program that our own drop-in runs only drops values that its arguments override.
        site, complete = boot.configured_arguments(host, GRUB_DROP_IN)
        configured = (*site, *configured)
    if complete and (entry.is_generated if entry else not host.live):
        views[_settings_name(host)] = configured
    return views


def _settings_name(host: Snapshot) -> str:
    assigned = boot.grub_defaults(host).assignments
    last = {name: where for name, _, where in assigned if name in boot.COMMAND_LINE_VARIABLES}
    places = " with ".join(f"{name} ({where})" for name, where in sorted(last.items()))
    return places or boot.GRUB_DEFAULTS


def _unread_changes(host: Snapshot, wanted: Sequence[str]) -> Iterator[Verdict]:
    """Where GRUB's settings run a program, only the menu made from them shows the result."""
    configured, complete = boot.configured_arguments(host)
    entry, paths = boot.next_entry(host), boot.grub_default_files(host)
    if complete or not unmet(configured, wanted) or not (entry and entry.is_generated):
        return
    if newer := [path for path in paths if host.files[path].mtime > host.files[entry.path].mtime]:
        message = (
            f"{', '.join(newer)} changed after {entry.path}, with an effect that cannot be read"
        )
        yield unknown(message, regenerate_menu(host))


def _matters(argument: str) -> bool:
    return bool(_MATTERS_TO_GPUS.search(argument_name(argument))) and not _mistake(argument)


@functools.lru_cache(maxsize=1024)
def _mistake(argument: str) -> str | None:
    name, value = argument_name(argument), argument.partition("=")[2]
    if _LEFT_BY_A_TEMPLATE.fullmatch(argument):
        return "which a template or an editor left behind"
    if name.startswith("NVreg_"):
        return f"which reaches no module; write nvidia.{argument}"
    if name == "cgroup_enable" and re.search("gpu|nvidia", value):
        return "but no cgroup controller has that name; cap GPU memory with MIG or MPS"
    if name == "amd_iommu" and value == "pt":
        return "which the AMD IOMMU driver does not know; write iommu=pt"
    if name == "cgroup_disable" and {"devices", "memory", "cpuset"} & set(value.split(",")):
        return "which takes away a controller that containers need"
    close = difflib.get_close_matches(name, _OFTEN_MISSPELT, 1, 0.86)
    return f"which is probably meant to be {close[0]}" if close and close[0] != name else None
