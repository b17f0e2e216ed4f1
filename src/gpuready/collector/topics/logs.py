"""The logs that state why a module was not built, or a service or a container did not start."""

import functools
import glob
import json
import re
import time
from typing import Any, Dict, Iterator, List, Optional, Tuple

from .. import commands, kernel_log, log_files, pod_logs
from ..engine_table import DAEMON_UNITS, ON_DEMAND_UNITS
from ..gatherer import Gatherer
from ..log_files import Excerpt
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
JOB_STARTERS = (
    *DAEMON_UNITS,
    "cri-docker.service",
    "k0scontroller.service",
    "k0sworker.service",
    "kubelet.service",
    "snap.microk8s.daemon-kubelite.service",
    "slurmd.service",
)
RECENT_MINUTES = 15
"""Longer than the kubelet's longest wait before it tries a pod again."""

_OTHER_SERVICES = re.compile(r"nvidia.*|gpuready.*|(munge|dkms|systemd-modules-load)\.service")
_JOURNAL = ("journalctl", "--boot", "--all", "--no-pager", "--output=short-unix")
_LIST_FAILING = (
    *("systemctl", "list-units", "--state=failed,auto-restart,start"),
    *("--plain", "--no-legend", "--full"),
)
_LISTED_SERVICE = re.compile(r"^\W*(\S+\.service) +\S+ +\S+ +(\S+)", re.MULTILINE)
_JOURNAL_HEAD = re.compile(r"^(\d+\.\d+) \S+ ([^\s\[:]+)\S* ", re.MULTILINE)
_ATTEMPT = re.compile(r"^(?:(\d+\.\d+) \S+ systemd\S* )?Start(?:ing|ed) ", re.MULTILINE)
_LOCAL_TIME = re.compile(r'(?:\[|time=")(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)\S* ')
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
    (
        re.compile(r"Successfully registered node"),
        re.compile(r"register node|node status|lease exists|Waiting to retrieve|CA certs"),
    ),
)
_NOT_PERMITTED = re.compile(r"not seeing messages|insufficient permissions")
_BUILT_FOR = re.compile(r"(?:for kernel |-for-|KERNEL_UNAME=['\"]?|/lib/modules/)(\d[\w.+~-]+)")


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
    said = log_files.unescaped(_JOURNAL_HEAD.sub("", journal[_last_start(journal) :]))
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
    lines = log_files.unescaped(log).split("\n")
    for success, cured in _CURED_BY:
        last = next((at for at in reversed(range(len(lines))) if success.search(lines[at])), 0)
        lines[:last] = [line for line in lines[:last] if not cured.search(line)]
    log = "\n".join(lines)
    for match in matches(log, signatures_for(request, "container")):
        yield lines[log.count("\n", 0, match["at"])], match


def _failed_services(gatherer: Gatherer) -> Dict[str, List[Dict[str, Any]]]:
    found = {}
    for unit, state in _LISTED_SERVICE.findall(_output(gatherer, *_LIST_FAILING)):
        if not (unit in JOB_STARTERS or _OTHER_SERVICES.fullmatch(unit)):
            continue
        journal = _output(gatherer, *_JOURNAL, "--lines=300", "--unit=" + unit)
        if state == "start":
            # One that takes long to fail is mostly seen starting again.
            journal = journal[: _last_start(journal)]
            if "Scheduled restart job" not in journal[_last_start(journal) :]:
                continue
        found[unit] = last_attempt(_with_own_log(gatherer, unit, journal), gatherer.request)
    return found


def _last_start(journal: str) -> int:
    return max((attempt.start() for attempt in _ATTEMPT.finditer(journal)), default=0)


def _with_own_log(gatherer: Gatherer, unit: str, journal: str) -> str:
    """Adds what the service has put in a log of its own since its last start."""
    starts = [float(at) for at in _ATTEMPT.findall(journal) if at]
    patterns = OWN_LOGS.get(re.split("[-.]", unit)[0], ()) if starts else ()
    own = []
    for path in log_files.paths(gatherer, *patterns):
        is_of_last_start = False
        for line in log_files.tail(gatherer, path).split("\n"):
            is_of_last_start = is_of_last_start or (_local_time(line) or 0) >= int(starts[-1])
            if is_of_last_start:
                own.append(_LOCAL_TIME.sub("", line, count=1))
    return "\n".join([journal, *own])


def _start_errors(gatherer: Gatherer) -> List[Excerpt]:
    """`docker run --rm` and a pod leave their error nowhere but in the journal."""
    recent = "--since=-{}min".format(RECENT_MINUTES)
    units = ("--unit=" + unit for unit in (*JOB_STARTERS, *ON_DEMAND_UNITS))
    journal = _output(gatherer, *_JOURNAL, recent, "--reverse", "--lines=2000", *units)
    entries = [each for each in re.split(r"\n(?! )", journal) if _JOURNAL_HEAD.match(each)]
    entries = [*reversed(entries), *_starts_in_own_logs(gatherer)]
    entries.sort(key=lambda entry: float(entry.split()[0]))
    return timed_errors("\n".join(entries), gatherer.request)


def _starts_in_own_logs(gatherer: Gatherer) -> Iterator[str]:
    """As journal entries. k3s has a pod's errors in the journal, and its start only here."""
    for path in _own_logs(gatherer):
        for line in log_files.tail(gatherer, path).split("\n"):
            for success, _ in _CURED_BY:
                started = success.search(line)
                if started:
                    yield "{:.1f} - containerd: {}".format(_local_time(line) or 0, started.group())


def _own_logs(gatherer: Gatherer) -> List[str]:
    return log_files.paths(gatherer, *(each for logs in OWN_LOGS.values() for each in logs))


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
        text = log_files.text(gatherer, path)
        kernel = _BUILT_FOR.search(path.replace(".failed.log", "") + "\n" + text)
        builds.append(
            {
                "where": path,
                "kernel": kernel.group(1) if kernel else "",
                "compiler": log_files.kernels_compiler(text),
                "matches": matches(text, signatures_for(gatherer.request, "build")),
            }
        )
    return builds


def _saved_kernel_log(gatherer: Gatherer) -> Dict[str, Any]:
    """A tree that was copied from a running host may hold the log of its last boot."""
    paths = gatherer.stat(*SAVED_KERNEL_LOGS)
    text = log_files.text(gatherer, paths[0], from_end=True) if paths else ""
    last_boot = "\n".join(re.findall(r" kernel: (.*)", text)).rpartition("Linux version ")[2]
    return {"matches": kernel_log.matches_in(last_boot, signatures_for(gatherer.request, "kernel"))}


def _container_errors(gatherer: Gatherer) -> List[Excerpt]:
    found = (*_docker_errors(gatherer), *pod_logs.errors(gatherer), *_own_log_errors(gatherer))
    return [each for each in found if each["matches"]]


def _own_log_errors(gatherer: Gatherer) -> Iterator[Excerpt]:
    for path in _own_logs(gatherer):
        for line, match in _standing_errors(log_files.tail(gatherer, path), gatherer.request):
            logged = _local_time(line)
            if logged:
                yield {"where": path, "time": logged, "matches": [match]}


def _local_time(line: str) -> Optional[float]:
    stamp = _LOCAL_TIME.match(line)
    return time.mktime(time.strptime(stamp.group(1), "%Y-%m-%dT%H:%M:%S")) if stamp else None


def _docker_errors(gatherer: Gatherer) -> Iterator[Excerpt]:
    """Docker keeps the error of a container's last start until it starts or is removed."""
    settings = log_files.text(gatherer, "/etc/docker/daemon.json")
    moved = re.search(r'"data-root"\s*:\s*"(/[^"]*)"', settings)
    root = glob.escape(moved.group(1)) if moved else "/var/lib/docker"
    signatures = signatures_for(gatherer.request, "container")
    for path in log_files.paths(gatherer, root + "/containers/*/config.v2.json"):
        text = log_files.text(gatherer, path)
        if re.search(r'"Error":\s*"[^"]', text):
            try:
                container = json.loads(text)
                name, error = container["Name"].lstrip("/"), container["State"]["Error"]
            except (ValueError, KeyError):
                continue
            found = matches(log_files.unescaped(error).replace("\n", " "), signatures)
            yield {
                "where": "container " + name,
                "time": log_files.modified(gatherer, path),
                "matches": found,
            }
