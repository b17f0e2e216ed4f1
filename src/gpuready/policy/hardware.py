"""The policy's section for the parts that a host is built with."""

from typing import Annotated

from pydantic import Field

from gpuready.policy.fields import Section, SplitIntoWords, matching

Count = Annotated[int, Field(ge=1, strict=False)]
AdapterName = Annotated[str, matching(r"[\w.-]{1,64}", "an RDMA device's name, such as mlx5_0")]


class HardwarePolicy(Section):
    """The least that a sound host has. `apply` changes none of it."""

    cpus: Count | None = None
    """The least number of logical processors online."""
    memory_gib: Count | None = None
    """The least memory in GiB, as `free -g` shows it. A host may be 2% short."""
    nvme_drives: Count | None = None
    """The least number of working local NVMe drives."""
    pcie_generation: Annotated[Count, Field(le=7)] | None = None
    """The PCIe generation that each GPU must be able to reach in its slot."""
    pcie_width: Annotated[Count, Field(le=32)] | None = None
    """The least number of lanes of each GPU's PCIe link."""
    rdma_ports: Count | None = None
    """The least number of active RDMA ports, at `rdma_rate` or more if that is given."""
    rdma_rate: Count | None = None
    """A port's least rate in Gb/s. Without `rdma_ports`, every active port of a compute adapter
    must reach it."""
    rdma_devices: Annotated[tuple[AdapterName, ...], SplitIntoWords] = ()
    """Adapters, such as `mlx5_0`, that must have an active port."""
