"""Keyed digests, by which a value is compared without leaving its host.

The key is in no snapshot or report, so neither gives a way to test a guess. Each digest starts with
a mark of its key, since digests under different keys cannot be compared.
"""

import hmac
import os
from typing import Callable

MARK_DIGITS, VALUE_DIGITS = 4, 8
THROWAWAY_KEY = os.urandom(32).hex()

_key: Callable[[], str] = THROWAWAY_KEY.__str__


def take_key_from(source: Callable[[], str]) -> None:
    global _key
    _key = source


def key_mark() -> str:
    return _signed("mark")[:MARK_DIGITS]


def digest(value: str) -> str:
    return key_mark() + _signed("value " + value)[:VALUE_DIGITS]


def _signed(text: str) -> str:
    key, data = (each.encode("utf-8", "backslashreplace") for each in (_key(), text))
    return hmac.new(key, data, "sha256").hexdigest()
