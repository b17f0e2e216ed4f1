"""Runtime handlers: the named ways in which containerd and CRI-O can start a pod."""

import posixpath
from dataclasses import dataclass
from typing import NamedTuple

from gpuready.text.listing import distinct

OPERATOR_FOLDER = "/usr/local/nvidia/"


@dataclass(frozen=True)
class Handler:
    name: str
    type: str
    binary: str
    """Empty where the runtime looks for its usual program."""
    cgroup_driver: str | None
    """None for a handler that has no such setting, as with Kata or gVisor."""
    where: str
    """The file and table that define it, for messages."""

    @property
    def is_nvidia(self) -> bool:
        return posixpath.basename(self.binary).startswith("nvidia-container-runtime")

    @property
    def is_operators(self) -> bool:
        return self.is_nvidia and self.binary.startswith(OPERATOR_FOLDER)


@dataclass(frozen=True)
class Handlers:
    default_name: str
    by_name: dict[str, Handler]

    @property
    def default(self) -> Handler | None:
        return self.by_name.get(self.default_name)

    @property
    def nvidia(self) -> list[Handler]:
        return [handler for handler in self.by_name.values() if handler.is_nvidia]

    @property
    def for_gpus(self) -> list[Handler]:
        """Those that GPU pods run under: the default, or the one that a RuntimeClass names."""
        named = [each for each in self.by_name.values() if each.name == "nvidia"]
        if self.default and self.default.is_nvidia:
            return list(dict.fromkeys([self.default, *named]))
        return named or self.nvidia

    @property
    def compared_settings(self) -> dict[str, str | None]:
        return {
            "default-runtime": self.default_name,
            "runtimes": distinct(self.by_name),
            "cgroup-driver": distinct(each.cgroup_driver for each in self.by_name.values()),
        }

    def differences(self, running: "Handlers") -> list[str]:
        """What the running daemon has otherwise, as far as GPU pods can tell."""
        found = []
        if running.default_name != self.default_name:
            found.append(f"the default handler is {running.default_name}, not {self.default_name}")
        for name, handler in self.by_name.items():
            live = running.by_name.get(name)
            if live is None:
                found.append(f"there is no {name} handler")
                continue
            if (handler.is_nvidia or live.is_nvidia) and live.binary != handler.binary:
                found.append(f"{name} runs {live.binary or 'runc'}, not {handler.binary or 'runc'}")
            if live.cgroup_driver != handler.cgroup_driver:
                found.append(
                    f"{name} uses {live.cgroup_driver} cgroups, not {handler.cgroup_driver}"
                )
        return found + [
            f"there is still a {live.name} handler"
            for live in running.nvidia
            if live.name not in self.by_name
        ]


class LiveCri(NamedTuple):
    served: bool
    """False where the daemon answers, but its CRI is disabled or failed to load."""
    ready: bool
    handlers: Handlers
