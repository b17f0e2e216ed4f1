"""Hosts whose settings differ from those of most hosts with the same GPUs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gpuready.findings import HostReport, Settings
from gpuready.text.versions import natural_order
from gpuready.text.withheld import differ_only_in_key

NOT_SET, NOT_READ = "not set", "not read"
# With fewer, there is no telling which host is the odd one.
MIN_HOSTS = 3


@dataclass(frozen=True)
class Oddity:
    setting: str
    value: str
    usual: str
    usual_count: int

    def __str__(self) -> str:
        return f"{self.setting}: {self.value} (on {self.usual_count} others: {self.usual})"


@dataclass(frozen=True)
class Outlier:
    """Hosts that differ from their peers in the same ways."""

    names: tuple[str, ...]
    gpus: str
    peers: int
    """How many hosts have these GPUs, the outliers included."""
    oddities: list[Oddity]


def outliers(reports: Sequence[HostReport]) -> list[Outlier]:
    """The rarest first."""
    kinds: dict[str, list[HostReport]] = {}
    for report in reports:
        # The PCI id is known even where the driver is not loaded.
        if kind := report.settings.get("gpus.pci-id") or report.settings.get("gpus.model"):
            kinds.setdefault(kind, []).append(report)
    found = [each for kind, peers in kinds.items() for each in _among(kind, peers)]
    return sorted(found, key=lambda each: (len(each.names), each.names))


def spread(reports: Iterable[HostReport], setting: str) -> dict[str, list[str]]:
    """Host names by value, the commonest first and then the newest. Unreached hosts have none."""
    names: dict[str, list[str]] = {}
    for report in reports:
        if report.settings:
            names.setdefault(value_of(report.settings, setting), []).append(report.name)
    order = sorted(names, key=lambda value: (len(names[value]), _age(value)), reverse=True)
    return {value: names[value] for value in order}


def value_of(settings: Settings, name: str) -> str:
    if (value := settings.get(name)) is not None:
        return value
    while name:
        if settings.get(name, "") is None:
            return NOT_READ
        name = name.rpartition(".")[0]
    return NOT_SET


def _age(value: str) -> list[tuple[int, str]]:
    return [] if value in (NOT_SET, NOT_READ) else natural_order(value)


def _among(kind: str, peers: Sequence[HostReport]) -> Iterator[Outlier]:
    models = Counter(filter(None, (each.settings.get("gpus.model") for each in peers)))
    gpus = models.most_common(1)[0][0] if models else f"the GPU {kind}"
    alike: dict[tuple[str, ...], list[Oddity]] = {}
    for setting in dict.fromkeys(name for each in peers for name in each.settings):
        values = spread(peers, setting)
        # What could not be read is the checks' to report, and is no difference.
        values.pop(NOT_READ, None)
        compared = sum(map(len, values.values()))
        if compared < MIN_HOSTS or differ_only_in_key(values):
            continue
        (usual, most), *others = values.items()
        # A value that hardly any two hosts share is meant to differ.
        if len(most) >= max(2, compared / 10):
            for value, names in others:
                oddity = Oddity(setting, value, usual, len(most))
                alike.setdefault(tuple(sorted(names)), []).append(oddity)
    return (Outlier(names, gpus, len(peers), oddities) for names, oddities in alike.items())
