"""The part of the shell language that GRUB's files use, read without running anything."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gpuready.errors import Malformed

UNKNOWN = "\0"
"""Stands in an expanded word for what only running a program could tell."""
MAX_DEPTH = 32
MAX_WORDS = 100_000
MAX_VALUE_CHARACTERS = 4096

_BETWEEN_WORDS = re.compile(r"(?:[ \t]+|\\\n)*(?:#.*)?")
_OPERATOR = re.compile(r"&&|\|\||[\n;|&]")
_PIECE = re.compile(r"\\.|\$[({]|[<>]&|[^\\$'\"`(){}<> \t\n;|&]+|.", re.DOTALL)
# What is certain to be part of a word, with any quotes closed. Most words are nothing more.
# The counts bound the memory. `*+` would too, but matches wrongly in Debian 12's Python 3.11.2.
_PLAIN = re.compile(
    r"""(?:[^\\$'"`<> \t\n;|&]+|'[^']*'|\$\{\w+\}"""
    r"""|"[^"\\$`]*(?:\$\{\w+\}[^"\\$`]*){0,32}"){0,32}"""
)
_NEEDS_EXPANDING = re.compile(r"""[\\$'"`]""")
_CLOSERS = {"$(": ")", "${": "}", '"': '"', "`": "`", "'": "'"}
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:(:?[-+])([^{}'\"`\\]*))?\})")
# The last of these is a pattern in a case statement.
_BEFORE_A_COMMAND = re.compile(r"then|do|\(?[^=(]+\)")
_BLOCK_ENDS = {"for": "done", "while": "done", "until": "done", "case": "esac"}


@dataclass
class Statement:
    """A command; a block such as `menuentry ... { body }`; or `if words; body; else otherwise`."""

    words: list[str]
    """As written, with their quotes."""
    line: int
    after: str = ";"
    """The operator before it."""
    body: list["Statement"] = field(default_factory=list)
    otherwise: list["Statement"] = field(default_factory=list)


def parse_script(text: str, source: str) -> list[Statement]:
    script: list[Statement] = []
    # Each open block: the word that ends it, its first statement, and where statements now go.
    blocks: list[tuple[str, Statement, list[Statement]]] = [("", Statement([], 0), script)]
    for statement in _commands(text, source):
        end, opener, statements = blocks[-1]
        first = statement.words[0]
        if first in ("fi", "done", "esac", "}", "else", "elif"):
            if end != ("fi" if first.startswith("el") else first):
                raise Malformed(source, f"unexpected {first!r}", statement.line)
            blocks.pop()
            if first == "else":
                blocks.append((end, opener, opener.otherwise))
            elif first == "elif":
                statement.words[0] = "if"
                opener.otherwise.append(statement)
                blocks.append((end, statement, statement.body))
            continue
        statements.append(statement)
        closer = "}" if statement.words[-1] == "{" else (_BLOCK_ENDS | {"if": "fi"}).get(first)
        if closer:
            blocks.append((closer, statement, statement.body))
            if len(blocks) > MAX_DEPTH:
                raise Malformed(source, f"nested more than {MAX_DEPTH} deep", statement.line)
    if len(blocks) > 1:
        raise Malformed(source, f"{blocks[-1][0]!r} is missing", blocks[-1][1].line)
    return script


def expand(word: str, variables: Mapping[str, str]) -> str:
    """The word without its quotes, and with its variables filled in."""
    if len(word) <= MAX_VALUE_CHARACTERS and not _NEEDS_EXPANDING.search(word):
        return word
    pieces = []
    position, quoted, length = 0, False, 0
    while position < len(word):
        piece = _piece(word, position)
        end = position + len(piece)
        if variable := _VARIABLE.match(word, position):
            piece, end = _value(variable, variables), variable.end()
        elif piece == '"':
            piece, quoted = "", not quoted
        elif piece in _CLOSERS and not (quoted and piece == "'"):
            end = _end_of_quote(word, position) or len(word)
            piece = word[position + 1 : end - 1] if piece == "'" else UNKNOWN
        elif piece[0] == "\\" and (not quoted or piece[1:] in '$`"\\\n'):
            piece = piece[1:].replace("\n", "")
        pieces.append(piece)
        position, length = end, length + len(piece)
        if length > MAX_VALUE_CHARACTERS:
            return UNKNOWN
    return "".join(pieces)


def comparison_holds(words: list[str]) -> bool | None:
    """The result of `[ ... ]` on expanded words; None if it is more than a comparison of text."""
    if words[:1] != ["["] or words[-1] != "]" or any(UNKNOWN in word for word in words):
        return None
    match words[1:-1]:
        case [value] | ["-n", value]:
            return bool(value)
        case ["-z", value]:
            return not value
        case [left, "=" | "==" | "!=" as sign, right]:
            return (left == right) == (sign != "!=")
    return None


def _value(variable: re.Match[str], variables: Mapping[str, str]) -> str:
    name, operator = variable[1] or variable[2], variable[3]
    value = variables.get(name, "")
    if not operator or value == UNKNOWN:
        return value
    is_set = bool(value) if operator[0] == ":" else name in variables
    return expand(variable[4], variables) if is_set == (operator[-1] == "+") else value


def _commands(text: str, source: str) -> Iterator[Statement]:
    words: list[str] = []
    position, line, first_line, after = 0, 1, 1, ";"
    counter = itertools.count(1)
    text += "\n\n"
    while position < len(text):
        gap = _BETWEEN_WORDS.match(text, position)
        assert gap
        line += gap[0].count("\n")
        position = gap.end()
        operator = _OPERATOR.match(text, position)
        end = operator.end() if operator else _end_of_word(text, position)
        if end is None:
            raise Malformed(source, "a quote or bracket is never closed", line)
        token = text[position:end]
        if not operator and (words or not _BEFORE_A_COMMAND.fullmatch(token)):
            if next(counter) > MAX_WORDS:
                raise Malformed(source, f"has more than {MAX_WORDS} words", line)
            first_line = first_line if words else line
            words.append(token)
        if words and (operator or token == "{" or words in (["else"], ["}"])):
            yield Statement(words, first_line, after)
            words, after = [], token if token in ("&&", "||", "|") else ";"
        line += token.count("\n")
        position = end


def _piece(text: str, position: int) -> str:
    match = _PIECE.match(text, position)
    assert match
    return match[0]


def _end_of_word(text: str, position: int) -> int | None:
    plain = _PLAIN.match(text, position)
    assert plain
    position = plain.end()
    while position < len(text) and text[position] not in " \t\n;|&":
        piece = _piece(text, position)
        end = _end_of_quote(text, position) if piece in _CLOSERS else position + len(piece)
        if end is None:
            return None
        position = end
    return position


def _end_of_quote(text: str, position: int) -> int | None:
    """Just past the end of the quotation or substitution that starts here."""
    closers: list[str] = []
    while position < len(text):
        inside = closers[-1] if closers else ""
        piece = text[position] if inside == "'" else _piece(text, position)
        position += len(piece)
        if piece == inside:
            closers.pop()
            if not closers:
                return position
        elif inside in ("'", "`") or (inside, piece) == ('"', "'"):
            continue
        elif piece in _CLOSERS or (inside, piece) == (")", "("):
            closers.append(_CLOSERS.get(piece, ")"))
    return None
