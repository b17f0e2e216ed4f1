"""Writes the docs that come from the code: python -m scripts.generate_docs"""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

from gpuready.checks import builtin_checks
from gpuready.judging.check import Check
from gpuready.policy.schema import policy_schema
from gpuready.suite.catalogue import RUN_CHECKS
from scripts.schema_keys import Schema, forms, keys_below

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARKER = "<!-- From here on, this page is written by scripts/generate_docs.py. -->\n"
_TYPE_WORDS = {
    "string": "text",
    "integer": "number",
    "number": "number",
    "boolean": "true or false",
    "array": "list",
    "object": "mapping",
}


def pages() -> dict[Path, str]:
    schema = policy_schema()
    generated = {"checks.md": _checks(), "policy.md": _policy_keys(schema)}
    written = {DOCS / "policy.schema.json": json.dumps(schema, indent=2) + "\n"}
    for name, lines in generated.items():
        preface = (DOCS / name).read_text("utf-8").partition(MARKER)[0]
        written[DOCS / name] = preface + MARKER + "\n".join(lines) + "\n"
    return written


def _checks() -> Iterator[str]:
    checks = sorted([*builtin_checks(), *RUN_CHECKS], key=lambda check: check.area)
    areas = {name: list(area) for name, area in itertools.groupby(checks, lambda each: each.area)}
    links = ", ".join(f"[{name}](#{name})" for name in areas)
    yield from ("", f"There are {len(checks)} checks, in these areas: {links}.")
    for name, area in areas.items():
        yield from ("", f"## {name}", "", "| Check | Severity | Passes when | Why it matters |")
        yield "| --- | --- | --- | --- |"
        for check in area:
            yield _row(f"`{check.id}`", check.severity, _condition(check), check.why)


def _condition(check: Check) -> str:
    profiles = " or ".join(f"`{name}`" for name in check.profiles)
    return f"{check.title} Profile {profiles} only." if profiles else check.title


def _policy_keys(schema: Schema) -> Iterator[str]:
    for name, section in schema["properties"].items():
        if not any("$ref" in form for form in forms(section)):
            continue
        yield from ("", f"### {name}", "", "| Key | Takes | Default | Meaning |")
        yield "| --- | --- | --- | --- |"
        for path, key in keys_below(schema["$defs"], name, section):
            yield _row(f"`{path}`", _takes(key), _default(key), key.get("description", ""))


def _default(key: Schema) -> str:
    default = key.get("default")
    if default in (None, "", [], {}):
        return ""
    if isinstance(default, list) and _takes(key) == "text or list":
        default = " ".join(default)
    return f"`{json.dumps(default)}`".replace('"', "")


def _takes(key: Schema) -> str:
    form = forms(key)[0]
    if "enum" in form or "const" in form:
        choices = [choice for each in forms(key) for choice in each.get("enum", ())]
        return ", ".join(f"`{choice}`" for choice in choices or [form["const"]])
    if "$ref" in form:
        return "section"
    kinds = (each["type"] for each in forms(key) if "type" in each)
    words = (_TYPE_WORDS[kind[0] if isinstance(kind, list) else kind] for kind in kinds)
    return " or ".join(dict.fromkeys(words)) or "any"


def _row(*cells: str) -> str:
    return "| " + " | ".join(map(_cell, cells)) + " |"


def _cell(text: str) -> str:
    """Outside code, a wildcard or a placeholder in angle brackets would be taken for markup."""
    parts = re.split(r"(`[^`]*`)", " ".join(text.split()).replace("|", "\\|"))
    return "".join(each if each[:1] == "`" else re.sub(r"[*<]", r"\\\g<0>", each) for each in parts)


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
