"""The two ways in which one host's changes end early. Other hosts go on."""

from gpuready.errors import Unknown
from gpuready.evidence.complaints import complaint


class Stop(Exception):
    """Something is wrong, and the host has failed."""


class ScriptFailed(Stop):
    def __init__(self, purpose: str, output: str) -> None:
        super().__init__(f"could not {purpose}: {complaint(output)}")
        self.output = output
        """As the host gave it, secrets included."""


class Deferred(Exception):
    """The host is busy, and the rest of its changes wait for a later run."""


def reason_for(error: Exception) -> str:
    """A fault in gpuready itself also fails only its host."""
    return str(error) if isinstance(error, Stop | Unknown) else f"internal error: {error!r}"
