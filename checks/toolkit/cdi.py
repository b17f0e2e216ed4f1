"""CDI specs: that they load, that each engine can read them, and that they are true of the host."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from gpuready.checks.common.edits import edit_fix
from gpuready.checks.common.presence import passed_if_shown
from gpuready.checks.common.wording import set_aside
from gpuready.collector.topics.cgroups import CDI_UNITS
from gpuready.errors import NeedsLiveHost
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, check, failed, passed, skipped, warned
from gpuready.model import absence
from gpuready.model.driver import driver
from gpuready.model.engines import cdi, toolkit
from gpuready.model.hardware import gpus
from gpuready.model.host.boot_units import starts_at_boot
from gpuready.model.host.units import environment, live_unit, unit_files
from gpuready.parsers.cdi import DeviceNode, Edits, Spec
from gpuready.policy.host import HostPolicy
from gpuready.text.escaping import some
from gpuready.text.versions import Version
from gpuready.wanted.units import can_precede, drop_in_path

_DRIVER_LIBRARY = re.compile(r"/lib(?:cuda|nvidia-ml|EGL_nvidia|GLX_nvidia)\.so\.(\d{3}\.[\d.]+)$")
_DRIVER_LOADERS = ("gpuready-devices.service", "nvidia-persistenced.service")
_DRIVER_IS_SOUND = ["driver.installed", "driver.loaded-matches-installed"]


@check(
    id="cdi.specs-load",
    severity="high",
    why="An engine skips a spec with one unknown field, and drops a device that two files of one"
    " folder define. All it says is `unresolvable CDI devices`.",
    fix="Generate the spec again with `nvidia-ctk cdi generate`.",
)
def specs_load(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Each of NVIDIA's CDI specs is valid, and no two define one device."""
    for found in cdi.registries(host):
        if found.specs:
            yield passed("every CDI spec loads", [spec.path for spec in found.specs])
        for error in found.rejected:
            yield failed(str(error), _regenerate(host, error.source))
        for path in found.unread:
            rename = f"mv {shlex.quote(path)} {shlex.quote(path.removesuffix('yml') + 'yaml')}"
            yield warned(f"{path} is not read: only *.yaml and *.json are", rename)
        for pair in dict.fromkeys(found.conflicts.values()):
            names = some(name for name, paths in found.conflicts.items() if paths == pair)
            older = min(pair, key=lambda path: host.files[path].mtime)
            yield failed(
                f"{pair[0]} and {pair[1]} both define {names}, so neither counts",
                set_aside(older),
            )


@check(
    id="cdi.paths-exist",
    severity="high",
    why="A spec names the driver's libraries by version. After an upgrade it names files that are"
    " gone, and every container that uses it fails with `No such file or directory`.",
    fix="Generate the spec again after every driver change.",
    requires=_DRIVER_IS_SOUND,
)
def paths_exist(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Every file that a CDI spec mounts or runs is on the host."""
    specs = cdi.loaded_specs(host)
    if specs:
        every = (each for spec, _ in specs for each in _all_edits(spec))
        named = (path for each in every for path in (*each.mounts, *each.hooks))
        yield passed_if_shown(host, named, "every file that the specs name is there")
    for spec, in_use in specs:
        edits = _all_edits(spec)
        missing = [path for each in edits for path in each.mounts if _is_gone(host, path)]
        missing += [p for each in edits for p in each.hooks if absence.lacks_program(host, p)]
        if not missing:
            continue
        problem = f"{spec.path} names {some(missing)}, which the host does not have"
        evidence = [f"missing: {path}" for path in dict.fromkeys(missing)][:20]
        if in_use:
            yield failed(problem, _regenerate(host, spec.path), evidence)
        else:
            yield warned(f"{problem}; a later spec hides it", set_aside(spec.path))


@check(
    id="cdi.device-numbers",
    severity="high",
    why="nvidia-uvm's major and a GPU's minor can change at a boot. A spec that recorded the old"
    " ones gives CUDA error 999, or gives a job another's GPU.",
    fix="Generate the spec again at every boot.",
    requires=[*_DRIVER_IS_SOUND, "driver.loaded", "nodes.present", "cdi.paths-exist"],
)
def device_numbers(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Each device node in a CDI spec has the numbers that the kernel gives it now."""
    for spec in (spec for spec, in_use in cdi.loaded_specs(host) if in_use):
        nodes = dict.fromkeys(node for edits in _all_edits(spec) for node in edits.nodes)
        problems = [*filter(None, (_node_problem(host, node) for node in nodes))]
        problems += _wrong_gpus(host, spec)
        if problems:
            yield failed(f"{spec.path}: {some(problems)}", _regenerate(host, spec.path))
        elif host.live or host.seen("/dev/nvidia*"):
            yield passed("the specs' device numbers are the kernel's")


@check(
    id="cdi.spec-present",
    severity="high",
    why="In cdi mode the nvidia runtime takes GPUs only from specs on disk.",
    fix="nvidia-ctk cdi generate --output=/var/run/cdi/nvidia.yaml",
    requires=["toolkit.config-parses", "driver.loaded"],
)
def spec_present(host: Snapshot, policy: HostPolicy) -> Verdict:
    """There is a CDI spec where the nvidia runtime depends on one."""
    if not toolkit.is_present(host) or toolkit.runtime_mode(host) != "cdi":
        return skipped("the nvidia runtime is not in cdi mode")
    found = cdi.registry_of(host, "the nvidia runtime")
    if found.devices:
        return passed("the runtime has a spec to read")
    if found.specs or found.rejected:
        return caused_by(specs_load.id, "no spec loads")
    host.require_live("/var/run/cdi is filled at boot")
    if toolkit.is_operator_managed(host):
        return skipped("the GPU Operator writes the specs")
    folders = " or ".join(cdi.folder_lists(host).get("the nvidia runtime", ())) or "any folder"
    return failed(f'{toolkit.CONFIG_PATH}: {toolkit.MODE} is "cdi", and {folders} has no spec')


@check(
    id="cdi.refresh",
    severity="medium",
    why="nvidia-cdi-refresh writes the spec at each boot and after a driver change. /var/run/cdi is"
    " emptied at boot, so without it the spec is gone.",
    fix=f"systemctl enable {cdi.REFRESH_UNIT} && systemctl restart {cdi.REFRESH_UNIT}",
    requires=[*_DRIVER_IS_SOUND, "driver.loaded", "cdi.spec-present", "toolkit.config-parses"],
)
def refresh(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The service that keeps the CDI spec current works."""
    files = unit_files(host, cdi.REFRESH_UNIT)
    if files.fragment is None or toolkit.is_operator_managed(host):
        return
    output = _refreshed_path(host)
    is_lost_at_boot = output.startswith("/run/") and any(
        cdi.real_path(spec.path) == output for spec, _ in cdi.loaded_specs(host)
    )
    has_ours = bool(host.seen(f"/etc/systemd/system/*.wants/{CDI_UNITS[0]}"))
    if is_lost_at_boot and not has_ours and not starts_at_boot(host, cdi.REFRESH_UNIT):
        yield warned(f"{cdi.REFRESH_UNIT} is not enabled, so {output} is gone after the next boot")
    live = live_unit(host, cdi.REFRESH_UNIT)
    if live and live["ActiveState"] == "failed":
        yield _failed_refresh(host, output)
    else:
        # It runs once and ends, so inactive is its healthy state.
        yield passed(f"{cdi.REFRESH_UNIT} has not failed")


def _failed_refresh(host: Snapshot, output: str) -> Verdict:
    unit, problem = cdi.REFRESH_UNIT, f"{cdi.REFRESH_UNIT} has failed"
    if not cdi.offers_gpus(cdi.registry(host)):
        problem += f", so there is no {output or 'CDI spec'} for `--device nvidia.com/gpu=...`"
    restart = f"systemctl reset-failed {unit} && systemctl restart {unit}"
    after = unit_files(host, unit).effective("Unit", "After")
    # The driver is loaded by now, or this check would not have run.
    loaders = can_precede(host, _DRIVER_LOADERS, [unit])
    if set(after).isdisjoint(_DRIVER_LOADERS) and loaders:
        drop_in = {drop_in_path(unit, "after-driver.conf"): f"[Unit]\nAfter={' '.join(loaders)}\n"}
        ordered = edit_fix(host, drop_in)
        return warned(
            f"{problem}; nothing orders it after the driver, so at boot it can run too early",
            "\n".join(filter(None, [ordered, restart])),
        )
    return warned(f"{problem}; see journalctl -u {unit}", restart)


def _all_edits(spec: Spec) -> list[Edits]:
    return [spec.common, *spec.devices.values()]


def _is_gone(host: Snapshot, path: str) -> bool:
    if not path.startswith("/") or host.exists(path):
        return False
    if absence.lacks_path(host, path):
        return True
    # A sparse tree can still show that another version of the driver is installed.
    named = _DRIVER_LIBRARY.search(path)
    installed = named and (driver.installed_version(host) or _loaded_version(host))
    return bool(named and installed and installed != Version.of(named[1]))


def _loaded_version(host: Snapshot) -> Version | None:
    loaded = driver.loaded_driver(host) if host.exists(driver.LOADED_VERSION) else None
    return loaded.version if loaded else None


def _node_problem(host: Snapshot, node: DeviceNode) -> str | None:
    entry = host.entry(node.host_path) if node.host_path.startswith("/") else None
    if host.live and not (node.is_complete or (entry and entry.device)):
        return f"{node.host_path} is not on the host"
    if node.numbers is None:
        return None
    actual = entry.device if entry else None
    folder, name = posixpath.split(node.host_path)
    family = "nvidia-uvm" if name.startswith("nvidia-uvm") else posixpath.basename(folder)
    with suppress(NeedsLiveHost):
        if major := gpus.character_majors(host).get(family):
            actual = (major, (actual or node.numbers)[1])
    if actual in (None, node.numbers):
        return None
    return "{} is {}:{} in the spec and {}:{} on the host".format(
        node.host_path, *node.numbers, *(actual or ())
    )


def _wrong_gpus(host: Snapshot, spec: Spec) -> Iterator[str]:
    """A device that is named by its UUID must lead to that GPU's node."""
    if not host.seen("/proc/driver/nvidia/gpus/*/information"):
        return
    minors = {gpu.uuid: gpu.minor for gpu in gpus.driver_gpus(host)}
    for name, edits in spec.devices.items():
        paths = [n.host_path for n in edits.nodes if re.search(r"/nvidia\d+$", n.host_path)]
        if (
            minors.get(name) is not None
            and paths
            and not paths[0].endswith(f"nvidia{minors[name]}")
        ):
            yield f"{name} is {paths[0]} in the spec and /dev/nvidia{minors[name]} on the host"


def _regenerate(host: Snapshot, path: str) -> str:
    if toolkit.is_operator_managed(host):
        return "Delete this node's toolkit and device plugin pods; they write the specs again."
    # nvidia-ctk would put a spec of another kind in its place.
    if posixpath.basename(path).startswith("k8s."):
        return "Delete this node's device plugin or DRA driver pod; it writes the spec again."
    if cdi.real_path(path) == _refreshed_path(host):
        return f"systemctl restart {cdi.REFRESH_UNIT}"
    return f"nvidia-ctk cdi generate --output={shlex.quote(path)}"


def _refreshed_path(host: Snapshot) -> str:
    return cdi.real_path(
        environment(host, cdi.REFRESH_UNIT).get("NVIDIA_CTK_CDI_OUTPUT_FILE_PATH", "")
    )
