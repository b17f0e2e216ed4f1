"""The tables of `nvidia-smi mig`. Each result is by the GPU's index."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_N = r"(\d{1,9})"
# A profile takes two lines: GPU, name, id, free/total, memory, P2P, SM, DEC, ENC; CE, JPEG, OFA.
_PROFILE = re.compile(
    rf"(?m)^\| +{_N} +MIG (\S+) +{_N} +\d+/{_N} +\S+ +\S+ +\d+ +{_N} +{_N} +\|\s+"
    rf"\| +\d+ +{_N} +{_N} +\|"
)
_PLACEMENTS = re.compile(rf"GPU +{_N} Profile ID +{_N} Placements? ?: \{{([\d,]+)\}}:{_N}")
_GPU_INSTANCE = re.compile(rf"(?m)^\| +{_N} +MIG (\S+) +\d+ +{_N} +{_N}:{_N} ")
_COMPUTE_INSTANCE = re.compile(rf"(?m)^\| +{_N} +{_N} +MIG (\S+) ")
_ENGINES = ("DEC", "ENC", "JPEG", "OFA")


@dataclass(frozen=True)
class Profile:
    name: str
    starts: tuple[int, ...]
    size: int
    """In the units of `starts`, which divide the GPU's memory."""
    most: int
    engines: Mapping[str, int] = field(default_factory=dict)
    """The media engines that each instance takes for itself."""


class Instance(NamedTuple):
    """A GPU instance."""

    id: int
    profile: str
    start: int
    size: int
    compute: tuple[str, ...]
    """The names of its compute instances, each of which is a MIG device."""

    @property
    def is_split(self) -> bool:
        """A compute instance with only a part of it is named as in `1c.3g.40gb`."""
        return any(re.match(r"\d+c\.", name) for name in self.compute)

    def __str__(self) -> str:
        if not self.compute:
            return f"{self.profile} (with no compute instance)"
        return f"{self.profile} (as {' + '.join(self.compute)})" if self.is_split else self.profile


def parse_profiles(profiles: str, placements: str) -> dict[int, dict[str, Profile]]:
    """From `-lgip` and `-lgipp`. A GPU is left out unless both speak of all its profiles."""
    places = {
        (gpu, number): (tuple(map(int, re.findall(_N, starts))), int(size))
        for gpu, number, starts, size in _PLACEMENTS.findall(placements)
    }
    found: dict[int, dict[str, Profile]] = {}
    partial = set()
    for gpu, name, number, most, *engines in _PROFILE.findall(profiles):
        if (gpu, number) in places:
            counts = dict(zip(_ENGINES, map(int, engines), strict=True))
            profile = Profile(name, *places[gpu, number], int(most), counts)
            found.setdefault(int(gpu), {})[name] = profile
        else:
            partial.add(int(gpu))
    return {gpu: offered for gpu, offered in found.items() if gpu not in partial}


def parse_instances(gpu_instances: str, compute_instances: str) -> dict[int, list[Instance]]:
    """From `-lgi` and `-lci`."""
    inside = _COMPUTE_INSTANCE.findall(compute_instances)
    found: dict[int, list[Instance]] = {}
    for gpu, profile, number, start, size in _GPU_INSTANCE.findall(gpu_instances):
        compute = tuple(name for *owner, name in inside if owner == [gpu, number])
        instance = Instance(int(number), profile, int(start), int(size), compute)
        found.setdefault(int(gpu), []).append(instance)
    return found
