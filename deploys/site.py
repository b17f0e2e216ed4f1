"""Every deploy: `pyinfra inventories/fleet.py deploys/site.py`."""

from gpuready.deploys.devices import devices, injection
from gpuready.deploys.driver import driver
from gpuready.deploys.engines import deployable_engines, engines
from gpuready.deploys.entrance import run_if_deploy_file
from gpuready.deploys.gpu_settings import gpu_settings, possible_gpu_settings
from gpuready.deploys.kernel import kernel
from gpuready.deploys.mig import fitting_mig, mig
from gpuready.deploys.monitoring import monitoring, runnable_timer
from gpuready.deploys.mps import attainable_sharing, mps
from gpuready.deploys.node import node, possible_node
from gpuready.deploys.packages import packages
from gpuready.deploys.selinux import selinux
from gpuready.deploys.systemd import systemd
from gpuready.deploys.toolkit import toolkit

DEPLOYS = (
    # These only refuse, so that a host which cannot meet its policy is not changed at all.
    deployable_engines,
    possible_gpu_settings,
    fitting_mig,
    attainable_sharing,
    runnable_timer,
    packages,
    possible_node,
    driver,
    gpu_settings,
    mig,
    mps,
    injection,
    toolkit,
    engines,
    selinux,
    systemd,
    devices,
    monitoring,
    node,
    kernel,
)

run_if_deploy_file(__name__, *DEPLOYS)
