"""What may be shown of a program's output, which can quote any setting of its host."""

import re

from gpuready.collector.masks import MASK, without_digests
from gpuready.collector.reduction.commands import variable
from gpuready.collector.reduction.withholding import Withhold
from gpuready.evidence.framing import last_words

_VARIABLE = re.compile(r"""\b([A-Z][A-Z0-9_]+)=([^\s"']+)""")
# The id of a public key, which is what the reader has to fetch, or any other word.
_WORD = re.compile(r"(?P<key>(?:NO_PUBKEY |EXPKEYSIG |Missing key |0x)[0-9A-F]{8,40}\b)|[\w+-]+")
_PLAIN = re.compile(
    r"[A-Z]{1,15}\d{0,4}s?|[A-Z]{1,3}[a-z]\d?|\d{1,10}(?:[A-Z]i?B?|kB)?|\d\dT\d\d|\d{1,9}Z"
    r"|(?=.{1,40}$)(?:[A-Z]{0,5}[a-z]{2,20})(?:[A-Z]{1,4}[a-z]{2,20}){0,4}[A-Z]{0,4}\d{0,4}"
    r"|(?=.{1,12}$)\d{0,4}[a-z]+\d{0,4}(?:[a-z]{1,2}\d?)?"
)


def complaint(output: str, lines: int = 8) -> str:
    """Its last words, where they read like language, names, versions or numbers."""
    said = _VARIABLE.sub(
        lambda found: f"{found[1]}={variable(found[1], found[2], Withhold())}",
        last_words(output, lines),
    )
    return _WORD.sub(_if_plain, without_digests(said))


def _if_plain(word: re.Match[str]) -> str:
    parts = re.findall(r"[A-Za-z0-9]+", word[0])
    is_plain = all(map(_PLAIN.fullmatch, parts)) and not re.search(r"[0-9a-f-]{32}", word[0])
    return word[0] if word["key"] or is_plain else MASK
