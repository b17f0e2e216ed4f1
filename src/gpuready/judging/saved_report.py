"""Reads a JSON report back."""

import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from gpuready.collector.encoding import as_text_file
from gpuready.errors import InputError
from gpuready.findings import Finding, HostReport
from gpuready.judging.json_stream import BadJson, load_streamed

MAX_REPORT_BYTES = 8 * 1024**3
_HINT = "`gpuready check --format json=FILE` writes one"


class _Host(BaseModel, defer_build=True):
    name: str
    findings: tuple[Finding, ...]
    settings: dict[str, str | None] = Field(default_factory=dict)


class _Report(BaseModel, defer_build=True):
    format: Literal[1]
    hosts: list[_Host] = Field(min_length=1)


def load_report(path: Path) -> list[HostReport]:
    return reports_in(read_json(path), path)


def read_json(path: Path, hint: str = _HINT) -> Any:
    try:
        if path.stat().st_size > MAX_REPORT_BYTES:
            raise InputError(f"{path}: larger than {MAX_REPORT_BYTES >> 30} GiB")
        with path.open("rb") as file:
            return load_streamed(as_text_file(file), partial(_shared, TypeAdapter(Finding), {}))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except BadJson as error:
        raise InputError(f"{path}:{error.line}: not a JSON report: {error}; {hint}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a JSON report: {error}; {hint}") from None


def _shared(adapter: TypeAdapter[Finding], kept: dict[str, Finding], fields: dict[str, Any]) -> Any:
    """One copy of each finding serves every host. A bad one is left for `reports_in` to name."""
    if "message" not in fields:
        return {sys.intern(name): _shared_text(value) for name, value in fields.items()}
    key = repr(fields)
    if key not in kept:
        try:
            kept[key] = adapter.validate_python(fields)
        except ValidationError:
            return fields
    return kept[key]


def _shared_text(value: object) -> object:
    return sys.intern(value) if isinstance(value, str) else value


def reports_in(document: Any, path: Path) -> list[HostReport]:
    try:
        hosts = _Report.model_validate(document).hosts
    except ValidationError as error:
        first = error.errors()[0]
        problem = ".".join(map(str, first["loc"])) + f": {first['msg']}"
        problem = problem if first["loc"] else "not an object"
        raise InputError(f"{path}: not a format 1 report: {problem}; {_HINT}") from None
    return distinct([HostReport(each.name, each.findings, each.settings) for each in hosts], path)


def distinct(reports: list[HostReport], source: object) -> list[HostReport]:
    """Hosts are matched by name, so each may stand only once."""
    for name, count in Counter(report.name for report in reports).most_common(1):
        if count > 1:
            raise InputError(f"{source}: holds the host {name} {count} times")
    return reports


def as_saved(report: HostReport) -> HostReport:
    """As it would be read back: a report spells out each byte that was not UTF-8."""

    def saved(text: str) -> str:
        return text.encode(errors="backslashreplace").decode()

    findings = tuple(
        each
        if "".join((each.message, *each.evidence)).isascii()
        else replace(each, message=saved(each.message), evidence=tuple(map(saved, each.evidence)))
        for each in report.findings
    )
    settings = {saved(name): value and saved(value) for name, value in report.settings.items()}
    return HostReport(saved(report.name), findings, settings)
