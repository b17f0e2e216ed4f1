"""A host's name in Kubernetes."""

from gpuready.drain.choice import fill_name
from gpuready.policy.host import HostPolicy


def node_name(host_name: str, given: object, policy: HostPolicy) -> str:
    """`given` is the host data `gpuready_node`. Otherwise it is the name that a drain would use."""
    drain = policy.rollout.drain
    pattern = drain.node_name if drain and not drain.slurm else None
    return str(given or fill_name(pattern or "{host}", host_name)).lower()
