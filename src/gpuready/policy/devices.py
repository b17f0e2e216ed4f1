"""The policy's section for device rules."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from gpuready.collector.topics.cgroups import CDI_UNITS, LINKS_SERVICE
from gpuready.device_rules.names import DeviceName
from gpuready.model.devices.device_allow import ENGINE_UNITS
from gpuready.policy.fields import LowerCase, OneOrMany, Section, matching
from gpuready.text.yaml_file import NestedValueError

# They hold the system's own services and logins, and start before any GPU is known.
_STOCK_SLICES = ("system.slice", "user.slice")


def _device_name(value: Any) -> DeviceName:
    if isinstance(value, dict) and len(value) == 1:
        # YAML reads `gpu: 0`, with a space, as a mapping.
        value = "{}:{}".format(*next(iter(value.items())))
    return value if isinstance(value, DeviceName) else DeviceName.parse(str(value))


def _size(value: Any) -> int:
    match = re.fullmatch(r"(\d{1,18}(?:\.\d{1,6})?) ?(?:([KMGT])(?:I?B?))?", str(value).upper())
    size = int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")) if match else 0
    if not 1 << 20 <= size < 1 << 62:
        raise ValueError("expected a size of at least 1M, such as 64G")
    return size


def _not_stock(name: str) -> str:
    if name in _STOCK_SLICES:
        raise ValueError(f"an allow list would cut {name} off from disks and terminals")
    return name


def _not_an_engine(name: str) -> str:
    if name in ENGINE_UNITS:
        raise ValueError(f"containers run outside {name}; declare a slice for them instead")
    return name


Device = Annotated[
    DeviceName,
    PlainValidator(_device_name),
    PlainSerializer(str),
    WithJsonSchema({"type": "string"}),
]
Devices = Annotated[tuple[Device, ...], OneOrMany]
Size = Annotated[int, PlainValidator(_size), WithJsonSchema({"type": ["string", "integer"]})]
SliceName = Annotated[
    str,
    matching(r"\w[\w.]*(-[\w.]+)*\.slice", "a slice's name such as gpu-a.slice"),
    AfterValidator(_not_stock),
]
ServiceName = Annotated[
    str,
    matching(r"\w[\w:.-]*(@[\w:.-]+)?\.service", "a service's name such as trainer.service"),
    AfterValidator(_not_an_engine),
]


class ContainerRules(Section):
    allow: Devices | None = None
    """The devices that it must be able to open. It must not be able to open any other GPU."""
    deny: Devices = ()
    """What it must not be able to open. This wins over `allow`."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.allow is None and not self.deny:
            raise ValueError("give allow or deny; `allow: []` means no GPU")
        return self


class UnitRules(Section):
    allow: Devices
    """The devices that it may open, besides pseudo devices such as /dev/null. Naming a GPU also
    allows ctl, uvm and uvm-tools."""
    deny: Devices = ()
    """Exceptions to `allow`."""
    memory_max: Size | None = None
    """A cap on host memory, such as `64G`. It does not limit GPU memory."""
    numa_local: bool = False
    """Use only the CPUs and memory nodes that are local to its GPUs. Needs cgroup v2."""

    @field_validator("allow")
    @classmethod
    def _as_systemd_takes_them(cls, allow: tuple[DeviceName, ...]) -> tuple[DeviceName, ...]:
        for position, device in enumerate(allow):
            if re.fullmatch(r". \*:\d+", device.name):
                raise NestedValueError((position,), "systemd has no rule for a minor of any major")
        return allow

    @model_validator(mode="after")
    def _local_to_something(self) -> Self:
        if self.numa_local and not any(each.kind in ("gpu", "mig") for each in self.allow):
            raise ValueError("numa_local needs a GPU or a MIG instance in allow")
        return self


class DevicesPolicy(Section):
    injection: Annotated[Literal["cdi", "jit-cdi", "legacy"], LowerCase] | None = None
    """How containers get GPUs. Both CDI modes survive a reload. Left as found if not given."""
    char_links: bool | None = None
    """Keep /dev/char links to the NVIDIA nodes. By default, only if runc or systemd needs them."""
    slices: dict[SliceName, UnitRules] = Field(default_factory=dict)
    """Slices to deploy, for use as a container's cgroup parent."""
    units: dict[ServiceName, UnitRules] = Field(default_factory=dict)
    """Rules to deploy on the host's own services."""
    containers: dict[str, ContainerRules] = Field(default_factory=dict)
    """Rules to check on running containers, by name or pattern (`train-*`)."""

    @property
    def unit_rules(self) -> dict[str, UnitRules]:
        return self.slices | self.units

    @property
    def unit_names(self) -> list[str]:
        """The systemd units that this section speaks of, and those that are deployed for it."""
        links = [LINKS_SERVICE] if self.unit_rules or self.char_links else []
        return [*self.unit_rules, *links, *(CDI_UNITS if self.injection == "cdi" else ())]
