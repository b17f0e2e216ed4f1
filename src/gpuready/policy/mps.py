"""The policy's section for NVIDIA's Multi-Process Service."""

from typing import Annotated

from pydantic import AfterValidator, Field

from gpuready.policy.budgets import WholeGpus
from gpuready.policy.devices import Size
from gpuready.policy.fields import Section, matching

# A socket's path has 107 bytes, and the daemon adds the socket's name.
_MAX_FOLDER_LENGTH = 80


def _short_enough(path: str) -> str:
    if len(path) > _MAX_FOLDER_LENGTH:
        raise ValueError(f"a folder for sockets has at most {_MAX_FOLDER_LENGTH} characters")
    return path.rstrip("/")


PipeFolder = Annotated[
    str,
    matching(
        r"/(run|tmp|dev/shm)(/\w[\w.-]*)+/?", "a folder of its own under /run, /tmp or /dev/shm"
    ),
    AfterValidator(_short_enough),
]


class MpsPolicy(Section):
    enabled: bool = True
    """`false` stops the daemon and removes its service. With clients, that needs `--restart`."""
    gpus: WholeGpus | None = None
    """The GPUs that the daemon serves. If not given, all that are not in MIG mode."""
    memory_limit: Size | None = None
    """The most memory that a client process may use on each GPU, such as `8G`, its context
    included. A process that bypasses MPS has no limit."""
    thread_percent: Annotated[int, Field(ge=1, le=100)] = 100
    """The share of a GPU's multiprocessors that one client may use. It reserves nothing."""
    exclusive: bool = False
    """Put the GPUs in EXCLUSIVE_PROCESS mode, so that no process runs beside MPS's server."""
    multi_user: bool = False
    """Serve all users from one server, with no isolation. Otherwise they take turns."""
    pipe_directory: PipeFolder = "/run/nvidia-mps"
    """Where clients find the daemon. With `/tmp/nvidia-mps`, CUDA finds it without being told."""
