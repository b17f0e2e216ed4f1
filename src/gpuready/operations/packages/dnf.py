"""Packages on RHEL, Rocky, AlmaLinux and Amazon Linux: dnf 4, its module streams and its locks."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from gpuready.errors import Malformed
from gpuready.evidence.complaints import complaint
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.driver.driver import is_driver_package
from gpuready.model.families import family
from gpuready.model.package_managers import dnf
from gpuready.model.software.packages import Package, installed_packages
from gpuready.operations.packages.repositories import Repository, armoured_key
from gpuready.operations.packages.scripts import run
from gpuready.operations.packages.transaction import Catalogue, Sources, Transaction
from gpuready.parsers.dnf_output import (
    OFFER_FORMAT,
    parse_installed,
    parse_offers,
    parse_transaction,
)
from gpuready.parsers.offers import Move
from gpuready.runner.context import Context
from gpuready.runner.endings import Stop
from gpuready.templates import render
from gpuready.text.versions import Version

LOCK_PACKAGE = "python3-dnf-plugin-versionlock"
_BUILDER_REPOSITORY = re.compile(r"(?i)crb|powertools|codeready-builder-for-rhel-\d+-\w+-rpms")


def sources_for(context: Context, repository: Repository) -> Sources:
    """A repository that the host already has is reused."""
    name = f"gpuready-{repository.name}"
    path = f"/etc/yum.repos.d/{name}.repo"
    theirs: set[str] = set()
    for other in set(dnf.repository_files(context.snapshot)) - {path}:
        with contextlib.suppress(Malformed):
            found = dnf.repositories(context.snapshot, other)
            theirs |= {each.id for each in found if any(map(repository.serves, each.urls))}
    sources = Sources(serves=(theirs or {name}).__contains__)
    if theirs:
        sources.put(context, path, None)
        return sources
    key_url, signed = repository.published("key_url"), repository.published("signed")
    if repository.mirror:
        key = f"/etc/pki/rpm-gpg/RPM-GPG-KEY-{name}"
        key_url, signed = f"file://{key}", repository.mirror.signed
        sources.put(context, key, armoured_key(repository.mirror_key()))
    only = repository.published("only")
    text = render(
        "source.repo", id=name, url=repository.url, key_url=key_url, signed=signed, only=only
    )
    sources.put(context, path, text, repository.file_mode)
    return sources


def add_driver_needs(context: Context, sources: Sources, *, is_nvidias: bool, dkms: bool) -> None:
    """DKMS is in EPEL, and some libraries in CRB. A site with a mirror may reach neither."""
    host, policy = context.snapshot, context.policy
    if not family(host).needs_epel:
        return
    known = dnf.known_repositories(host)
    is_online = not (policy.driver and policy.driver.mirror)
    if is_online:
        builders = filter(_BUILDER_REPOSITORY.fullmatch, known)
        sources.borrowed += [name for name in builders if not known[name]]
    has_epel = any(name.lower().startswith("epel") and is_on for name, is_on in known.items())
    mirror = policy.packages.epel_mirror
    if dkms and "dkms" not in installed_packages(host) and (mirror or (is_online and not has_epel)):
        sources.files |= sources_for(context, Repository.of("epel", mirror, host)).files


def needed_for_holds(host: Snapshot) -> list[str]:
    if obstacle := dnf.lock_obstacle(host):
        raise Stop(f"packages cannot be locked at their versions: {obstacle}")
    return [] if host.exists(dnf.LOCK_PLUGIN) else [LOCK_PACKAGE]


def recover(context: Context) -> None:
    run(context, ":", "wait for an earlier run's transaction")


def catalogue(context: Context, sources: Sources, patterns: Sequence[str]) -> Catalogue:
    said = _run(
        context,
        "offers",
        "ask dnf",
        sources,
        [] if sources.is_read_only else ["--refresh"],
        patterns=patterns,
        machine=context.snapshot.machine,
        offer_format=OFFER_FORMAT,
    )
    errors = "\n".join(re.findall(r"(?m)^(?:Error|Ignoring| +- ).*", said))
    # dnf lists the oldest first.
    return Catalogue(parse_offers(said)[::-1], errors and complaint(errors, 3))


def simulate(context: Context, transaction: Transaction) -> list[Move]:
    if not transaction.packages:
        return []
    said = _transact(context, transaction, "simulate", "resolve")
    moves = parse_transaction(said)
    if not moves and "Nothing to do" not in said:
        answer = said.partition("\ninstalled ")[0]
        raise Stop(f"could not tell what dnf would do: {complaint(answer)}")
    # dnf installs or removes, so rpm erases afterwards what nothing has displaced.
    installed, named = parse_installed(said), {each.name for each in moves}
    left = [name for name in transaction.removals if name not in named]
    return moves + [Move(name, installed.get(name.partition(":")[0], "?"), None) for name in left]


def download(context: Context, transaction: Transaction) -> None:
    if transaction.wanted:
        _transact(context, transaction, "download", "download")


def commit(
    context: Context, transaction: Transaction, hold: Sequence[str], release: Sequence[str]
) -> None:
    if not transaction.packages:
        set_holds(context, hold, release)
        return
    own = [
        (name, _spec(name, version if ":" in version else f"0:{version}"))
        for name, version in transaction.wanted.items()
        if version and ":" not in name and name in (*hold, *release)
    ]
    _transact(
        context,
        transaction,
        "commit",
        "install",
        own=own,
        streams=streams(transaction),
        **_locks(hold, release),
    )


def unpack(context: Context, transaction: Transaction, moves: Sequence[Move], folder: str) -> None:
    specs = [_spec(each.name, each.new or "") for each in moves]
    _transact(context, transaction, "unpack", "unpack", specs=specs, folder=folder)


def set_holds(context: Context, hold: Sequence[str], release: Sequence[str]) -> None:
    _run(context, "hold", "change the version locks", Sources(), **_locks(hold, release))


def streams(transaction: Transaction) -> list[str] | None:
    """The nvidia-driver streams that fit the new module, best first. None leaves it as it is."""
    for name, version in transaction.wanted.items():
        if re.match(r"kmod(-64k)?-nvidia", name) and version:
            branch = Version.of(version).major
            if "open" in name:
                return [f"{branch}-open", "open-dkms"]
            return [f"{branch}-dkms", "latest-dkms"] if "dkms" in name else [f"{branch}", "latest"]
    return [] if any(name.startswith("kmod-") for name in transaction.removals) else None


def _driver_options(transaction: Transaction) -> list[str]:
    """Shows dnf every stream's packages, and of those only the version that was chosen."""
    versions = (transaction.driver_version, *transaction.wanted.values())
    chosen = set(map(Version.find, versions))
    rivals: dict[str, set[str]] = {}
    for offer in transaction.catalogue.offers if transaction.name == "driver" else ():
        package = Package(offer.name, offer.version)
        if is_driver_package(package) and package.upstream:
            patterns = rivals.setdefault(offer.origin, set())
            if package.upstream not in chosen and package.upstream.major >= 100:
                patterns.add(f"*-{package.upstream}-*.*")
    return [f"--setopt={name}.module_hotfixes=1" for name in rivals] + [
        f"--setopt={name}.excludepkgs={','.join(sorted(patterns))}"
        for name, patterns in rivals.items()
        if patterns
    ]


def _locks(hold: Sequence[str], release: Sequence[str]) -> dict[str, list[str]]:
    return {
        "hold": [_spec(name) for name in hold],
        "lock_names": [name.partition(":")[0] for name in (*hold, *release)],
    }


def _spec(name: str, version: str = "") -> str:
    name, _, architecture = name.partition(":")
    return name + (version and f"-{version}") + (architecture and f".{architecture}")


def _transact(
    context: Context, transaction: Transaction, program: str, verb: str, **values: Any
) -> str:
    installs = [_spec(*each) for each in transaction.wanted.items()]
    removals = [_spec(name) for name in transaction.removals]
    return _run(
        context,
        program,
        f"{verb} {transaction.title}",
        transaction.sources,
        _driver_options(transaction),
        transaction=transaction,
        command=["install", "--allowerasing", *installs] if installs else ["remove", *removals],
        removals=removals,
        **values,
    )


def _run(
    context: Context,
    program: str,
    purpose: str,
    sources: Sources,
    options: Sequence[str] = (),
    **values: Any,
) -> str:
    script = render(
        f"scripts/dnf/{program}.sh",
        sources=sources,
        lock_list=dnf.LOCK_LIST,
        options=[*options, *(f"--enablerepo={name}" for name in sources.borrowed)],
        **values,
    )
    return run(context, script, purpose, sources, changes_packages=program == "commit")
