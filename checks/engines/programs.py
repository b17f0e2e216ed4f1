"""Each program between an engine and a container is there, where its caller looks, and can run."""

import posixpath
import shlex
from collections.abc import Iterator
from contextlib import suppress

from gpuready.checks.common.driver_fixes import reinstall
from gpuready.checks.common.wording import edit_command
from gpuready.collector.engine_table import ENGINES, Engine
from gpuready.collector.topics.system import PROGRAM_FOLDERS
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.findings import Outcome
from gpuready.judging.check import Verdict, check, failed, passed, skipped
from gpuready.model import absence
from gpuready.model.engines import injection, programs, toolkit
from gpuready.model.engines.engine import model_of
from gpuready.model.engines.programs import Need, SearchPath
from gpuready.model.families import family
from gpuready.model.host.system import find_program
from gpuready.model.host.units import unit_files
from gpuready.model.software.packages import installed_packages
from gpuready.policy.host import HostPolicy
from gpuready.wanted.engines_in_use import engines_in_use

_CLI, _CTK = "nvidia-container-cli", "nvidia-ctk"
# By the start of a program's name, the packages that may hold it.
_PACKAGES = {
    "containerd-shim-runc": ENGINES["containerd"].packages,
    "runc": ("runc", "moby-runc", "containerd.io"),
    "crun": ("crun",),
    "conmon": ("conmon",),
    toolkit.HOOK: ("nvidia-container-toolkit",),
    _CLI: ("libnvidia-container-tools",),
    "nvidia-c": (toolkit.BASE_PACKAGE,),
}


@check(
    id="engines.programs",
    severity="critical",
    why="An engine starts, and answers, without its shim, its monitor or runc. It looks for them"
    " on its own PATH, and only when a container starts.",
    fix="Install the program, or correct the PATH in the engine's unit.",
    requires=[
        "docker.config-valid",
        "containerd.config-parses",
        "crio.config-parses",
        "podman.config-parses",
    ],
)
def engine_programs(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Each engine in use finds the programs that start its containers, and they can run."""
    if not absence.is_whole(host):
        yield skipped("the tree does not show which programs the host has")
        return
    for engine in engines_in_use(host, policy):
        failed_already: set[str] = set()
        for need in model_of(engine.name).needs(host):
            # What stops every container stops those with GPUs too.
            if not (need.is_only_for_gpus and need.programs[0] in failed_already):
                verdict = _judged(host, engine, need)
                if verdict.outcome is Outcome.FAIL:
                    failed_already.update(need.programs)
                yield verdict


@check(
    id="toolkit.programs",
    severity="critical",
    why="The runtime hands a container to other programs of the toolkit. A full disk during an"
    " upgrade leaves them empty or cut short, and the package database does not know.",
    fix="Install the toolkit's packages again.",
    requires=["toolkit.config-parses", "toolkit.config-paths", "toolkit.packages-match"],
)
def toolkit_programs(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The toolkit's programs that a container's start calls are there, and can run."""
    runtime = toolkit.runtime_path(host)
    if not (runtime and absence.is_whole(host)) or toolkit.is_operator_managed(host):
        return
    yield passed("the toolkit's programs can run")
    config = toolkit.toolkit_config(host)
    hook, ctk = config["nvidia-container-runtime-hook.path"], config["nvidia-ctk.path"]
    cli = config["nvidia-container-cli.path"] or _CLI
    called = {ctk or _CTK: "the nvidia runtime"} if toolkit.runtime_mode(host) == "jit-cdi" else {}
    if toolkit.runtime_mode(host) == "legacy":
        called[hook or toolkit.HOOK] = "the nvidia runtime in legacy mode"
    # The hook also looks under a driver's root, where nothing was gathered.
    if find_program(host, toolkit.HOOK) and not config["nvidia-container-cli.root"].strip("/"):
        with suppress(Unknown):
            called |= dict.fromkeys([cli] if injection.rootful_hook_users(host) else [], "the hook")
    for program in dict.fromkeys([runtime, toolkit.HOOK, "nvidia-cdi-hook", *called]):
        path = find_program(host, program)
        if path and (fault := programs.fault(host, path)):
            yield failed(f"{path} {fault}", _reinstall(host, path))
        elif program in called and not path:
            problem = f"{called[program]} calls {program}, which is missing or not executable"
            yield failed(problem, _restore(host, program))


def _judged(host: Snapshot, engine: Engine, need: Need) -> Verdict:
    names = " or ".join(need.programs)
    effect = f"{engine.title} starts no {'GPU ' * need.is_only_for_gpus}container"
    for search in programs.search_paths(host, need.caller):
        try:
            path = programs.locate(host, need, search)
        except Unknown as error:
            return skipped(f"{names} was not looked for: {error}")
        if path is None:
            elsewhere = next(filter(None, (find_program(host, p) for p in need.programs)), None)
            if elsewhere:
                return _off_the_path(host, need, search, f"so {effect}", elsewhere)
            if need.is_in_settings:
                return skipped(f"{names} is judged with {engine.title}'s settings")
            problem = f"{names} is missing or not executable, so {effect}"
            return failed(problem, _restore(host, need.programs[0]))
        # toolkit.programs speaks for the toolkit's own.
        if "nvidia" not in posixpath.basename(path) and (fault := programs.fault(host, path)):
            return failed(f"{path} {fault}, so {effect}", _reinstall(host, path))
    return passed("the engines find their programs")


def _off_the_path(
    host: Snapshot, need: Need, search: SearchPath, effect: str, path: str
) -> Verdict:
    unit, listed = need.caller.unit, ":".join(search.folders)
    restart = f"systemctl daemon-reload && systemctl restart {unit}"
    if search.is_running:
        return failed(f"the running {unit} has PATH={listed}, without {path}, {effect}", restart)
    files = unit_files(host, unit)
    setters = [
        each.path for each in files.assignments("Service", "Environment") if "PATH=" in each.value
    ]
    for named in files.values("Service", "EnvironmentFile"):
        found = host.seen(named.removeprefix("-"))
        setters += [each for each in found if "PATH=" in (host.files[each].text or "")]
    where, wanted = (
        setters[-1] if setters else unit,
        " ".join(f"{listed}:{':'.join(PROGRAM_FOLDERS)}".split()),
    )
    return failed(
        f"{where} gives {unit} PATH={listed}, without {path}, {effect}",
        f"# systemd does not expand $PATH. Write the folders out: PATH={wanted}\n"
        f"{edit_command(where)}\n{restart}",
    )


def _restore(host: Snapshot, program: str) -> str:
    for path in (posixpath.join(folder, program) for folder in PROGRAM_FOLDERS):
        entry = host.files.get(path)
        if entry and entry.kind == "file" and entry.size and not entry.is_executable:
            return f"chmod 755 {shlex.quote(path)}"
    return _reinstall(host, program)


def _reinstall(host: Snapshot, program: str) -> str:
    name, system, installed = posixpath.basename(program), family(host), installed_packages(host)
    packages = next((each for start, each in _PACKAGES.items() if name.startswith(start)), ())
    is_packaged = not program.startswith(("/usr/local/", "/opt/"))
    if is_packaged and (package := next((p for p in packages if p in installed), None)):
        return reinstall(host, [package])
    if is_packaged and packages and name in packages:
        commands = (system.install_command([name], verb=verb) for verb in ("reinstall", "install"))
        return " || ".join(commands)
    return f"Install {shlex.quote(' '.join(name.split()))} again, from where it first came."
