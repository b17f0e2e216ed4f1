"""What one host should be."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from gpuready.collector.topics.mig import MIG_SERVICE
from gpuready.policy.advisories import AdvisoriesPolicy
from gpuready.policy.budgets import BudgetsPolicy
from gpuready.policy.cluster import ClusterPolicy
from gpuready.policy.devices import DevicesPolicy
from gpuready.policy.engines import EnginesPolicy
from gpuready.policy.fields import OPTIONAL_SECTION, Section
from gpuready.policy.hardware import HardwarePolicy
from gpuready.policy.logs import LogsPolicy
from gpuready.policy.mig import MigPolicy
from gpuready.policy.monitoring import MonitoringPolicy
from gpuready.policy.mps import MpsPolicy
from gpuready.policy.packages import PackagesPolicy
from gpuready.policy.rollout import RolloutPolicy
from gpuready.policy.software import DriverPolicy, ToolkitPolicy
from gpuready.policy.system import (
    CgroupPolicy,
    GpusPolicy,
    KernelPolicy,
    SelinuxPolicy,
    SystemdPolicy,
)
from gpuready.policy.verify import VerifyPolicy


class HostPolicy(Section):
    """What is not named is left as found, and judged by the baseline."""

    # Defaults are constructed, not validated, so an audit with no policy builds no validator.
    driver: Annotated[DriverPolicy | None, OPTIONAL_SECTION] = None
    toolkit: Annotated[ToolkitPolicy | None, OPTIONAL_SECTION] = None
    engines: EnginesPolicy = Field(default_factory=EnginesPolicy.model_construct)
    cgroup: CgroupPolicy = Field(default_factory=CgroupPolicy.model_construct)
    kernel: KernelPolicy = Field(default_factory=KernelPolicy.model_construct)
    selinux: SelinuxPolicy = Field(default_factory=SelinuxPolicy.model_construct)
    systemd: SystemdPolicy = Field(default_factory=SystemdPolicy.model_construct)
    gpus: GpusPolicy = Field(default_factory=GpusPolicy.model_construct)
    hardware: HardwarePolicy = Field(default_factory=HardwarePolicy.model_construct)
    devices: DevicesPolicy = Field(default_factory=DevicesPolicy.model_construct)
    advisories: AdvisoriesPolicy = Field(default_factory=AdvisoriesPolicy.model_construct)
    logs: LogsPolicy = Field(default_factory=LogsPolicy.model_construct)
    cluster: ClusterPolicy = Field(default_factory=ClusterPolicy.model_construct)
    packages: PackagesPolicy = Field(default_factory=PackagesPolicy.model_construct)
    rollout: RolloutPolicy = Field(default_factory=RolloutPolicy.model_construct)
    mig: Annotated[MigPolicy | None, OPTIONAL_SECTION] = None
    mps: Annotated[MpsPolicy | None, OPTIONAL_SECTION] = None
    budgets: BudgetsPolicy = Field(default_factory=BudgetsPolicy.model_construct)
    monitoring: MonitoringPolicy = Field(default_factory=MonitoringPolicy.model_construct)
    verify: VerifyPolicy = Field(default_factory=VerifyPolicy.model_construct)

    @property
    def managed_driver(self) -> DriverPolicy | None:
        """The driver that gpuready sets up. One that the site sets up is only checked."""
        return self.driver if self.driver and self.driver.managed else None

    @property
    def installs_driver(self) -> bool:
        return self.managed_driver is not None and self.managed_driver.source != "existing"

    def demands_of_driver(self, key: str) -> bool:
        """A key's default binds only a driver that gpuready sets up."""
        return bool(self.driver and (self.driver.managed or key in self.driver.model_fields_set))

    @property
    def enabled_mps(self) -> MpsPolicy | None:
        return self.mps if self.mps and self.mps.enabled else None

    @property
    def unit_names(self) -> list[str]:
        """The systemd units that the collector must gather for this policy."""
        mig = [MIG_SERVICE] if self.mig else []
        return [*self.systemd.drop_ins, *self.devices.unit_names, *mig]

    @model_validator(mode="after")
    def _device_plugin_can_work(self) -> Self:
        self.cluster.refuse_conflicts(self.toolkit, self.mig, host_mps=bool(self.enabled_mps))
        return self


BASELINE = HostPolicy.model_construct()
