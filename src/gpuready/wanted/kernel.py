"""The kernel arguments that a policy asks for."""

from collections.abc import Iterator, Sequence

from gpuready.collector.redact import redact
from gpuready.collector.reduction import kernel as reduction
from gpuready.collector.reduction.withholding import Withhold
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.host import boot
from gpuready.model.host.system import cgroup_version
from gpuready.parsers.proc import argument_name
from gpuready.policy.host import HostPolicy
from gpuready.text.withheld import recognised

GRUB_DROP_IN = "/etc/default/grub.d/zz-gpuready.cfg"

_REPEATABLE = {
    *("acpi_osi", "cgroup_disable", "cgroup_enable", "console", "hugepages", "hugepagesz"),
    *("memmap", "pci", "video", "modprobe.blacklist", "modules_load"),
    *("systemd.mask", "systemd.setenv", "systemd.wants"),
    *("bond", "ifname", "ip", "nameserver", "vlan", "rd.route"),
    *("rd.driver.blacklist", "rd.driver.pre", "rd.luks.uuid", "rd.lvm.lv", "rd.md.uuid"),
}


def arguments(host: Snapshot, policy: HostPolicy, earlier: Sequence[str] = ()) -> tuple[str, ...]:
    """For GRUB's drop-in."""
    site_lines = [_site_arguments(host)] if policy.cgroup.version else []
    return arguments_for(host, policy, site_lines, earlier)


def arguments_for(
    host: Snapshot, policy: HostPolicy, site_lines: Sequence[Sequence[str]], earlier: Sequence[str]
) -> tuple[str, ...]:
    """The policy's own, and those that it takes for each line to boot its cgroup version.

    A policy that names only a cgroup version keeps the other arguments of an `earlier` one.
    """
    own, version = policy.kernel.arguments, policy.cgroup.version
    if "arguments" not in policy.kernel.model_fields_set:
        of_cgroups = set(map(argument_name, (boot.UNIFIED, boot.FORCE_LEGACY)))
        own = tuple(each for each in earlier if argument_name(each) not in of_cgroups)
    booted = (boot.cgroup_version_with(host, (*line, *own)) for line in site_lines)
    if version is None or all(each == version for each in booted):
        return own
    needed = [f"{boot.UNIFIED}={version - 1}"]
    if version == 1 and boot.systemd_version(host) >= boot.V1_MUST_BE_FORCED:
        needed.append(f"{boot.FORCE_LEGACY}=1")
    return (*own, *needed)


def unmet(have: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """The wanted arguments that are not in effect on a command line."""
    withhold = Withhold()
    reduction.arguments(" ".join(wanted), withhold)
    effective = dict(settings([recognised(each, withhold.values) for each in have]))
    final = dict(settings(wanted))
    return tuple(
        argument
        for argument, (key, value) in zip(wanted, settings(wanted), strict=True)
        if final[key] == value and effective.get(key) != value
    )


def lacking(host: Snapshot, policy: HostPolicy, entry: boot.BootEntry) -> list[str]:
    version = policy.cgroup.version and boot.cgroup_version_with(host, entry.arguments)
    return _lacking("the next boot", entry.arguments, version, policy)


def lacking_next_boot(host: Snapshot, policy: HostPolicy) -> list[str]:
    return lacking(host, policy, boot.next_boot(host))


def lacking_now(host: Snapshot, policy: HostPolicy) -> list[str]:
    version = policy.cgroup.version and cgroup_version(host)
    return _lacking("this boot", boot.running_arguments(host), version, policy)


def _lacking(which: str, have: Sequence[str], version: int | None, policy: HostPolicy) -> list[str]:
    lacks = [f"{which} lacks {each}" for each in unmet(have, policy.kernel.arguments)]
    if policy.cgroup.version != version:
        lacks.append(f"{which} has cgroup v{version}")
    return lacks


def is_repeatable(name: str) -> bool:
    """Whether a second value adds to the first, instead of replacing it."""
    return argument_name(name) in _REPEATABLE


def settings(line: Sequence[str]) -> Iterator[tuple[tuple[str, ...], str]]:
    """What each argument sets, and to what."""
    page_size = ""
    # A snapshot has secrets masked, so both sides are compared that way.
    for argument in map(redact, line):
        name = argument_name(argument)
        value = argument[len(name) :]
        page_size = value if name == "hugepagesz" else page_size
        if name == "hugepages":
            yield (name, page_size), value
        else:
            yield ((name, value) if is_repeatable(name) else (name,)), value


def _site_arguments(host: Snapshot) -> Sequence[str]:
    """What the host would boot with if our drop-in were not there."""
    configured, complete = boot.configured_arguments(host, GRUB_DROP_IN)
    try:
        entry = boot.next_boot(host)
    except Unknown:
        if not complete:
            raise
        return configured
    if complete and entry.is_generated:
        return configured
    ours = host.text(GRUB_DROP_IN) or ""
    if f"{boot.UNIFIED}=" in ours:
        # It was needed when it was written, and grub.cfg no longer shows the host without it.
        return (f"{boot.UNIFIED}={int(f'{boot.UNIFIED}=0' in ours)}", f"{boot.FORCE_LEGACY}=1")
    return entry.arguments
