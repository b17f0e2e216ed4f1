"""Before anything changes: every package that the run will need is resolved and downloaded."""

from gpuready.deploys.entrance import current_policy, deploy, run_if_deploy_file
from gpuready.operations import engines, toolkit
from gpuready.operations.packages import driver_packages
from gpuready.operations.packages.recovery import recovered


@deploy("Packages")
def packages() -> None:
    policy = current_policy()
    recovered(name="No package transaction is unfinished")
    if policy.toolkit:
        toolkit.finished(policy.toolkit, name="The toolkit is not half installed")
    if driver := policy.managed_driver:
        driver_packages.finished(driver, name="The driver is not half installed")
        driver_packages.downloaded(driver, name="The driver can be had")
    if policy.toolkit:
        toolkit.downloaded(policy.toolkit, name="The toolkit can be had")
    if policy.engines.named:
        engines.downloaded(name="The engines can be had")


run_if_deploy_file(__name__, packages)
