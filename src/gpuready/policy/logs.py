"""The policy's section for logs: a site's own signatures, and its actions for Xids."""

import functools
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from gpuready.evidence.request import SignatureRequest, shipped_signatures
from gpuready.policy.fields import LowerCase, OneOrMany, Section, Text, matching
from gpuready.text.yaml_file import NestedValueError


def _regular_expression(pattern: str) -> str:
    try:
        matches_nothing = re.search(pattern, "")
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    if matches_nothing:
        raise ValueError("this matches every log, even an empty one")
    return pattern


Log = Annotated[Literal["kernel", "build", "service", "container", "pod"], LowerCase]
XidAction = Annotated[Literal["none", "watch", "reset", "nvlink", "power", "reboot"], LowerCase]


class Signature(Section):
    id: Annotated[str, matching(r"[\w.-]{1,80}", "a name of letters, digits, dots and dashes")]
    """A name. If a shipped signature has the same, this one replaces it."""
    logs: Annotated[tuple[Log, ...], Field(min_length=1), OneOrMany]
    """The logs to search."""
    pattern: Annotated[str, Field(max_length=1000), AfterValidator(_regular_expression)]
    """A regular expression, for the host's Python. Only what it matches leaves the host."""
    meaning: Text
    """What has happened. `{name}` stands for a named group of the pattern."""
    fix: str = ""
    """The cure, as commands for root and `#` comments."""
    outcome: Annotated[Literal["fail", "warn", "ignore"], LowerCase] | None = None
    """By default, a match fails if it explains why GPU work has stopped, and otherwise warns."""
    symptom: Literal["module-not-loaded", "driver-fails"] | None = None
    """For the kernel log: a match counts only while the host has this symptom. Without it, a
    match counts until the next boot."""
    example: str = ""
    """A line that the pattern must match."""
    source: str = ""
    """Where the meaning comes from."""

    @model_validator(mode="after")
    def _matches_its_example(self) -> Self:
        if self.example and not re.search(self.pattern, self.example, re.MULTILINE):
            raise NestedValueError(("example",), "the pattern does not match this")
        return self


class ShippedSignature(Signature):
    check: Annotated[tuple[str, ...], OneOrMany] = ()
    """Those that find the same cause in the host's state, and then speak for it."""
    general: bool = False
    """It quotes a program's own reason, so any other match says more."""
    repeats: bool = False
    """The program logs it every few seconds for as long as the fault stands."""


class LogsPolicy(Section):
    signatures: tuple[Signature, ...] = ()
    """Your own signatures of faults, which are tried before the shipped ones."""
    xids: dict[Annotated[int, Field(ge=0)], XidAction] = Field(default_factory=dict)
    """The action for an Xid, in place of NVIDIA's. `none` ignores it, and `watch` warns."""

    @property
    def request(self) -> list[SignatureRequest]:
        return [
            {"id": each.id, "logs": list(each.logs), "pattern": each.pattern}
            for each in self.signatures
        ]

    @property
    def ranked(self) -> dict[str, Signature]:
        """By id, with the one that says most about a cause first."""
        own = {each.id: each for each in self.signatures}
        return own | {each.id: each for each in shipped() if each.id not in own}


@functools.cache
def shipped() -> list[ShippedSignature]:
    signatures = map(ShippedSignature.model_validate, shipped_signatures())
    return sorted(signatures, key=lambda each: each.general)
