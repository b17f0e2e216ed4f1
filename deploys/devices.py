"""GPU slices and unit rules, and the cures for GPUs that a daemon-reload takes away."""

from gpuready.deploys.entrance import current_policy, deploy, run_if_deploy_file
from gpuready.operations import devices as operations
from gpuready.operations.injection import cdi_spec, injection_mode


@deploy("Injection")
def spec_for_cdi_mode() -> None:
    """Goes before the toolkit and the engines: that mode starts no container without a spec."""
    if current_policy().devices.injection == "cdi":
        cdi_spec(name="A CDI spec is written at boot and after a driver change")


@deploy("Injection", needs=[spec_for_cdi_mode])
def injection() -> None:
    policy = current_policy()
    if policy.devices.injection and policy.toolkit is None:
        injection_mode(name="config.toml has the injection mode")


@deploy("Devices", needs=[injection])
def devices() -> None:
    operations.links(name="Links name this boot's device nodes")
    operations.unit_rules(name="Slices and units have their device rules")


run_if_deploy_file(__name__, devices)
