"""A time service runs, starts at boot, and knows the policy's servers."""

import re
from collections.abc import Iterator

from gpuready.collector.topics.host_settings import TIME_SERVICES, TIMESYNCD
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.host import clock
from gpuready.model.host.system import runs_systemd
from gpuready.model.host.units import live_unit
from gpuready.operations import files, units
from gpuready.operations.packages import orders as packages
from gpuready.operations.packages import recovery
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.setting import precondition, setting
from gpuready.runner.steps import Change
from gpuready.templates import render

_PACKAGE = "chrony"
_BEGIN, _END = "# Added by gpuready from its policy:\n", "# End of gpuready's servers.\n"


@precondition("A time service can be had", when=lambda policy: policy.cluster.keeps_time)
def possible(context: Context) -> Iterator[Change]:
    unit = clock.time_service(context.snapshot)
    if unit and context.policy.cluster.time_servers and not TIME_SERVICES[unit]:
        raise Stop(f"gpuready cannot give {unit} servers. Leave cluster.time_servers out")
    yield from recovery.finished(context)
    if _lacks_a_service(context):
        yield from packages.distribution_downloaded(context, [_PACKAGE])


@setting("A time service runs", when=lambda policy: policy.cluster.keeps_time)
def kept(context: Context) -> Iterator[Change]:
    """The host's own service is used if it has one, and keeps the servers that it has."""
    if _lacks_a_service(context):
        yield from packages.from_distribution(context, [_PACKAGE])
    unit = clock.time_service(context.snapshot)
    servers = context.policy.cluster.time_servers
    if unit is None:
        if servers and not context.executing:
            yield Change(f"give {_PACKAGE} the servers {', '.join(servers)}", lambda: None)
        return
    path = TIME_SERVICES[unit]
    is_enabled = clock.is_enabled(context.snapshot, unit)
    before = context.read(path) if path else None
    # An empty list takes back earlier servers; a policy that is silent leaves them alone.
    names_servers = "time_servers" in context.policy.cluster.model_fields_set
    after = _with_servers(before, unit, servers) if names_servers else before
    if _is_synchronised(context.snapshot) and is_enabled and before == after:
        return
    service = context.agenda.service(unit)
    service.restart_is_harmless = True
    live = live_unit(context.snapshot, unit)
    if _is_synchronised(context.snapshot) and not (servers or (live and live.is_active)):
        return  # Something else keeps the time, such as the hypervisor's agent.
    yield from files.replace(context, path, before, after, reader=files.Reader(unit))
    yield from units.enabled(context, unit)


def _lacks_a_service(context: Context) -> bool:
    host = context.snapshot
    is_needed = context.policy.cluster.time_servers or not _is_synchronised(host)
    return bool(is_needed) and clock.time_service(host) is None


def _is_synchronised(host: Snapshot) -> bool:
    """In a chroot, the clock is another system's."""
    try:
        return runs_systemd(host) and clock.is_synchronised(host)
    except Unknown:
        return False


def _with_servers(text: str | None, unit: str, servers: tuple[str, ...]) -> str | None:
    if unit == TIMESYNCD:
        # NTP= adds to what the site's files list.
        lines = ["[Time]", f"NTP={' '.join(servers)}"]
        return render("lines.conf", lines=lines) if servers else None
    sites = re.sub(f"(?s){re.escape(_BEGIN)}.*?{re.escape(_END)}", "", text or "")
    added = [f"server {name} iburst\n" for name in servers if name not in clock.servers_in(sites)]
    if not added:
        return text and sites
    if (block := "".join([_BEGIN, *added, _END])) in (text or ""):
        return text
    return sites + ("\n" if sites and not sites.endswith("\n") else "") + block
