"""The transactions that would give a host the driver that it needs, best first."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from gpuready.model.driver import driver, driver_set
from gpuready.model.families import family
from gpuready.model.software import driver_names
from gpuready.model.software.packages import installed_packages
from gpuready.operations.packages import driver_build
from gpuready.operations.packages.transaction import Catalogue, Transaction
from gpuready.parsers.offers import Offer
from gpuready.policy.software import DriverPolicy
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.text.versions import Version
from gpuready.wanted import driver_changes, driver_moves, kernel_packages
from gpuready.wanted import packages as wanted
from gpuready.wanted.driver_requests import NotOffered, Requests
from gpuready.wanted.packages import DriverSet


class Choice:
    def __init__(
        self, context: Context, policy: DriverPolicy, catalogue: Catalogue, tools: Sequence[str]
    ) -> None:
        """`tools` are packages that the holds need."""
        self._context, self._policy, self._catalogue = context, policy, catalogue
        self._host, self._tools = context.snapshot, tools
        self._kernel = driver_build.kernels(self._host)[0]
        self._not_offered: list[str] = []

    def of_new_driver(self, build: str, offers: Sequence[Offer]) -> Iterator[Transaction]:
        """`offers` are those of the policy's source."""
        policy = self._policy
        sets = wanted.driver_sets(self._host, offers, policy.source, self._kernel)
        sets = [each for each in sets if each.build == build]
        suitable = wanted.best_drivers(self._host, self._context.policy, sets)
        candidates = self._replacements(suitable, offers)
        if first := next(candidates, None):
            yield from itertools.chain([first], candidates)
            return
        kind = f"prebuilt for {self._kernel} " if build == "prebuilt" else ""
        problem = (
            f"no driver {kind}on offer suits version {policy.version or 'any'}, flavour"
            f" {policy.flavour} and these GPUs{self._transitional(offers)}"
        )
        cure = "Change driver.version, driver.flavour or driver.source"
        raise self._catalogue.not_found(
            self._lack() or problem,
            cure + (f", or {self._kernel_update()}" if build == "prebuilt" else ""),
            _labels(each for each in sets if each not in suitable),
        )

    def of_installed_driver(self, *, mends: bool) -> Iterator[Transaction]:
        """From its own origin. If that has dropped what it needs, a later release in range."""
        host, policy = self._host, self._context.policy
        present = next(iter(wanted.installed_sets(host)), None)
        if present is None:
            raise Stop(
                "the installed driver is incomplete, and its packages are not a set that gpuready"
                " knows. Complete it yourself, and set driver.source: existing"
            )
        origins = wanted.own_origins(present, self._catalogue.offers)
        own = [each for each in self._catalogue.offers if each.origin in origins]
        # Only NVIDIA has a Fabric Manager for some distributions' drivers.
        fabric = [each for each in self._catalogue.offers if driver.is_fabric_package(each.name)]
        in_place = self._mended if mends else self._completed
        seen: list[Sequence[str]] = []
        for offers in (own, own + fabric):
            for candidate in in_place(present, offers):
                if candidate.packages not in seen:
                    seen.append(candidate.packages)
                    yield replace(candidate, is_long_shot=True)
        lack = self._lack()
        if present.build == "prebuilt" and driver_build.kernels_without_module(host):
            lack = f"no module for {self._kernel} fits the installed driver {present.version}"
        if not (lack or driver_changes.missing_parts(host, policy)):
            return
        sets = wanted.driver_sets(host, own, kernel=self._kernel)
        upgrades = self._replacements(wanted.upgrades(host, policy, present, sets), own)
        if first := next(upgrades, None):
            driver_build.choose(self._context, self._policy, may_switch=False)
            yield from itertools.chain([first], upgrades)
            return
        if not lack:
            return
        others = [each for each in sets if each.build == present.build]
        raise self._catalogue.not_found(
            f"{lack}, and no later driver on offer suits version {self._policy.version or 'any'}",
            "Set driver.version to one on offer, or restore the source that the driver came from",
            _labels(each for each in others if each.version != present.version),
        )

    def _completed(self, present: DriverSet, offers: Sequence[Offer]) -> Iterator[Transaction]:
        requests = Requests(self._host, self._context.policy, present, offers)
        missing = driver_changes.missing_parts(self._host, self._context.policy)
        if damaged := requests.damaged(missing):
            command = family(self._host).install_command(damaged, str(present.version), "reinstall")
            raise Stop(
                f"{', '.join(missing)} is missing, though its package is installed. Run `{command}`"
                " and apply again"
            )
        for request in self._or_none(requests.adding(missing, self._kernel)):
            yield from self._with_build_tools(present, request, rewrites=False)

    def _mended(self, present: DriverSet, offers: Sequence[Offer]) -> Iterator[Transaction]:
        return self._replacements([present], [*wanted.installed_offers(self._host), *offers])

    def _replacements(
        self, sets: Iterable[DriverSet], offers: Sequence[Offer]
    ) -> Iterator[Transaction]:
        # Several origins may offer one release.
        for chosen in {(s.module.name, s.module.version, s.flavour): s for s in sets}.values():
            requests = Requests(self._host, self._context.policy, chosen, offers)
            anyones = self._or_none(requests.replacing(self._kernel))
            own = self._with_own_fabric(chosen, offers)
            for request in own + [each for each in anyones if each not in own]:
                yield from self._with_build_tools(chosen, request, rewrites=True)

    def _with_own_fabric(self, chosen: DriverSet, offers: Sequence[Offer]) -> list[list[str]]:
        """Another publisher's Fabric Manager has the same version, and is the second choice."""
        publisher = driver_names.publisher(chosen.module.version)
        own = [
            each
            for each in offers
            if not driver.is_fabric_package(each.name)
            or driver_names.publisher(each.version) == publisher
        ]
        requests = Requests(self._host, self._context.policy, chosen, own)
        try:
            return list(requests.replacing(self._kernel))
        except NotOffered:
            return []

    def _or_none(self, requests: Iterator[list[str]]) -> list[list[str]]:
        try:
            return list(requests)
        except NotOffered as missing:
            self._not_offered.append(str(missing))
            return []

    def _with_build_tools(
        self, chosen: DriverSet, request: Sequence[str], *, rewrites: bool
    ) -> Iterator[Transaction]:
        host, installed = self._host, installed_packages(self._host)
        movable = {
            name
            for name, package in installed.items()
            if driver_set.is_of_driver_set(package)
            and (rewrites or driver_set.BUILT_FOR_UBUNTU.match(name))
        }
        choices: list[list[str]] = [[]]
        compiler = None
        if chosen.build == "dkms":
            builds = rewrites or self._kernel in driver_build.kernels_without_module(host)
            choices, compiler = self._build_tools(builds=builds)
        judge, cure = driver_moves.objection, "change driver.version or driver.source"
        if not rewrites:
            judge = driver_moves.objection_to_adding
            remove = family(host).remove_command([p.name for p in driver.driver_packages(host)])
            cure = (
                f"set a driver.version that leaves out {chosen.version}, or drain the host, run"
                f" `{remove}` and apply again"
            )
        elif "per_kernel" in chosen.scheme:
            cure += f", or {self._kernel_update()}"
        for tools in choices:
            names = {*installed, *(each.partition("=")[0] for each in (*request, *tools))}
            kernels = driver_set.unfollowed_kernels(host, chosen.build, names)
            yield Transaction(
                "driver",
                [*request, *tools, *self._tools],
                movable.__contains__,
                functools.partial(driver_set.is_held_with, chosen.version),
                kernel_holds=[name for name in kernels if not installed[name].held],
                driver_version=chosen.module.version,
                objection=functools.partial(judge, host, chosen, cure),
                cure=cure,
                build=chosen.build,
                build_tools=tools,
                compiler=compiler,
            )

    def _build_tools(self, *, builds: bool) -> tuple[list[list[str]], str | None]:
        """The requests to choose from, and the compiler to use."""
        host, system, offers = self._host, family(self._host), self._catalogue.offers
        choices = kernel_packages.header_requests(host, driver_build.kernels(host), offers)
        if not builds:
            return choices, None
        if not (driver.has_headers(host, self._kernel) or system.headers_for(self._kernel, offers)):
            raise self._catalogue.not_found(
                f"{system.headers_name(self._kernel)} is not on offer, so no module can be built"
                " for the kernel that boots next",
                f"To go on, {self._kernel_update()}",
            )
        names = {*installed_packages(host), *(each.name for each in offers)}
        if system.needs_epel and "dkms" not in names:
            raise self._catalogue.not_found(
                "dkms is not on offer", "Enable EPEL, or set packages.epel_mirror"
            )
        config = self._context.read(f"/boot/config-{self._kernel}") or ""
        compiler = kernel_packages.kernel_compiler(host, config, offers)
        if compiler and not compiler.is_installed:
            choices = [[*each, compiler.package] for each in choices]
        return choices, compiler.program if compiler else None

    def _lack(self) -> str | None:
        return f"{self._not_offered[0]} is not on offer" if self._not_offered else None

    def _kernel_update(self) -> str:
        system = family(self._host)
        names = system.kernel_metapackages(installed_packages(self._host))
        how = f" with `{system.update_command(names)}`" if names else ""
        return f"update the kernel{how}, and apply again before the next reboot"

    def _transitional(self, offers: Sequence[Offer]) -> str:
        asked = self._policy.version
        branches = {
            branch
            for each in offers
            if each.is_transitional
            and (branch := driver_names.branch(each.name))
            and (version := Version.find(each.version))
            and asked
            and version in asked
        }
        ended = ", ".join(map(str, sorted(branches)))
        return ended and f" (branch {ended} has ended: its packages only lead to a later one)"


def _labels(sets: Iterable[DriverSet]) -> list[str]:
    return [f"{each.version} {each.flavour}" for each in sets]
