"""What a cluster asks of the host itself, and the site's own sysctls, modules and limits."""

from gpuready.deploys.entrance import add_settings, deploy, run_if_deploy_file
from gpuready.operations import host_settings


@deploy("Node")
def possible_node() -> None:
    add_settings(host_settings, preconditions=True)


@deploy("Node", needs=[possible_node])
def node() -> None:
    add_settings(host_settings)


run_if_deploy_file(__name__, node)
