"""The sysctls that a host should have: the join's, and the policy's own."""

from dataclasses import dataclass, replace

from gpuready import vendor
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.host.sysctl import sysctl_at_boot
from gpuready.policy.host import HostPolicy

# Their names sort last, so that a hardening file's ip_forward=0 does not win.
JOIN_FILE = "/etc/sysctl.d/zz-gpuready-cluster.conf"
OWN_FILE = "/etc/sysctl.d/zz-gpuready.conf"
_AT_LEAST = ">="


@dataclass(frozen=True)
class Sysctl:
    name: str
    value: str
    is_floor: bool
    """A higher value will do, and is never lowered."""
    path: str

    def __str__(self) -> str:
        return f"at least {self.value}" if self.is_floor else self.value

    def is_met_by(self, found: str | None) -> bool:
        if self.is_floor:
            return found is not None and found.isdecimal() and int(found) >= int(self.value)
        return found == self.value


def by_file(policy: HostPolicy) -> dict[str, dict[str, str]]:
    """A file that the policy does not speak of is left out, and counts as the site's."""
    own, found = policy.kernel.sysctls, {}
    if policy.cluster.prepares_kubernetes:
        needed = vendor.table("kubernetes")["prepare"]["sysctls"]
        found[JOIN_FILE] = {name: value for name, value in needed.items() if name not in own}
    if "sysctls" in policy.kernel.model_fields_set:
        found[OWN_FILE] = own
    return found


def sysctls(host: Snapshot, policy: HostPolicy) -> list[Sysctl]:
    """A floor rises to what the site's own files give."""
    wanted, ours = [], by_file(policy)
    for path, values in ours.items():
        for name, written in values.items():
            value = " ".join(written.removeprefix(_AT_LEAST).split())
            sysctl = Sysctl(name, value, written.startswith(_AT_LEAST), path)
            _, sites = sysctl_at_boot(host, name, without=ours)
            wanted.append(replace(sysctl, value=sites) if sysctl.is_met_by(sites) else sysctl)
    return wanted
