"""Installs the driver, or replaces it when that cannot hurt a running GPU."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver import driver, driver_set, fabric
from gpuready.model.families import family
from gpuready.model.host.system import runs_systemd
from gpuready.model.software.packages import Package, installed_packages
from gpuready.operations.boot.reboot import next_kernel
from gpuready.operations.packages import driver_build, kernel_holds, repositories, trial_build
from gpuready.operations.packages import orders as packages
from gpuready.operations.packages.driver_choice import Choice
from gpuready.operations.packages.transaction import Catalogue, Sources, Transaction
from gpuready.policy.software import DriverPolicy
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.runner.steps import Change, step
from gpuready.wanted import driver as wanted_driver
from gpuready.wanted import driver_changes, kernel_packages
from gpuready.wanted.packages import installed_sets

DRIVER = "the driver"
_PATTERNS = ("*nvidia*", "cuda-drivers*", "libcuda*", "libnv*")


@dataclass(frozen=True)
class _Need:
    reason: str
    is_new: bool = False
    """Another driver is chosen."""
    rewrites: bool = False
    """Installed packages change, rather than others being added."""


@step
def finished(context: Context, policy: DriverPolicy) -> Iterator[Change]:
    """A half-installed driver comes first, since apt resolves nothing else until it is whole."""
    if driver_changes.why_finish(context.snapshot):
        yield from _downloaded(context, policy)
        yield from _installed(context, policy)


@step
def downloaded(context: Context, policy: DriverPolicy) -> Iterator[Change]:
    """Stops, before anything changes, a host that cannot have the policy's driver."""
    yield from _downloaded(context, policy)


@step
def installed(context: Context, policy: DriverPolicy) -> Iterator[Change]:
    """A driver that suits the policy and the GPUs is whole, with a module for the next boot."""
    yield from _installed(context, policy)


def changed(
    context: Context,
    order: packages.Order,
    *,
    needs_reboot: bool = True,
    has_module: bool = True,
    install: Callable[[Context, packages.Order], None] = packages.install,
) -> Iterator[Change]:
    """New libraries break every new container until the module is reloaded too."""

    def make() -> None:
        assert order.resolved
        install(context, order)
        if has_module:
            driver_build.confirm_module(context, order.resolved.transaction.compiler)

    if needs_reboot and _is_loaded(context.snapshot):
        successor = f" by {order.driver_version}" if order.driver_version else ""
        work = f"the driver is to be replaced{successor}: {order.reason}"
        context.agenda.before_reboot[work] = make
    else:
        yield from packages.installation(context, f"{order.verb} {order.title}", make)


def _downloaded(context: Context, policy: DriverPolicy) -> Iterator[Change]:
    if DRIVER not in packages.orders(context):
        _refuse_obstacles(context, policy)
        if need := _need(context, policy):
            order = _order(context, policy, need)
            yield from packages.downloaded(context, order)
            yield from _tried(context, order, need, may_install=False)


def _installed(context: Context, policy: DriverPolicy) -> Iterator[Change]:
    order = packages.take(context, DRIVER)
    need = order and _need(context, policy)
    if order and need:
        yield from repositories.written(context, order.sources)
        yield from _tried(context, order, need, may_install=True)
        needs_reboot = _needs_reboot(context.snapshot, order, need)
        yield from changed(
            context, order, needs_reboot=needs_reboot, install=_install_with_kernel_holds
        )


def _tried(
    context: Context, order: packages.Order, need: _Need, *, may_install: bool
) -> Iterator[Change]:
    """A build takes minutes, so a run that will defer the change spares it."""
    host = context.snapshot
    is_deferred = _is_loaded(host) and not context.consent.reboot
    if _replaces(host, order, need) and not is_deferred:
        yield from trial_build.passed(context, order, may_install=may_install)


def _install_with_kernel_holds(context: Context, order: packages.Order) -> None:
    kernel_holds.note(context, order.kernel_holds)
    packages.install(context, order)


def _replaces(host: Snapshot, order: packages.Order, need: _Need) -> bool:
    """A driver that cannot be completed may have to be upgraded."""
    return need.is_new or order.driver_version not in (None, driver.installed_version(host))


def _needs_reboot(host: Snapshot, order: packages.Order, need: _Need) -> bool:
    moves = order.resolved.moves if order.resolved else ()
    rewrites = need.rewrites or any(
        each.old and driver.is_driver_package(Package(each.name, each.old)) for each in moves
    )
    return _replaces(host, order, need) or (rewrites and _mending_disturbs(host))


def _is_loaded(host: Snapshot) -> bool:
    return runs_systemd(host) and driver.loaded_driver(host) is not None


def _mending_disturbs(host: Snapshot) -> bool:
    """Rewriting what is loaded is harmless, but a package's script restarts Fabric Manager."""
    loaded = driver.loaded_driver(host) if runs_systemd(host) else None
    if loaded is None:
        return False
    return loaded.version != driver.installed_version(host) or fabric.manager_runs(host)


def _refuse_obstacles(context: Context, policy: DriverPolicy) -> None:
    host = context.snapshot
    if driver.managed_by_operator(host):
        raise Stop("a driver container manages this host's driver: set driver.managed: false")
    if policy.source == "existing":
        if not driver.module_for(host, next_kernel(host)):
            raise Stop(
                f"driver.source is existing, and {next_kernel(host)} has no nvidia module. Install"
                " one, or name a source"
            )
    elif traces := driver_set.runfile_in_use(host):
        raise Stop(
            f"the driver came from NVIDIA's .run installer ({traces[0]}), whose files packages"
            " would overwrite. Drain the host and run nvidia-uninstall, or set"
            " driver.source: existing"
        )
    elif not wanted_driver.flavours(host, context.policy):
        raise Stop(
            f"no kernel module fits both driver.flavour: {policy.flavour} and these GPUs."
            " Set it to auto; GPUs that need different flavours cannot share a host"
        )


def _need(context: Context, policy: DriverPolicy) -> _Need | None:
    host = context.snapshot
    if policy.source == "existing":
        return None
    if reason := driver_changes.why_replace(host, context.policy):
        return _Need(reason, is_new=True, rewrites=True)
    if reason := driver_changes.why_mend(host):
        return _Need(reason, rewrites=True)
    lacks = [f"{name} is missing" for name in driver_changes.missing_parts(host, context.policy)]
    lacks += [f"{kernel} has no module" for kernel in driver_build.kernels_without_module(host)]
    lacks += [
        f"the next kernel of {name} would have no module"
        for name in kernel_packages.missing_followers(host)
        if installed_sets(host)
    ]
    return _Need("; ".join(lacks)) if lacks else None


def _order(context: Context, policy: DriverPolicy, need: _Need) -> packages.Order:
    host, manager = context.snapshot, packages.manager(context)
    build = driver_set.module_build(host) or "dkms"
    if need.rewrites or driver_build.kernels_without_module(host):
        build = driver_build.choose(context, policy, may_switch=need.is_new)
    is_nvidias = policy.source == "nvidia" or bool(policy.mirror)
    sources = manager.sources_for(
        context, repositories.Repository.of("driver", policy.mirror, host)
    )
    # What is installed may have come from anywhere, and is completed from there.
    if not (policy.mirror or (need.is_new and is_nvidias)):
        sources = Sources(serves=sources.serves)
    if need.is_new:
        manager.add_driver_needs(context, sources, is_nvidias=is_nvidias, dkms=build == "dkms")
    tools = manager.needed_for_holds(host)

    def choose(catalogue: Catalogue) -> Iterator[Transaction]:
        choice = Choice(context, policy, catalogue, tools)
        if not need.is_new:
            return choice.of_installed_driver(mends=need.rewrites)
        offers = [each for each in catalogue.offers if sources.serves(each.origin) == is_nvidias]
        return choice.of_new_driver(build, offers)

    target = str(policy.version or "the newest that suits")
    expected = {each.name: target for each in driver.driver_packages(host) if need.is_new}
    patterns = [*_PATTERNS, *family(host).build_packages]
    order = packages.Order(DRIVER, need.reason, sources, patterns, choose, expected=expected)
    if need.is_new and build == "prebuilt":
        loose = [name for name, each in installed_packages(host).items() if not each.held]
        order.expected_kernel_holds = family(host).kernel_metapackages(loose)
    return order
