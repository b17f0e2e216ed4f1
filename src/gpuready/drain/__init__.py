"""Takes a node out of service and returns it, from the controller."""

from gpuready.drain.choice import NODE_KEY, scheduler_for, scheduler_of
from gpuready.drain.scheduler import DrainError, DrainTimedOut, NodeState, Scheduler, UnknownNode

__all__ = [
    "NODE_KEY",
    "DrainError",
    "DrainTimedOut",
    "NodeState",
    "Scheduler",
    "UnknownNode",
    "scheduler_for",
    "scheduler_of",
]
