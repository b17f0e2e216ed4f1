"""The runtime behind a kubelet, whichever it is, by the name that `runtime_in_use` gives it."""

from gpuready.collector.engine_table import ENGINES
from gpuready.collector.topics.cri import BUNDLED_TASKS
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.devices import containers
from gpuready.model.engines import crio
from gpuready.model.engines.engine import model_of
from gpuready.model.engines.handlers import Handlers, LiveCri

TITLES = {name: engine.runtime_title for name, engine in ENGINES.items()} | {
    "other": "a runtime that gpuready does not know"
}


def handlers_on_disk(host: Snapshot, runtime: str | None) -> Handlers | None:
    """None where no file says: the runtime is absent, has never started, or has no handlers."""
    return model_of(runtime).handlers(host) if runtime in ENGINES else None


def chosen_cgroup_driver(host: Snapshot, distribution: str) -> str | None:
    """The one that a distribution with its own containerd gave runc at its last start."""
    found = handlers_on_disk(host, distribution)
    runc = found.by_name.get("runc") if found else None
    return runc.cgroup_driver if runc else None


def live_cri(host: Snapshot, runtime: str) -> LiveCri | None:
    return model_of(runtime).live_cri(host)


def running_containers(host: Snapshot, unit: str) -> int | None:
    """How many run under a CRI's unit; None where a count would not show what a restart disturbs.

    A k3s or RKE2 server also runs the cluster's API, and a virtual machine's pod is not counted.
    """
    if unit in ("k3s-agent.service", "rke2-agent.service"):
        return len(host.glob(BUNDLED_TASKS))
    if unit != crio.UNIT or any(each.type == "vm" for each in crio.handlers(host).by_name.values()):
        return None
    return sum(each.engine == "cri-o" for each in containers.running_containers(host))
