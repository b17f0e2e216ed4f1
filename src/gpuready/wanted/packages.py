"""The drivers and toolkits that a source offers, best first."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from gpuready import vendor
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver import driver, driver_set
from gpuready.model.engines import toolkit
from gpuready.model.families import Family, family
from gpuready.model.software import driver_names
from gpuready.model.software.packages import installed_packages
from gpuready.parsers.offers import Offer
from gpuready.policy.host import HostPolicy
from gpuready.text.versions import Version, VersionRange
from gpuready.wanted import driver as wanted_driver


class DriverSet(NamedTuple):
    """A module package, and the naming scheme that it belongs to."""

    module: Offer
    version: Version
    flavour: str
    scheme: dict[str, Any]
    family: Family

    @property
    def build(self) -> str:
        return str(self.scheme["build"])

    def named(self, templates: Iterable[str], kernel: str = "") -> list[str]:
        """The names that a scheme's templates give for this driver."""
        flavour = "-open" if self.flavour == "open" else ""
        return [
            each.format(
                branch=self.version.major, version=self.version, open=flavour, kernel=kernel
            )
            for each in templates
        ]

    def is_for(self, kernel: str | None, name: str) -> bool:
        """Whether a package is this driver's module as built for that kernel, or for any."""
        parts = {"kernel": r"\d.*", "variant": "(-64k)?"}
        if kernel:
            exact = self.family.kernel_name_parts(kernel)
            parts = {key: re.escape(part) for key, part in exact.items()}
        pattern = self.scheme.get("per_kernel", "").format(
            branch=self.version.major, version=self.version, open=self.named(["{open}"])[0], **parts
        )
        return bool(re.fullmatch(pattern, name))


def schemes(host: Snapshot, source: str | None = None) -> list[dict[str, Any]]:
    """Those that a `driver.source` installs; without one, all that this system may have."""
    return [
        scheme
        for scheme in vendor.table("packages")["drivers"]
        if source in (None, *scheme["sources"]) and family(host).name in scheme["systems"]
    ]


def driver_sets(
    host: Snapshot, offers: Sequence[Offer], source: str | None = None, kernel: str | None = None
) -> list[DriverSet]:
    """Every driver on offer that can run under the kernel, newest first."""
    found = [
        DriverSet(offer, version, flavour, scheme, family(host))
        for scheme in schemes(host, source)
        for flavour, name in scheme["module"].items()
        for offer in offers
        # A name for one branch at another's version is only a stepping stone for upgrades.
        if (version := Version.find(offer.version))
        and offer.name == name.format(branch=version.major)
        and not (offer.is_transitional and driver_names.branch(offer.name))
    ]
    names = {offer.name for offer in offers}
    usable = [
        each
        for each in found
        if "per_kernel" not in each.scheme or any(each.is_for(kernel, name) for name in names)
    ]
    return sorted(usable, key=lambda each: each.version, reverse=True)


def installed_offers(host: Snapshot) -> list[Offer]:
    installed = installed_packages(host).values()
    empty = driver_names.transitional(filter(driver.is_driver_package, installed))
    return [Offer(each.name, each.version, "") for each in installed if each.name not in empty]


def installed_sets(host: Snapshot) -> list[DriverSet]:
    """Of one version, the kind whose module modprobe takes comes first."""
    build = driver_set.module_build(host)
    sets = driver_sets(host, installed_offers(host))
    return sorted(sets, key=lambda each: (each.version, each.build == build), reverse=True)


def best_drivers(host: Snapshot, policy: HostPolicy, sets: Iterable[DriverSet]) -> list[DriverSet]:
    """Those that suit, newest first. If only the flavour is wrong, the version stays."""
    flavours = wanted_driver.flavours(host, policy)
    installed = driver.installed_version(host)
    present = installed_sets(host)

    def keeps_flavour(new: DriverSet) -> bool:
        """A source that prefers one has a reason, which counts on a move to that source."""
        return any(
            old.flavour == new.flavour and (old.scheme == new.scheme or "prefers" not in new.scheme)
            for old in present
        )

    return sorted(
        (each for each in sets if each.flavour in flavours and fits(host, policy, each.version)),
        key=lambda each: (
            each.version == installed,
            each.version,
            keeps_flavour(each),
            each.flavour == each.scheme.get("prefers", flavours[0]),
            family(host).version_order(each.module.version),
        ),
        reverse=True,
    )


def upgrades(
    host: Snapshot, policy: HostPolicy, present: DriverSet, sets: Iterable[DriverSet]
) -> list[DriverSet]:
    """Later releases of the same kind that suit. The nearest branch comes first."""

    def kind(each: DriverSet) -> tuple[str, str, bool]:
        return each.flavour, each.build, "-server" in each.module.name

    order = family(host).version_order
    later = [
        each
        for each in best_drivers(host, policy, sets)
        if kind(each) == kind(present)
        and order(each.module.version) > order(present.module.version)
    ]
    return sorted(later, key=lambda each: each.version.major)


def own_origins(present: DriverSet, offers: Sequence[Offer]) -> Collection[str]:
    """Where an installed driver came from, though its version may be gone from there."""
    publisher = driver_names.publisher(present.module.version)
    namesakes = [each for each in offers if each.name == present.module.name]
    same_hand = [each for each in namesakes if driver_names.publisher(each.version) == publisher]
    return {each.origin for each in same_hand or namesakes}


def fits(host: Snapshot, policy: HostPolicy, version: Version) -> bool:
    wanted = policy.driver.version if policy.driver else None
    return (wanted is None or version in wanted) and version.major <= (
        wanted_driver.last_branch(host) or version.major
    )


def toolkit_requests(
    host: Snapshot, wanted: VersionRange | None, offers: Sequence[Offer]
) -> list[list[str]]:
    """All four packages at each version in range: the installed one, then the newest."""
    offered = {(each.name, each.version) for each in offers}
    installed = toolkit.toolkit_version(host)
    candidates = [
        (version == installed, family(host).version_order(text), text)
        for text in {each.version for each in offers}
        if all((name, text) in offered for name in toolkit.PACKAGES)
        and (version := Version.find(text))
        and version.is_final
        and (wanted is None or version in wanted)
    ]
    return [
        [f"{name}={text}" for name in toolkit.PACKAGES]
        for *_, text in sorted(candidates, reverse=True)
    ]
