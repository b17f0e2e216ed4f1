"""TOML files of plain settings: the toolkit's config.toml and Podman's containers.conf."""

from collections.abc import Iterator
from typing import Any

from gpuready.parsers.toml_settings import parse_toml


def parse_dotted_toml(text: str, path: str) -> dict[str, Any]:
    """The file's values by dotted key."""
    return dict(_leaves(parse_toml(text, path), ""))


def _leaves(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        # Go's TOML libraries also take a key in capitals.
        name = key.lower() if key.isupper() and key.lower() not in table else key
        name = prefix + (f'"{name}"' if "." in name else name)
        if isinstance(value, dict):
            yield from _leaves(value, f"{name}.")
        else:
            yield name, value
