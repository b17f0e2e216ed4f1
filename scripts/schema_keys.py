"""Walks a JSON Schema as pydantic writes it."""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]


def keys_below(models: Schema, path: str, value: Schema) -> Iterator[tuple[str, Schema]]:
    """Each key by its dotted path. `models` is the schema's `$defs`."""
    for form in forms(value):
        if "$ref" in form:
            model = models[form["$ref"].rpartition("/")[2]]
            for name, key in model.get("properties", {}).items():
                yield f"{path}.{name}", key
                yield from keys_below(models, f"{path}.{name}", key)
        elif "items" in form:
            return (yield from keys_below(models, f"{path}[]", form["items"]))
        elif "additionalProperties" in form or "patternProperties" in form:
            inner = [form.get("additionalProperties"), *form.get("patternProperties", {}).values()]
            for each in (each for each in inner if isinstance(each, dict)):
                yield from keys_below(models, f"{path}.NAME", each)


def forms(value: Schema) -> list[Schema]:
    if "anyOf" not in value:
        return [value] if value.get("type") != "null" else []
    return [form for each in value["anyOf"] for form in forms(each)]
