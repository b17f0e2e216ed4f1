"""containerd's handlers, on disk and in the running daemon."""

from collections.abc import Iterator

from gpuready.checks.common.engine_fixes import register_nvidia
from gpuready.checks.common.handlers import (
    KUBELET_CONFIG,
    missing_nvidia_handler,
    missing_program,
    service,
)
from gpuready.checks.common.presence import passed_if_shown
from gpuready.checks.engines.containerd import (
    RESTART,
    config_parses,
    cri_config,
    cri_fault,
    cri_loads,
)
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, caused_by, check, failed, passed, unknown, warned
from gpuready.model.engines import containerd
from gpuready.model.engines.containerd import RUNC_SHIM, UNIT
from gpuready.model.engines.handlers import Handler
from gpuready.model.host.boot_units import awaits_first_boot
from gpuready.model.host.pending import pending_changes
from gpuready.parsers.containerd import Config
from gpuready.policy.host import HostPolicy
from gpuready.wanted.cluster import needs_containerd_cri

_OPTION_TYPES = {"BinaryName": (str, "a path in quotes"), "SystemdCgroup": (bool, "true or false")}


@check(
    id="containerd.handlers-work",
    severity="high",
    why="containerd looks at a handler only when a pod asks for it, and then fails that pod.",
    fix=f"# Correct the handler, install its program, or remove it. Then:\n{RESTART}",
    requires=[cri_loads.id, "toolkit.installed"],
)
def handlers_work(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Each handler has a type, options of the right kind and a program that exists."""
    config = cri_config(host)
    if config is None:
        return
    found = containerd.handlers(config)
    programs = (handler.binary for handler in found.by_name.values())
    yield passed_if_shown(host, programs, f"handlers: {', '.join(found.by_name)}")
    for handler in found.by_name.values():
        is_for_gpus = handler in found.for_gpus
        for fault in _faults(host, config, handler):
            if handler is found.default:
                yield cri_fault(host, policy, f"{fault}; it is the default, so no pod starts")
            elif is_for_gpus and (handler.type == "" or needs_containerd_cri(host, policy)):
                yield cri_fault(host, policy, fault)
            else:
                yield warned(fault)


@check(
    id="containerd.nvidia-runtime",
    severity="critical",
    why="A pod gets GPUs from the nvidia runtime, and containerd runs only the handlers in its"
    " own files. Docker's daemon.json means nothing to it.",
    fix="gpuready apply  # with engines.containerd in the policy",
    requires=[handlers_work.id],
)
def nvidia_runtime(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """containerd's files register the nvidia runtime where the policy or the kubelet needs it."""
    config = cri_config(host)
    if config is None:
        return
    if not config.files and (writer := awaits_first_boot(host)):
        yield unknown(f"{writer} writes containerd's settings at the first boot")
        return
    found = containerd.handlers(config)
    named = found.by_name.get("nvidia")
    missing = f"{config.cri.where} has no nvidia handler under containerd.runtimes"
    if named and not named.is_nvidia:
        runs = named.binary or "runc, since options.BinaryName is not set"
        message = f"{named.where} runs {runs}; wanted nvidia-container-runtime"
        yield cri_fault(host, policy, message, register_nvidia(host, policy, "containerd"))
    elif policy.engines.containerd and not named:
        yield failed(missing, register_nvidia(host, policy, "containerd"))
    elif policy.engines.containerd and "runc" not in found.by_name:
        message = f"{config.cri.where} has no runc handler beside nvidia"
        yield failed(message, register_nvidia(host, policy, "containerd"))
    elif found.nvidia:
        yield passed("; ".join(f"{each.name} runs {each.binary}" for each in found.nvidia))
    elif needs_containerd_cri(host, policy):
        yield missing_nvidia_handler(
            host, found, missing, register_nvidia(host, policy, "containerd")
        )


@check(
    id="containerd.default-runtime",
    severity="high",
    judges=["engines.default_runtime"],
    why="A pod that names no RuntimeClass gets the default handler.",
    fix="gpuready apply",
    requires=[nvidia_runtime.id],
)
def default_runtime(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """containerd's default handler is the one that the policy names."""
    wanted = policy.engines.containerd and policy.engines.default_runtime
    config = cri_config(host) if wanted else None
    if config is None:
        return
    found = containerd.handlers(config).default_name
    named = config.cri.get("containerd", "default_runtime_name")
    if found == wanted:
        yield passed(f"the default handler is {found}")
        return
    unset = f"{config.cri.where} sets no containerd.default_runtime_name, so the default"
    yield failed(
        f"{named.where if named else unset} is {found!r}; the policy wants {wanted!r}",
        register_nvidia(host, policy, "containerd"),
    )


@check(
    id="containerd.running",
    severity="critical",
    why="No pod starts while containerd is down.",
    fix="systemctl enable --now containerd",
    requires=[config_parses.id, KUBELET_CONFIG, "engines.answer"],
)
def running(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """containerd is running and starts at boot, where the policy or the kubelet needs it."""
    if containerd.is_installed(host):
        yield from service(host, policy, "containerd", needed=needs_containerd_cri(host, policy))


@check(
    id="containerd.live-matches-config",
    severity="high",
    why="containerd reads its files only when it starts. Until it restarts, pods get the old"
    " handlers, and afterwards they get new ones that nobody has tried.",
    fix=f"{RESTART}  # running containers are left running",
    requires=[running.id, default_runtime.id, "cgroup.driver-agrees"],
    awaits_restart=True,
)
def live_matches_config(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The running containerd serves a CRI with the handlers that its files give."""
    config = cri_config(host)
    if config is None:
        return
    on_disk = containerd.handlers(config)
    is_needed = needs_containerd_cri(host, policy)
    if not is_needed and not (on_disk.nvidia and on_disk.default):
        return
    live = containerd.live_cri(host)
    if pending_changes(host, UNIT):
        yield caused_by("host.nothing-pending", "containerd awaits a restart")
    elif live is None:
        if is_needed:
            yield failed("containerd does not answer on its socket")
    elif not (live.served and live.ready):
        yield cri_fault(
            host,
            policy,
            "the running containerd serves no CRI, though its files enable it",
            f"{RESTART}; journalctl -u containerd | grep 'failed to load plugin'",
        )
    elif differences := on_disk.differences(live.handlers):
        message = f"the running containerd differs from its files: {', '.join(differences)}"
        yield cri_fault(host, policy, message)
    else:
        yield passed(f"the running containerd has {', '.join(live.handlers.by_name)}")


def _faults(host: Snapshot, config: Config, handler: Handler) -> Iterator[str]:
    version = containerd.containerd_version(host)
    if not handler.type:
        yield f"{handler.where} has no runtime_type; wanted {RUNC_SHIM!r}"
    elif "." not in handler.type and not handler.type.startswith("/"):
        yield f"{handler.where} has the type {handler.type!r}, which names no shim"
    elif version and version.major > 1 and handler.type.endswith((".v1.linux", ".runc.v1")):
        yield f"{handler.where} has the type {handler.type}, which containerd 2 removed"
    for name, (kind, expected) in _OPTION_TYPES.items():
        option = containerd.handler_setting(config, handler.name, "options", name)
        if option and not isinstance(option.value, kind):
            yield f"{option.where} is {option.plain!r}; it must be {expected}"
            return
    caller = containerd.caller(host)
    if handler.binary and (missing := missing_program(host, handler, handler.binary, caller)):
        yield missing
