"""Keeps a host's YAML from exhausting the stack or the memory of whatever reads it."""

import yaml

from gpuready.errors import Malformed

MAX_DEPTH, MAX_ALIASES = 64, 32
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def refuse_excess(data: bytes, path: str, *, first_only: bool = False) -> None:
    """In every document, or in the first. Raises Malformed, and yaml's own errors."""
    depth = aliases = 0
    for event in yaml.parse(data, LOADER):
        if isinstance(event, yaml.ScalarEvent):
            continue
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        aliases += isinstance(event, yaml.AliasEvent)
        if aliases > MAX_ALIASES:
            raise Malformed(path, f"has more than {MAX_ALIASES} aliases")
        if depth > MAX_DEPTH:
            raise Malformed(path, f"is nested more than {MAX_DEPTH} deep")
        if first_only and isinstance(event, yaml.DocumentEndEvent):
            return
