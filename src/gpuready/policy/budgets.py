"""The policy's section for budgets of GPU memory."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from gpuready.collector.container_specs import LABEL
from gpuready.device_rules.names import DeviceName
from gpuready.policy.devices import Devices, Size, SliceName
from gpuready.policy.fields import Section, matching
from gpuready.text.yaml_file import NestedValueError


def _whole_gpus(devices: tuple[DeviceName, ...]) -> tuple[DeviceName, ...]:
    if not devices:
        raise ValueError("name a GPU, or leave the key out")
    for position, device in enumerate(devices):
        if device.kind != "gpu":
            raise NestedValueError((position,), "expected a whole GPU, such as gpu:0 or GPU-<uuid>")
    return devices


WholeGpus = Annotated[Devices, AfterValidator(_whole_gpus)]
Label = Annotated[str, matching(LABEL, "a label and its value, such as team=research")]


class BudgetRule(Section):
    memory: Size
    """Memory on each GPU, such as `20G`. `NAME: 20G` is short for `NAME: {memory: 20G}`."""
    gpus: WholeGpus | None = None
    """The GPUs to which it applies. If not given, those that the slice or container may use."""
    hard: bool = False
    """Demand a cap from MIG or the driver. A host that can give neither is refused."""


def _size_alone(data: Any) -> Any:
    return {"memory": data} if isinstance(data, str | int) else data


RuleOrSize = Annotated[
    BudgetRule, BeforeValidator(_size_alone, json_schema_input_type=BudgetRule | str)
]


class BudgetsPolicy(Section):
    slices: dict[SliceName, RuleOrSize] = Field(default_factory=dict)
    """A budget that everything in a slice shares."""
    labels: dict[Label, RuleOrSize] = Field(default_factory=dict)
    """A budget for each container that has a label, such as `team=research`."""
