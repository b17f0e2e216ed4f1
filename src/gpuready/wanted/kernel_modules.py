"""The modules that a host should load besides the driver's: the join's, and the policy's own."""

from collections.abc import Sequence

from gpuready import vendor
from gpuready.policy.host import HostPolicy

JOIN_FILE = "/etc/modules-load.d/gpuready-cluster.conf"
OWN_FILE = "/etc/modules-load.d/gpuready-kernel.conf"


def by_file(policy: HostPolicy) -> dict[str, Sequence[str]]:
    """A file that the policy does not speak of is left out."""
    found = {}
    if policy.cluster.prepares_kubernetes:
        found[JOIN_FILE] = vendor.table("kubernetes")["prepare"]["modules"]
    if "modules" in policy.kernel.model_fields_set:
        found[OWN_FILE] = policy.kernel.modules
    return found


def modules(policy: HostPolicy) -> list[str]:
    return list(dict.fromkeys(name for names in by_file(policy).values() for name in names))
