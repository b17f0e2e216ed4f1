"""Finds each value in JSON, TOML and YAML, with its dotted key.

It goes by tokens and does not parse, because a broken file holds secrets too, and must stay broken
in the same place.
"""

import contextlib
import json
import re
from typing import Callable, List, Match, Optional, Tuple

from ..masks import MASK, STRING, flaws, mask_string
from .withholding import bad_byte, comment

Rule = Callable[[str, str], str]
"""Gives what may be shown of a value, from its dotted key and the value."""

MAX_DEPTH = 40

_KEY_PART = r"""(?:[A-Za-z0-9_-]+|"(?:\\.|[^"\\\n])*"|'[^'\n]*')"""
_TOML_KEY = _KEY_PART + r"(?:[ \t]*\.[ \t]*" + _KEY_PART + r"){0,2000}"
_TOML_HEADER = re.compile(r"\[\[?[ \t]*(" + _TOML_KEY + r")[ \t]*\]\]?")
_YAML_STRING = r'"(?:\\[\s\S]|[^"\\])*"|' r"'(?:''|[^'])*'"
_KEYS = {
    "json": re.compile(r"""("(?:\\.|[^"\\\n])*")\s*:"""),
    "toml": re.compile("(" + _TOML_KEY + r")[ \t]*="),
    "yaml": re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*'|[\w./-]+(?=[ \t]*:\s))[ \t]*:"""),
}
_TOKEN = (
    r"(?P<space>[\s:=]+)|(?P<open>[\[{])|(?P<close>[\]}])|(?P<comma>,)"
    r"|(?P<comment>(?:#|//|/\*)[^\r\n]*)|(?P<string>%s)|(?P<word>%s)"
)
_TOKENS = {
    "json": re.compile(_TOKEN % (STRING, r"[^\s,\[\]{}]+")),
    "toml": re.compile(_TOKEN % (STRING, r"[^\s,\[\]{}#]+")),
    "yaml": re.compile(
        _TOKEN % (_YAML_STRING + "|" + STRING, r"[^\s,\[\]{}]+(?:[ \t]+[^\s,\[\]{}#]+)*")
    ),
}
_LITERAL = re.compile(
    r"true|false|null|True|False|None|NaN|[-+]?(?:inf|nan|Infinity)|[-+.]?\d[\d_:.TZeE+-]*"
    r"|0[xob][0-9a-fA-F_]+"
)
_SAFE_IN_ANY_QUOTES = re.compile(r"[\w./:@=,+?$ -]*")
_YAML_LINE = re.compile(
    r"(?P<lead>[ \t]*(?:-(?:[ \t]+|(?=\r?\n|\Z)))*)"
    r"""(?:(?P<key>"[^"\n]*"|'[^'\n]*'|[^\s#"'\[{](?:[^\s:]|:(?=\S)|[ \t]+(?=[^\s#:]))*)"""
    r"[ \t]*:(?=\s|\Z))?[ \t]*"
    r"(?:(?:[&*][\w-]+|!!\w+|---|\.\.\.|%YAML [\d.]+)(?=\s|\Z)[ \t]*)*"
)
_YAML_BLOCK = re.compile(r"[|>][-+\d]{0,2}(?=\s|\Z)")
_YAML_PLAIN = re.compile(r"[^\s#](?:\S|[ \t]+(?=[^\s#]))*")
_REST_OF_LINE = re.compile(r"([ \t]*)([^\r\n]*)(\r\n|\n|\r|)")


def json_values(text: str, rule: Rule) -> str:
    return _tokens(text, 0, "", rule, "json")[0]


def toml_values(text: str, rule: Rule) -> str:
    return _tokens(text, 0, "", rule, "toml")[0]


def yaml_values(text: str, rule: Rule) -> str:
    pieces: List[str] = []
    parents: List[Tuple[int, str]] = []
    block_column: Optional[int] = None
    position = 0
    while position < len(text):
        line = _YAML_LINE.match(text, position)
        assert line
        column = len(line.group("lead"))
        indent = column - len(line.group("lead").lstrip(" \t"))
        is_blank = not line.group().strip() and text[line.end() : line.end() + 1] in "\r\n"
        is_in_block = block_column is not None and (indent > block_column or is_blank)
        if not is_in_block:
            if line.group("key"):
                parents = [each for each in parents if each[0] < column][:MAX_DEPTH]
                parents.append((column, line.group("key").strip("\"'")))
            key = ".".join(name for _, name in parents)
            value, position = _yaml_value(text, line.end(), key, rule)
            pieces += [_without_prose(line), value]
            is_block = _YAML_BLOCK.fullmatch(value)
            block_column = (column if line.group("key") else indent) if is_block else None
        rest = _REST_OF_LINE.match(text, position)
        assert rest
        gap, words, ending = rest.groups()
        if words.startswith("#") and not is_in_block:
            pieces += [gap, comment(words), ending]
        else:
            pieces += [
                gap,
                words and MASK + bad_byte(words) if is_in_block else _word(words),
                ending,
            ]
        position = rest.end()
    return "".join(pieces)


def _without_prose(line: Match[str]) -> str:
    """YAML takes any words before a colon for a key."""
    key = line.group("key") or ""
    return line.group().replace(key, _word(key), 1) if re.match(r"[^\"'].* ", key) else line.group()


def _yaml_value(text: str, start: int, key: str, rule: Rule) -> Tuple[str, int]:
    """What stands there, and where it ends."""
    if text.startswith(("[", "{"), start):
        return _tokens(text, start, key, rule, "yaml")
    block = _YAML_BLOCK.match(text, start)
    if block:
        return block.group(), block.end()
    token = text.startswith(('"', "'"), start) and _TOKENS["yaml"].match(text, start)
    if token:
        return _string(token.group(), key, rule, "yaml"), token.end()
    plain = _YAML_PLAIN.match(text, start)
    return (_plain(plain.group(), key, rule), plain.end()) if plain else ("", start)


def _plain(value: str, key: str, rule: Rule) -> str:
    """A YAML scalar without quotes. What makes one invalid stays."""
    shown = rule(key, value)
    if shown == value:
        return value
    reserved = "".join(re.findall(r"^(?:[@`%*!&|>,\]}]|[-?:] )", value))
    nested = ": " + MASK if re.search(r":(?:\s|$)", value) else ""
    return reserved + shown + bad_byte(value) + nested


def _tokens(text: str, position: int, key: str, rule: Rule, syntax: str) -> Tuple[str, int]:
    """To the end of the text or, in YAML, of the brackets that open here."""
    pieces: List[str] = []
    table = key
    enclosing: List[Tuple[str, str]] = []
    starts_line = True
    while position < len(text):
        inside = enclosing[-1][1] if enclosing else table
        is_top = syntax == "toml" and starts_line and not enclosing
        header = _TOML_HEADER.match(text, position) if is_top else None
        token = header or _KEYS[syntax].match(text, position)
        if token:
            written, kind = token.group(), "key"
            name = re.sub(r"""["']|[ \t]""", "", token.group(1))
            table = name if header else table
            key = (inside + "." + name if inside and not header else name)[-300:]
        else:
            token = _TOKENS[syntax].match(text, position)
            assert token
            written, kind = token.group(), str(token.lastgroup)
        position = token.end()
        starts_line = kind == "space" and (starts_line or "\n" in written)
        if kind == "open":
            enclosing.append((written, key))
        elif kind == "close":
            enclosing[-1:] = []
        elif kind == "comment":
            written = comment(written, written[:1] if written[0] == "#" else written[:2])
        elif kind == "string":
            written = _string(written, key, rule, syntax)
        elif kind == "word":
            written = _plain(written, key, rule) if syntax == "yaml" else _word(written)
        if kind in ("close", "string", "word"):
            # Only in a list does the next value have the same key.
            key = enclosing[-1][1] if enclosing and enclosing[-1][0] == "[" else ""
        pieces.append(written)
        if syntax == "yaml" and not enclosing:
            break
    return "".join(pieces), position


def _word(word: str) -> str:
    """Without quotes, only a number or a keyword is valid. The rest stays as invalid as it was."""
    if _LITERAL.fullmatch(word) or not re.search(r"\w", word):
        return word
    ending = "" if re.fullmatch(r"[A-Za-z0-9_-]+", word) else "?"
    return ("" if re.match(r"\w", word) else word[0]) + MASK + ending


def _string(written: str, key: str, rule: Rule, syntax: str) -> str:
    if written[0] not in "\"'":
        return written[0] + MASK
    value, is_plain = written.strip(written[0]), False
    if written[0] == '"' and (syntax == "json" or not flaws(written)):
        with contextlib.suppress(ValueError):
            value, is_plain = json.loads(written), not bad_byte(written)
    shown = rule(key, value)
    if shown == value:
        return written
    if is_plain:
        # TOML has no surrogate pairs.
        return json.dumps(shown, ensure_ascii=syntax == "json")
    masked = re.sub(r"(?<=\n)([ \t]*)", r"\1" + MASK, mask_string(written, syntax == "yaml"))
    if "\n" in written:
        shown = MASK + "=" + MASK if "=" in shown else MASK
    shown = shown if _SAFE_IN_ANY_QUOTES.fullmatch(shown) else MASK
    return masked.replace(MASK, shown + bad_byte(written), 1)
