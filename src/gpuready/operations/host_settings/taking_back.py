"""Why a rollback needs consent to take a setting away from the running kernel."""

from gpuready.model.cluster.kubelet import has_joined
from gpuready.model.devices.containers import running_containers
from gpuready.runner.context import Context


def dependent_work(context: Context) -> str | None:
    """What may have come to rely on a setting since it was made."""
    host = context.snapshot
    if has_joined(host):
        return "the host has joined a cluster"
    return "containers may rely on it" if running_containers(host) else None
