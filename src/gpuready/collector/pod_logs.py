"""Why NVIDIA's own pods, such as the device plugin and the driver, do not work."""

import glob
import os
import re
from typing import Iterator

from . import log_files
from .gatherer import Gatherer
from .log_files import Excerpt
from .log_matching import matches, signatures_for

NVIDIA_POD_LOGS = ("/var/log/pods/*nvidia*/*", "/var/log/pods/*gpu-feature*/*")
_POD_LOG_HEAD = re.compile(r"^\S+ std(?:out|err) [FP] ?", re.MULTILINE)
_NVIDIAS_OWN_POD = re.compile(
    r"nvidia-(?:.*device-plugin|.*driver|container-toolkit|.*validator|mig-|dcgm|fabric)"
    r"|gpu-feature"
)
_POD_CGROUPS = tuple(
    "/sys/fs/cgroup/{}kube*/{}".format(hierarchy, depth)
    for hierarchy in ("", "pids/")
    for depth in ("*/", "*/*/", "*/*/*/")
)
_POD_IS_READY = re.compile(r"now waiting for signal|Registered device plugin")


def errors(gatherer: Gatherer) -> Iterator[Excerpt]:
    """From the end of the latest run of each of NVIDIA's containers."""
    for folder in log_files.paths(gatherer, *NVIDIA_POD_LOGS):
        latest = _latest_run(gatherer, folder)
        namespace, _, pod = folder.split("/")[4].rpartition("_")[0].partition("_")
        if not (latest and _NVIDIAS_OWN_POD.search(pod)):
            continue
        link = "/var/log/containers/{}_{}_{}-".format(pod, namespace, os.path.basename(folder))
        log, is_running = log_files.tail(gatherer, latest), _is_running(gatherer, link)
        if log and not is_running and _has_successor(gatherer, folder, log):
            continue
        text = log_files.unescaped(_POD_LOG_HEAD.sub("", log))
        text = _POD_IS_READY.split(text)[-1]
        # A pod that waited for the driver has errors further up, and a build has them anywhere.
        found = matches(_last_lines(text, 12), signatures_for(gatherer.request, "container"))
        if "nvidia-driver" in pod:
            found += matches(text, signatures_for(gatherer.request, "build"))
        if not (latest.endswith("/0.log") or is_running):
            found += matches(_last_lines(text, 4), signatures_for(gatherer.request, "pod"))
        yield {
            "where": "pod {}/{}".format(namespace, pod),
            "time": log_files.modified(gatherer, latest),
            "compiler": log_files.kernels_compiler(text),
            "matches": found,
        }


def _latest_run(gatherer: Gatherer, folder: str) -> str:
    runs = log_files.paths(gatherer, glob.escape(folder) + "/[0-9]*.log")
    return max(runs, key=lambda path: (len(path), path), default="")


def _has_successor(gatherer: Gatherer, folder: str, log: str) -> bool:
    """An init container has succeeded, whatever it said, if another of its pod began after it."""
    ended = _last_lines(log, 1).partition(" ")[0]
    others = set(log_files.paths(gatherer, glob.escape(os.path.dirname(folder)) + "/*")) - {folder}
    runs = filter(None, (_latest_run(gatherer, other) for other in others))
    return any(log_files.text(gatherer, run, 64).partition(" ")[0] > ended for run in runs)


def _last_lines(text: str, count: int) -> str:
    return "\n".join(text.rstrip().split("\n")[-count:])


def _is_running(gatherer: Gatherer, link: str) -> bool:
    """The kubelet's link to a container's log ends in the id that its cgroup is named after."""
    ids = [
        path[len(link) : -len(".log")]
        for path in log_files.paths(gatherer, glob.escape(link) + "*.log")
    ]
    cgroups = (folder + "*" + glob.escape(id) + "*" for id in ids for folder in _POD_CGROUPS)
    return any(log_files.paths(gatherer, pattern) for pattern in cgroups)
