"""The policy's sections for the driver and the container toolkit."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from gpuready import vendor
from gpuready.policy.fields import (
    LowerCase,
    OneOrMany,
    Section,
    Text,
    Versions,
    as_text,
    matching,
)
from gpuready.policy.packages import Mirror
from gpuready.text.yaml_file import NestedValueError, did_you_mean

ModuleName = Annotated[str, matching(r"\w[\w-]*", "a kernel module's name")]
OptionName = Annotated[str, matching(r"NVreg_\w+", "an option that starts with NVreg_")]
OptionValue = Annotated[Text, matching(r"[\w./:;,=+-]+", "a value without spaces or quotes")]


class DriverPolicy(Section):
    managed: bool = True
    """With `false`, the keys written here are checked, and `apply` leaves the driver and its
    set-up to the site."""
    source: Annotated[Literal["nvidia", "distribution", "existing"], LowerCase] = "nvidia"
    """Where packages come from. `existing` installs none, and sets up the driver that is there."""
    version: Versions | None = None
    """A version or range. An installed version inside it stays; otherwise the newest is taken."""
    flavour: Annotated[Literal["auto", "open", "proprietary"], LowerCase] = "auto"
    """Which kernel module. `auto` keeps an installed one that suits the GPUs, and otherwise takes
    the open one where it can."""
    build: Annotated[Literal["auto", "dkms", "prebuilt"], LowerCase] = "auto"
    """Whether DKMS builds the module on the host, or it comes built and signed. `auto` keeps the
    installed kind, and otherwise takes DKMS unless Secure Boot would refuse its module."""
    cuda: Annotated[Text, matching(r"\d+(\.\d+){0,2}", "a CUDA version such as 12.8")] | None = None
    """The CUDA version that workloads need the driver to support."""
    options: dict[OptionName, OptionValue] = Field(default_factory=dict)
    """`NVreg_*` options of the nvidia module."""
    modules: Annotated[tuple[ModuleName, ...], OneOrMany] = ()
    """More modules to load at boot, such as `nvidia-peermem`."""
    persistence: bool = True
    """Run nvidia-persistenced."""
    imex: bool | None = None
    """Install IMEX, for NVLink between hosts. By default GB200 and GB300 get it. It is not
    started: its list of peers is the site's or the scheduler's."""
    mirror: Mirror | None = None
    """A mirror to use in place of NVIDIA's repository."""

    @field_validator("options", mode="before")
    @classmethod
    def _switches_are_numbers(cls, options: Any) -> Any:
        if not isinstance(options, dict):
            return options
        return {key: int(v) if isinstance(v, bool) else v for key, v in options.items()}


class ToolkitPolicy(Section):
    version: Versions | None = None
    """A version or range for all four packages. One that is installed and inside it stays."""
    config: dict[str, Any] = Field(default_factory=dict)
    """Keys of config.toml, nested or dotted. Keys not named here keep the host's values."""
    mirror: Mirror | None = None
    """A mirror to use in place of NVIDIA's repository."""

    @field_validator("config")
    @classmethod
    def _known_keys(cls, config: dict[str, Any]) -> dict[str, Any]:
        """The toolkit silently ignores a misspelt key, so it is caught here."""
        return {".".join(path): _toolkit_value(path, value) for path, value in _leaves(config, ())}


def _leaves(table: dict[str, Any], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value


def _toolkit_value(path: tuple[str, ...], value: Any) -> Any:
    known = vendor.table("toolkit_keys")
    key = ".".join(path)
    if key not in known["defaults"]:
        misplaced = [name for name in known["defaults"] if name.endswith(f".{path[-1]}")]
        hint = (
            f"did you mean '{misplaced[0]}'?" if misplaced else did_you_mean(key, known["defaults"])
        )
        raise NestedValueError(path, f"the toolkit has no such key; {hint}")
    default = known["defaults"][key]
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise NestedValueError(path, "expected true or false")
        return value
    if isinstance(default, list):
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise NestedValueError(path, "expected a list of text values")
        return value
    text = as_text(value)
    if not isinstance(text, str):
        raise NestedValueError(path, "expected text")
    choices = known["choices"].get(key)
    if choices and text.lower() not in choices:
        raise NestedValueError(path, f"'{text}' is not valid; {did_you_mean(text, choices)}")
    return text.lower() if choices else text
