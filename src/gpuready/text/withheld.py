"""Compares texts that hold stand-ins for the values which stayed on a host."""

import re
from collections.abc import Collection, Mapping

from gpuready.collector.digests import MARK_DIGITS, VALUE_DIGITS, key_mark
from gpuready.collector.masks import MASK, without_digests
from gpuready.errors import Unknown

KEY_VARIABLE = "GPUREADY_COMPARISON_KEY"

_STAND_IN = re.compile(rf"{MASK}_([0-9a-f]{{{MARK_DIGITS}}})[0-9a-f]{{{VALUE_DIGITS}}}")


def recognised(text: str, values: Mapping[str, str]) -> str:
    """Puts back each of a policy's `values`, given by their stand-ins. Raises Unknown."""
    if not values:
        return text
    require_our_key(text)
    return _STAND_IN.sub(lambda found: values.get(found[0], found[0]), text)


def require_our_key(text: str) -> None:
    """Under another key, a value would seem to differ from the policy's when it does not."""
    if any(mark != key_mark() for mark in set(_STAND_IN.findall(text))):
        raise Unknown(
            "a withheld value cannot be compared, since the snapshot was taken with another key."
            f" Take and judge snapshots with the same {KEY_VARIABLE}"
        )


def differ_only_in_key(texts: Collection[str]) -> bool:
    """Whether nobody can tell if they are equal."""
    marks = {mark for text in texts for mark in _STAND_IN.findall(text)}
    return len(marks) > 1 and len(set(map(without_digests, texts))) == 1
