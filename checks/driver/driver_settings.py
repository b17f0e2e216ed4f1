"""How the driver is loaded and kept awake: module options, modules at boot, persistence."""

import difflib
import shlex
from collections.abc import Iterator

from gpuready.checks.common.causes import fault
from gpuready.checks.common.driver_fixes import REBOOT, rebuild_initramfs
from gpuready.checks.common.each_gpu import NO_REPORT, reported_gpus
from gpuready.checks.common.signatures import journal_cause
from gpuready.checks.driver.driver_module import kernel_in_play
from gpuready.collector.masks import MASK
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, unknown, warned
from gpuready.model.driver import driver
from gpuready.model.hardware.gpus import loaded_modules
from gpuready.model.host import boot, modprobe
from gpuready.model.host.boot_units import boot_service_running, starts_at_boot
from gpuready.model.host.system import daemons, find_program, runs_systemd
from gpuready.model.host.units import live_unit, unit_files
from gpuready.parsers.modprobe import module_name
from gpuready.parsers.proc import parse_command_line, parse_fields
from gpuready.policy.host import HostPolicy
from gpuready.wanted import driver as wanted

PERSISTENCED = "nvidia-persistenced.service"
_START_PERSISTENCED = f"systemctl unmask {PERSISTENCED} && systemctl enable --now {PERSISTENCED}"
_NO_MODE = "--no-persistence-mode"
_OTHER_MODULES = ("nvidia-uvm", "nvidia-drm", "nvidia-modeset", "nvidia-peermem")


@check(
    id="driver.options",
    severity="medium",
    judges=["driver.options"],
    why="A module reads its options once, when it is loaded.",
    fix="gpuready apply --reboot",
    requires=["driver.installed"],
    awaits_restart=True,
)
def options(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The module's options are the same in the policy, on disk and in the loaded module."""
    asked = policy.driver.options if policy.driver else {}
    is_ours = driver.owns_its_modules(host)
    needs_files = is_ours and (host.live or driver.is_installed(host))
    on_disk = modprobe.options(host, "nvidia", _next_arguments(host)) if is_ours else {}
    names = dict.fromkeys([*asked, *(name for name in on_disk if name.startswith("NVreg_"))])
    running = wanted.running_options(host, names) if host.exists(wanted.PARAMS) else {}
    for name in names:
        written = on_disk.get(name)
        value = asked[name] if name in asked else on_disk[name].value
        if needs_files and not written:
            message = f"no file in /etc/modprobe.d sets {name}; the policy wants {value}"
            yield failed(message, _set_by_hand(host, policy, name, value))
        elif written and not wanted.same_value(written.value, value):
            message = f"{written.where} sets {name}={written.value}; the policy wants {value}"
            by_hand = _set_by_hand(host, policy, name, value)
            yield failed(message, by_hand and f"# Remove that setting, then:\n{by_hand}")
        elif name in running and not wanted.same_value(running[name], value):
            setter = written.where if written else "the policy"
            yield fault(
                name in asked,
                f"the loaded module has {name}={running[name]}; {setter} sets {value}",
                f"{rebuild_initramfs(host)} && {REBOOT}",
            )
        elif name in running:
            yield passed(f"{name}={value}")
        elif written:
            yield passed(f"{name}={value} (on disk only)")
    if names and host.live and host.exists(driver.LOADED_VERSION) and not host.text(wanted.PARAMS):
        yield unknown(f"{wanted.PARAMS} does not show the loaded module's options")


@check(
    id="driver.boot-modules",
    severity="high",
    judges=["driver.modules"],
    why="A module that was loaded by hand, or as a side effect, is gone after a reboot.",
    fix="gpuready apply",
    requires=["driver.loaded", "driver.module-for-kernel"],
    awaits_restart=True,
)
def boot_modules(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The modules that should load at boot are listed, exist and are loaded."""
    if not driver.owns_its_modules(host) or (host.live and not driver.is_installed(host)):
        return
    arguments, kernel = _next_arguments(host), kernel_in_play(host)
    listed, bans = modprobe.loaded_at_boot(host, arguments), modprobe.blacklist(host, arguments)
    asked = [module_name(name) for name in wanted.boot_modules(policy)]
    for name in ("nvidia", "nvidia_uvm"):
        if name in bans and name not in listed:
            message = f"{bans[name]} keeps {name} out at boot"
            yield warned(message, "# Remove that, unless the GPUs are meant for virtual machines.")
    if not driver.is_installed(host):
        return
    files = driver.module_files(host, kernel) if kernel else {}
    for name in dict.fromkeys([*asked, *(name for name in listed if name.startswith("nvidia"))]):
        # nodes.present reports a missing nvidia_uvm, with the nodes that go with it.
        should_run = host.live and name in asked and name not in ("nvidia", "nvidia_uvm")
        is_loaded = host.exists("/proc/modules") and name in loaded_modules(host)
        if name not in listed:
            fix = f"echo {shlex.quote(name)} >>/etc/modules-load.d/gpuready.conf"
            yield failed(f"no file in /etc/modules-load.d lists {name}", fix)
        elif name in bans:
            message = f"{listed[name]} lists {name}, but {bans[name]} keeps it out"
            yield fault(name in asked, message, "# Remove one of the two.")
        elif should_run and not is_loaded:
            yield failed(f"{name} is not loaded", f"modprobe {shlex.quote(name)}")
        elif host.live and not is_loaded and not _is_known(host, name, files):
            message = f"{listed[name]} lists {name!r}, which kernel {kernel} does not have"
            yield warned(message, "# Remove that line, or install the module.")
        else:
            yield passed(f"{name} loads at boot")


@check(
    id="kernel.modprobe-config",
    severity="medium",
    why="modprobe and the kernel skip a line or an option that they do not understand.",
    fix="modprobe --showconfig | grep -E 'nvidia|nouveau'  # correct the file until it shows here",
    requires=["driver.nouveau-off"],
)
def modprobe_config(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """What modprobe.d says about nvidia and nouveau takes effect."""
    yield from map(warned, modprobe.ignored_lines(host))
    for line in modprobe.about(host, "options", *_OTHER_MODULES):
        if any(word.startswith("NVreg_") for word in parse_command_line(line.rest)):
            yield warned(f"{line.where}: NVreg_ options belong to nvidia, not {line.module}")
    shown = parse_fields(host.text(wanted.PARAMS) or "")
    known = {f"nvreg_{wanted.OPTION_NAMES.get(key, key)}".lower(): key for key in shown}
    for name, option in modprobe.options(host, "nvidia").items():
        if name.startswith("NVreg_") and (not shown or wanted.running_options(host, {name: ""})):
            continue
        # The module has options that it does not show, so only a near miss proves a mistake.
        close = difflib.get_close_matches(name.lower(), known, 1, 0.93)
        close = close or [each for each in known if each == f"nvreg_{name.lower()}"]
        if close:
            meant = wanted.OPTION_NAMES.get(known[close[0]], known[close[0]])
            yield warned(f"{option.where}: nvidia has no option {name}; write NVreg_{meant}")
        elif name.lower().startswith("nvreg_") and not name.startswith("NVreg_"):
            yield warned(f"{option.where}: nvidia ignores {name}; its options start with NVreg_")
        elif name == "modeset":
            yield warned(f"{option.where}: modeset is an option of nvidia-drm, not of nvidia")
    if modprobe.directives(host):
        yield passed("every line about nvidia and nouveau is understood")


@check(
    id="driver.persistence",
    severity="medium",
    judges=["driver.persistence"],
    why="Without persistence mode the driver sets each idle GPU up again for every new job, which"
    " can take long enough for a container's start to time out.",
    fix=_START_PERSISTENCED,
    requires=["driver.loaded", "driver.loaded-matches-installed"],
)
def persistence(host: Snapshot, policy: HostPolicy) -> Verdict:
    """nvidia-persistenced keeps the GPUs initialised."""
    if policy.driver and not policy.driver.persistence:
        return skipped("the policy turns driver.persistence off")
    is_demanded = policy.demands_of_driver("persistence")
    has_service = driver.owns_its_modules(host) and (runs_systemd(host) or not host.live)
    keeper = _other_service(host) if has_service else None
    if has_service and not keeper and (problem := _service_problem(host, is_demanded)):
        return journal_cause(host, policy, PERSISTENCED) or problem
    cards = reported_gpus(host)
    if cards is None:
        return NO_REPORT
    if off := [gpu.bus_id for gpu in cards if gpu.text("persistence_mode") == "Disabled"]:
        fix = f"systemctl restart {shlex.quote(keeper or PERSISTENCED)}"
        if not has_service:
            fix = f"nvidia-smi -pm 1  # until reboot; for good, run {PERSISTENCED} on the host"
        return fault(is_demanded, f"persistence mode is off for {', '.join(off)}", fix)
    if not _mode_is_on(host):
        return (unknown if is_demanded else skipped)("nvidia-smi gives no persistence mode")
    return passed("persistence mode is on")


def _set_by_hand(host: Snapshot, policy: HostPolicy, name: str, value: object) -> str:
    """Empty, which gives the check's own fix, where `apply` would set the option."""
    if policy.managed_driver:
        return ""
    line = shlex.quote(f"options {modprobe.real_name(host, 'nvidia')} {name}={value}")
    return f"echo {line} >>/etc/modprobe.d/nvidia-site.conf && {rebuild_initramfs(host)}"


def _other_service(host: Snapshot) -> str | None:
    """A vendor's image may start the daemon, or set the mode, from a unit of its own."""
    service = boot_service_running(host, "nvidia-persistenced|nvidia-smi", but=PERSISTENCED)
    return None if starts_at_boot(host, PERSISTENCED) else service


def _no_service(host: Snapshot, is_demanded: bool) -> Verdict:
    """NVIDIA's .run installer brings the daemon, and no unit."""
    message, program = f"{PERSISTENCED} is not installed", find_program(host, "nvidia-persistenced")
    if program is None:
        fix = "gpuready apply  # or install the nvidia-persistenced package"
        return fault(is_demanded, message, fix)
    lines = ["[Service]", "Type=forking", f"ExecStart={program}"]
    lines += ["[Install]", "WantedBy=multi-user.target"]
    write = f"printf '%s\\n' {shlex.join(lines)} >/etc/systemd/system/{PERSISTENCED}"
    # A second daemon would fail on the first one's lock.
    if host.live and daemons(host, "nvidia-persiste"):
        message += ", so nothing starts the daemon again after a reboot"
        return fault(is_demanded, message, f"{write}\nsystemctl enable {PERSISTENCED}")
    return fault(is_demanded, message, f"{write}\nsystemctl enable --now {PERSISTENCED}")


def _service_problem(host: Snapshot, is_demanded: bool) -> Verdict | None:
    files = unit_files(host, PERSISTENCED)
    running = live_unit(host, PERSISTENCED) if host.live else None
    if files.fragment is None:
        if host.live or (is_demanded and driver.driver_packages(host)):
            return _no_service(host, is_demanded)
        return None
    commands = files.values("Service", "ExecStart")
    if files.masked:
        return fault(is_demanded, f"{PERSISTENCED} is masked")
    # Ubuntu's unit has no [Install] section: udev starts it.
    if not starts_at_boot(host, PERSISTENCED) and files.values("Install", "WantedBy"):
        return fault(is_demanded, f"{PERSISTENCED} is not enabled")
    if running and not running.is_active:
        return fault(is_demanded, f"{PERSISTENCED} is {running['ActiveState']}")
    if commands and _NO_MODE in commands[-1] and not _mode_is_on(host):
        lines = ["[Service]", "ExecStart=", f"ExecStart={commands[-1].replace(_NO_MODE, '')}"]
        folder = f"/etc/systemd/system/{PERSISTENCED}.d"
        edit = f"mkdir -p {folder} && printf '%s\\n' {shlex.join(lines)} >{folder}/mode.conf"
        if MASK in edit:
            edit = f"systemctl edit --full {PERSISTENCED}  # take out {_NO_MODE}"
        return fault(
            is_demanded,
            f"{files.assignments('Service', 'ExecStart')[-1].path}: ExecStart has {_NO_MODE}",
            f"{edit}\nsystemctl daemon-reload && systemctl restart {PERSISTENCED}",
        )
    return None


def _mode_is_on(host: Snapshot) -> bool:
    cards = reported_gpus(host) if host.live else None
    return {gpu.text("persistence_mode") for gpu in cards or ()} == {"Enabled"}


def _is_known(host: Snapshot, name: str, files: dict[str, str]) -> bool:
    return not name.startswith("nvidia") or modprobe.real_name(host, name) in files


def _next_arguments(host: Snapshot) -> tuple[str, ...]:
    if entry := boot.readable_entry(host):
        return entry.arguments
    return boot.running_arguments(host) if host.exists("/proc/cmdline") else ()
