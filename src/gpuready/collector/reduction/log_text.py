"""A program's error keeps its words, paths and numbers, and loses the values that it quotes."""

import re
from typing import Container, Match

from ..masks import MASK, without_digests
from ..redact import redact
from .urls import urls_in
from .withholding import Withhold

_LOGGERS_FIELDS = re.compile(
    r'time="[^"]*" |\b[EFIW]\d{4} [\d:.]+ +\d+ \S+\] |unix://'
    r"| (?:pod(?:UID|SandboxID)?|container(?:ID|Name)?|logger|namespace|(?:span|trace)ID)=\S+"
)
_ASSIGNMENT = re.compile(
    r"""((?<![\w-])(?!NVIDIA_|PATH=)(?:[A-Z][A-Z\d_]+|--[\w-]+)=)("[^"]*"|'[^']*'|\S+)"""
)
_QUOTED = re.compile(r"""(\w*[ =:]{0,2})(["'`])([^\s"'`]+)(?=["'`](?! command not found))""")
_ANNOUNCES_A_NAME = re.compile(
    r"(?i)(?:field|key|flag|option|gate|plugin|type|module|runtime|handler|driver|table|for|exec"
    r"|program|symbol|named?|controller|mode|as|kind|version|result|resourceName)\W*"
)
_NAME = re.compile(r"[/-].*|[\w:-]+(?:[./][\w:=-]+)+|.{1,4}|.*(?i:nvidia|cuda|container|docker).*")
# The reader needs the id of a public key or a GPU, and the name of an option or a package.
_TOKEN = re.compile(
    r"(?P<needed>(?:NO_PUBKEY|EXPKEYSIG|Missing key) [0-9A-F]{8,40}\b|NVreg_[A-Za-z]+\b"
    r"|(?:GPU|MIG)-[0-9a-f-]{36}\b|(?:lib|nvidia-|python)[a-z-]{0,40}\d{1,3}\b(?![+-]))|[\w+-]+"
)
# A random string is long, or mixes cases and digits as no word does.
_PART_OF_A_WORD = re.compile(
    r"[a-z]{0,15}|[A-Z]{1,15}|[a-z\d]{1,4}|[A-Z\d]{1,4}s?|[A-Z][a-z]{1,14}|[a-z]{1,3}[A-Z]{2,6}"
    r"|\d{1,10}|0x[\da-f]{1,16}|\d*(?:[KMGT]i?B?|m?s)|[a-z]{1,4}\d{1,4}[a-z]{0,5}\d?|IPv[46]"
    r"|\d{1,3}ubuntu\d{1,2}|\d\dT\d\d|\d{1,9}Z"
    r"|(?:nvidia|nvswitch|overlay|docker|cgroup|flannel|ubuntu|debian|aarch)v?\d{1,4}"
    r"|(?:[a-z]{2,12})?(?:[A-Z](?=[a-z]{0,3}[aeiouy]|(?<=[AEIOU]))[a-z]{2,14}"
    r"|API|CDI|CNI|CPU|CRI|GPU|ID|IP|MIG|NVML|NV|OOM|TLS|EOF|HTTP|IO|JSON|OS|SSH|SSL|URL|Rm|On|To)+s?"
)
_LONGEST_PART = 40


def log_text(text: str, shown_anyway: str = "") -> str:
    """Words that are also in `shown_anyway` stay, however random they look."""
    harmless = {found.group() for found in _TOKEN.finditer(shown_anyway)}
    text = without_digests(urls_in(redact(_LOGGERS_FIELDS.sub("", text)), Withhold()))
    text = _QUOTED.sub(_quoted, _ASSIGNMENT.sub(_assignment, text))
    return _TOKEN.sub(lambda found: _token(found, harmless), text)


def _assignment(found: Match[str]) -> str:
    says_nothing = re.fullmatch(r"/[\w/.-]*\W?|\d{1,6}\W?|true|false", found.group(2))
    return found.group() if says_nothing else found.group(1) + MASK


def _quoted(found: Match[str]) -> str:
    before, quote, value = found.groups()
    is_name = _ANNOUNCES_A_NAME.fullmatch(before) or _NAME.fullmatch(value)
    return found.group() if is_name else before + quote + MASK


def _token(found: Match[str], harmless: Container[str]) -> str:
    token = found.group()
    return token if found.group("needed") or token in harmless or _is_words(token) else MASK


def _is_words(token: str) -> bool:
    parts = re.split("[_+-]", token)
    return all(len(part) <= _LONGEST_PART and _PART_OF_A_WORD.fullmatch(part) for part in parts)
