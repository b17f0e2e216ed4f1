"""The NVIDIA Container Toolkit: four packages at one version, and config.toml."""

from gpuready.deploys.devices import spec_for_cdi_mode
from gpuready.deploys.entrance import current_policy, deploy, run_if_deploy_file
from gpuready.model.engines.toolkit import toolkit_packages
from gpuready.operations import toolkit as operations
from gpuready.operations.packages import holds, recovery


@deploy("Toolkit", needs=[spec_for_cdi_mode])
def toolkit() -> None:
    policy = current_policy().toolkit
    if policy is None:
        return

    recovery.recovered(name="No package transaction is unfinished")
    operations.downloaded(policy, name="Nothing stands in the toolkit's way")
    operations.installed(name="The toolkit is installed")
    holds.held(lambda host: toolkit_packages(host).values(), name="Its packages are held")
    operations.configured(name="config.toml has the policy's values")


run_if_deploy_file(__name__, toolkit)
