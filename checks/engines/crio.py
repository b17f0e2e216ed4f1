"""CRI-O: would it start, is its nvidia handler read, and does the running daemon have it."""

import re
import shlex
from collections.abc import Iterator

from gpuready.checks.common.engine_fixes import register_nvidia, toolkit_set
from gpuready.checks.common.handlers import (
    KUBELET_CONFIG,
    missing_nvidia_handler,
    missing_program,
    service,
)
from gpuready.checks.common.presence import passed_if_shown
from gpuready.checks.common.wording import set_aside
from gpuready.collector.topics.cri import CRIO_UNREAD_FOLDER
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, check, failed, passed, warned
from gpuready.model.absence import is_whole, lacks_program
from gpuready.model.engines import crio, toolkit
from gpuready.model.host.pending import pending_changes
from gpuready.policy.host import HostPolicy
from gpuready.wanted import crio as wanted
from gpuready.wanted.cluster import pod_runtime

RESTART = "systemctl restart crio"
_BACKUP = re.compile(r"(~|\.(bak|backup|old|orig|save|swp|tmp|disabled|rpm\w+|dpkg-\w+))$")


@check(
    id="crio.config-parses",
    severity="critical",
    why="CRI-O reads every file under its drop-in folder, whatever its name, and does not start"
    " if one is wrong.",
    fix=f"# Correct the file, or move it out of the folder. Then:\n{RESTART}",
)
def config_parses(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """CRI-O can read its configuration file and every drop-in."""
    if not crio.is_present(host):
        return
    paths = crio.config_files(host)
    try:
        manager = crio.effective_config(host).get("cgroup_manager")
    except Malformed as error:
        yield failed(str(error))
        return
    yield passed("every file parses", paths)
    for path in paths:
        if not host.exists(path):
            yield failed(f"{path} is a link to nothing")
    if manager and manager.value not in ("systemd", "cgroupfs"):
        yield failed(f"{manager.where} is {manager.value!r}; it must be systemd or cgroupfs")


@check(
    id="crio.drop-ins-loaded",
    severity="high",
    why="Toolkit 1.18.0 to 1.19.0 writes its drop-in to a folder that CRI-O does not read. In the"
    " folder that it does read, a backup counts like any other file.",
    fix=f"# Move the file. Then:\n{RESTART}",
    requires=[config_parses.id],
)
def drop_ins_loaded(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """CRI-O reads the drop-ins that are meant for it, and no backups."""
    if not crio.is_present(host):
        return
    folder, loaded = crio.drop_in_folder(host), crio.config_files(host)
    yield passed(f"the drop-ins are in {folder}")
    for path in filter(_BACKUP.search, loaded):
        yield warned(
            f"{path} looks like a backup, and CRI-O reads it like any other drop-in",
            f"mkdir -p /var/backups && mv {shlex.quote(path)} /var/backups/ && {RESTART}",
        )
    real = {host.files[path].real or path for path in loaded}
    for path in crio.files_under(host, CRIO_UNREAD_FOLDER):
        if (host.files[path].real or path) in real:
            continue
        message = f"{path} is never read: CRI-O's drop-in folder is {folder}"
        fix = f"mv -n {shlex.quote(path)} {shlex.quote(folder)}/ && {RESTART}"
        if "nvidia" in (host.text(path) or "") and not crio.handlers(host).nvidia:
            yield failed(f"{message}, so there is no nvidia handler", fix)
        else:
            yield warned(message, fix)


@check(
    id="crio.handlers-work",
    severity="high",
    why="CRI-O does not start with a broken default handler, and drops any other broken one with"
    " only a line in its log.",
    fix=f"# Correct the handler, install its program, or remove it. Then:\n{RESTART}",
    requires=[drop_ins_loaded.id, "toolkit.installed"],
)
def handlers_work(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """CRI-O's default handler is defined, and each handler has a valid type and program."""
    if not crio.is_present(host):
        return
    found = crio.handlers(host)
    programs = (handler.binary for handler in found.by_name.values())
    yield passed_if_shown(host, programs, f"handlers: {', '.join(found.by_name)}")
    named = crio.effective_config(host).get("default_runtime")
    if named and found.default is None:
        yield failed(f"{named.where} is {named.value!r}, which no file defines")
    for handler in found.by_name.values():
        if monitor := crio.monitor_needed(host, crio.effective_config(host), handler.name):
            yield failed(
                f"{handler.where} has no monitor_path, and conmon is not on the PATH, so CRI-O"
                f" does not start; wanted {monitor!r}",
                register_nvidia(host, policy, "crio") if handler.name == "nvidia" else "",
            )
        fault = handler.binary and missing_program(host, handler, handler.binary, crio.caller(host))
        if handler.type not in ("oci", "vm", "pod"):
            fault = f"{handler.where} has runtime_type {handler.type!r}; wanted 'oci'"
        if fault and handler is found.default:
            yield failed(f"{fault}; it is the default, so CRI-O does not start")
        elif fault and handler in found.for_gpus:
            yield failed(f"{fault}, so CRI-O drops the handler")
        elif fault and handler.name not in ("runc", "crun"):
            yield warned(f"{fault}, so CRI-O drops the handler")


@check(
    id="crio.nvidia-runtime",
    severity="critical",
    judges=["engines.crio"],
    why="A pod gets GPUs from the nvidia runtime, and CRI-O runs only the handlers in its files.",
    fix="gpuready apply  # with engines.crio in the policy",
    requires=[handlers_work.id, KUBELET_CONFIG],
)
def nvidia_runtime(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """CRI-O's files register the nvidia runtime where the policy or the kubelet needs it."""
    if not crio.is_present(host):
        return
    found = crio.handlers(host)
    named = found.by_name.get("nvidia")
    missing = f"no file in {crio.drop_in_folder(host)} defines crio.runtime.runtimes.nvidia"
    if named and not named.is_nvidia:
        yield failed(
            f"{named.where} runs {named.binary}; wanted nvidia-container-runtime",
            register_nvidia(host, policy, "crio"),
        )
    elif policy.engines.crio and not named:
        yield failed(missing, register_nvidia(host, policy, "crio"))
    elif found.nvidia:
        yield passed("; ".join(f"{each.name} runs {each.binary}" for each in found.nvidia))
    elif hooks := crio.nvidia_hooks(host):
        for hook in hooks:
            if lacks_program(host, hook.program):
                yield failed(
                    f"{hook.path} runs {hook.program}, which is not there",
                    f"{set_aside(hook.path)}\n" + register_nvidia(host, policy, "crio"),
                )
            yield passed_if_shown(host, [hook.program], f"{hook.path} gives pods their GPUs")
    elif pod_runtime(host, policy) == "crio":
        yield missing_nvidia_handler(host, found, missing, register_nvidia(host, policy, "crio"))


@check(
    id="crio.runtime-to-call",
    severity="critical",
    why="The nvidia runtime hands each container to runc or crun. CRI-O's own packages keep both"
    " off the PATH, and then no pod starts under the nvidia handler.",
    fix="Install runc or crun.",
    requires=[nvidia_runtime.id, "toolkit.config-paths"],
)
def runtime_to_call(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The nvidia runtime under CRI-O can find a runc or crun."""
    if not (crio.is_installed(host) and is_whole(host) and crio.handlers(host).nvidia):
        return
    programs = wanted.toolkit_runtimes(host)
    if programs is None:
        yield passed("the nvidia runtime has a runtime to call")
    else:
        configured = toolkit.toolkit_config(host)[toolkit.RUNTIMES_KEY]
        listed = ", ".join(configured)
        yield failed(
            f"{toolkit.CONFIG_PATH}: nothing in {toolkit.RUNTIMES_KEY} is there ({listed})",
            toolkit_set(host, {toolkit.RUNTIMES_KEY: programs})
            if len(programs) > len(configured)
            else "",
        )


@check(
    id="crio.default-runtime",
    severity="high",
    judges=["engines.default_runtime"],
    why="A pod that names no RuntimeClass gets the default handler.",
    fix="gpuready apply",
    requires=[nvidia_runtime.id],
)
def default_runtime(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """CRI-O's default handler is the one that the policy names."""
    if not (policy.engines.crio and policy.engines.default_runtime and crio.is_present(host)):
        return
    found, named = crio.handlers(host), crio.effective_config(host).get("default_runtime")
    name = wanted.wanted_default(policy, found)
    if name == found.default_name:
        yield passed(f"the default handler is {name}")
    else:
        where = named.where if named else "no file sets crio.runtime.default_runtime, so it"
        message = f"{where} is {found.default_name!r}; the policy wants {name!r}"
        yield failed(message, register_nvidia(host, policy, "crio"))


@check(
    id="crio.running",
    judges=["engines.crio"],
    severity="critical",
    why="No pod starts while CRI-O is down.",
    fix="systemctl enable --now crio",
    requires=[handlers_work.id, KUBELET_CONFIG, "engines.answer", "engines.programs"],
)
def running(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """CRI-O is running and starts at boot, where the policy or the kubelet needs it."""
    is_needed = _is_needed(host, policy)
    if crio.is_installed(host):
        yield from service(host, policy, "crio", needed=is_needed)
    elif is_needed and is_whole(host) and (host.live or policy.engines.crio):
        asker = "the policy names" if policy.engines.crio else "the kubelet uses"
        yield failed(f"{asker} CRI-O, which is not installed", "# Install cri-o.")


@check(
    id="crio.live-matches-config",
    severity="high",
    why="Until CRI-O restarts, pods get the old handlers.",
    fix=f"{RESTART}  # running containers are left running",
    requires=[running.id, default_runtime.id, "cgroup.driver-agrees"],
    awaits_restart=True,
)
def live_matches_config(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The running CRI-O has the default and nvidia handlers that its files give."""
    if not (crio.is_installed(host) and _is_needed(host, policy)):
        return
    live = crio.live_cri(host)
    if pending_changes(host, crio.UNIT):
        yield caused_by("host.nothing-pending", "CRI-O awaits a restart")
    elif live is None or not (live.served and live.ready):
        yield failed("CRI-O does not answer on its socket")
    elif differences := crio.live_differences(host, live.handlers):
        yield failed(f"the running CRI-O differs from its files: {', '.join(differences)}")
    else:
        yield passed(f"the running CRI-O has {', '.join(live.handlers.by_name)}")


def _is_needed(host: Snapshot, policy: HostPolicy) -> bool:
    return policy.engines.crio is not None or pod_runtime(host, policy) == "crio"
