"""What a rollout and a quarantine ask of whatever places work on a node."""

from collections.abc import Hashable
from typing import Literal, Protocol

NodeState = Literal["in-service", "drained-by-us", "drained-by-others", "rejected"]
"""`rejected`: the scheduler refused the node, and wrote its own reason over any earlier mark."""


class DrainError(Exception):
    """The scheduler could not be asked, or refused."""


class DrainTimedOut(DrainError):
    """Work is still there. Nothing was forced, and the node is still closed to new work."""


class UnknownNode(DrainError):
    """The cluster answered, and has no node of this name."""


class Scheduler(Protocol):
    @property
    def node(self) -> str:
        """The host's name in the cluster."""

    @property
    def cluster(self) -> Hashable:
        """Equal for the nodes that one listing covers."""

    def state(self) -> NodeState:
        """Drained means closed to new work, whether or not the old work has left."""

    def drain(self) -> None:
        """Returns once no work is left. Someone else's mark on the node is kept."""

    def resume(self, *, rebooted: bool = False) -> None:
        """Returns a node that we drained to service, once the cluster sees it healthy.

        Raises DrainError if the node does not get there. Someone else's drain is left alone. A
        rejected node is taken for ours, so call this only for one that you drained.

        For a while after a reboot a cluster still shows the health of the boot before, so
        `rebooted` also waits for word from the new one.
        """

    def quarantined(self) -> dict[str, str]:
        """The reason for each node of the cluster that is in quarantine.

        To a rollout, such a node is someone else's drain, and the other way round.
        """

    def quarantine(self, reason: str) -> bool:
        """Closes the node to new work, and evicts nothing. False if it was not in service."""

    def release(self) -> None:
        """Returns the node from quarantine. Raises DrainError if it is not there, or is unfit."""
