"""The sysctls, modules and time service that the policy asks for, now and at the next boot."""

from collections.abc import Iterator

from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, warned
from gpuready.model.absence import is_whole
from gpuready.model.host import clock, modprobe
from gpuready.model.host.kernel_modules import is_in_kernel, kept_out_by
from gpuready.model.host.sysctl import sysctl_at_boot, sysctl_now
from gpuready.model.host.system import in_container
from gpuready.parsers.modprobe import module_name
from gpuready.policy.host import HostPolicy
from gpuready.wanted import kernel_modules as wanted_modules
from gpuready.wanted import sysctls as wanted_sysctls


@check(
    id="kernel.modules",
    severity="high",
    why="A module that was loaded by hand is gone after the next boot.",
    fix="gpuready apply",
    requires=["preflight.kernel-modules"],
    judges=["kernel.modules"],
)
def modules(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The modules of the policy and of the join are loaded, and load at boot."""
    names = wanted_modules.modules(policy)
    for name in names:
        if where := kept_out_by(host, name):
            yield failed(f"{where} keeps {name} from loading", "# Take that line out.")
        elif module_name(name) not in modprobe.loaded_at_boot(host):
            yield failed(f"no file in modules-load.d loads {name} at boot")
        elif _runs_its_kernel(host) and not is_in_kernel(host, name):
            yield failed(f"{name} is not loaded")
        else:
            yield passed(f"the host has {', '.join(names)}")


@check(
    id="kernel.sysctls",
    severity="high",
    why="A setting counts only if the running kernel has it, and no later file takes it back at"
    " boot.",
    fix="gpuready apply",
    requires=["preflight.forwarding", "kubernetes.forwarding", modules.id],
    judges=["kernel.sysctls"],
)
def sysctls(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The sysctls of the policy and of the join are in effect, and are set at boot."""
    for each in wanted_sysctls.sysctls(host, policy):
        path, at_boot = sysctl_at_boot(host, each.name)
        if not each.is_met_by(at_boot):
            says = f"{path} sets it to {at_boot}" if path else "no file in sysctl.d sets it"
            yield failed(f"{each.name} should be {each}, but {says} at boot")
        elif _runs_its_kernel(host) and not each.is_met_by(now := sysctl_now(host, each.name)):
            yield failed(f"{each.name} is {now or 'not known to this kernel'}; wanted {each}")
        else:
            yield passed("the sysctls are as the policy says")


@check(
    id="host.time-service",
    severity="high",
    why="Certificates, leases and MUNGE credentials all depend on the time.",
    fix="gpuready apply",
    requires=["preflight.clock"],
    judges=["cluster.time_servers"],
)
def time_service(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """A time service starts at boot, with the policy's servers."""
    if not (policy.cluster.keeps_time and is_whole(host)):
        return
    unit, servers = clock.time_service(host), policy.cluster.time_servers
    is_synchronised = _runs_its_kernel(host) and clock.is_synchronised(host)
    if not (unit and clock.is_enabled(host, unit)):
        if is_synchronised and not servers:
            yield passed("something other than a known time service keeps the clock synchronised")
        else:
            yield failed(f"{unit} does not start at boot" if unit else "there is no time service")
    elif missing := [name for name in servers if name not in clock.time_servers(host, unit)]:
        yield failed(f"{unit} lacks the time server {', '.join(missing)}")
    elif _runs_its_kernel(host) and not is_synchronised:
        # Not a failure: for a minute after each boot, it is so on every host.
        yield warned(
            f"{unit} has not synchronised the clock",
            f"# Wait a minute. If it cannot reach its servers, set cluster.time_servers.\n"
            f"journalctl -u {unit} -n 20",
        )
    else:
        yield passed(f"{unit} keeps the time")


def _runs_its_kernel(host: Snapshot) -> bool:
    return host.live and not in_container(host)
