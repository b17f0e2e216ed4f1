"""apt's and dnf's repositories: one bad entry stops every install on the host."""

import re
import shlex
from collections.abc import Iterator

from gpuready.checks.common.causes import fault
from gpuready.checks.common.wording import edit_command
from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot
from gpuready.judging.check import Verdict, check, failed, passed, warned
from gpuready.model.absence import is_whole
from gpuready.model.families import named_family
from gpuready.model.package_managers import apt, dnf
from gpuready.parsers.apt import Source
from gpuready.policy.host import HostPolicy

_CUDA_REPOSITORY = re.compile(r"/compute/cuda/repos/([a-z]+\d+)/")
_READABLE_BY_ALL = 0o004


@check(
    id="packages.sources-parse",
    severity="high",
    why="apt refuses every command while one source is malformed or has two different keys.",
    fix="apt-get update  # correct or remove the entry until this works",
)
def sources_parse(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """The package manager can read its list of repositories."""
    signed: dict[tuple[str, str], Source] = {}
    first: dict[tuple[str, str], Source] = {}
    for path in apt.source_files(host):
        try:
            entries = apt.sources_in(host, path)
        except Malformed as error:
            yield failed(str(error))
            continue
        for source in entries:
            yield passed("apt can read its sources")
            release = _release(host, source)
            # apt lets a later entry give a key to one that has none, but never change or drop it.
            keyed = signed.setdefault(release, source) if source.signed_by else signed.get(release)
            earlier = first.setdefault(release, source)
            if keyed and keyed.signed_by != source.signed_by:
                yield _two_keys(keyed, source, is_failure=True)
            elif earlier.signed_by != source.signed_by and "nvidia" in source.url:
                yield _two_keys(source, earlier, is_failure=False)
    try:
        dnf.sections(host, dnf.CONFIG)
    except Malformed as error:
        yield failed(f"{error}; dnf refuses every command", edit_command(dnf.CONFIG))
    for path in dnf.repository_files(host):
        try:
            dnf.repositories(host, path)
            yield passed("dnf can read its repositories")
        except Malformed as error:
            yield fault(
                "nvidia" in (host.text(path) or ""), f"{error}; dnf skips the file", "dnf repolist"
            )


@check(
    id="packages.source-keys",
    severity="high",
    why="A repository without its key makes the update fail, and the install after it is skipped.",
    fix="# Fetch the key again from the repository's publisher, or remove the source.",
    requires=["packages.sources-parse"],
)
def source_keys(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """Every key file that a repository names is there and readable."""
    for where, urls, keys in _repositories(host):
        is_ours = "nvidia" in " ".join(urls)
        for key in (key for key in keys if key.startswith("/") and "$" not in key):
            entry = host.entry(key)
            if entry is None or entry.kind == "missing":
                # A sparse tree often has the sources and no keys at all.
                if is_whole(host) or host.seen(f"{key.rpartition('/')[0]}/*"):
                    yield fault(is_ours, f"{where} names the key {key}, which is missing")
            elif entry.size == 0:
                yield fault(is_ours, f"{where} names the key {key}, which is empty")
            elif where.startswith("/etc/apt/") and not entry.mode & _READABLE_BY_ALL:
                message = f"{where} names the key {key}, which apt's own user cannot read"
                yield fault(is_ours, message, f"chmod 644 {shlex.quote(key)}")
            else:
                yield passed("every key is there")


@check(
    id="packages.source-fits-system",
    severity="medium",
    why="NVIDIA builds and signs its driver repository for each release; a system upgrade leaves"
    " the old one behind.",
    fix="# Put this release's name in the URL, and install its cuda-keyring package or .repo file.",
    requires=["packages.sources-parse"],
)
def source_fits_system(host: Snapshot, policy: HostPolicy) -> Iterator[Verdict]:
    """NVIDIA's driver repository is the one for this release."""
    family = named_family(host)
    # A derivative may number its releases in its own way.
    if family is None or not (family.system.id in family.ids or family.release in family.releases):
        return
    own = family.repository_name
    for where, urls, _ in _repositories(host) if family.release else ():
        for match in filter(None, map(_CUDA_REPOSITORY.search, urls)):
            if match[1] == own:
                yield passed(f"{where} is for {own}")
            else:
                yield warned(f"{where} is NVIDIA's repository for {match[1]}; this is {own}")


def _repositories(host: Snapshot) -> Iterator[tuple[str, tuple[str, ...], tuple[str, ...]]]:
    """Where each is declared, its URLs, and its keys."""
    for source in apt.sources(host):
        is_embedded = "BEGIN PGP" in (source.signed_by or "")
        keys = () if is_embedded else tuple((source.signed_by or "").split(","))
        yield source.where, (source.url,), keys
    for path in dnf.repository_files(host):
        try:
            repositories = dnf.repositories(host, path)
        except Malformed:
            continue
        yield from ((f"{path} [{each.id}]", each.urls, each.keys) for each in repositories)


def _release(host: Snapshot, source: Source) -> tuple[str, str]:
    """What apt tells repositories apart by, which leaves out the scheme and any login."""
    architecture = "arm64" if host.machine == "aarch64" else "amd64"
    place = re.sub(r"^[\w+]+:(//([^/@]*@)?)?", "", source.url).rstrip("/")
    return place.replace("$(ARCH)", architecture), source.suite.replace("$(ARCH)", architecture)


def _two_keys(keyed: Source, other: Source, is_failure: bool) -> Verdict:
    def key(source: Source) -> str:
        named = source.signed_by or "no key"
        return "an embedded key" if "BEGIN PGP" in named else named

    lines = f"{other.line}s/^/#/"
    fix = f"sed -i {shlex.quote(lines)} {shlex.quote(other.path)}"
    return fault(
        is_failure,
        f"{keyed.url} has conflicting Signed-By values: {key(keyed)} at {keyed.where},"
        f" and {key(other)} at {other.where}",
        fix
        if other.path.endswith(".list")
        else f"# Add `Enabled: no` to the entry at {other.where!r}.",
    )
