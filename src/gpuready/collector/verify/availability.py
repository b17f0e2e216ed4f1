"""Which GPUs may be tested, and whether a job could arrive meanwhile."""

import contextlib
import glob
import json
import os
import re
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Set
from xml.etree import ElementTree

from .. import commands
from ..gatherer import Gatherer
from ..topics.cluster import PLUGIN_CHECKPOINT
from ..topics.driver import REPORT

# Less than any CUDA context on a data-centre GPU, and more than an idle X server.
_IDLE_MIB = 256
_SCHEDULERS = re.compile(r"kubelet|kubelite|k3s.*|rke2|slurmd")
_GPU_MAJOR = 195
_PROHIBITED = "its compute mode is Prohibited"
_NO_INSTANCE = "MIG is on, and nvidia-smi lists no instance"


class Gpu(NamedTuple):
    """A whole GPU, or one MIG instance."""

    uuid: str
    number: str
    """As nvidia-smi and CDI count: `3`, or `3:1` for an instance."""
    bus_id: str
    is_shared: bool
    """Others share its memory's bandwidth or its time, so its speed says nothing of it."""
    is_exclusive: bool
    """Only one process at a time may have it."""
    left_alone: str
    """Why it must not be touched. Empty if it is free."""

    @property
    def is_mig(self) -> bool:
        return self.uuid.startswith("MIG-")


class Availability(NamedTuple):
    gpus: List[Gpu]
    in_service: str
    """Why a job could arrive. Empty if none can."""


class _Claim(NamedTuple):
    holder: str
    names: Set[str]
    """UUIDs, `all`, and `index:N`, `minor:N` or `cap:N` for a MIG instance's capability."""


def survey(gatherer: Gatherer) -> Availability:
    listed = gatherer.probes.get("processes", {}).get("data")
    daemons = listed or []
    # Without that list, Slurm may be there, as when its controller does not answer.
    slurm = "" if listed is None else _slurm_node(gatherer, daemons)
    claims = [*_container_claims(gatherer), *_pod_claims(gatherer), *_slurm_claims(gatherer, slurm)]
    reported = enumerate(_reported(gatherer))
    gpus = [gpu for index, each in reported for gpu in _parts(gatherer, index, each, claims)]
    schedulers = {each["name"] for each in daemons if _SCHEDULERS.fullmatch(each["name"])}
    if re.search(r"\bState=(\S*\+)?(DRAIN|DOWN)", slurm or ""):
        schedulers.discard("slurmd")
    reasons = [name + " is running" for name in sorted(schedulers)]
    if listed is None:
        reasons.append("its daemons could not be listed")
    if any(gpu.left_alone not in ("", _PROHIBITED, _NO_INSTANCE) for gpu in gpus):
        reasons.append("other GPUs are in use")
    return Availability(gpus, reasons[0] if reasons else "")


def _reported(gatherer: Gatherer) -> List[ElementTree.Element]:
    said = gatherer.commands.get(REPORT, {}).get("stdout", "")
    document = re.search(r"(?s)<nvidia_smi_log.*</nvidia_smi_log>", said)
    return ElementTree.fromstring(document.group()).findall("gpu") if document else []


def _parts(
    gatherer: Gatherer, index: int, gpu: ElementTree.Element, claims: List[_Claim]
) -> Iterator[Gpu]:
    uuid, minor, mode = (
        gpu.findtext(name, "") for name in ("uuid", "minor_number", "compute_mode")
    )
    if not re.fullmatch(r"GPU-[\w-]+", uuid):
        return
    is_virtual = gpu.findtext("gpu_virtualization_mode/virtualization_mode") == "VGPU"
    whole = Gpu(uuid, str(index), gpu.get("id", ""), is_virtual, mode.startswith("Exclusive"), "")
    processes = gpu.findall("processes/process_info")
    names = {"all", uuid, "index:{}".format(index)}
    if gpu.findtext("mig_mode/current_mig") != "Enabled":
        obstacle = _work(gpu, processes) or _claimed(claims, names | {"minor:" + minor})
        is_closed = mode == "Prohibited"
        yield whole._replace(left_alone=_PROHIBITED if is_closed else obstacle)
        return
    instances, uuids = gpu.findall("mig_devices/mig_device"), _mig_uuids(gatherer, uuid)
    if not instances or len(instances) != len(uuids):
        yield whole._replace(left_alone=_NO_INSTANCE)
        return
    owners = [each.findtext("gpu_instance_id") for each in instances]
    for number, (instance, owner) in enumerate(zip(instances, owners)):
        own = [each for each in processes if each.findtext("gpu_instance_id") == owner]
        access = r"(?m)^gpu{}/gi{}/access (\d+)".format(minor, owner)
        cap = re.search(access, gatherer.text("/proc/driver/nvidia-caps/mig-minors"))
        place = "{}:{}".format(index, number)
        known_as = {
            uuids[number],
            "index:" + place,
            "cap:" + cap.group(1) if cap else "minor:" + minor,
        }
        yield whole._replace(
            uuid=uuids[number],
            number=place,
            is_shared=is_virtual or owners.count(owner) > 1,
            left_alone=_work(instance, own) or _claimed(claims, names | known_as),
        )


def _mig_uuids(gatherer: Gatherer, parent: str) -> List[str]:
    listed = gatherer.commands.get("nvidia-smi-list", {}).get("stdout", "")
    below = re.search(re.escape(parent) + r"\)\n((?:\s+MIG.*\n?)*)", listed)
    return re.findall(r"\(UUID: (MIG-[\w/-]+)\)", below.group(1)) if below else []


def _work(gpu: ElementTree.Element, processes: List[ElementTree.Element]) -> str:
    for process in processes:
        if process.findtext("type") != "G":
            return "it has work on it (process {})".format(process.findtext("pid"))
    # A process in another PID namespace is not listed, but its memory is counted.
    used = re.match(r"\d+", gpu.findtext("fb_memory_usage/used", ""))
    if used and int(used.group()) > _IDLE_MIB:
        return "it has {} MiB in use".format(used.group())
    return ""


def _claimed(claims: List[_Claim], names: Set[str]) -> str:
    return next(("it is given to " + each.holder for each in claims if each.names & names), "")


def running_containers(gatherer: Gatherer) -> Optional[List[Dict[str, Any]]]:
    containers: Optional[List[Dict[str, Any]]]
    containers = (gatherer.probes.get("cgroups", {}).get("data") or {}).get("containers")
    return containers


def _container_claims(gatherer: Gatherer) -> Iterator[_Claim]:
    containers = running_containers(gatherer)
    if containers is None:
        yield _Claim("a container, perhaps: they could not be listed", {"all"})
    for each in containers or ():
        holder = "container " + each["name"]
        if each.get("unread"):
            yield _Claim("{}, perhaps: {}".format(holder, each["unread"]), {"all"})
        elif not each["program"]:  # NVIDIA's own agents have every GPU, and run nothing on them.
            yield _Claim(holder, _given(each))


def _given(container: Dict[str, Any]) -> Set[str]:
    if container["admin"] and "a *:* rwm" in container["rules"]:
        # A privileged container has every node, so only its request tells. A pod's image often
        # asks for all of them, and there the kubelet's record tells.
        variables = container["environment"] + container.get("own_environment", [])
        asked = re.findall(r"(?m)^NVIDIA_VISIBLE_DEVICES=(.*)", "\n".join(variables))
        names = set(map(_name, ",".join(asked + container.get("gpus_flag", [])).split(",")))
        return names - {"all"} if container["in_pod"] else names
    return {
        ("minor:{}" if major == _GPU_MAJOR else "cap:{}").format(minor)
        for path, major, minor in container["devices"] + container["nodes"]
        if major == _GPU_MAJOR or "/nvidia-cap" in path
    }


def _name(requested: str) -> str:
    """Time-slicing adds `::N` to a UUID."""
    name = requested.strip().rpartition("=")[2].partition("::")[0]
    return "index:" + name if name[:1].isdigit() else name


def _pod_claims(gatherer: Gatherer) -> Iterator[_Claim]:
    """A pod has its GPUs while its image is still being pulled, and its record outlives it."""
    running = running_containers(gatherer) or ()
    cgroups = " ".join(each["cgroup"] for each in running).replace("_", "-")
    try:
        entries = json.loads(gatherer.text(PLUGIN_CHECKPOINT))["Data"]["PodDeviceEntries"]
    except (ValueError, LookupError):
        return
    for entry in entries or ():
        if entry["ResourceName"].startswith("nvidia.com/") and entry["PodUID"] in cgroups:
            devices = [device for node in entry["DeviceIDs"].values() for device in node]
            yield _Claim("pod " + entry["PodUID"], set(map(_name, devices)))


def _slurm_node(gatherer: Gatherer, daemons: List[Dict[str, Any]]) -> Optional[str]:
    """What the controller says of this node. None without Slurm, and empty if it says nothing."""
    argv = next((each["argv"] for each in daemons if each["name"] == "slurmd"), None)
    if argv is None:
        return None
    given = re.search(r" -N ?([\w.-]+)", " ".join(argv))
    host = os.uname().nodename.partition(".")[0]

    def ask(*arguments: str) -> str:
        answer = commands.run(["scontrol", *arguments], gatherer.deadline)
        return str(answer["stdout"]) if answer["status"] == "ok" else ""

    names = [given.group(1)] if given else ask("show", "aliases", host).split() or [host]
    return ask("--details", "show", "node", names[0])


def _slurm_claims(gatherer: Gatherer, node: Optional[str]) -> Iterator[_Claim]:
    if node is None:
        return
    if not node:
        # As before a join. Without the controller, only a step that runs already can use a GPU.
        if _runs_slurm_step(gatherer):
            yield _Claim("a Slurm job, perhaps: scontrol did not answer", {"all"})
    elif not re.search(r"\bGres=\S*gpu", node):
        # Where Slurm does not hand out the GPUs, any job may use any of them.
        if re.search(r"\bCPUAlloc=[1-9]", node):
            yield _Claim("a Slurm job", {"all"})
    else:
        used = "".join(re.findall(r"\bGresUsed=(\S*)", node))
        # Slurm counts in the order of gres.conf, which for whole GPUs is usually one of these two.
        names = {
            "{}:{}".format(kind, number)
            for listed in re.findall(r"IDX:([\d,-]+)", used)
            for number in _numbers(listed)
            for kind in ("index", "minor")
        }
        has_mig = names and re.search(r"\dg\.\d+gb", used)
        has_shares = re.search(r"(?:shard|mps):(?:[a-z(][^:,]*:)?[1-9]", used)
        yield _Claim("a Slurm job", {"all"} if has_mig or has_shares else names)


def _runs_slurm_step(gatherer: Gatherer) -> bool:
    for path in glob.glob(glob.escape(gatherer.tree.local_path("/proc")) + "/[0-9]*/comm"):
        with contextlib.suppress(OSError), open(path, "rb") as name:
            if name.read().startswith(b"slurmstepd"):
                return True
    return False


def _numbers(ranges: str) -> Iterator[int]:
    for first, last in re.findall(r"(\d{1,3})(?:-(\d{1,3}))?", ranges):
        yield from range(int(first), int(last or first) + 1)
