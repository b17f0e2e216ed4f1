"""Tells when a job or a pod keeps the collector from seeing its host."""

import glob
import os
from typing import Optional

_WAY_OUT = "start it with `systemd-run --pipe`, which leaves the job or session"


def obstacle() -> Optional[str]:
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return "it runs in a pod, and would describe that; use `collector --kubernetes-jobs`"
    for node in sorted(glob.glob("/dev/nvidia[0-9]*") + glob.glob("/dev/nvidiactl")):
        # access() asks the device cgroup too, and unlike open() it does not wake the driver.
        if _mode_allows(node) and not os.access(node, os.R_OK | os.W_OK):
            return "its cgroup may not open {}; {}".format(node, _WAY_OUT)
    return None


def _mode_allows(node: str) -> bool:
    return os.path.exists(node) and (os.getuid() == 0 or os.stat(node).st_mode & 0o6 == 0o6)
