"""The policy's sections for the kernel, cgroups, systemd and the hardware."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gpuready.policy.fields import (
    LowerCase,
    OneOrMany,
    Section,
    SplitIntoWords,
    Text,
    UnitName,
    matching,
)

# grub.cfg is a script, so anything that it would expand or split is refused.
KernelArgument = Annotated[
    Text,
    matching(r"\w[\w.-]*(=[\w.,:=/@+!^-]*)?", "one kernel argument, without spaces or quotes"),
]
SectionName = Annotated[str, matching(r"[A-Z][A-Za-z-]*", "a section such as Unit or Service")]
SettingName = Annotated[str, matching(r"[A-Z][A-Za-z0-9-]*", "a setting such as LimitMEMLOCK")]
SettingValue = Annotated[
    Text, matching(r"[^\x00-\x1f\x7f]*(?<![\\ ])", "one line, not ending in a backslash or space")
]
DropIn = dict[SectionName, dict[SettingName, Annotated[tuple[SettingValue, ...], OneOrMany]]]


def _cgroup_number(value: Any) -> Any:
    return {"1": 1, "v1": 1, "2": 2, "v2": 2}.get(str(value).lower(), value)


class CgroupPolicy(Section):
    version: Annotated[Literal[1, 2], BeforeValidator(_cgroup_number)] | None = None
    """The cgroup version to boot with."""
    driver: Annotated[Literal["systemd", "cgroupfs"], LowerCase] | None = None
    """The cgroup driver of the engines that the policy names."""


class KernelPolicy(Section):
    arguments: Annotated[tuple[KernelArgument, ...], SplitIntoWords] = ()
    """Arguments to boot with. Each replaces another value of the same argument."""


class SystemdPolicy(Section):
    drop_ins: dict[UnitName, DropIn] = Field(default_factory=dict)
    """Settings by unit and section. A list repeats the setting, and `""` resets it."""


class GpusPolicy(Section):
    count: Annotated[int, Field(ge=0, strict=False)] | None = None
    """How many GPUs the host has."""
    model: Text | None = None
    """Words that every GPU's name contains, such as `H100`. Letter case does not matter."""


class SelinuxPolicy(Section):
    container_devices: Annotated[Literal["gpus", "all"], LowerCase] | None = None
    """Let confined containers open the GPUs that they are given, or any device that they are."""
