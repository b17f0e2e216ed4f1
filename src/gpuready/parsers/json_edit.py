"""Changes JSON text to hold another value, and leaves every part that stays as it was written."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

_SPACE = re.compile(r"[ \t\r\n]*")
_COLON = re.compile(r"[ \t\r\n]*:[ \t\r\n]*")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Item:
    """An object's member or a list's item, as it is written."""

    before: str
    key: str | None
    label: str
    """The key and its colon."""
    value: str
    after: str = ""


class _Style(NamedTuple):
    indent: str
    newline: str
    is_ascii: bool

    def written(self, value: Any, line_start: str | None) -> str:
        """Over several lines that begin with `line_start`, or without one on a single line."""
        indent = None if line_start is None else self.indent
        text = json.dumps(value, indent=indent, ensure_ascii=self.is_ascii)
        # Half of a surrogate pair can be written only as an escape.
        return text.encode(errors="backslashreplace").decode().replace("\n", line_start or "")


def rewritten(text: str, old: Any, new: Any) -> str:
    """`old` is what `text` holds now. Blank text takes any value."""
    indent = re.search(r'\n([ \t]+)"', text)
    newline = "\r\n" if "\r\n" in text else "\n"
    style = _Style(indent[1] if indent else "    ", newline, text.isascii())
    body = text.strip(" \t\r\n")
    if not old:
        return style.written(new, newline) + newline
    before, _, after = text.partition(body)
    return before + _edited(body, old, new, style, newline) + after


def _edited(text: str, old: Any, new: Any, style: _Style, line_start: str | None) -> str:
    if _canonical(old) == _canonical(new):
        return text
    are_alike = any(isinstance(old, kind) and isinstance(new, kind) for kind in (dict, list))
    if not (are_alike and old and new and text[0] in "{["):
        return style.written(new, line_start)
    items = _items(text)
    edit = _edited_members if isinstance(new, dict) else _edited_list
    first, last = items[0], items[-1]
    edited = edit([*items[:-1], replace(last, after="")], old, new, style)
    edited[0] = replace(edited[0], before=first.before)
    parts = (each.before + each.label + each.value + each.after for each in edited)
    return text[0] + ",".join(parts) + last.after + text[-1]


def _edited_members(
    items: list[_Item], old: dict[str, Any], new: dict[str, Any], style: _Style
) -> list[_Item]:
    by_key: dict[str | None, list[_Item]] = {}
    for item in items:
        by_key.setdefault(item.key, []).append(item)
    edited = []
    for item in (each for each in items if each.key in new):
        key, start, namesakes = str(item.key), _line_start(item), by_key[item.key]
        if len(namesakes) == 1 or _canonical(old[key]) == _canonical(new[key]):
            value = _edited(item.value, old[key], new[key], style, start)
            edited.append(replace(item, value=value))
        # A key that is repeated, and changes, is written once.
        elif item is namesakes[0]:
            edited.append(replace(item, value=style.written(new[key], start)))
    added = (key for key in new if key not in by_key)
    return edited + [_added(items[-1], key, new[key], style) for key in added]


def _edited_list(items: list[_Item], old: list[Any], new: list[Any], style: _Style) -> list[_Item]:
    written = {_canonical(value): item for value, item in zip(old, items, strict=True)}
    return [
        replace(item, before=item.before or _separation(items[-1]))
        if (item := written.get(_canonical(value)))
        else _added(items[-1], None, value, style)
        for value in new
    ]


def _added(last: _Item, key: str | None, value: Any, style: _Style) -> _Item:
    label = "" if key is None else f"{style.written(key, None)}: "
    return _Item(_separation(last), key, label, style.written(value, _line_start(last)))


def _separation(item: _Item) -> str:
    return _line_start(item) or " "


def _line_start(item: _Item) -> str | None:
    """The line break and indentation before it; None if it shares a line."""
    found = re.search(r"\r?\n[ \t]*\Z", item.before)
    return found[0] if found else None


def _items(text: str) -> list[_Item]:
    """Of an object or a list that is not empty."""
    items, position = [], 1
    while position < len(text):
        start = value_start = _end(_SPACE, text, position)
        key = None
        if text[0] == "{":
            key, key_end = _DECODER.raw_decode(text, start)
            value_start = _end(_COLON, text, key_end)
        _, value_end = _DECODER.raw_decode(text, value_start)
        end = _end(_SPACE, text, value_end)
        label, value = text[start:value_start], text[value_start:value_end]
        items.append(_Item(text[position:start], key, label, value, text[value_end:end]))
        position = end + 1
    return items


def _end(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _canonical(value: Any) -> str:
    """Unlike ==, this tells true from 1."""
    return json.dumps(value, sort_keys=True)
