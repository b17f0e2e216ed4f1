"""containerd's files: would it start, would its CRI load, and is everything in them read."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from gpuready.checks.common.edits import edit_fix
from gpuready.checks.common.engine_fixes import register_nvidia
from gpuready.checks.common.handlers import KUBELET_CONFIG
from gpuready.checks.common.presence import is_known_missing
from gpuready.checks.common.wording import edit_command
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, warned
from gpuready.model.absence import is_whole
from gpuready.model.engines import containerd, docker, toolkit
from gpuready.model.engines.handlers import Handlers
from gpuready.parsers.containerd import CRI_TABLES, Config, parse_file
from gpuready.parsers.toml_edit import with_value
from gpuready.parsers.toml_settings import Setting
from gpuready.policy.host import HostPolicy
from gpuready.wanted.cluster import needs_containerd_cri, pod_runtime

RESTART = "systemctl restart containerd"


def cri_config(host: Snapshot) -> Config | None:
    """The effective configuration of a containerd that is there and has its CRI on."""
    config = containerd.effective_config(host) if containerd.is_present(host) else None
    return None if config is None or config.cri_disabled_by else config


def cri_fault(host: Snapshot, policy: HostPolicy, message: str, fix: str = "") -> Verdict:
    """Only a warning where something else is known to run the containers."""
    other = docker.is_installed(host) or pod_runtime(host, policy)
    if other and not needs_containerd_cri(host, policy):
        return warned(f"{message} (nothing on this host uses containerd's CRI)", fix)
    return failed(message, fix)


@check(
    id="containerd.installed",
    severity="critical",
    judges=["engines.containerd"],
    why="The policy names containerd, or the kubelet expects it, and no pod starts without it.",
    fix="apt-get install containerd  # or: engines.containerd.install, then gpuready apply",
    requires=[KUBELET_CONFIG],
)
def installed(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """containerd is installed where the policy or the kubelet needs it."""
    if containerd.is_installed(host):
        yield passed(f"containerd {containerd.containerd_version(host) or 'is installed'}")
    elif needs_containerd_cri(host, policy) and is_whole(host):
        asker = "the policy names it" if policy.engines.containerd else "pods need a runtime"
        yield failed(f"containerd is not installed, and {asker}")


@check(
    id="containerd.config-parses",
    severity="critical",
    why="containerd does not start with such a file, and neither does the Docker that needs it.",
    fix="# Correct the file, then try it: containerd config dump",
    requires=[installed.id],
)
def config_parses(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """containerd would start with its configuration file and everything that it imports."""
    if not containerd.is_present(host):
        return
    try:
        config = containerd.effective_config(host)
    except Malformed as error:
        yield failed(str(error))
        return
    yield from map(failed, config.refusals)
    if config.files:
        yield passed(f"config version {config.version}", [file.path for file in config.files])
    elif containerd.config_flag(host):
        path = containerd.config_path(host)
        yield failed(f"{containerd.UNIT} passes --config {path}, which does not exist")
    else:
        yield passed("there is no configuration file, so the defaults apply")


@check(
    id="containerd.cri-enabled",
    severity="critical",
    why="Docker's containerd.io package turns the CRI off. nvidia-ctk leaves it off, and the"
    " kubelet then reports an unknown service.",
    fix=f"# Take the entry out of disabled_plugins, or run gpuready apply. Then:\n{RESTART}",
    requires=[config_parses.id, KUBELET_CONFIG],
)
def cri_enabled(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """containerd's CRI plugin is on where the policy or the kubelet needs it."""
    if not containerd.is_present(host):
        return
    disabled = containerd.effective_config(host).cri_disabled_by
    if not disabled:
        yield passed("the CRI plugin is enabled")
    elif needs_containerd_cri(host, policy):
        fix = register_nvidia(host, policy, "containerd") if toolkit.is_installed(host) else ""
        for each in disabled:
            yield failed(f"{each.where} holds {each.value!r}, so containerd serves no CRI", fix)
    elif _has_idle_nvidia_handler(host, policy):
        yield warned(f"{disabled[0].where} holds {disabled[0].value!r}, so nvidia is never used")
    else:
        yield skipped("the CRI plugin is off, and nothing on this host needs it")


@check(
    id="containerd.drop-ins-loaded",
    severity="high",
    why="containerd reads only the files that an `imports` line names. Toolkit 1.18.0 wrote its"
    " drop-in to a folder that is often not among them.",
    fix="# Add the file to `imports` in the main file, keeping the entries that are there.",
    requires=[cri_enabled.id],
)
def drop_ins_loaded(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Every drop-in under /etc/containerd that configures the CRI is imported."""
    config = cri_config(host)
    drop_ins = host.glob("/etc/containerd/*/*.toml") if config else []
    if config is None or not drop_ins:
        return
    yield passed("every drop-in that configures the CRI is imported")
    loaded = {host.files[file.path].real or file.path for file in config.files}
    main = containerd.config_path(host)
    for path in drop_ins:
        if (host.files[path].real or path) in loaded or host.files[path].kind != "file":
            continue
        try:
            file = parse_file(host.text(path) or "", path, config.binary)
        except Malformed:
            continue  # Never read, so it does no harm.
        settings = [each for n in CRI_TABLES if (t := file.plugin(n)) for _, each in t.leaves()]
        if all(_is_in_effect(config, each) for each in settings):
            continue
        message = f"{path} is never read: no `imports` pattern in {main} matches it"
        fix = _import_fix(host, config, path)
        if _loses_nvidia(config, settings):
            yield cri_fault(host, policy, f"{message}, so there is no nvidia handler", fix)
        else:
            yield warned(message, fix)


@check(
    id="containerd.settings-in-effect",
    severity="high",
    why="The CRI's table has another name in each config version, and containerd 1.x takes it"
    " whole from the last file that has one. Settings anywhere else are dropped in silence.",
    fix=f"# Move the settings to the table that is read. Then:\n{RESTART}",
    requires=[cri_enabled.id],
)
def settings_in_effect(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """No CRI setting is in a table that this containerd ignores."""
    config = cri_config(host)
    if config is None:
        return
    yield passed("every CRI setting in the files is read")
    by_table: dict[str, list[Setting]] = {}
    for _, each in containerd.ignored_settings(config):
        by_table.setdefault(Setting({}, each.path, each.key[:2]).where, []).append(each)
    for where, settings in by_table.items():
        names = ", ".join(".".join(each.key[2:]) for each in settings[:3])
        message = (
            f"{where} is ignored ({names}{', ...' * (len(settings) > 3)}): at config version "
            f"{config.version}, this containerd reads {config.cri.where} instead"
        )
        evidence = [each.where for each in settings[:20]]
        if _loses_nvidia(config, settings):
            yield cri_fault(host, policy, f"{message}, so there is no nvidia handler")
        else:
            yield warned(message, evidence=evidence)


@check(
    id="containerd.cri-loads",
    severity="critical",
    why="containerd starts even when its CRI plugin refuses its settings, so the unit looks well"
    " while no pod can run.",
    fix=f"# Correct the setting. Then:\n{RESTART}",
    requires=[drop_ins_loaded.id, settings_in_effect.id],
)
def cri_loads(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The CRI plugin would accept its settings."""
    if config := cri_config(host):
        yield passed(f"the default handler, {containerd.handlers(config).default_name}, is defined")
        for refusal in containerd.cri_refusals(config):
            yield cri_fault(host, policy, refusal)
        for name in containerd.handlers(config).by_name:
            spec = containerd.handler_setting(config, name, "base_runtime_spec")
            if spec and is_known_missing(host, spec.value):
                message = f"{spec.where} names {spec.value}, which does not exist"
                yield cri_fault(host, policy, message, f"# Restore it. Then:\n{RESTART}")


def _has_idle_nvidia_handler(host: Snapshot, policy: HostPolicy) -> bool:
    """Someone set it up for pods, and nothing else here runs containers."""
    is_alone = not (docker.is_present(host) or pod_runtime(host, policy))
    return is_alone and bool(containerd.handlers(containerd.effective_config(host)).nvidia)


def _loses_nvidia(config: Config, lost: list[Setting]) -> bool:
    had_it = any("nvidia-container-runtime" in str(each.value) for each in lost)
    return had_it and not containerd.handlers(config).nvidia


def _is_in_effect(config: Config, unread: Setting) -> bool:
    found = config.cri.get(*unread.key[2:])
    return found is not None and found.plain == unread.plain


def _import_fix(host: Snapshot, config: Config, path: str) -> str:
    """An import can replace the handlers that work, so it is tried before it is advised."""
    main, before = containerd.config_path(host), containerd.handlers(config)
    imports = config.files[0].data.get("imports", []) if config.files else []
    with suppress(Malformed):
        texts = {main: with_value(host.text(main) or "", main, ["imports"], [*imports, path])}
        after = containerd.load_config(host, main, config.binary, texts)
        found = containerd.handlers(after)
        kept = Handlers(
            found.default_name, {k: v for k, v in found.by_name.items() if k in before.by_name}
        )
        has_lost = any(not after.cri.get(*key) for key, _ in config.cri.leaves())
        harms = (
            after.refusals
            + containerd.cri_refusals(after)
            + kept.differences(replace(before, default_name=found.default_name))
        )
        has_gained = list(after.cri.leaves()) != list(config.cri.leaves())
        if has_gained and not (has_lost or harms) and (fix := edit_fix(host, texts, RESTART)):
            return fix
    return (
        "# Importing it would break or drop settings that work now. Copy what is still wanted, and"
        f" then remove it:\n{edit_command(main)}\n"
        f"mv {shlex.quote(path)} {shlex.quote(path + '.off')}\n{RESTART}"
    )
