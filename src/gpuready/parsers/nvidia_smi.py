"""The output of `nvidia-smi -q -x`, and of `nvidia-smi pmon`."""

import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple
from xml.etree import ElementTree

from gpuready.errors import Malformed

_LAYOUT = str.maketrans("", "", "\t\r\n")
_NO_VALUE = re.compile(
    r"|N/A|\[.*\]|ERR!|Unknown Error|Not Supported|GPU is lost|Insufficient Permissions"
    r"|Requested functionality has been deprecated",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Section:
    """An element of the report. What a driver does not report reads as None."""

    element: ElementTree.Element

    def text(self, *paths: str) -> str | None:
        """The first path that has a value. Drivers rename elements, so several may be given."""
        for path in paths:
            # One name at a time is found in C, and a whole path ten times slower in Python.
            first, *rest = path.split("/")
            element = self._children.get(first)
            for name in rest:
                if element is None:
                    break
                element = element.find(name)
            if element is not None and (value := _value(element.text)):
                return value
        return None

    def number(self, *paths: str) -> int | None:
        """The number in a value such as `81559 MiB` or `16x`."""
        return _number(self.text(*paths))

    def sections(self, path: str) -> list["Section"]:
        found = [self.element]
        for name in path.split("/"):
            found = [one for each in found for one in (each if name == "*" else each.findall(name))]
        return list(map(Section, found))

    @cached_property
    def _children(self) -> dict[str, ElementTree.Element]:
        """The first of each name. A GPU has seventy, and is asked a hundred times."""
        return {child.tag: child for child in reversed(self.element)}


@dataclass(frozen=True)
class SmiGpu(Section):
    index: int
    """The place in nvidia-smi's list, which is not the minor."""
    report: str = field(repr=False, compare=False)

    def may_say(self, *phrases: str) -> bool:
        """A quick way out of a search: False if the whole report has none of these."""
        return _has_any(self.report, phrases)

    @property
    def uuid(self) -> str | None:
        return self.text("uuid")

    @property
    def name(self) -> str | None:
        return self.text("product_name")

    @property
    def minor(self) -> int | None:
        return self.number("minor_number")

    @property
    def lists_processes(self) -> bool:
        """False where it says N/A, or gives an error, in place of the list."""
        return not (self.element.findtext("processes") or "").strip()

    @cached_property
    def bus_id(self) -> str:
        return canonical_bus_id(self.text("pci/pci_bus_id") or self.element.get("id", ""))


class SmiReport(NamedTuple):
    driver_version: str | None
    cuda_version: str | None
    gpus: tuple[SmiGpu, ...]


def canonical_bus_id(bus_id: str) -> str:
    """The kernel's spelling: nvidia-smi pads the domain to eight digits and uses capitals."""
    return re.sub(r"^0{1,4}(?=[0-9a-f]{4,}:)", "", bus_id.strip().lower())


def parse_lost_gpus(text: str) -> list[str]:
    """Drivers write `GPU 0000:09:00.0`, `GPU0000:09:00.0` or `GPU3: 0000:09:00.0`."""
    if "handle for" not in text:
        return []
    pattern = r"(?i)device handle for GPU ?(?:\d+: )?([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.\d)"
    return list(dict.fromkeys(map(canonical_bus_id, re.findall(pattern, text))))


def parse_process_use(table: str) -> dict[tuple[int, int], int]:
    """From `nvidia-smi pmon`: the percent of time spent in kernels, by GPU index and pid."""
    heading, *rows = [line.lstrip("#").split() for line in table.splitlines()] or [[]]
    cells = (dict(zip(heading, row, strict=False)) for row in rows)
    found = ([row.get(name, "") for name in ("gpu", "pid", "sm")] for row in cells)
    return {
        (int(gpu), int(pid)): int(percent)
        for gpu, pid, percent in found
        if re.fullmatch(r"(?:[0-9]{1,10} ){3}", f"{gpu} {pid} {percent} ")
    }


def parse_report(text: str, source: str = "nvidia-smi") -> SmiReport:
    # Warnings about one GPU can come before or after the document.
    start, end = text.find("<nvidia_smi_log"), text.rfind("</nvidia_smi_log>")
    if start < 0:
        raise Malformed(source, f"not nvidia-smi's XML: {' '.join(text.split())[:200]!r}")
    if end < 0:
        raise Malformed(source, "the XML is cut short")
    written = text[start : end + len("</nvidia_smi_log>")]
    report = _compact(written)
    try:
        # Leaving out the DOCTYPE leaves no way to declare an entity.
        log = Section(ElementTree.fromstring(report))
    except ElementTree.ParseError as error:
        line = text.count("\n", 0, start) + _line_of_error(written)
        raise Malformed(source, f"not valid XML: {str(error).partition(':')[0]}", line) from None
    return SmiReport(
        log.text("driver_version", "kmd_version"),
        log.text("cuda_version", "cuda_umd_version"),
        tuple(SmiGpu(gpu.element, index, report) for index, gpu in enumerate(log.sections("gpu"))),
    )


def _compact(report: str) -> str:
    """Without the layout and the tables of clock speeds, which are most of the work of parsing."""
    first, *rest = report.split("<supported_clocks>")
    kept = [first, *(each.rpartition("</supported_clocks>")[2] for each in rest)]
    return "".join(kept).translate(_LAYOUT)


def _line_of_error(report: str) -> int:
    try:
        ElementTree.fromstring(report)
    except ElementTree.ParseError as error:
        return error.position[0]
    return 1


@lru_cache(maxsize=4096)
def _value(text: str | None) -> str | None:
    value = (text or "").strip()
    return None if _NO_VALUE.fullmatch(value) else value


@lru_cache(maxsize=4096)
def _number(value: str | None) -> int | None:
    match = re.match(r"\d{1,20}", value or "")
    return int(match[0]) if match else None


@lru_cache(maxsize=16)
def _has_any(report: str, phrases: tuple[str, ...]) -> bool:
    return any(phrase in report for phrase in phrases)
