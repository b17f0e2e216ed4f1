"""MIG: the profiles that each GPU offers, and its instances."""

import re

from ..gatherer import Gatherer
from .driver import start_nvidia_smi, wait_for_report

MIG_SERVICE = "gpuready-mig.service"
MIG_PROGRAM = "/usr/local/libexec/gpuready/restore-mig"
# Left by a change of layout until what follows from it is done. It lists the services to start.
MIG_NOTE = "/run/gpuready/mig-changed"
PROFILES, PLACEMENTS = "mig-lgip", "mig-lgipp"
GPU_INSTANCES, COMPUTE_INSTANCES = "mig-lgi", "mig-lci"


def files(gatherer: Gatherer) -> None:
    gatherer.read(MIG_PROGRAM)
    gatherer.stat(MIG_NOTE)


def live(gatherer: Gatherer) -> None:
    """Asks only where MIG is on or pending, or where a layout is wanted."""
    report = wait_for_report(gatherer, gatherer.deadline)
    modes = re.findall(r"<(?:current|pending)_mig>(Enabled|Disabled)<", report)
    is_wanted = MIG_PROGRAM in gatherer.files or MIG_SERVICE in gatherer.request.get("units", ())
    names = [PROFILES, PLACEMENTS] if "Enabled" in modes or (modes and is_wanted) else []
    if "Enabled" in modes:
        names += [GPU_INSTANCES, COMPUTE_INSTANCES]
    for name in names:
        start_nvidia_smi(gatherer, name, "mig", name[len("mig") :])
    if "Enabled" in modes and "nvidia-smi-list" not in gatherer.commands:
        start_nvidia_smi(gatherer, "nvidia-smi-list", "-L")
