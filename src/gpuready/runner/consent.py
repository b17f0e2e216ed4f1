"""The disruptions that the operator allows."""

from collections.abc import Callable
from dataclasses import dataclass, fields

from pydantic import TypeAdapter, ValidationError

from gpuready.errors import InputError

RESTART_ADVICE = "Drain the host, or pass --restart (host data: gpuready_restart)"
_BOOLEAN = TypeAdapter(bool)


@dataclass(frozen=True)
class Consent:
    """In host data, each name is prefixed with `gpuready_`."""

    reboot: bool = False
    restart: bool = False
    allow_gpu_loss: bool = False

    @classmethod
    def from_data(cls, lookup: Callable[[str], object]) -> "Consent":
        return cls(*(switch(lookup, f"gpuready_{field.name}") for field in fields(cls)))


def switch(lookup: Callable[[str], object], key: str, *, default: bool = False) -> bool:
    """Inventories often hold text, and the text "false" must not allow a reboot."""
    value = lookup(key)
    try:
        return default if value in (None, "") else _BOOLEAN.validate_python(value)
    except ValidationError:
        raise InputError(f"{key}: {value!r} is not true or false") from None
