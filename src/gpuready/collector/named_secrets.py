"""Finds values by the name or flag before them, in JSON, TOML, YAML, command lines and prose.

It parses none of these, because a broken file holds secrets too.
"""

import re
from typing import List, Match, Optional, Set

from .encoding import BOM
from .masks import MASK, STRING, flaws, mask_collection, mask_string, mask_word

_SECRET_NAME = re.compile(
    r"(?i:passw|passphrase|secret|token|credential|authorization|cookie|bearer|signature$"
    r"|(?:^|[-_.])(?:auth|pwd|pw|psk|sig|creds)$|(?<!by)(?<!com)pass$|rootpw|auth[-_]config$"
    r"|(?:api|access|private|account|license|auth|shared|[-_.])key$|key[-_]?(?:data|id)$"
    r"|datastore[-_]endpoint|(?:sumo|webhook)[-_]url)|[a-z](?:Key|Auth)$"
)
# These say where a secret is kept, or how it is used.
_ABOUT_A_SECRET = re.compile(
    r"(?:file|path|dir|mode|plugins?|stdin|ttl|type|helpers?|authentication|nopasswd"
    r"|(?:test|gpg|public)[-_]key)$",
    re.IGNORECASE,
)
_NAME = re.compile(r"(?<![\w.-])(?:--[\w.-]+|[\w.-]+(?=\\?[\"'\u201d\u2019]?\s*[:=]))")
_ASSIGNS = re.compile(r"(?P<quote>\\?[\"'\u201d\u2019])\s*[:=]\s*|[ \t]*=[ \t]*|:(?=\s)[ \t]*")
_NEXT_ARGUMENT = re.compile(
    r"(?:[\"'],\s*|[\"']?\r?\n[ \t]*-[ \t]+|[\"']?(?:[ \t]|\\\r?\n)+)"
    r"(?![\"']?--|-\w\b|[\s;}\]]|\\\r?\n|(?:is|are|was|and|or|in|to|on|must|needs|takes) )"
)
_QUOTED = re.compile(r"""(?<!\\)"(?:\\.|[^"\\\n])*"|(?<![\w\\'])'(?:''|[^'\n])*'""")
_STARTS_A_LINE = re.compile(r"(?P<comment>[ \t]*[#;+]+)?[ \t]*(?:-[ \t]+)*(?:export +)?[\"']?")
_STRING = re.compile(STRING)
_IS_KEY = re.compile(r"[ \t]*:(?!\w)")
_SURELY_A_COLLECTION = re.compile(r"""\[\s*["'\]#]|\[[\d, ]+\]|\{\s*(?:["'}]|[\w-]+ *=)""")

_WORD = r"""(?:\\[^\r\n]|[^\s"'\\]|["']{1,2}(?=[^\s"',:;)}\]]))+"""
_ONE_WORD = re.compile(r"(?:(?:Bearer|Basic|Token) +)?" + _WORD)
_WORDS = re.compile(_WORD + r"(?:[ \t]+(?![#;\\-]|[\w.-]+=)" + _WORD + ")*")
_IN_BRACES = re.compile(r"[^\s,}\]](?:[ \t]*[^\s,}\]])*")
_LITERAL = re.compile(r"[-+.\w]+(?=[ \t]*[,}\]])")
_PROSE = re.compile(r"(?!Bearer|Basic|Token)[A-Za-z][a-z]*[,;]? \S")

_YAML_PROPERTIES = re.compile(r"(?:[&!][\w!-]*(?:[ \t]+(?=[^\s#])|(?=\r?\n[ \t]+\S)))*")
_YAML_BLOCK = re.compile(r"[|>][-+\d]{0,2}(?:[ \t]+#.*|[ \t]*)(?=\r?\n)")
_YAML_PLAIN = re.compile(r"[^\s#](?:\S|[ \t]+(?=[^\s#]))*")
_YAML_LINE = re.compile(r"(?:[ \t]+#.*|[ \t]*)\r?\n(?:[ \t\r]*\n|[ \t]*#.*\n)*(?P<indent>[ ]*)")
_YAML_QUOTED = re.compile(r'"(?:\\[\s\S]|[^"\\\n]|\n(?=\s))*"|' r"'(?:''|[^'\n]|\n(?=\s))*'(?!')")
_BLOCK_LINE = re.compile(r"\n( *)([^ \r\n][^\r\n]*)")
_YAML_ITEM = re.compile(r"(?:-[ \t]+)*")
_YAML_KEY = re.compile(r":(?:\s|$)")

_LOOK_BEHIND = 200


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _ABOUT_A_SECRET.search(name)


def mask_named_values(text: str) -> str:
    return _Masker(text).run()


class _Masker:
    """One pass from left to right. Text before `copied` is settled, and is in `pieces`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.pieces: List[str] = []
        self.copied = 0
        self.strings = _QUOTED.finditer(text)
        self.string = next(self.strings, None)
        self.anchors: Set[str] = set(re.findall(r"(?<=\s)&([\w-]+)\s", text))

    def run(self) -> str:
        for name in _NAME.finditer(self.text):
            word = name.group()
            in_query = word == "key" and self.text.endswith(("?", "&"), 0, name.start())
            if name.start() >= self.copied and (in_query or is_secret_name(word)):
                self._after(name)
        return "".join(self.pieces) + self.text[self.copied :]

    def _put(self, start: int, end: int, masked: str) -> None:
        self.pieces += [self.text[self.copied : start], masked]
        self.copied = end

    def _after(self, name: Match[str]) -> None:
        text, is_flag = self.text, name.group().startswith("--")
        sign = _ASSIGNS.match(text, name.end())
        if not sign and is_flag:
            sign = _NEXT_ARGUMENT.match(text, name.end())
        if not sign:
            return
        start, separator = sign.end(), sign.group()
        before = text[max(name.start() - _LOOK_BEHIND, 0) : name.start()].rpartition("\n")[2]
        lead = None if is_flag else _STARTS_A_LINE.fullmatch(before.lstrip(BOM))
        around = self._string_around(name.start(), start)
        limit = around.end() - 1 if around else len(text)
        is_quoted = separator[0] in "\\\"'\u201d\u2019"
        has_colon = ":" in separator

        if has_colon and lead and not around and self._is_yaml(name, sign, is_quoted):
            if lead.group("comment"):
                self._yaml_scalar(start)
            else:
                self._yaml(start, len(before.strip(BOM + "\"'")))
        elif has_colon and not is_quoted and before.endswith("/"):
            return  # A path, and then what is wrong with it.
        elif _STRING.match(text, start, min(start + 2, limit)):
            self._string(start, limit, may_be_key=is_flag or "\n" in separator)
        elif text.startswith(("[", "{"), start, limit) and (
            _SURELY_A_COLLECTION.match(text, start, limit) or not (is_flag or separator == "=")
        ):
            masked, end = mask_collection(text, start, limit, separator)
            self._put(start, end, masked)
        else:
            in_quotes = bool(around and text[around.start()] == '"')
            value = self._bare_value(start, limit, separator, before, bool(lead and not around))
            if value:
                word = value.group().rstrip(",;)}]") or value.group()
                masked = mask_word(word, separator) + (flaws(word) if in_quotes else "")
                self._put(start, start + len(word), masked)

    def _string_around(self, name: int, value: int) -> Optional[Match[str]]:
        """The quotes that hold both, as in "--token=abc". The mask must stay inside them."""
        while self.string and self.string.end() <= name:
            self.string = next(self.strings, None)
        string = self.string
        if not string or not string.start() < name < value < string.end():
            return None
        # What looks like the closing quote opens the value, if a stray quote came before it.
        opens_value = value == string.end() - 1 and self.text[value + 1 : value + 2].isalnum()
        return None if opens_value else string

    def _string(self, start: int, limit: int, may_be_key: bool = False) -> None:
        string = _STRING.match(self.text, start, limit)
        if string and not (may_be_key and _IS_KEY.match(self.text, string.end())):
            self._put(start, string.end(), mask_string(string.group()))

    def _bare_value(
        self, start: int, limit: int, separator: str, before: str, starts_line: bool
    ) -> Optional[Match[str]]:
        text = self.text
        in_braces = before.rstrip("\\\"'").rstrip().endswith(("{", ","))
        literal = _literal(text, start, limit)
        if literal and (separator != "=" or in_braces):
            return literal
        if ":" not in separator:
            if separator == "= " and not (starts_line or in_braces):
                return None  # An empty value, and then another argument.
            return (_WORDS if starts_line else _ONE_WORD).match(text, start, limit)
        if in_braces:
            return _IN_BRACES.match(text, start, limit)
        is_prose = _PROSE.match(text, start, limit) and not before.endswith(("'", '"'))
        return None if is_prose else _ONE_WORD.match(text, start, limit)

    def _is_yaml(self, name: Match[str], sign: Match[str], is_quoted: bool) -> bool:
        if not is_quoted:
            # A message can start with a dotted key, and go on in words.
            return "." not in name.group()
        start = sign.end()
        return not (
            "\n" in sign.group()
            or self.text.startswith(('"', "\u201c", "\u201d"), start)
            or _literal(self.text, start, len(self.text))
        )

    def _yaml(self, start: int, column: int) -> None:
        """The value of a key in that column, with the lines that it runs on to."""
        text = self.text
        start = _end(_YAML_PROPERTIES.match(text, start))
        block = _YAML_BLOCK.match(text, start)
        if block:
            self._yaml_block(block.end(), column)
            return
        position = self._yaml_scalar(start)
        while True:
            line = _YAML_LINE.match(text, position)
            if not line:
                return
            item = _end(_YAML_ITEM.match(text, line.end()))
            if len(line.group("indent")) + (item > line.end()) <= column:
                return
            plain = _YAML_PLAIN.match(text, item)
            if not plain or (_YAML_KEY.search(plain.group()) and not self._is_whole_string(item)):
                return
            # Commented-out items are secrets too, and this pass has gone by them.
            self._put(position, item, re.sub(r"#[^\r\n]*", "#" + MASK, text[position:item]))
            position = self._yaml_scalar(item)

    def _is_whole_string(self, start: int) -> bool:
        string = _YAML_QUOTED.match(self.text, start)
        return bool(string and not _IS_KEY.match(self.text, string.end()))

    def _yaml_scalar(self, start: int) -> int:
        text = self.text
        if text.startswith(("[", "{"), start):
            masked, end = mask_collection(text, start, len(text), ":")
            self._put(start, end, masked)
            return end
        string = _YAML_QUOTED.match(text, start) or _STRING.match(text, start)
        if string and text[start] != "\\":
            self._put(start, string.end(), mask_string(string.group(), is_yaml=True))
            return string.end()
        plain = _YAML_PLAIN.match(text, start)
        if not plain:
            return start
        value = plain.group()
        if not (value[0] == "*" and value[1:] in self.anchors):
            # What made a password invalid YAML stays.
            reserved = value[0] if value[0] in "@`%*!&|>,]}" else ""
            nested = ": " + MASK if _YAML_KEY.search(value) else ""
            self._put(start, plain.end(), reserved + mask_word(value, ":") + nested)
        return plain.end()

    def _yaml_block(self, position: int, column: int) -> None:
        least = column + 1
        for number, line in enumerate(_BLOCK_LINE.finditer(self.text, position)):
            indent = len(line.group(1))
            if indent < least:
                return
            least = least if number else indent
            self._put(line.start(2), line.end(), MASK)


def _literal(text: str, start: int, limit: int) -> Optional[Match[str]]:
    """A number or a keyword that a comma or a bracket ends."""
    word = _LITERAL.match(text, start, limit)
    return word if word and mask_word(word.group()) != MASK else None


def _end(match: Optional[Match[str]]) -> int:
    assert match, "the pattern matches the empty text"
    return match.end()
