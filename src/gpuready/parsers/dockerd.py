"""daemon.json and dockerd's command line, read as dockerd reads them."""

import functools
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpuready import vendor
from gpuready.collector.encoding import without_bom
from gpuready.errors import Malformed
from gpuready.parsers.flags import is_true

MAX_DEPTH = 32


class Flag(NamedTuple):
    name: str
    """The long name, without dashes. Empty for a word that belongs to no flag."""
    value: str

    @property
    def key(self) -> str:
        """The daemon.json key that sets the same thing."""
        return str(vendor.table("dockerd_options")["flags"]["keys"].get(self.name, self.name))


@functools.cache
def key_types() -> dict[str, str]:
    types = vendor.table("dockerd_options")["types"]
    return {key: kind for kind, keys in types.items() for key in keys}


def parse_daemon_json(text: str, path: str) -> dict[str, Any]:
    text = plain_text(text, path)
    if not text.strip():
        return {}
    try:
        settings = json.loads(
            text, object_pairs_hook=_object, parse_constant=_refuse, parse_float=_finite
        )
    except json.JSONDecodeError as error:
        raise Malformed(path, _explain(error), error.lineno) from None
    except ValueError as error:
        raise Malformed(path, str(error)) from None
    except RecursionError:
        raise Malformed(path, f"nested more than {MAX_DEPTH} deep") from None
    if not isinstance(settings, dict | None):
        raise Malformed(path, "expected an object in braces", 1)
    _refuse_deep_nesting(settings, path)
    return settings or {}


def plain_text(text: str, path: str) -> str:
    """Without a byte order mark, also where the file is UTF-16."""
    return without_bom(_decoded(text, path))


def parse_flags(arguments: Sequence[str]) -> list[Flag]:
    return list(_flags(iter(arguments)))


def flag_settings(flags: Sequence[Flag]) -> dict[str, Any]:
    """The flags as daemon.json would say them."""
    settings: dict[str, Any] = {}
    for flag in flags:
        name, _, value = flag.value.partition("=")
        match key_types().get(flag.key):
            case "switch":
                settings[flag.key] = is_true(flag.value)
            case "number" if re.fullmatch(r"-?[0-9]{1,18}", flag.value):
                settings[flag.key] = int(flag.value)
            case "texts":
                settings.setdefault(flag.key, []).append(flag.value)
            case "text-map":
                settings.setdefault(flag.key, {})[name] = value
            case "switch-map":
                settings.setdefault(flag.key, {})[name] = is_true(value or "true")
            case "runtimes":
                settings.setdefault(flag.key, {})[name.lower()] = {"path": value}
            case "ulimits" if limits := re.fullmatch(r"(-?\d{1,19})(?::(-?\d{1,19}))?", value):
                limit = {"Name": name, "Soft": int(limits[1]), "Hard": int(limits[2] or limits[1])}
                settings.setdefault(flag.key, {})[name] = limit
            case "pools" if pool := re.fullmatch(r"base=([^,]+),size=(\d{1,3})", flag.value):
                settings.setdefault(flag.key, []).append({"base": pool[1], "size": int(pool[2])})
            case "text" | "address" | "size":
                settings[flag.key] = flag.value
    return settings


def option_name(option: str) -> str:
    """The name in a `name=value` item of exec-opts or storage-opts."""
    return option.partition("=")[0].strip().lower()


def _flags(words: Iterator[str]) -> Iterator[Flag]:
    known = vendor.table("dockerd_options")["flags"]
    for word in words:
        name, equals, value = word[2:].partition("=")
        if re.match(r"-[^-]", word):
            name, value = known["short"].get(word[1], word[1]), word[2:].removeprefix("=")
            equals = word[2:]
        elif not word.startswith("--"):
            yield Flag("", word)
            continue
        is_switch = name in known["switches"] or key_types().get(name) == "switch"
        yield Flag(name, value if equals else "true" if is_switch else next(words, ""))


def _decoded(text: str, path: str) -> str:
    """The text arrives with the bytes that were not UTF-8 as surrogates."""
    try:
        data = text.encode("utf-8", "surrogateescape")
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8")
    except UnicodeError as error:
        raise Malformed(path, "not UTF-8 text") from error


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of a repeated key Go keeps the last value, but the members of every object."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if isinstance(value, dict) and isinstance(members.get(key), dict):
            members[key].update(value)
        else:
            members[key] = value
    return members


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _finite(written: str) -> float:
    if math.isinf(number := float(written)):
        raise ValueError(f"{written[:40]} is too large a number for dockerd")
    return number


def _refuse_deep_nesting(settings: Any, path: str) -> None:
    level = [settings]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
    if level:
        raise Malformed(path, f"nested more than {MAX_DEPTH} deep")


def _explain(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if rest.startswith(("//", "#", "/*")):
        return "JSON has no comments"
    if error.msg == "Extra data":
        return "more text follows the first object; all settings belong in one"
    if rest.startswith(("\u201c", "\u201d", "\u2018", "\u2019", "'")):
        return "only straight double quotes are JSON"
    if "trailing comma" in error.msg or (before.endswith(",") and rest.startswith(("}", "]"))):
        return "a comma after the last item"
    return f"not JSON: {error.msg.lower()} (column {error.colno})"
