"""The NVIDIA driver: installed, held, loaded, and ready again after every boot."""

from gpuready.deploys.entrance import current_policy, deploy, run_if_deploy_file
from gpuready.model.driver.driver_set import held_with_driver
from gpuready.operations import driver_setup, files
from gpuready.operations.packages import driver_packages, holds, kernel_holds, recovery
from gpuready.templates import render
from gpuready.wanted.driver import MODPROBE_FILE, boot_modules


@deploy("Driver")
def driver() -> None:
    policy = current_policy().managed_driver
    if policy is None:
        return

    recovery.recovered(name="No package transaction is unfinished")
    driver_packages.downloaded(policy, name="Nothing stands in the driver's way")
    # Before the packages, whose scripts may load the module.
    files.file(
        MODPROBE_FILE,
        render("modprobe.conf", options=policy.options),
        name="nouveau is off, and the module has its options",
    )
    driver_packages.installed(policy, name="The driver is installed")
    if policy.source != "existing":
        holds.held(held_with_driver, name="Its packages are held")
        kernel_holds.as_needed(name="The next kernel will have a module")
    files.file(
        "/etc/modules-load.d/gpuready.conf",
        render("modules-load.conf", modules=boot_modules(current_policy())),
        name="The modules load at boot",
    )
    driver_setup.initramfs_rebuilt(name="The initramfs is current")
    driver_setup.loaded(name="The device nodes are made at boot")
    if policy.persistence:
        driver_setup.persistence(name="nvidia-persistenced runs")
    driver_setup.fabric_manager(name="Fabric Manager runs where there is an NVSwitch")


run_if_deploy_file(__name__, driver)
