"""A timer that keeps the host's compliance and GPU metrics fresh for node_exporter."""

from gpuready.deploys.entrance import current_policy, deploy, run_if_deploy_file
from gpuready.operations import monitoring as steps


@deploy("Timer's program")
def runnable_timer() -> None:
    timer = current_policy().monitoring.timer
    if timer and timer.enabled:
        steps.has_gpuready(timer, name="gpuready is on the host")


@deploy("Monitoring", needs=[runnable_timer])
def monitoring() -> None:
    timer = current_policy().monitoring.timer
    if timer and timer.enabled:
        steps.timer(timer, name="The metrics timer runs")
    elif timer:
        steps.no_timer(timer, name="There is no metrics timer")


run_if_deploy_file(__name__, monitoring)
