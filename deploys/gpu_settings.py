"""The GPUs' own settings, such as the power limit and the ECC mode."""

from gpuready.deploys.entrance import add_settings, deploy, run_if_deploy_file
from gpuready.operations import gpu_settings as operations


@deploy("GPU settings")
def possible_gpu_settings() -> None:
    add_settings(operations, preconditions=True)


@deploy("GPU settings", needs=[possible_gpu_settings])
def gpu_settings() -> None:
    add_settings(operations)


run_if_deploy_file(__name__, gpu_settings)
