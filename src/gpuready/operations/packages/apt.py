"""Packages on Debian and Ubuntu. pyinfra's own cannot pin, hold, or say what else would change."""

import base64
import re
from collections.abc import Sequence
from typing import Any

from gpuready.evidence.complaints import complaint
from gpuready.evidence.snapshot import Snapshot
from gpuready.model.families import family
from gpuready.model.package_managers import apt
from gpuready.operations.packages.repositories import Repository, binary_key
from gpuready.operations.packages.scripts import run
from gpuready.operations.packages.transaction import Catalogue, Sources, Transaction
from gpuready.parsers.apt_output import parse_policy, parse_simulation
from gpuready.parsers.offers import Move
from gpuready.runner.context import Context
from gpuready.templates import render


def sources_for(context: Context, repository: Repository) -> Sources:
    """A source that the host already has is reused: a second, with another key, breaks apt."""
    sources = Sources(serves=repository.serves)
    path = f"/etc/apt/sources.list.d/gpuready-{repository.name}.list"
    theirs = [each for each in apt.sources(context.snapshot) if each.path != path]
    if any(repository.serves(each.url) for each in theirs):
        sources.put(context, path, None)
        return sources
    if repository.mirror:
        keyring = f"/etc/apt/keyrings/gpuready-{repository.name}.gpg"
        sources.put(context, keyring, _as_text(repository.mirror_key()))
    else:
        keyring = repository.published("keyring")
        if not context.snapshot.exists(keyring):
            sources.keys_to_fetch[keyring] = repository.published("key_url")
    text = render("source.list", url=repository.url, keyring=keyring)
    sources.put(context, path, text, repository.file_mode)
    return sources


def add_driver_needs(context: Context, sources: Sources, *, is_nvidias: bool, dkms: bool) -> None:
    """Debian keeps its driver outside `main`. The host's own entries gain what they lack."""
    needed = family(context.snapshot).driver_components
    if is_nvidias or not needed:
        return
    archives: dict[tuple[str, str], list[apt.Source]] = {}
    for source in filter(_is_debians, apt.sources(context.snapshot)):
        archives.setdefault((source.url.rstrip("/"), source.suite), []).append(source)
    additions: dict[str, dict[int, list[str]]] = {}
    for first, *others in archives.values():
        present = {name for source in (first, *others) for name in source.components}
        if "main" in present and (missing := [name for name in needed if name not in present]):
            additions.setdefault(first.path, {})[first.line] = missing
    for path, by_line in additions.items():
        text = with_components(context.read(path) or "", path, by_line)
        sources.put(context, path, text, context.snapshot.files[path].mode & 0o777)


def with_components(text: str, path: str, by_line: dict[int, list[str]]) -> str:
    """Adds components to the entries that start at those lines."""
    lines = text.split("\n")
    for number, components in by_line.items():
        index = number - 1
        while path.endswith(".sources") and not lines[index].lower().startswith("components:"):
            index += 1
        end = len(re.split(r"\s*(?:#|$)", lines[index])[0])
        lines[index] = " ".join([lines[index][:end], *components]) + lines[index][end:]
    return "\n".join(lines)


def needed_for_holds(host: Snapshot) -> list[str]:
    return []


def recover(context: Context) -> None:
    run(context, render("scripts/apt/recover.sh"), "take in dpkg's journal")


def catalogue(context: Context, sources: Sources, patterns: Sequence[str]) -> Catalogue:
    for keyring, url in () if sources.is_read_only else sources.keys_to_fetch.items():
        # With apt's own transport, so that apt's proxy settings apply.
        script = render("scripts/fetch-key.sh", url=url, keyring=keyring)
        fetched = base64.b64decode(run(context, script, f"download {url}"))
        sources.put(context, keyring, _as_text(binary_key(fetched, url)))
    errors = ""
    if not sources.is_read_only:
        said = _run(context, "refresh", "refresh apt's lists", sources)
        errors = "\n".join(re.findall(r"(?m)^(?:E|Err|W):.*", said))
    pattern = "|".join(
        re.sub(r"[.+]", r"[\g<0>]", each).replace("?", ".").replace("*", ".*") for each in patterns
    )
    said = _run(context, "offers", "ask apt", sources, pattern=pattern)
    pin_files = re.findall(r"(?m)^pinned-in (.+)", said)
    return Catalogue(parse_policy(said), errors and complaint(errors, 3), pin_files)


def simulate(context: Context, transaction: Transaction) -> list[Move]:
    return parse_simulation(_transact(context, transaction, "simulate", "resolve"))


def download(context: Context, transaction: Transaction) -> None:
    _transact(context, transaction, "download", "download")


def commit(
    context: Context, transaction: Transaction, hold: Sequence[str], release: Sequence[str]
) -> None:
    _transact(context, transaction, "commit", "install", hold=hold, release=release)


def unpack(context: Context, transaction: Transaction, moves: Sequence[Move], folder: str) -> None:
    specs = [f"{each.name}={each.new}" for each in moves]
    _transact(context, transaction, "unpack", "unpack", specs=specs, folder=folder)


def set_holds(context: Context, hold: Sequence[str], release: Sequence[str]) -> None:
    _run(context, "hold", "change the holds", Sources(), hold=hold, release=release)


def _transact(
    context: Context, transaction: Transaction, program: str, verb: str, **values: Any
) -> str:
    purpose = f"{verb} {transaction.title}"
    return _run(context, program, purpose, transaction.sources, transaction=transaction, **values)


def _run(context: Context, program: str, purpose: str, sources: Sources, **values: Any) -> str:
    script = render(f"scripts/apt/{program}.sh", sources=sources, **values)
    return run(context, script, purpose, sources, changes_packages=program == "commit")


def _is_debians(source: apt.Source) -> bool:
    if source.signed_by:
        return "debian-archive" in source.signed_by
    return source.path.endswith(("/sources.list", "/debian.sources", "/debian.list"))


def _as_text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
