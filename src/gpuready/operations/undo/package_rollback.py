"""Returns the driver, the toolkit and their holds to how they were. Other packages stay."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from gpuready.collector.topics.system import UNFINISHED_FOLDER
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver import driver, driver_set
from gpuready.model.engines import toolkit
from gpuready.model.families import family
from gpuready.model.host.system import running_kernel, runs_systemd
from gpuready.model.software.packages import Package, installed_packages, unfinished_transactions
from gpuready.operations import toolkit as toolkit_operations
from gpuready.operations.packages import driver_packages, holds, recovery
from gpuready.operations.packages import orders as packages
from gpuready.operations.packages.transaction import Catalogue, SourceFile, Sources, Transaction
from gpuready.runner.context import Context
from gpuready.runner.steps import Change
from gpuready.runner.undo import Rollback, Stage, undo
from gpuready.wanted.driver import gpus_to_drive
from gpuready.wanted.driver_changes import why_finish, why_reload


@undo(Stage.PACKAGES)
def packages_undone(context: Context, rollback: Rollback) -> Iterator[Change]:
    yield from restored(context, rollback.packages, rollback.old_texts)


def restored(
    context: Context, before: Sequence[Package], files: Mapping[str, str | None] | None = None
) -> Iterator[Change]:
    """`files` are the earlier texts of files that are yet to be restored, such as an old mirror's.

    Both sets are downloaded before either changes.
    """
    yield from recovery.database_at_rest(context)
    host = context.snapshot
    sources = Sources(
        {
            path: SourceFile(None, text, 0o600 if path.endswith((".list", ".repo")) else 0o644)
            for path, text in (files or {}).items()
            if path.startswith(family(host).source_folders) and text is not None
        }
    )
    for_driver = _order(host, ["driver"], before, sources)
    for_toolkit = _order(host, ["toolkit"], before, sources)
    install = packages.install
    # apt resolves nothing else while a set is half installed.
    if for_driver and for_toolkit and (why_finish(host) or toolkit_operations.is_unfinished(host)):
        for_driver, for_toolkit = _order(host, ["driver", "toolkit"], before, sources), None
        install = _install_both
    for order in filter(None, (for_driver, for_toolkit)):
        yield from packages.downloaded(context, order)

    # A package that moves gets its hold in its own transaction.
    now = installed_packages(host)
    staying = [
        each
        for each in before
        if (driver_set.is_of_driver_set(each) or _is_of_toolkit(each))
        and (current := now.get(each.name))
        and current.version == each.version
        and current.held != each.held
    ]
    hold, release = ([each.name for each in staying if each.held is held] for held in (True, False))
    yield from holds.changed(context, hold, release)

    if for_toolkit:
        yield from toolkit_operations.changed(context, for_toolkit)
    yield from toolkit_operations.settings_put_back(context)

    had_driver = any(map(driver_set.is_of_driver_set, before))
    if for_driver:
        had_module = any(driver_set.brings_module(each) for each in before)
        yield from driver_packages.changed(
            context, for_driver, has_module=had_module, install=install
        )
    elif _only_in_memory(context.snapshot):
        # An interrupted rollback removed it. This reboot is meant to find no module.
        context.agenda.before_reboot["the driver is removed, and still loaded"] = lambda: None
    if had_driver:
        context.agenda.cured_by_reboot.append(_why_reboot)


def _install_both(context: Context, order: packages.Order) -> None:
    toolkit_operations.install(context, order)
    context.run(f"rm -f {UNFINISHED_FOLDER}/toolkit", purpose="note that the toolkit is whole")


def _order(
    host: Snapshot, sets: Sequence[str], before: Sequence[Package], sources: Sources
) -> packages.Order | None:
    name = sets[0]

    def belongs(package: Package) -> bool:
        return ("driver" in sets and driver_set.is_of_driver_set(package)) or (
            "toolkit" in sets and _is_of_toolkit(package)
        )

    old = {each.name: each for each in before if belongs(each)}
    now = {each.name: each for each in installed_packages(host).values() if belongs(each)}
    moving = [p for p in old.values() if p.name not in now or now[p.name].version != p.version]
    surplus = sorted(now.keys() - old.keys())
    is_cut_short = bool({*sets} & {*unfinished_transactions(host)})
    unfinished = [
        each
        for each in old.values()
        if each not in moving
        and (is_cut_short or (each.configured and not now[each.name].configured))
    ]
    if not (moving or surplus or unfinished):
        return None
    known = {each.name for each in before}

    def may_change(package: str) -> bool:
        """Helpers that came with the new set, and depend on it, may go with it."""
        is_new = name == "driver" and "nvidia" in package and package not in known
        return package in old or package in now or (is_new and package not in toolkit.PACKAGES)

    def choose(catalogue: Catalogue) -> list[Transaction]:
        offered = {(each.name, each.version) for each in catalogue.offers}
        gone = [
            each for each in moving if (each.name.partition(":")[0], each.version) not in offered
        ]
        if gone:
            raise catalogue.not_found(
                f"nothing was rolled back: no source still offers {_listed(gone)}",
                "Add a source that has them, or apply a policy with versions that are on offer",
            )
        request = [f"{each}-" for each in surplus]
        request += [f"{each.name}={each.version}" for each in (*moving, *unfinished)]
        held = {each.name for each in old.values() if each.held}
        return [
            Transaction(name, request, may_change, lambda each: each.name in held, restores=True)
        ]

    versions = dict.fromkeys(str(each.upstream) for each in moving if each.upstream)
    reason = f"back to {', '.join(versions)}" if versions else "back to how it was"
    names = [each.name.partition(":")[0] for each in moving] or ["nvidia-*"]
    expected = dict.fromkeys(surplus, "") | {each.name: each.version for each in moving}
    what = f"the {' and the '.join(sets)}"
    if not old:
        return packages.Order(what, "there was none", sources, names, choose, "remove", expected)
    return packages.Order(what, reason, sources, names, choose, expected=expected)


def _why_reboot(host: Snapshot) -> list[str]:
    """A module that failed to load leaves none loaded, and the boot's units unstarted."""
    installed = driver.module_for(host, running_kernel(host))
    loaded = driver.loaded_driver(host)
    if installed is None or driver.managed_by_operator(host):
        return []
    if loaded is None:
        return [f"driver {installed.version} is not loaded"] if gpus_to_drive(host) else []
    reason = why_reload(loaded, installed)
    return [reason] if reason else []


def _only_in_memory(host: Snapshot) -> bool:
    if not runs_systemd(host) or driver.is_installed(host) or driver.managed_by_operator(host):
        return False
    return driver.loaded_driver(host) is not None


def _is_of_toolkit(package: Package) -> bool:
    return package.name in toolkit.PACKAGES


def _listed(gone: Iterable[Package]) -> str:
    return ", ".join(f"{each.name} {each.version}" for each in gone)
