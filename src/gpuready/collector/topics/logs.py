"""The logs that state why a module was not built, or a service or a container did not start."""

import contextlib
import functools
import glob
import json
import os
import re
import time
from typing import Any, Dict, Iterator, List, Optional, Tuple

from .. import commands, kernel_log
from ..engine_table import DAEMON_UNITS
from ..gatherer import Gatherer
from ..log_matching import matches, signatures_for

# DKMS moves the log of a build that succeeded out of this folder.
BUILD_LOGS = (
    "/var/lib/dkms/nvidia*/*/build/make.log",
    "/var/cache/akmods/nvidia*/*.failed.log",
    "/var/log/nvidia-installer.log",
)
SAVED_KERNEL_LOGS = ("/var/log/kern.log", "/var/log/messages")
# What these services start logs its errors here, and not to the journal.
OWN_LOGS = {
    "slurmd": ("/var/log/slurmd.log", "/var/log/slurm*/slurmd*.log"),
    "k3s": ("/var/lib/rancher/k3s/agent/containerd/containerd.log",),
    "rke2": ("/var/lib/rancher/rke2/agent/containerd/containerd.log",),
}
NVIDIA_POD_LOGS = ("/var/log/pods/*nvidia*/*", "/var/log/pods/*gpu-feature*/*")
JOB_STARTERS = (
    *DAEMON_UNITS,
    "cri-docker.service",
    "kubelet.service",
    "snap.microk8s.daemon-kubelite.service",
    "slurmd.service",
)
RECENT_MINUTES = 15
"""Longer than the kubelet's longest wait before it tries a pod again."""

Excerpt = Dict[str, Any]

_OTHER_SERVICES = re.compile(r"nvidia.*|gpuready.*|(munge|dkms|systemd-modules-load)\.service")
_JOURNAL = ("journalctl", "--boot", "--all", "--no-pager", "--output=short-unix")
_LIST_FAILED = ("systemctl", "list-units", "--state=failed,auto-restart", "--plain", "--no-legend")
_JOURNAL_HEAD = re.compile(r"^(\d+\.\d+) \S+ ([^\s\[:]+)\S* ", re.MULTILINE)
_ATTEMPT = re.compile(r"^(?:(\d+\.\d+) \S+ systemd\S* )?Start(?:ing|ed) ", re.MULTILINE)
_LOCAL_TIME = re.compile(r'(?:\[|time=")(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)\S* ')
_POD_LOG_HEAD = re.compile(r"^\S+ std(?:out|err) [FP] ?", re.MULTILINE)
# A start that succeeded, and the earlier errors that it shows to have passed.
_CURED_BY = (
    (
        re.compile(r"returns sandbox id|Ran pod sandbox"),
        re.compile(r"PodSandbox|[Ss]andbox for pod"),
    ),
    (
        re.compile(r"StartContainer for \S+ returns successfully|Started container"),
        re.compile(r"^(?!.*(?:nvidia-c|CDI|hook)).*(?:create failed|failed to start shim)"),
    ),
)
_NVIDIAS_OWN_POD = re.compile(
    r"nvidia-(?:.*device-plugin|.*driver|container-toolkit|.*validator|mig-|dcgm)|gpu-feature"
)
_POD_CGROUPS = tuple(
    "/sys/fs/cgroup/{}kubepods*/{}".format(hierarchy, depth)
    for hierarchy in ("", "pids/")
    for depth in ("*/", "*/*/")
)
_DRIVER_CONTAINER_IS_READY = "now waiting for signal"
_NOT_PERMITTED = re.compile(r"not seeing messages|insufficient permissions")
_BUILT_FOR = re.compile(r"(?:for kernel |-for-|KERNEL_UNAME=['\"]?|/lib/modules/)(\d[\w.+~-]+)")
_KERNELS_COMPILER = re.compile(r"The kernel was built by: +\S*?(gcc-\d+)")
_LOG_BYTES, _OWN_LOG_BYTES, _POD_LOG_BYTES = 4 * 1024 * 1024, 64 * 1024, 8192
_LAST_LINES_OF_A_POD = 4


def files(gatherer: Gatherer) -> None:
    gatherer.probe("build-logs", functools.partial(_build_logs, gatherer))
    gatherer.probe("container-errors", functools.partial(_container_errors, gatherer))
    site = [signature["id"] for signature in gatherer.request.get("site_signatures", ())]
    gatherer.probe("site-signatures", lambda: site)
    if not gatherer.live:
        gatherer.probe("saved-kernel-log", functools.partial(_saved_kernel_log, gatherer))


def live(gatherer: Gatherer) -> None:
    if "/run/systemd/system" in gatherer.files:
        gatherer.probe("failed-services", functools.partial(_failed_services, gatherer))
        gatherer.probe("start-errors", functools.partial(_start_errors, gatherer))


def last_attempt(journal: str, request: Dict[str, Any]) -> List[Dict[str, Any]]:
    """What a failed service logged since systemd last started it."""
    start = max((attempt.start() for attempt in _ATTEMPT.finditer(journal)), default=0)
    said = _unescaped(_JOURNAL_HEAD.sub("", journal[start:]))
    return matches(re.sub(r"\n +", "\n", said), signatures_for(request, "service"))


def timed_errors(journal: str, request: Dict[str, Any]) -> List[Excerpt]:
    """The matches in a journal printed as short-unix, each with its time and program."""
    errors = []
    for line, match in _standing_errors(re.sub(r"\n +", " ", journal), request):
        head = _JOURNAL_HEAD.match(line)
        if head:
            where = "the journal of " + head.group(2)
            errors.append({"where": where, "time": float(head.group(1)), "matches": [match]})
    return errors


def _standing_errors(log: str, request: Dict[str, Any]) -> Iterator[Tuple[str, Dict[str, Any]]]:
    """Each match with its line. While a node comes up its pods fail for a moment."""
    lines = _unescaped(log).split("\n")
    for success, cured in _CURED_BY:
        last = next((at for at in reversed(range(len(lines))) if success.search(lines[at])), 0)
        lines[:last] = [line for line in lines[:last] if not cured.search(line)]
    log = "\n".join(lines)
    for match in matches(log, signatures_for(request, "container")):
        yield lines[log.count("\n", 0, match["at"])], match


def _unescaped(log: str) -> str:
    """Each program that passes an error on quotes it once more."""
    return re.sub(r"\\+[nt]", " ", re.sub(r'\\+"', '"', log))


def _failed_services(gatherer: Gatherer) -> Dict[str, List[Dict[str, Any]]]:
    units = re.findall(r"(?m)^\W*(\S+\.service) ", _output(gatherer, *_LIST_FAILED, "--full"))
    return {
        unit: last_attempt(_service_log(gatherer, unit), gatherer.request)
        for unit in units
        if unit in JOB_STARTERS or _OTHER_SERVICES.fullmatch(unit)
    }


def _service_log(gatherer: Gatherer, unit: str) -> str:
    """Its journal, and then what it has put in a log of its own since its last start."""
    journal = _output(gatherer, *_JOURNAL, "--lines=300", "--unit=" + unit)
    starts = [float(at) for at in _ATTEMPT.findall(journal) if at]
    own = []
    for path in _paths(gatherer, *OWN_LOGS.get(re.split("[-.]", unit)[0], ())) if starts else ():
        is_of_last_start = False
        for line in _tail(gatherer, path, _OWN_LOG_BYTES).split("\n"):
            is_of_last_start = is_of_last_start or (_local_time(line) or 0) >= int(starts[-1])
            if is_of_last_start:
                own.append(_LOCAL_TIME.sub("", line, count=1))
    return "\n".join([journal, *own])


def _start_errors(gatherer: Gatherer) -> List[Excerpt]:
    """`docker run --rm` and a pod leave their error nowhere but in the journal."""
    recent = "--since=-{}min".format(RECENT_MINUTES)
    units = ("--unit=" + unit for unit in JOB_STARTERS)
    journal = _output(gatherer, *_JOURNAL, recent, "--reverse", "--lines=2000", *units)
    entries = re.split(r"\n(?! )", journal)
    return timed_errors("\n".join(reversed(entries)), gatherer.request)


def _output(gatherer: Gatherer, *argv: str) -> str:
    result = commands.run(argv, gatherer.deadline)
    if _NOT_PERMITTED.search(result.get("stderr", "")):
        raise PermissionError
    if result["status"] not in ("ok", "absent"):
        raise RuntimeError("{}: {}".format(argv[0], result["status"]))
    return str(result.get("stdout", ""))


def _build_logs(gatherer: Gatherer) -> List[Excerpt]:
    builds = []
    for path in gatherer.stat(*BUILD_LOGS):
        text = _text(gatherer, path, _LOG_BYTES)
        kernel = _BUILT_FOR.search(path.replace(".failed.log", "") + "\n" + text)
        builds.append(
            {
                "where": path,
                "kernel": kernel.group(1) if kernel else "",
                "compiler": _kernels_compiler(text),
                "matches": matches(text, signatures_for(gatherer.request, "build")),
            }
        )
    return builds


def _kernels_compiler(build_log: str) -> str:
    compiler = _KERNELS_COMPILER.search(build_log)
    return compiler.group(1) if compiler else "gcc"


def _saved_kernel_log(gatherer: Gatherer) -> Dict[str, Any]:
    """A tree that was copied from a running host may hold the log of its last boot."""
    paths = gatherer.stat(*SAVED_KERNEL_LOGS)
    text = _text(gatherer, paths[0], _LOG_BYTES, from_end=True) if paths else ""
    last_boot = "\n".join(re.findall(r" kernel: (.*)", text)).rpartition("Linux version ")[2]
    return {"matches": kernel_log.matches_in(last_boot, signatures_for(gatherer.request, "kernel"))}


def _container_errors(gatherer: Gatherer) -> List[Excerpt]:
    found = (*_docker_errors(gatherer), *_pod_errors(gatherer), *_own_log_errors(gatherer))
    return [each for each in found if each["matches"]]


def _own_log_errors(gatherer: Gatherer) -> Iterator[Excerpt]:
    for path in _paths(gatherer, *(each for logs in OWN_LOGS.values() for each in logs)):
        for line, match in _standing_errors(
            _tail(gatherer, path, _OWN_LOG_BYTES), gatherer.request
        ):
            logged = _local_time(line)
            if logged:
                yield {"where": path, "time": logged, "matches": [match]}


def _local_time(line: str) -> Optional[float]:
    stamp = _LOCAL_TIME.match(line)
    return time.mktime(time.strptime(stamp.group(1), "%Y-%m-%dT%H:%M:%S")) if stamp else None


def _docker_errors(gatherer: Gatherer) -> Iterator[Excerpt]:
    """Docker keeps the error of a container's last start until it starts or is removed."""
    settings = _text(gatherer, "/etc/docker/daemon.json", _LOG_BYTES)
    moved = re.search(r'"data-root"\s*:\s*"(/[^"]*)"', settings)
    root = glob.escape(moved.group(1)) if moved else "/var/lib/docker"
    signatures = signatures_for(gatherer.request, "container")
    for path in _paths(gatherer, root + "/containers/*/config.v2.json"):
        text = _text(gatherer, path, _LOG_BYTES)
        if re.search(r'"Error":\s*"[^"]', text):
            try:
                container = json.loads(text)
                name, error = container["Name"].lstrip("/"), container["State"]["Error"]
            except (ValueError, KeyError):
                continue
            found = matches(_unescaped(error).replace("\n", " "), signatures)
            yield {
                "where": "container " + name,
                "time": _modified(gatherer, path),
                "matches": found,
            }


def _pod_errors(gatherer: Gatherer) -> Iterator[Excerpt]:
    """From the end of the latest run of each of NVIDIA's containers."""
    for folder in _paths(gatherer, *NVIDIA_POD_LOGS):
        runs = _paths(gatherer, glob.escape(folder) + "/[0-9]*.log")
        if not runs:
            continue
        latest = max(runs, key=lambda path: (len(path), path))
        namespace, _, pod = folder.split("/")[4].rpartition("_")[0].partition("_")
        text = _unescaped(_POD_LOG_HEAD.sub("", _tail(gatherer, latest, _POD_LOG_BYTES)))
        is_building = "nvidia-driver" in pod and _DRIVER_CONTAINER_IS_READY not in text
        logs = ("container", "build") if is_building else ("container",)
        found = matches(text, signatures_for(gatherer.request, *logs))
        link = "/var/log/containers/{}_{}_{}-".format(pod, namespace, os.path.basename(folder))
        has_restarted = not latest.endswith("/0.log")
        if has_restarted and _NVIDIAS_OWN_POD.search(pod) and not _is_running(gatherer, link):
            last_words = "\n".join(text.rstrip().split("\n")[-_LAST_LINES_OF_A_POD:])
            found += matches(last_words, signatures_for(gatherer.request, "pod"))
        yield {
            "where": "pod {}/{}".format(namespace, pod),
            "time": _modified(gatherer, latest),
            "compiler": _kernels_compiler(text),
            "matches": found,
        }


def _is_running(gatherer: Gatherer, link: str) -> bool:
    """The kubelet's link to a container's log ends in the id that its cgroup is named after."""
    ids = [path[len(link) : -len(".log")] for path in _paths(gatherer, glob.escape(link) + "*.log")]
    cgroups = (folder + "*" + glob.escape(id) + "*" for id in ids for folder in _POD_CGROUPS)
    return any(_paths(gatherer, pattern) for pattern in cgroups)


def _paths(gatherer: Gatherer, *patterns: str) -> List[str]:
    """Unrecorded: a host can have thousands, and the journal has what root alone may list."""
    return [path for each in patterns for path in gatherer.tree.expand(each, lambda *_: None)]


def _tail(gatherer: Gatherer, path: str, limit: int) -> str:
    with contextlib.suppress(PermissionError):
        return _text(gatherer, path, limit, from_end=True)
    return ""


def _modified(gatherer: Gatherer, path: str) -> float:
    return os.stat(gatherer.tree.local_path(path)).st_mtime


def _text(gatherer: Gatherer, path: str, limit: int, from_end: bool = False) -> str:
    """Empty if there is no regular file: a log may go while it is read."""
    local = gatherer.tree.local_path(path)
    if not os.path.isfile(local):
        return ""
    with open(local, "rb") as file:
        if from_end:
            file.seek(max(os.fstat(file.fileno()).st_size - limit, 0))
        return file.read(limit).decode("utf-8", "replace")
