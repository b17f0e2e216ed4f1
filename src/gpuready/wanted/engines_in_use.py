"""Which engines a host runs its containers in. One that is only installed draws no alarm."""

from gpuready.collector.engine_table import ENGINES, Engine
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot, derived
from gpuready.model.absence import is_whole
from gpuready.model.engines import docker
from gpuready.model.engines.engine import model_of
from gpuready.model.host.boot_units import starts_at_boot
from gpuready.model.host.job_containers import has_apptainer
from gpuready.model.host.system import daemons
from gpuready.model.host.units import unit_files
from gpuready.policy.host import HostPolicy
from gpuready.wanted.cluster import pod_runtime


def engines_in_use(host: Snapshot, policy: HostPolicy) -> list[Engine]:
    return [engine for name, engine in ENGINES.items() if is_in_use(host, policy, name)]


def is_in_use(host: Snapshot, policy: HostPolicy, name: str) -> bool:
    engine = ENGINES[name]
    if not model_of(name).is_installed(host):
        return False
    if name in policy.engines.named or name == _pod_runtime(host, policy):
        return True
    if not engine.daemon_units:
        return not (_has_scheduler(host, policy) or has_apptainer(host))
    # Docker brings a containerd, whose CRI nothing calls.
    if engine.cri_socket and (docker.is_installed(host) or _has_scheduler(host, policy)):
        return False
    return _is_started(host, name)


def _pod_runtime(host: Snapshot, policy: HostPolicy) -> str | None:
    """A kubelet whose settings do not parse has a finding of its own."""
    try:
        return pod_runtime(host, policy)
    except Malformed:
        return "other"


def _has_scheduler(host: Snapshot, policy: HostPolicy) -> bool:
    """A cluster's jobs do not run in an engine that its system merely comes with."""
    return bool(_pod_runtime(host, policy) or unit_files(host, "slurmd.service").fragment)


@derived
def _is_started(host: Snapshot, name: str) -> bool:
    """Now, at boot or by its socket. Where no unit of its own is shown, it may be."""
    engine = ENGINES[name]
    if host.live and daemons(host, engine.program):
        return True
    units = [unit for unit in engine.daemon_units if unit_files(host, unit).fragment]
    socket = engine.daemon_units[0].removesuffix(".service") + ".socket"
    has_socket = host.seen(f"/etc/systemd/system/*.wants/{socket}")
    if has_socket or not (units and is_whole(host)):
        return True
    return any(starts_at_boot(host, unit) for unit in units)
