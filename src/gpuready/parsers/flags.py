"""Command lines, as Go programs read them."""

from collections.abc import Sequence


def parse_flags(words: Sequence[str]) -> list[tuple[str, str]]:
    """Each flag in order, without its dashes. A flag with no value is `true`."""
    flags = []
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if word == "--":
            break
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            if not equals:
                value = "true" if following.startswith("-") else following
            flags.append((name, value))
    return flags


def is_true(value: str) -> bool:
    return value.lower() in ("1", "t", "true")


def last_value(words: Sequence[str], *names: str) -> str | None:
    values = [value for name, value in parse_flags(words) if name in names]
    return values[-1] if values else None
