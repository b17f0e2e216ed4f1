"""The byte order mark. Whether a host's program accepts one is for that program's parser to say."""

import codecs
import io
import json

BOM = "\ufeff"


def has_bom(text: str) -> bool:
    return text.startswith(BOM)


def without_bom(text: str) -> str:
    return text[1:] if has_bom(text) else text


def is_marked_utf16(raw: bytes) -> bool:
    return raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def decoded(raw: bytes, errors: str = "replace") -> str:
    """UTF-8, or the UTF-16 that PowerShell's > writes, without the mark."""
    return raw.decode(json.detect_encoding(raw), errors)


def as_text_file(file: io.BufferedReader) -> io.TextIOWrapper:
    """As `decoded`, for a file that is too large to hold."""
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]))
