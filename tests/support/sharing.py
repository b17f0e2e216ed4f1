"""A test host's MPS service, and a driver that can limit cgroups."""

import json
import re

from gpuready.collector.topics.mps import CONTROL, MPS_SERVICE
from gpuready.wanted import mps
from tests.support import driver_states
from tests.support.healthy_driver import BUS_IDS, DRIVER, RECORDED, UUIDS
from tests.support.host import loud as any_loud

STANDINS = RECORDED.parent / "sharing_standins"
TRIAL = json.loads((RECORDED / "mps.json").read_text())
"""What tests/gpu/mps_limits.py printed on an H100."""
HOOK = {"path": "/usr/bin/nvidia-cdi-hook", "args": ["hook", "apply-cuda-memory-limits"]}
AREAS = ("mps.", "budgets.", "containers.memory-limit", "containers.settings")
NEW_DRIVER = "615.71.09"


def install(host, unit, texts):
    for path, text in texts.items():
        host.write(path, text)
    path = f"/etc/systemd/system/{unit}"
    host.link(f"/etc/systemd/system/multi-user.target.wants/{unit}", path)
    host.unit(unit, FragmentPath=path)


def add_mps(host, policy, moment="idle"):
    """The service as deployed, with the answers that the real daemon gave, for both GPUs."""
    section = host.policy(policy).mps
    install(host, MPS_SERVICE, mps.files(section))
    host.program(f"/usr/bin/{CONTROL}")
    host.daemon(CONTROL[:15], CONTROL, "-f", cgroup=f"0::/system.slice/{MPS_SERVICE}\n")
    answers = json.loads(json.dumps(TRIAL["answers"][moment]))
    for limits in (answers["defaults"], *answers["servers"]):
        limits["memory"][UUIDS[1]] = limits["memory"][UUIDS[0]]
    host.probe("mps", answers | {"folder": section.pipe_directory})
    return host.data("mps")


def add_limits(host, limits=None, *, dmem=True, hook=True):
    """Driver 615, with limits in MiB by cgroup on GPU 0, worded as in NVIDIA's manual."""
    for name in [name for name, entry in host.packages.items() if DRIVER in entry]:
        host.package(name, f"{NEW_DRIVER}-1", "hold ok installed")
    driver_states.load(host, NEW_DRIVER)
    driver_states.module(host, NEW_DRIVER)
    for path in list(host.root.glob(f"usr/lib/*/lib*.so.{DRIVER}")):
        library = f"/{path.relative_to(host.root)}".removesuffix(f".{DRIVER}")
        path.unlink()
        host.write(f"{library}.{NEW_DRIVER}")
        host.link(f"{library}.1", f"{library}.{NEW_DRIVER}")
    host.command("nvidia-cdi-hook", "   apply-cuda-memory-limits  Set the limits\n" * hook)
    pairs = (limits or {}).items()
    if dmem:
        data = {"dmem": [[c, f"nvidia/0000{BUS_IDS[0]}/vidmem {n << 20}\n"] for c, n in pairs]}
    else:
        data = {"asked": [[c, BUS_IDS[0], f"hard limit: {n} MiB\n"] for c, n in pairs]}
    host.probe("memory-limits", data)


def add_mig(host, sizes):
    """GPU 0 has instances of these MiB. Returns each one's rules, without the GPU's own node."""
    devices = minors = ""
    for index, mib in enumerate(sizes):
        devices += (
            f"<mig_device><index>{index}</index><gpu_instance_id>{index + 1}</gpu_instance_id>"
            "<compute_instance_id>0</compute_instance_id><fb_memory_usage>"
            f"<total>{mib} MiB</total><used>0 MiB</used></fb_memory_usage></mig_device>\n"
        )
        folder = f"gpu0/gi{index + 1}"
        minors += f"{folder}/access {10 * index + 12}\n{folder}/ci0/access {10 * index + 13}\n"
    report = host.commands["nvidia-smi"]["stdout"]
    report = re.sub(r"(?s)(?<=<mig_devices>).*?(?=</mig_devices>)", devices, report, count=1)
    for element in ("current_mig", "pending_mig"):
        report = report.replace(f"<{element}>Disabled", f"<{element}>Enabled", 1)
    host.command("nvidia-smi", report)
    host.write("/proc/driver/nvidia-caps/mig-minors", minors)
    major = re.search(r"(\d+) nvidia-caps\n", host.read("/proc/devices"))[1]
    return [[f"c {major}:{10 * index + n} r" for n in (12, 13)] for index in range(len(sizes))]


def loud(host, policy=None):
    """The findings about sharing that are not quiet, as (outcome, message) by id."""
    found = any_loud(host.audit(policy), AREAS)
    return {id: (each.outcome.value, each.message) for id, each in found.items()}


def only(host, policy, check_id, outcome="fail"):
    """The message of the one finding about sharing that is not quiet."""
    return host.only(check_id, outcome, policy, among=AREAS).message
