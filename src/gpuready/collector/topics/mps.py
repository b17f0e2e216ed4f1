"""The MPS control daemon's limits, and the driver's limits on cgroups."""

import contextlib
import os
import re
import time
from typing import Any, Dict, List, Optional

from .. import commands, containers
from ..container_specs import LIMIT_VARIABLES, LIMITS_HOOK
from ..gatherer import Gatherer, lines_matching
from .driver import LOADED_VERSION, forbid_module_loading, nvidia_smi

MPS_SERVICE = "gpuready-mps.service"
MPS_PROGRAM = "/usr/local/sbin/gpuready-mps"
CAPS_SERVICE = "gpuready-caps.service"
CAPS_PROGRAM = "/usr/local/sbin/gpuready-caps"
CONTROL = "nvidia-cuda-mps-control"
FIRST_BRANCH_WITH_LIMITS = 615
# A healthy daemon answers in milliseconds. A stuck one must not use up the host's time limit.
ANSWER_SECONDS = 5
_CGROUPS = "/sys/fs/cgroup"


def files(gatherer: Gatherer) -> None:
    gatherer.read(MPS_PROGRAM, CAPS_PROGRAM)
    gatherer.read(*("/etc/systemd/system/" + unit for unit in (MPS_SERVICE, CAPS_SERVICE)))


def live(gatherer: Gatherer) -> None:
    information = "".join(
        gatherer.text(path) for path in gatherer.files.copy() if path.endswith("/information")
    )
    uuids = re.findall(r"GPU UUID:\s+(GPU-[0-9a-f-]+)\s", information)
    folder = re.search(r"CUDA_MPS_PIPE_DIRECTORY=(/[\w./-]+)", gatherer.text(MPS_PROGRAM))
    if folder:
        gatherer.probe("mps", lambda: ask_daemon(folder.group(1), uuids, gatherer.deadline))
    branch = re.search(r"\s(\d{3})\.\d+", gatherer.text(LOADED_VERSION))
    if branch and int(branch.group(1)) >= FIRST_BRANCH_WITH_LIMITS:
        gatherer.probe("memory-limits", lambda: cgroup_limits(gatherer, information))
        gatherer.start(
            "nvidia-cdi-hook", ["nvidia-cdi-hook", "--help"], lines_matching(LIMITS_HOOK)
        )


def ask_daemon(folder: str, uuids: List[str], deadline: float) -> Optional[Dict[str, Any]]:
    """None if no daemon listens there. Only a CUDA client, never a question, starts a server."""

    def ask(*words: str) -> str:
        script = 'echo "$1" | CUDA_MPS_PIPE_DIRECTORY="$2" ' + CONTROL
        argv = ["sh", "-c", script, "sh", " ".join(words), folder]
        result = commands.run(argv, min(deadline, time.monotonic() + ANSWER_SECONDS))
        complaint = result.get("stderr", "").strip()
        if "Cannot find MPS control daemon" in complaint:
            raise ConnectionRefusedError
        if result["status"] != "ok":
            raise RuntimeError(complaint or "the control daemon did not answer in time")
        return str(result["stdout"]).strip()

    def limits(prefix: str, *server: str) -> Dict[str, Any]:
        return {
            "threads": ask(prefix + "active_thread_percentage", *server),
            "memory": {
                uuid: ask(prefix + "device_pinned_mem_limit", *server, uuid) for uuid in uuids
            },
        }

    try:
        defaults = limits("get_default_")
        servers = [
            dict(limits("get_", pid), pid=int(pid), clients=_pids(ask("get_client_list", pid)))
            for pid in map(str, _pids(ask("get_server_list")))
        ]
    except ConnectionRefusedError:
        return None
    # A server may have ended since it was listed.
    servers = [each for each in servers if "not found" not in str(each["threads"])]
    return {"folder": folder, "defaults": defaults, "servers": servers}


def slice_cgroup(name: str) -> str:
    """systemd nests a-b.slice in a.slice."""
    parts = name[: -len(".slice")].split("-")
    return "".join("/{}.slice".format("-".join(parts[: n + 1])) for n in range(len(parts)))


def cgroup_limits(gatherer: Gatherer, information: str) -> Dict[str, Any]:
    """The kernel's dmem files show every limit. Without them the driver is asked, one by one."""
    root = gatherer.tree.local_path("/").rstrip("/")
    with contextlib.suppress(FileNotFoundError):
        if "nvidia/" in containers.read(root + _CGROUPS + "/dmem.capacity"):
            return {"dmem": _dmem_limits(root + _CGROUPS)}
    gpus = dict(re.findall(r"(?s)Bus Location:\s+(\S+).*?Device Minor:\s+(\d+)", information))
    questions = [
        (path, bus_id)
        for path in set(re.findall(r"(?m)^cap (/[\w./-]+)", gatherer.text(CAPS_PROGRAM)))
        for bus_id in gpus
        if os.path.isdir(root + _CGROUPS + path)
    ]
    for container in containers.running(root):
        if any(each.startswith(LIMIT_VARIABLES) for each in container.get("environment", ())):
            nodes = {node[0] for node in (*container["devices"], *container["nodes"])}
            questions += [
                (container["cgroup"], bus_id)
                for bus_id, minor in gpus.items()
                if "/dev/nvidia" + minor in nodes
            ]
    forbid_module_loading()
    answers = []
    for path, bus_id in questions:
        argv = ["memory-limits", "--get", "-n", _CGROUPS + path, "-i", bus_id]
        result = commands.run([*nvidia_smi(gatherer), *argv], gatherer.deadline)
        said = result.get("stdout", "") + result.get("stderr", "")
        answers.append([path, bus_id, said[:1000] or result["status"]])
    return {"asked": answers}


def _dmem_limits(top: str) -> List[List[str]]:
    found = []
    for folder, children, names in os.walk(top):
        if "dmem.max" in names:
            with contextlib.suppress(FileNotFoundError):
                text = containers.read(folder + "/dmem.max")
                if re.search(r"(?m) \d+$", text):
                    found.append([folder[len(top) :], text])
        elif folder != top:
            children.clear()
    return found


def _pids(answer: str) -> List[int]:
    return [int(line) for line in answer.splitlines() if line.strip().isdigit()]
