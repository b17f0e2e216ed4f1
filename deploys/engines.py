"""The policy's container engines, each able to give containers GPUs."""

from gpuready.collector.engine_table import ENGINES
from gpuready.deploys.devices import spec_for_cdi_mode
from gpuready.deploys.entrance import current_policy, deploy, run_if_deploy_file
from gpuready.operations import engine_setup
from gpuready.operations import engines as operations
from gpuready.operations.injection import cdi_spec


@deploy("Engines")
def deployable_engines() -> None:
    """Goes before every change."""
    operations.deployable(name="The engines can be deployed to")


@deploy("Engines", needs=[deployable_engines, spec_for_cdi_mode])
def engines() -> None:
    policy = current_policy().engines
    if policy.named:
        operations.installed(name="The engines are installed")
    for engine in (ENGINES[name] for name in policy.named):
        engine_setup.step_of(engine)(name=f"{engine.title} can give containers GPUs")
    if policy.podman and current_policy().devices.injection != "cdi":
        cdi_spec(name="A CDI spec is written at boot and after a driver change")


run_if_deploy_file(__name__, engines)
