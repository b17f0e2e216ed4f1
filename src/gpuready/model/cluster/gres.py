"""The GPUs that slurmd registers, worked out as Slurm does from its files and the devices."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuready.model.cluster.slurm import setting
from gpuready.parsers.slurm import Line


class _Record(NamedTuple):
    """One GPU that slurm.conf asks for."""

    type: str
    file: str | None
    differs_in_case: bool = False


def gpu_lines(lines: Sequence[Line]) -> list[Line]:
    return [line for line in lines if line.values.get("name", "").lower() == "gpu"]


def detection(lines: list[Line]) -> tuple[str, Line] | None:
    """`nvml`, `nvidia` or the like. A node's own AutoDetect overrides the one for all nodes."""
    own = [line for line in lines if "nodename" in line.values]
    for_all = [line for line in lines if not line.values.keys() & {"nodename", "name"}]
    found = setting(own, "autodetect") or setting(for_all, "autodetect")
    return (found[0].lower(), found[1]) if found and found[0].lower() != "off" else None


def slurm_name(model: str) -> str:
    return model.lower().replace(" ", "_")


def registered(
    declared: Mapping[str, int], lines: Sequence[Line], detected: Mapping[str, str]
) -> Counter[str]:
    """How many of each declared type. `detected` has the model of each file that is detected."""
    # slurmd takes a type in any letter case, and the controller then refuses it.
    records = [record for record in _merged(declared, lines) if not record.differs_in_case]
    types = _detected_types(records, detected)
    for record in records:
        if record.file and record.type in ("", types.get(record.file)):
            types.pop(record.file, None)
    found = Counter(record.type for record in records if record.file)
    # A record with no file counts only if a detected GPU answers to it.
    for record in (record for record in records if not record.file):
        if file := next((f for f, kind in types.items() if record.type in ("", kind)), None):
            del types[file]
            # slurmd exits if a line has given that file to another type.
            found[record.type] += all(file != each.file for each in records)
    return found


def files_in_use(declared: Mapping[str, int], lines: Sequence[Line]) -> list[str]:
    return [record.file for record in _merged(declared, lines) if record.file]


def _merged(declared: Mapping[str, int], lines: Sequence[Line]) -> list[_Record]:
    """A type takes only the lines that name it. No type takes any. What is left over is unused."""
    unused, records = list(lines), []
    for kind, count in declared.items():
        taken: list[_Record] = []
        for line in list(unused):
            named = line.values.get("type", "")
            if len(taken) < count and kind.lower() in ("", named.lower()):
                unused.remove(line)
                files: Sequence[str | None] = line.names("file") or (None,)
                taken += [_Record(kind, file, kind not in ("", named)) for file in files]
        # No host has more, and a mistyped count must not cost memory.
        wanted = min(count, 1024)
        records += [*taken, *[_Record(kind, None)] * wanted][:wanted]
    return records


def _detected_types(records: Sequence[_Record], detected: Mapping[str, str]) -> dict[str, str]:
    """Each GPU takes the longest declared type that is part of its model's name, and is left."""
    left = sorted((record.type for record in records if record.type), key=len, reverse=True)
    types = {}
    for file, model in sorted(detected.items(), key=lambda each: -len(each[1])):
        kind = next((each for each in left if each.lower() in slurm_name(model)), None)
        if kind:
            left.remove(kind)
        types[file] = kind or slurm_name(model)
    return types
