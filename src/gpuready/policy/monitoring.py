"""The policy's section for watching the GPUs."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, PrivateAttr

from gpuready.policy.fields import (
    OPTIONAL_SECTION,
    Duration,
    Section,
    SplitIntoWords,
    Text,
    matching,
)

# These go into a unit file, where a space, a quote, % and $ all mean something.
HostPath = Annotated[
    str,
    matching(r"(/+[\w@+.-]+)+/*", "an absolute path of letters, digits and . _ - + @"),
    AfterValidator(lambda path: str(Path("/", path.lstrip("/")))),
]
Options = Annotated[
    tuple[Annotated[Text, matching(r"[\w@+.,:=/*-]+", "a word without quotes, % or $")], ...],
    SplitIntoWords,
]


class TimerPolicy(Section):
    enabled: bool = True
    """`false` removes the timer, the host's copy of its policy, and its metrics."""
    command: HostPath = "/usr/local/bin/gpuready"
    """The path of gpuready on the host. You install it, and it must be writable only by root."""
    textfile_folder: HostPath = "/var/lib/prometheus/node-exporter"
    """The folder of node_exporter's textfile collector. It must exist."""
    interval: Annotated[Duration, Field(ge=10, le=86_400)] = 60
    """The pause between one run and the next, in seconds or as `5m`."""
    options: Options = ()
    """More options of `gpuready metrics`, such as `--waivers /etc/gpuready/waivers.yaml`."""


class MonitoringPolicy(Section):
    memory_warning_percent: Annotated[int, Field(ge=1, le=100)] = 85
    """How full a GPU, a MIG instance or a budget may be before `gpuready gpus` warns."""
    timer: Annotated[TimerPolicy | None, OPTIONAL_SECTION] = None
    """Keep the host's compliance and GPU metrics fresh for node_exporter."""

    _written: dict[str, Any] | None = PrivateAttr(default=None)

    def remember(self, data: dict[str, Any]) -> None:
        """Keeps the host's whole policy as it was written, of which the timer needs a copy."""
        if self.timer:
            self._written = data

    @property
    def written(self) -> dict[str, Any]:
        assert self._written, "the policy was not read from a file"
        return self._written
