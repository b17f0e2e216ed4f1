"""What stands in for a value that stays on the host: the mask, with a digest to compare it by."""

import re
from typing import Callable, Dict, Iterable, Pattern, Tuple

from ..digests import digest
from ..encoding import BOM
from ..masks import MASK, WITHHELD
from ..named_secrets import is_secret_name

OWN_HEADER = "# Written by gpuready from its policy. The next run overwrites edits to this file."

_QUANTITY = r"-?\d{1,6}(?:[.,:/-]\d{1,6}){0,7}(?i:[kmgt]i?b?|m?s|min|h|%)?|0x[0-9a-fA-F]{1,4}"
_KEYWORD = (
    r"(?i:true|false|yes|no|on|off|none|null|undefined|all|auto|infinity|unlimited|[yntf~])"
    r"|systemd|cgroupfs|[Ss]tatic|best-effort|restricted|single-numa-node|nvidia|runc|crun"
)
_FEATURE_GATES = r"[A-Z]\w+=(?:true|false)(?:,[A-Z]\w+=(?:true|false))*"
_SAYS_NOTHING = re.compile("|".join(("", _QUANTITY, _KEYWORD, _FEATURE_GATES, WITHHELD)))
# One line's share of a value, without its indentation or continuation mark.
_SHARE_OF_A_LINE = re.compile(r"(?:\\[^\r\n]|[^\s\\])(?:[ \t]*(?:\\[^\r\n]|[^\s\\]))*")
_CORE = re.compile(r"\w(?:.*\w)?")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")

Span = Tuple[int, int]


class Withhold:
    """Gives a value's stand-in, and remembers which value each one stands for."""

    def __init__(self) -> None:
        self.values: Dict[str, str] = {}

    def __call__(self, value: str, name: str = "") -> str:
        """A keyword stays as it is. So does a number, unless its name is a secret's."""
        if _SAYS_NOTHING.fullmatch(value) and not (value.isdigit() and is_secret_name(name)):
            return value
        return self.stand_in(value)

    def stand_in(self, value: str) -> str:
        stand_in = "{}_{}".format(MASK, digest(value))
        self.values[stand_in] = value
        return stand_in

    def after_name(self, item: str) -> str:
        """For NAME=value."""
        name, equals, value = item.partition("=")
        # Base64 ends in equals signs too.
        is_name = value.strip("=") and re.fullmatch(r"[\w./-]+", name)
        return (name if is_name else self(name)) + equals + self(value, name)

    def lines(self, value: str, name: str = "") -> str:
        """For a value that may go on over several lines, with masked comments between them."""
        return _SHARE_OF_A_LINE.sub(
            lambda share: share.group() if share.group()[1:] == MASK else self(share.group(), name),
            value,
        )

    def outside(self, text: str, kept: Iterable[Span]) -> str:
        """Withholds what lies between the spans, apart from the punctuation at either end."""
        pieces, copied = [], 0
        for start, end in [*kept, (len(text), len(text))]:
            pieces += [_CORE.sub(lambda core: self(core.group()), text[copied:start])]
            pieces += [text[start:end]]
            copied = end
        return "".join(pieces)

    def unless_matched(self, text: str, judged: Pattern[str]) -> str:
        return self.outside(text, (match.span() for match in judged.finditer(text)))


Reducer = Callable[[str, Withhold], str]


def reduced_by(reducer: Reducer, text: str, withhold: Withhold) -> str:
    """A byte order mark stays, also that of an appended file. So no reducer need know of it."""
    return BOM.join(reducer(part, withhold) for part in re.split("(?m)^" + BOM, text))


def comment(text: str, mark: str = "#") -> str:
    """For one line's comment, which starts with `mark`. What would stop a parser stays."""
    if text == OWN_HEADER or not re.search(r"\w", text):
        return text
    ending = "\\" if text.endswith("\\") else ""
    return mark + MASK + ("\x01" if _CONTROL.search(text) else "") + bad_byte(text) + ending


def bad_byte(text: str) -> str:
    """One byte that is not UTF-8, if the text has any."""
    return "\udcff" if _NOT_UTF8.search(text) else ""


def without_comments(text: str, withhold: Withhold) -> str:
    """For files in which # or ; starts a comment line, and # also ends a line."""
    return re.sub(
        r"(?:(?<![^\r\n])([ \t]*);|#)[^\r\n]*",
        lambda found: (found.group(1) or "") + comment(*_with_mark(found.group().lstrip())),
        text,
    )


def without_comment_lines(text: str, marks: str = "#;") -> str:
    return re.sub(
        r"(?<![^\r\n])([ \t]*)([{}][^\r\n]*)".format(marks),
        lambda found: found.group(1) + comment(*_with_mark(found.group(2))),
        text,
    )


def _with_mark(text: str) -> Tuple[str, str]:
    return text, text[0]
