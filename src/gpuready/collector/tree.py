"""Reads a file tree whose symlinks resolve inside it."""

import errno
import fnmatch
import os
import re
import stat
from typing import Any, Callable, Dict, List, Optional, Set, Tuple, Union

MAX_LINK_HOPS = 40
PIECE_BYTES = 64 * 1024
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
KINDS = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "dir",
    stat.S_IFCHR: "char",
    stat.S_IFBLK: "block",
    stat.S_IFSOCK: "socket",
}
WILDCARD = re.compile(r"[*?\[]")
_NAME_WITH_WILDCARD = re.compile(r"/([^/*?\[]*[*?\[][^/]*)")


class Tree:
    def __init__(self, root: str = "/") -> None:
        self._root = os.path.realpath(root).rstrip("/")
        self.forget()

    def forget(self) -> None:
        """Hundreds of patterns share a few folders, so each is asked about once until this."""
        self._links: Dict[str, Optional[str]] = {}
        self._absent: Set[str] = set()
        self._folders: Dict[str, Tuple[str, int]] = {"": ("", 0)}
        self._listings: Dict[str, Union[List[str], OSError]] = {}

    def resolve(self, path: str) -> str:
        """The path without symlinks, as a process confined to this tree would see it."""
        folder, _, name = path.rpartition("/")
        return self._follow(*self._folder(folder), name)[0] or "/"

    def local_path(self, path: str) -> str:
        return self._root + self.resolve(path)

    def expand(self, pattern: str, on_error: Callable[[str, OSError], None]) -> List[str]:
        """Paths that may match; those named literally are not yet known to exist."""
        start, *rest = _NAME_WITH_WILDCARD.split("/" + pattern.strip("/"))
        paths = [] if self._is_absent(start) else [start]
        for wildcard, literal in zip(rest[::2], rest[1::2]):
            matches: List[str] = []
            for folder in paths:
                names = self._listing(folder)
                if isinstance(names, OSError):
                    on_error(folder or "/", names)
                else:
                    for name in fnmatch.filter(names, wildcard):
                        matches.append(folder + "/" + name + literal)
            paths = matches
        return paths

    def describe(self, path: str) -> Dict[str, Any]:
        """What is at the path, after following links. A dangling link has the kind `missing`."""
        folder, _, name = path.rpartition("/")
        unfollowed = self.local_path(folder) + "/" + name
        entry: Dict[str, Any] = {}
        if stat.S_ISLNK(os.lstat(unfollowed).st_mode):
            entry["link"] = os.readlink(unfollowed)
        try:
            real = self.resolve(path)
            if real != path:
                entry["real"] = real
            status = os.lstat(self._root + real)
        except OSError as error:
            if error.errno not in ABSENT:
                raise
            return dict(entry, kind="missing")
        entry.update(
            kind=KINDS.get(stat.S_IFMT(status.st_mode), "other"),
            mode=stat.S_IMODE(status.st_mode),
            uid=status.st_uid,
            gid=status.st_gid,
            size=status.st_size,
            mtime=round(status.st_mtime, 3),
            ctime=round(status.st_ctime, 3),
        )
        if entry["kind"] in ("char", "block"):
            entry["device"] = [os.major(status.st_rdev), os.minor(status.st_rdev)]
        return entry

    def read(self, path: str, limit: int) -> bytes:
        # In pieces: for a file in /proc/sys, the kernel allocates whatever size is asked for.
        data = bytearray()
        with open(self.local_path(path), "rb") as file:
            while len(data) < limit:
                piece = file.read(min(limit - len(data), PIECE_BYTES))
                if not piece:
                    break
                data += piece
        return bytes(data)

    def _folder(self, path: str) -> Tuple[str, int]:
        folders = self._folders
        if path not in folders:
            folders[path] = self._follow("", 0, path)
        return folders[path]

    def _is_absent(self, path: str) -> bool:
        """True only if surely so. Most patterns are of programs that the host does not have."""
        folder, _, name = path.rpartition("/")
        try:
            folder = self._folder(folder)[0]
        except OSError:
            return False
        if folder in self._absent:
            return name != ".."
        path = folder + "/" + name
        return self._link_target(path) is None and path in self._absent

    def _follow(self, resolved: str, hops: int, path: str) -> Tuple[str, int]:
        """Where `path` leads from a resolved folder, and through how many links in all."""
        remaining = path.split("/")[::-1]
        while remaining:
            part = remaining.pop()
            if part in ("", "."):
                continue
            if part == "..":
                resolved = resolved.rpartition("/")[0]
                continue
            target = self._link_target(resolved + "/" + part)
            if target is None:
                resolved += "/" + part
                continue
            hops += 1
            if hops > MAX_LINK_HOPS:
                raise OSError(errno.ELOOP, "too many symbolic links", path)
            if target.startswith("/"):
                resolved = ""
            remaining.extend(target.split("/")[::-1])
        return resolved, hops

    def _link_target(self, path: str) -> Optional[str]:
        links = self._links
        if path not in links:
            try:
                links[path] = os.readlink(self._root + path)
            except OSError as error:
                if error.errno == errno.ENOENT:
                    self._absent.add(path)
                links[path] = None
        return links[path]

    def _listing(self, folder: str) -> Union[List[str], OSError]:
        listings = self._listings
        if folder not in listings:
            try:
                listings[folder] = sorted(os.listdir(self.local_path(folder)))
            except OSError as error:
                listings[folder] = error
        return listings[folder]
