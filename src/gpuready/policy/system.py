"""The policy's sections for the kernel, cgroups, systemd and the hardware."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema

from gpuready.parsers.limits import parse_amount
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
_SYSCTL_PART = r"[\w:@-]+(/[\w:@-]+)*"
SysctlName = Annotated[
    str, matching(rf"[a-z]+(\.{_SYSCTL_PART})+", "a name with dots, such as vm.max_map_count")
]
SysctlValue = Annotated[
    Text,
    BeforeValidator(lambda value: int(value) if isinstance(value, bool) else value),
    matching(r">= ?\d{1,20}|[!-;?-~=][ -~\t]*", "a value on one line, or a floor such as >=8192"),
]
ModuleName = Annotated[str, matching(r"\w[\w-]*", "a module's name, such as ib_umad")]
# Above fs.nr_open, whose default this is, pam_limits refuses every login.
_MOST_OPEN_FILES = 1 << 20


def _amount(value: Any) -> float:
    amount = parse_amount(str(value))
    if not amount:
        raise ValueError("expected `unlimited`, or a size such as 64M")
    return amount


Amount = Annotated[float, PlainValidator(_amount), WithJsonSchema({"type": ["string", "integer"]})]


def _cgroup_number(value: Any) -> Any:
    return {"1": 1, "v1": 1, "2": 2, "v2": 2}.get(str(value).lower(), value)


class CgroupPolicy(Section):
    version: Annotated[Literal[1, 2], BeforeValidator(_cgroup_number)] | None = None
    """The cgroup version to boot with."""
    driver: Annotated[Literal["systemd", "cgroupfs"], LowerCase] | None = None
    """The cgroup driver of the engines that the policy names."""


class LimitsPolicy(Section):
    memlock: Amount | None = None
    """Locked memory: `unlimited`, or a size such as `64G`."""
    nofile: Annotated[int, Field(ge=1, le=_MOST_OPEN_FILES, strict=False)] | None = None
    """Open files."""
    stack: Amount | None = None
    """The stack: `unlimited`, or a size."""

    @property
    def floors(self) -> dict[str, float]:
        return {name: amount for name, amount in self if amount is not None}


class KernelPolicy(Section):
    arguments: Annotated[tuple[KernelArgument, ...], SplitIntoWords] = ()
    """Arguments to boot with. Each replaces another value of the same argument."""
    sysctls: dict[SysctlName, SysctlValue] = Field(default_factory=dict)
    """Settings by name, now and at boot. With `">=8192"`, a higher value is left as it is."""
    modules: Annotated[tuple[ModuleName, ...], SplitIntoWords] = ()
    """Modules to load, now and at boot. The driver's own go under `driver.modules`."""
    limits: LimitsPolicy = Field(default_factory=LimitsPolicy.model_construct)
    """Minimum limits for containers, Slurm jobs and logins. A higher limit is left as it is."""


class SystemdPolicy(Section):
    drop_ins: dict[UnitName, DropIn] = Field(default_factory=dict)
    """Settings by unit and section. A list repeats the setting, and `""` resets it."""


def _ecc_mode(value: Any) -> Any:
    word = str(value).lower()
    if word in ("true", "on", "yes"):
        return "enabled"
    return "disabled" if word in ("false", "off", "no") else word


class GpusPolicy(Section):
    count: Annotated[int, Field(ge=0, strict=False)] | None = None
    """How many GPUs the host has."""
    model: Text | None = None
    """Words that every GPU's name contains, such as `H100`. Letter case does not matter."""
    power_limit: Annotated[int, Field(ge=1, strict=False)] | None = None
    """Each GPU's power limit in watts, now and at boot."""
    ecc: Annotated[Literal["enabled", "disabled"], BeforeValidator(_ecc_mode)] | None = None
    """Each GPU's ECC mode. A change takes a reboot."""


class SelinuxPolicy(Section):
    container_devices: Annotated[Literal["gpus", "all"], LowerCase] | None = None
    """Which of the devices that a confined container is given SELinux lets it open."""
