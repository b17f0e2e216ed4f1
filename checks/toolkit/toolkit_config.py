"""The container toolkit's config.toml."""

import posixpath
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from gpuready import vendor
from gpuready.checks.common.causes import fault
from gpuready.checks.common.engine_fixes import toolkit_set
from gpuready.checks.common.presence import passed_if_shown
from gpuready.checks.common.wording import as_seen, edit_command, shown
from gpuready.collector.redact import redact_data
from gpuready.collector.reduction.probes import values
from gpuready.collector.reduction.settings import toml_value
from gpuready.collector.reduction.withholding import Withhold
from gpuready.collector.topics.driver import OPERATOR_ROOT
from gpuready.collector.topics.engines import DRIVER_ROOT_LIBRARIES
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, skipped, warned
from gpuready.model import absence
from gpuready.model.driver import driver
from gpuready.model.engines import injection, toolkit
from gpuready.policy.host import HostPolicy
from gpuready.text.versions import Version
from gpuready.text.withheld import require_our_key
from gpuready.wanted.toolkit import config_keys

ROOT, LDCONFIG = "nvidia-container-cli.root", "nvidia-container-cli.ldconfig"
RUNTIMES, CAPABILITIES = "nvidia-container-runtime.runtimes", "supported-driver-capabilities"
LDCACHE = "nvidia-container-cli.ldcache"
PROGRAMS = ("nvidia-container-cli.path", "nvidia-container-runtime-hook.path", "nvidia-ctk.path")
_FINDS_LDCONFIG_REAL = Version.of("1.15.0-rc")
_WANTS_HOST_LDCONFIG = Version.of("1.17.3")
_SETTLED = ["toolkit.config-parses", "toolkit.config-values"]


@check(
    id="toolkit.config-parses",
    severity="critical",
    why="The runtime and the hook read config.toml at every container start, and stop if they"
    " cannot. Where nvidia is the default runtime, that is every container.",
    fix="Correct the file, or delete it to get the defaults.",
    requires=["toolkit.installed"],
)
def config_parses(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The toolkit can read its config.toml."""
    if not toolkit.is_present(host):
        return skipped("the toolkit is not installed")
    path = toolkit.config_path(host)
    try:
        toolkit.toolkit_config(host)
    except Malformed as error:
        return failed(str(error), edit_command(path))
    return passed(f"{path} parses" if host.exists(path) else f"no {path}, so the defaults apply")


@check(
    id="toolkit.config-values",
    severity="high",
    judges=["toolkit.config"],
    why="Every install or upgrade of the toolkit rewrites config.toml, and can drop a value.",
    fix="gpuready apply",
    requires=["toolkit.config-parses"],
)
def config_values(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """config.toml has the policy's values."""
    if not toolkit.is_present(host) or toolkit.is_operator_managed(host):
        return
    config = toolkit.toolkit_config(host)
    for key, value in config_keys(policy).items():
        reduced = values(value, key, toml_value, Withhold())
        if reduced != value:
            require_our_key(repr(config[key]))
        if config[key] in (reduced, redact_data(value)):
            yield passed("config.toml has the policy's values", [as_seen(key, config[key])])
        else:
            yield failed(
                f"{_said(host, key)}; the policy wants {shown(reduced)}",
                toolkit_set(host, config_keys(policy)),
            )


@check(
    id="toolkit.config-keys",
    severity="medium",
    why="The toolkit says nothing about a key that it does not know or that stands in the wrong"
    " table, so the file looks as if it did something.",
    fix="Move or remove the key.",
    requires=["toolkit.config-parses"],
)
def config_keys_are_read(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The toolkit reads every key in config.toml."""
    if not toolkit.is_present(host):
        return
    known, path = vendor.table("toolkit_keys"), toolkit.config_path(host)
    version = toolkit.toolkit_version(host)
    yield passed("no key is ignored")
    for key in toolkit.written_config(host):
        since = known["since"].get(key)
        if since and version and version < Version.of(f"{since}-rc"):
            yield warned(
                f"{path}: {key} is ignored by toolkit {version}",
                f"Upgrade the toolkit to {since} or later.",
            )
        elif key not in known["defaults"] and key not in known["retired"]["keys"]:
            yield warned(f"{path}: {_ignored(key)}", edit_command(path))


@check(
    id="toolkit.config-valid",
    severity="high",
    why="`nvidia-ctk config` checks only a value's type. A wrong word shows first when a container"
    " fails to start.",
    fix="Set the key to a value that the toolkit knows.",
    requires=_SETTLED,
)
def config_valid(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The mode and the capabilities in config.toml are ones that the toolkit knows."""
    if not toolkit.is_present(host):
        return
    known, config = vendor.table("toolkit_keys"), toolkit.toolkit_config(host)
    yield passed(f"the runtime's mode is {toolkit.runtime_mode(host)}")
    for key, choices in known["choices"].items():
        if config[key] not in choices:
            verdict = failed if key == toolkit.MODE else warned
            yield verdict(
                f"{_said(host, key)}; it must be one of {', '.join(choices)}",
                toolkit_set(host, {key: known["defaults"][key]}),
            )
    supported = known["defaults"][CAPABILITIES]
    named = {word.strip() for word in config[CAPABILITIES].split(",")} - {"", "all"}
    if strange := sorted(named - set(supported.split(","))):
        yield failed(
            f"{_said(host, CAPABILITIES)}; the hook stops at {', '.join(strange)}",
            toolkit_set(host, {CAPABILITIES: supported}),
        )
    # CUDA's images ask for these two, and the hook refuses what the file does not allow.
    elif (
        named and "all" not in config[CAPABILITIES] and (lacking := {"compute", "utility"} - named)
    ):
        wanted = ",".join(sorted(named | lacking))
        yield fault(
            injection.rootful_hook_users(host),
            f"{_said(host, CAPABILITIES)}; without {' and '.join(sorted(lacking))}, the hook"
            " refuses CUDA's images",
            toolkit_set(host, {CAPABILITIES: wanted}),
        )


@check(
    id="toolkit.config-paths",
    severity="high",
    why="A path copied from another kind of host, such as the driver container's"
    " /run/nvidia/driver, makes every GPU container fail at its start.",
    fix="Correct the path, or remove the key to get the default.",
    requires=_SETTLED,
)
def config_paths(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The driver and the programs are where config.toml says."""
    if not toolkit.is_present(host) or toolkit.is_operator_managed(host):
        return
    config, written = toolkit.toolkit_config(host), toolkit.written_config(host)
    defaults = vendor.table("toolkit_keys")["defaults"]
    named = [config[key] for key in (ROOT, LDCACHE, *PROGRAMS) if config[key] != defaults[key]]
    yield passed_if_shown(host, named, "every path in config.toml is there")
    yield from _driver_root(host, config[ROOT])
    for key in PROGRAMS:
        if config[key] not in ("", defaults[key]) and absence.lacks_program(host, config[key]):
            yield failed(
                f"{_said(host, key)}, which is not there", toolkit_set(host, {key: defaults[key]})
            )
    cache = config[LDCACHE]
    if cache and not config[ROOT].strip("/") and absence.lacks_path(host, cache):
        yield failed(
            f"{_said(host, LDCACHE)}, which is not there", toolkit_set(host, {LDCACHE: ""})
        )
    # Without an engine there is no runc either, and nothing that would call it.
    has_runc = any(not absence.lacks_program(host, name) for name in defaults[RUNTIMES])
    listed = written.get(RUNTIMES, defaults[RUNTIMES])
    if has_runc and all(absence.lacks_program(host, name) for name in listed):
        yield failed(
            f"{_said(host, RUNTIMES)}, and none of them is installed",
            toolkit_set(host, {RUNTIMES: defaults[RUNTIMES]}),
        )


@check(
    id="toolkit.ldconfig",
    severity="high",
    why="The hook runs the host's ldconfig inside the container. A missing file or a wrapper"
    " script gives `ldcache error`, or a container that cannot find libnvidia-ml.so.",
    fix="Name the host's real ldconfig, with an @ before it.",
    requires=_SETTLED,
)
def ldconfig(host: Snapshot, policy: HostPolicy) -> Verdict:
    """config.toml names an ldconfig that the toolkit can run."""
    if not toolkit.is_present(host) or toolkit.is_operator_managed(host):
        return skipped("no toolkit is installed on the host itself")
    if LDCONFIG not in toolkit.written_config(host):
        return passed("the toolkit finds ldconfig itself")
    config, version = toolkit.toolkit_config(host), toolkit.toolkit_version(host)
    said, value = _said(host, LDCONFIG), config[LDCONFIG]
    if not value.startswith("@"):
        if config["features.allow-ldconfig-from-container"]:
            return passed("the container's own ldconfig is allowed")
        if version and version < _WANTS_HOST_LDCONFIG:
            return warned(
                f"{said}: without @ it runs the image's program, which 1.17.3 refuses",
                _ldconfig_fix(host),
            )
        return failed(
            f"{said}: the toolkit refuses a path without @ before it", _ldconfig_fix(host)
        )
    if config[ROOT].strip("/") and value.startswith(f"@{config[ROOT]}"):
        return skipped("ldconfig is the driver container's")
    plain = value[1:].removesuffix(".real")
    if not plain.startswith("/"):
        return failed(f"{said}, which is not an absolute path", _ldconfig_fix(host))
    has_real, has_plain = host.exists(f"{plain}.real"), host.exists(plain)
    if not (has_real or has_plain) and absence.lacks_path(host, plain):
        return failed(f"{said}, which is not there", _ldconfig_fix(host))
    if version and version < _FINDS_LDCONFIG_REAL:
        if has_real and not value.endswith(".real"):
            return failed(
                f"{said}, a wrapper script that toolkit {version} cannot run", _ldconfig_fix(host)
            )
        if has_plain and not has_real and value.endswith(".real"):
            return failed(f"{said}, which is not there", _ldconfig_fix(host))
    return passed_if_shown(host, [] if has_real else [plain], f"ldconfig is {value}")


@check(
    id="toolkit.no-cgroups",
    severity="high",
    why="With no-cgroups the hook mounts the GPUs and does not allow them, so a rootful container"
    " gets `Failed to initialize NVML: Unknown Error`. Without it a rootless one gets `failed to"
    " add device rules`. It has no bearing on GPU memory, and CDI ignores it.",
    fix="Keep it false, and give rootless containers their GPUs through CDI.",
    requires=[*_SETTLED, "docker.config-parses", "docker.rootless"],
)
def no_cgroups(host: Snapshot, policy: HostPolicy) -> Verdict:
    """no-cgroups suits the kind of engine that uses the hook."""
    if not toolkit.is_present(host) or toolkit.is_operator_managed(host):
        return skipped("no toolkit is installed on the host itself")
    key = injection.NO_CGROUPS
    said = _said(host, key)
    if not toolkit.toolkit_config(host)[key]:
        if injection.rootless_docker_needs_no_cgroups(host):
            return failed(
                f"{said}, and rootless Docker has only the hook, which may not change cgroups",
                "nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml  # then set features.cdi in"
                " ~/.config/docker/daemon.json, and run with --device nvidia.com/gpu=all",
            )
        return passed("the hook grants device access")
    if users := injection.rootful_hook_users(host):
        fix = toolkit_set(host, {key: False})
        return failed(f"{said}, so {users[0]} gives containers GPUs that they may not open", fix)
    if injection.has_rootless_engine(host):
        return passed("no-cgroups is on, and only rootless engines can be using the hook")
    fix = toolkit_set(host, {key: False})
    return warned(f"{said}, which is for rootless engines, and none was found", fix)


def _ldconfig_fix(host: Snapshot) -> str:
    real = any(host.exists(f"{folder}/ldconfig.real") for folder in ("/sbin", "/usr/sbin"))
    return toolkit_set(host, {LDCONFIG: "@/sbin/ldconfig.real" if real else "@/sbin/ldconfig"})


def _said(host: Snapshot, key: str) -> str:
    return f"{toolkit.config_path(host)}: {key} is {shown(toolkit.toolkit_config(host)[key])}"


def _ignored(key: str) -> str:
    known: dict[str, Any] = vendor.table("toolkit_keys")
    parts = key.split(".")
    for invented, instead in known["invented"].items():
        if parts[-1] == invented.rpartition(".")[2]:
            return f"{key} is ignored: {instead}"
        if invented in parts[:-1]:
            return f"[{invented}] is ignored: {instead}"
    for name in known["defaults"]:
        table, _, last = name.rpartition(".")
        if parts[-1] == last:
            place = f"under [{table}]" if table else "at the top, before any table"
            return f"{key} is ignored: {last} belongs {place}"
    close = get_close_matches(key[:200].lower(), known["defaults"], 1, 0.85)
    return f"{key} is ignored" + (f" (did you mean {close[0]}?)" if close else "")


def _driver_root(host: Snapshot, root: str) -> Iterator[Verdict]:
    if not root.strip("/"):
        return
    folder = posixpath.normpath(root)
    if not root.startswith("/"):
        problem = f"{_said(host, ROOT)}, which is not an absolute path"
        yield failed(problem, toolkit_set(host, {ROOT: ""}))
    elif not any(host.glob(folder + pattern) for pattern in DRIVER_ROOT_LIBRARIES):
        if folder == OPERATOR_ROOT and driver.managed_by_operator(host):
            return
        problem, fix = f"{_said(host, ROOT)}, which holds no driver", toolkit_set(host, {ROOT: ""})
        if driver.library_version(host) or driver.driver_packages(host):
            yield failed(f"{problem}; this host's driver is installed in /", fix)
        elif absence.lacks_path(host, f"{folder}/usr/lib64/libnvidia-ml.so.1"):
            yield failed(problem, fix)
        elif not host.exists(folder):
            yield warned(f"{problem}, unless a driver container fills it after boot", fix)
