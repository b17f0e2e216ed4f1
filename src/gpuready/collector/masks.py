"""What stands in for a secret: a value of the same syntax, as valid or as broken as it was."""

import re
from typing import List, Match, Tuple

from .digests import MARK_DIGITS, VALUE_DIGITS

MASK = "REDACTED"
# The mask, with the digest of a value that was withheld. There is nothing left in it to mask.
WITHHELD = MASK + "(?:_[0-9a-f]{%d})?" % (MARK_DIGITS + VALUE_DIGITS)

# Each may lack its closing quote. A stray quote inside one does not end it.
STRING = (
    r'"""(?:\\[\s\S]|[^\\])*?(?:"{3,5}|\\?\Z)'
    r"|'''[\s\S]*?(?:'{3,5}|\Z)"
    r'|"(?:\\\r?\n|\\.|[^"\\\r\n]|"(?=[^\s",:;}\]]+"(?!\s*:)))*"?'
    r"|'(?:'\\''|''|[^'\r\n])*'?"
    r'|\\"(?:\\\\\\"|\\[^"\n]|[^"\\\r\n])*(?:\\")?'
    r"|[\u201c\u201d\u2018][^\u201d\u2019\r\n]*"
)
_KEYWORD = re.compile(r"true|false|null|yes|no|on|off|none|inf|nan|~", re.IGNORECASE)
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_TOML_NUMBER = re.compile(
    r"[-+]?(?:0|[1-9][0-9_]*)(?:\.[0-9_]+)?(?:[eE][-+]?[0-9]+)?|0[xob][0-9a-fA-F_]+"
    r"|\d{4}-\d\d-\d\d[\d:.TZ+-]*"
)
_ESCAPE_OR_CONTROL = re.compile(
    r'\\(?:u[0-9a-fA-F]{4}|["\\bfnrt]|\r?\n)'
    r"|(\\U[0-9a-fA-F]{8}|\\x[0-9a-fA-F]{2}|\\[/0aveN_LP ])"
    r"|(\\.?)"
    r"|([\x00-\x09\x0b\x0c\x0e-\x1f])"
)
_LINE_BREAK = re.compile(r"\\?\r?\n[ \t]*")
_TOKEN = re.compile(
    r"(?P<open>[\[{])|(?P<close>[\]}])|(?P<comment>#[^\r\n]*)"
    r"|(?:(?P<string>" + STRING + r")|(?:[^\s,:=\[\]{}]|:(?=[^\s,\[\]{}]))+)"
    r"(?P<is_key>[ \t]*(?::|=(?![=\s]*[,\]}])))?"
)


def is_withheld(value: str) -> bool:
    return bool(re.fullmatch(WITHHELD, value))


def without_digests(text: str) -> str:
    """For what is printed. Digests serve only to compare."""
    return re.sub(WITHHELD, MASK, text) if MASK in text else text


def mask_string(text: str, is_yaml: bool = False) -> str:
    long_quotes = () if is_yaml else ('"""', "'''", '\\"')
    quote = next((each for each in long_quotes if text.startswith(each)), text[0])
    body = text[len(quote) :]
    closed = body.endswith(quote) and not (quote == '"' and _ends_in_escape(body[:-1]))
    if quote == "'":
        closed = body.replace("'\\''", "").count("'") % 2 == 1
    body = body[: -len(quote)] if closed else body
    if not body or is_withheld(body):
        return text
    kept = flaws(body) if '"' in quote else ""
    if quote == '"' and '"' in re.sub(r"\\.", "", body):
        kept += '"x'
    if quote == "'" and "''" in body.replace("'\\''", ""):
        kept += "''x"
    return quote + MASK + kept + line_breaks(body) + (quote if closed else "")


def mask_word(word: str, separator: str = "=") -> str:
    """A value without quotes. A number stays a number, since MASK is not valid JSON or TOML."""
    if _KEYWORD.fullmatch(word) or is_withheld(word):
        return word
    number = _JSON_NUMBER if ":" in separator else _TOML_NUMBER
    return "0" if number.fullmatch(word) else MASK


def mask_collection(text: str, start: int, limit: int, separator: str) -> Tuple[str, int]:
    """Every value in the brackets that open at `start`, and where they close."""
    pieces: List[str] = []
    depth, copied = 0, start
    for token in _TOKEN.finditer(text, start, limit):
        masked = token.group()
        if token.group("open") or token.group("close"):
            depth += 1 if token.group("open") else -1
        elif token.group("comment"):
            masked = "#" + MASK
        elif not token.group("is_key"):
            masked = mask_string(masked) if token.group("string") else mask_word(masked, separator)
        pieces += [text[copied : token.start()], masked]
        copied = token.end()
        if not depth:
            break
    return "".join(pieces), copied


def flaws(text: str) -> str:
    """One of each escape and control character that JSON, TOML or YAML refuses in quotes."""

    def stand_in(match: Match[str]) -> str:
        valid_somewhere, invalid, control = match.groups()
        if valid_somewhere:
            return valid_somewhere[:2] + "0" * (len(valid_somewhere) - 2)
        return "\\?" if invalid else "\t" if control == "\t" else "\x01" if control else ""

    return "".join(sorted({stand_in(match) for match in _ESCAPE_OR_CONTROL.finditer(text)}))


def line_breaks(text: str) -> str:
    """With their continuation marks and the indentation after them."""
    return "".join(_LINE_BREAK.findall(text))


def _ends_in_escape(text: str) -> bool:
    return (len(text) - len(text.rstrip("\\"))) % 2 == 1
