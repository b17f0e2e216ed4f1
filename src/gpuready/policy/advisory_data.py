"""The file of bulletins and driver branches: the one that ships, or a site's replacement."""

import functools
import re
import tomllib
from collections import Counter
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, PrivateAttr

from gpuready import vendor
from gpuready.collector.encoding import without_bom
from gpuready.errors import InputError
from gpuready.findings import Severity
from gpuready.policy.fields import LowerCase, OneOrMany, Section, Text, matching
from gpuready.text.limited_file import read_limited
from gpuready.text.versions import Version
from gpuready.text.yaml_file import MAX_BYTES, Location, YamlFile


def _release(value: Any) -> Version:
    if not isinstance(value, str) or not re.fullmatch(r"\d{1,9}(\.\d{1,9}){1,3}", value):
        raise ValueError('expected a full version in quotes, such as "580.178.04"')
    return Version.of(value)


Day = Annotated[date, Field(strict=True)]
Releases = Annotated[
    tuple[Annotated[Version, PlainValidator(_release)], ...], Field(min_length=1), OneOrMany
]


class Advisory(Section):
    bulletin: Text
    cves: Annotated[tuple[str, ...], OneOrMany] = ()
    severity: Annotated[Severity, LowerCase]
    cvss: Annotated[float, Field(ge=0, le=10)] | None = None
    fixed_in: Releases
    confirmed: bool = True
    note: str = ""

    @property
    def name(self) -> str:
        return self.cves[0] if self.cves else self.bulletin

    def fix_for(self, version: Version, branch_parts: int) -> Version | None:
        """The release to move to, if this one is affected.

        A branch with no fix of its own is affected if a later branch needed one.
        """
        branch = version.numbers[:branch_parts]
        later = (fix for fix in self.fixed_in if fix.numbers[:branch_parts] >= branch)
        fix = min(later, default=None)
        return fix if fix and version < fix else None


class EngineAdvisory(Advisory):
    product: Literal["runc", "containerd", "docker"]
    only_with: Literal["kubelet", "authorization-plugins"] | None = None
    backports: dict[str, Text] = Field(default_factory=dict)


class Branch(Section):
    number: int
    end_of_life: Day


class RiskyFeature(Section):
    key: Annotated[str, matching(r"\w[\w.-]*", "a dotted key of the toolkit's config.toml")]
    risk: str
    instead: str = ""


def _shipped_engines() -> tuple[EngineAdvisory, ...]:
    return tuple(map(EngineAdvisory.model_validate, vendor.table("advisories")["engines"]))


class AdvisoryData(Section):
    """The lists of NVIDIA's are required, so that a file cut short cannot pass for clean."""

    format: Literal[1]
    as_of: Day
    source: str = ""
    toolkit: tuple[Advisory, ...]
    driver: tuple[Advisory, ...]
    branches: Annotated[tuple[Branch, ...], Field(min_length=1)]
    risky_features: tuple[RiskyFeature, ...]
    engines: tuple[EngineAdvisory, ...] = Field(default_factory=_shipped_engines)

    _text: str | None = PrivateAttr(default=None)
    _path: Path | None = PrivateAttr(default=None)

    @property
    def path(self) -> Path | None:
        """None for the shipped data."""
        return self._path

    @property
    def text(self) -> str | None:
        """A site's file as it was read, of which the timer needs a copy."""
        return self._text


@functools.cache
def shipped_data() -> AdvisoryData:
    return AdvisoryData.model_validate(vendor.table("advisories"))


def read_data(path: Path) -> AdvisoryData:
    raw = read_limited(path, MAX_BYTES)
    try:
        text = without_bom(raw.decode())
        data = tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8; save the file as UTF-8 text") from None
    except ValueError as error:
        problem, _, place = str(error).partition(" (at ")
        found = re.match(r"line (\d+)", place)
        line = int(found[1]) if found else len(text.splitlines())
        raise InputError(f"{path}:{line}: not valid TOML: {problem}") from None
    except RecursionError:
        raise InputError(f"{path}: nested too deeply") from None
    known = YamlFile(path, data, _key_lines(text)).validate(AdvisoryData, data)
    known._text = raw.decode()
    known._path = path
    return known


def _key_lines(text: str) -> dict[Location, int]:
    """Where each table and key stands, which tomllib does not keep."""
    lines: dict[Location, int] = {}
    tables: Counter[str] = Counter()
    table: Location = ()
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*\[\[?\s*([\w-]+)\s*\]", line):
            table = (header[1], tables[header[1]])
            tables[header[1]] += 1
            lines.setdefault(table[:1], number)
            lines[table] = number
        elif key := re.match(r"""\s*["']?([\w-]+)["']?\s*=""", line):
            lines[(*table, key[1])] = number
    return lines
