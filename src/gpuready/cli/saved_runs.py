"""A folder of snapshots: how a run is kept in one, and whose each file is when it is read back."""

import contextlib
import hashlib
import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from gpuready.errors import InputError
from gpuready.evidence.saved import Saved, file_of
from gpuready.evidence.snapshot import Snapshot
from gpuready.inventory.target import Target
from gpuready.suite import doubts
from gpuready.suite.run import HostEvidence
from gpuready.text.domains import is_same_host

_BYTES_COMPARED = 1024 * 1024


def make_writable_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--save {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"--save {folder}: not writable")


def save(host: HostEvidence, folder: Path) -> HostEvidence:
    """A host that was missed is saved as missed, or an older snapshot would pass in its place."""
    path = file_of(host.name, folder)
    # Under this host's name, another's snapshot would be taken for its own from then on.
    foreign = [each.message for each in host.doubts if each.id == doubts.OF_THIS_HOST.id]
    try:
        if host.snapshot and not foreign:
            host.snapshot.save(path)
        else:
            Snapshot.of_unreachable(host.name, host.groups, host.reason or foreign[0]).save(path)
    except OSError as error:
        _mark_as_missed(host, folder, f"its snapshot could not be saved: {error.strerror}")
        return replace(host, doubts=(*host.doubts, doubts.not_saved(error)))
    return host


def begin(targets: Iterable[Target], folder: Path) -> None:
    """If the run is cut short, no host drops out of it, and no older snapshot stands in."""
    for target in targets:
        _mark_as_missed(target, folder, "the run ended before it was read")


def short_names(names: Iterable[str]) -> set[str]:
    return set(map(doubts.short_name, names))


def name_of(saved: Saved, fleet: Collection[str]) -> str:
    """With no inventory. A host whose file holds another's snapshot is still reported."""
    return saved.file_name if is_foreign(saved, None, fleet) else saved.name


def is_foreign(
    saved: Saved, target: Target | None, fleet: Collection[str], is_copy: bool = False
) -> bool:
    """Whether a file that is named after one host holds another host, or an image."""
    snapshot = saved.snapshot
    if target is None:
        if not snapshot.live:
            return len(fleet) > 1 and snapshot.name != saved.file_name
        # A file may be renamed, as to monday.json, but not after another host.
        return doubts.is_anothers(snapshot.name, [saved.file_name], fleet)
    aliases = (target.data.get(key) for key in ("ssh_hostname", "gpuready_node"))
    own = [target.name, *map(str, filter(None, aliases))]
    if saved.is_printed:
        # An address or an alias says nothing of the host's own name, but a copy is somebody's.
        names = {*fleet, doubts.short_name(snapshot.name)} if is_copy else fleet
        return doubts.is_anothers(snapshot.name, own, names)
    return not (snapshot.live and any(is_same_host(snapshot.name, name) for name in own))


def copies_among(paths: Iterable[Path]) -> set[Path]:
    """No two runs of the collector print the same. A file from --save names its host itself."""
    alike: dict[bytes, list[Path]] = {}
    for path in paths:
        if path.suffix != ".json" and path.is_file():
            with contextlib.suppress(OSError), path.open("rb") as file:
                digest = hashlib.sha256(file.read(_BYTES_COMPARED)).digest()
                alike.setdefault(digest, []).append(path)
    return {path for group in alike.values() if group[1:] for path in group}


def _mark_as_missed(host: HostEvidence | Target, folder: Path, reason: str) -> None:
    """Even on a full disk there is room for an empty file, which reads as a missed host."""
    path = file_of(host.name, folder)
    with contextlib.suppress(OSError):
        path.unlink(missing_ok=True)
        path.touch(0o600)
        Snapshot.of_unreachable(host.name, host.groups, reason).save(path)
