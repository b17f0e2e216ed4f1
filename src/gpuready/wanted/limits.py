"""The least that jobs and logins may lock, open and stack. No limit is ever lowered."""

from gpuready.collector.engine_table import DAEMON_UNITS, ENGINES
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.cluster import slurm
from gpuready.model.cluster.kubelet import find_kubelet
from gpuready.model.host.limits import unit_key
from gpuready.model.host.units import unit_files
from gpuready.parsers.limits import UNLIMITED, Limit
from gpuready.policy.host import HostPolicy
from gpuready.wanted.cluster import pod_runtime
from gpuready.wanted.units import drop_in_path

# These sort after a site's own files, and repeat whatever those set higher.
JOIN_FILE, OWN_FILE = "zz-gpuready-cluster.conf", "zz-gpuready-limits.conf"
LOGIN_FOLDER = "/etc/security/limits.d"
# RDMA and GPUDirect pin the memory that they use.
_FOR_THE_JOIN = {"memlock": UNLIMITED}

Floors = dict[str, float]
Files = dict[str, Floors]
"""By path. A file that the policy does not speak of is left out, and counts as the site's."""


def is_asked(policy: HostPolicy) -> bool:
    cluster = policy.cluster
    return cluster.prepares_kubernetes or cluster.prepares_slurm or _names_limits(policy)


def drop_ins(host: Snapshot, policy: HostPolicy) -> dict[str, Files]:
    """By the unit that jobs inherit them from. A limit in `systemd.drop_ins` stands."""
    cluster, found = policy.cluster, dict[str, Files]()

    def add(unit: str, name: str, floors: Floors) -> None:
        declared = policy.systemd.drop_ins.get(unit, {}).get("Service", {})
        ours = {limit: floor for limit, floor in floors.items() if unit_key(limit) not in declared}
        found.setdefault(unit, {})[drop_in_path(unit, name)] = ours

    if cluster.prepares_kubernetes and (runtime := pod_runtime_unit(host, policy)):
        add(runtime, JOIN_FILE, _left_to_the_join(policy))
    if cluster.prepares_slurm:
        add(slurm.UNIT, JOIN_FILE, _left_to_the_join(policy))
    if _names_limits(policy):
        parents = dict.fromkeys([*_job_parents(host, policy), *found])
        for path in host.seen(drop_in_path("*", OWN_FILE)):
            add(path.split("/")[4].removesuffix(".d"), OWN_FILE, {})
        for unit in parents:
            add(unit, OWN_FILE, policy.kernel.limits.floors)
    return found


def login_files(policy: HostPolicy) -> Files:
    """Slurm hands a job the limits of the shell that submitted it, or of PAM."""
    found = {}
    if policy.cluster.prepares_slurm:
        found[f"{LOGIN_FOLDER}/{JOIN_FILE}"] = _left_to_the_join(policy)
    if _names_limits(policy):
        found[f"{LOGIN_FOLDER}/{OWN_FILE}"] = policy.kernel.limits.floors
    return found


def unit_floors(host: Snapshot, policy: HostPolicy) -> dict[str, Floors]:
    return {unit: _together(files) for unit, files in drop_ins(host, policy).items()}


def login_floors(policy: HostPolicy) -> Floors:
    return _together(login_files(policy))


def raised(found: Limit, floor: float) -> Limit | None:
    """None if it is high enough."""
    return None if min(found) >= floor else Limit(max(found.soft, floor), max(*found, floor))


def pod_runtime_unit(host: Snapshot, policy: HostPolicy) -> str | None:
    runtime = pod_runtime(host, policy)
    # Docker's containers, too, are children of containerd.
    engine = ENGINES.get("containerd" if runtime == "docker" else runtime or "")
    kubelet = find_kubelet(host)
    if engine and engine.bundled_config and kubelet:
        return kubelet.unit
    return engine.daemon_units[0] if engine else None


def _names_limits(policy: HostPolicy) -> bool:
    return "limits" in policy.kernel.model_fields_set


def _left_to_the_join(policy: HostPolicy) -> Floors:
    own = policy.kernel.limits.floors
    return {name: floor for name, floor in _FOR_THE_JOIN.items() if name not in own}


def _together(files: Files) -> Floors:
    return {name: floor for floors in files.values() for name, floor in floors.items()}


def _job_parents(host: Snapshot, policy: HostPolicy) -> list[str]:
    """Those that are installed, or are to be."""
    named = (ENGINES[name] for name in policy.engines.named)
    coming = {unit for each in named if not each.bundled_config for unit in each.daemon_units[:1]}
    coming |= {slurm.UNIT} if policy.cluster.slurm else set()
    return [
        unit
        for unit in (*DAEMON_UNITS, slurm.UNIT)
        if unit in coming or unit_files(host, unit).fragment
    ]
