"""The container toolkit's packages."""

from collections.abc import Iterator
from contextlib import suppress

from gpuready.checks.common.causes import first_failing_id
from gpuready.checks.common.driver_fixes import hold
from gpuready.errors import Unknown
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import (
    Verdict,
    caused_by,
    check,
    failed,
    passed,
    skipped,
    unknown,
    warned,
)
from gpuready.model import absence
from gpuready.model.cluster.gpu_routes import SELF_MOUNTING_PLUGIN, route_without_handler
from gpuready.model.driver import driver
from gpuready.model.engines import cdi, docker, toolkit
from gpuready.model.families import family
from gpuready.model.hardware import gpus
from gpuready.model.host.job_containers import has_apptainer, installed_at
from gpuready.model.host.system import in_container
from gpuready.model.software.packages import installed_packages
from gpuready.policy.host import HostPolicy
from gpuready.text.versions import Version
from gpuready.wanted.engines_in_use import engines_in_use

# Before this, the library had version numbers of its own.
_VERSIONED_TOGETHER = Version.of("1.6.0")


@check(
    id="toolkit.installed",
    severity="critical",
    judges=["toolkit"],
    why="The toolkit puts the GPUs and the driver's libraries into a container. Without it Docker"
    ' says: could not select device driver "" with capabilities: [[gpu]].',
    fix="Name `toolkit:` in the policy and run `gpuready apply`.",
    # The GPU Operator brings the toolkit only once its driver runs.
    requires=["driver.container"],
)
def installed(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The NVIDIA Container Toolkit is installed."""
    if toolkit.is_operator_managed(host):
        return passed("the GPU Operator manages the toolkit")
    if not toolkit.is_installed(host) or _serves_only_jobs(host, policy):
        return _without_toolkit(host, policy)
    packages = toolkit.toolkit_packages(host)
    if unfinished := [name for name, package in packages.items() if not package.configured]:
        message = f"the install of {', '.join(unfinished)} is unfinished"
        if cause := first_failing_id(host, policy, "packages.configured"):
            return caused_by(cause, message)
        return failed(message, "dpkg --configure -a")
    if absence.lacks_program(host, toolkit.RUNTIME):
        return failed(
            f"{toolkit.RUNTIME} is missing; installed: {', '.join(packages)}",
            _install_command(host, "reinstall" if toolkit.BASE_PACKAGE in packages else "install"),
        )
    missing = [name for name in toolkit.PACKAGES if name not in packages]
    if policy.toolkit and missing and installed_packages(host):
        return failed(f"not installed: {', '.join(missing)}", _install_command(host))
    return passed(f"toolkit {toolkit.toolkit_version(host) or 'of unknown version'} is installed")


@check(
    id="toolkit.packages-match",
    severity="high",
    why="The four packages are built and tested together. With only one of them pinned, an update"
    " moves the other three, and containers lose their GPUs.",
    fix="Install all four at one version, in one transaction.",
    requires=["toolkit.installed"],
)
def packages_match(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The toolkit's packages are at one version."""
    packages = toolkit.toolkit_packages(host).values()
    versions = {each.upstream: each.version for each in packages if each.upstream}
    if not versions or max(versions) < _VERSIONED_TOGETHER:
        return
    if len(versions) == 1:
        yield passed(f"the toolkit's packages are all at {max(versions)}")
        return
    listed = ", ".join(f"{each.name} {each.version}" for each in packages)
    yield failed(
        f"the versions differ: {listed}", _install_command(host, version=versions[max(versions)])
    )


@check(
    id="toolkit.version",
    severity="high",
    judges=["toolkit.version"],
    why="A fleet behaves alike only at the version that it was tested with.",
    fix="gpuready apply",
    requires=["toolkit.installed", "toolkit.packages-match"],
)
def version(host: Snapshot, policy: HostPolicy) -> Verdict:
    """The toolkit's version is one that the policy allows."""
    wanted = policy.toolkit and policy.toolkit.version
    if not wanted:
        return skipped("the policy names no toolkit version")
    if toolkit.is_operator_managed(host):
        return skipped("the GPU Operator chooses the toolkit's version")
    found = toolkit.toolkit_version(host)
    if found is None:
        host.require_live("the tree has no toolkit package")
        return unknown("neither a package nor `nvidia-ctk --version` gives the toolkit's version")
    if found not in wanted:
        return failed(f"toolkit {found} is installed; the policy wants {wanted}")
    return passed(f"toolkit {found} is within {wanted}")


@check(
    id="toolkit.packages-held",
    severity="medium",
    judges=["toolkit"],
    why="A routine update would otherwise move the toolkit, and rewrite its config.toml.",
    fix="gpuready apply",
    requires=["toolkit.installed"],
)
def packages_held(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The toolkit's packages are held."""
    packages = toolkit.toolkit_packages(host)
    if policy.toolkit is None or not packages:
        return
    seen = [f"{name} {package.version}" for name, package in packages.items()]
    yield passed("the toolkit's packages are held", seen)
    if loose := [name for name, package in packages.items() if not package.held]:
        yield failed(f"not held: {', '.join(loose)}", hold(host, loose))


def _serves_only_jobs(host: Snapshot, policy: HostPolicy) -> bool:
    """enroot and Apptainer call nvidia-container-cli, and need no other part of the toolkit."""
    if not (installed_at(host, "enroot") or has_apptainer(host)) or policy.toolkit:
        return False
    only_library = all(name.startswith("lib") for name in toolkit.toolkit_packages(host))
    return only_library and not toolkit.runtime_path(host)


def _without_toolkit(host: Snapshot, policy: HostPolicy) -> Verdict:
    problem = "the NVIDIA Container Toolkit is not installed"
    # The package manager alone would not do: a bare host lacks the repository, and a Docker that
    # is running must be restarted.
    fix = "gpuready apply" if policy.toolkit else "gpuready apply  # with `toolkit:` in the policy"
    if not (absence.is_whole(host) or absence.lacks_program(host, toolkit.RUNTIME)):
        if policy.toolkit and installed_packages(host):
            return failed(problem, fix)
        return skipped("the tree does not show whether the toolkit is installed")
    with suppress(Unknown):
        if docker.defaults_to_nvidia(docker.effective_settings(host)):
            problem += (
                f", yet {docker.config_path(host)} makes {toolkit.RUNTIME} the default runtime,"
                " so no container starts"
            )
    if policy.toolkit or policy.engines.named:
        return failed(problem, fix)
    if in_container(host) or not _has_gpus(host) or cdi.offers_gpus(cdi.registry(host)):
        return skipped("no toolkit is installed, and nothing here needs one")
    if route_without_handler(host) == SELF_MOUNTING_PLUGIN:
        return skipped(SELF_MOUNTING_PLUGIN)
    in_use = [engine.name for engine in engines_in_use(host, policy) if not engine.bundled_config]
    if "docker" in in_use and not docker.is_snap(host):
        # A cluster may be about to bring its own, but not for Docker.
        return failed(f"Docker cannot give a container a GPU: {problem}", fix)
    if set(in_use) - {"docker"}:
        return warned(f"{problem}, so containers get no GPU", fix)
    return skipped("no toolkit is installed, and no engine in use needs one")


def _has_gpus(host: Snapshot) -> bool:
    if driver.driver_packages(host) or driver.library_version(host):
        return True
    return bool(host.seen("/sys/bus/pci/devices/*/vendor") and gpus.pci_gpus(host))


def _install_command(host: Snapshot, action: str = "install", version: str = "") -> str:
    command = family(host).install_command(toolkit.PACKAGES, version, action)
    return f"{command}  # or: gpuready apply"
