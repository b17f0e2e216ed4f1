"""The prestart hooks that gave Podman and CRI-O their GPUs before CDI."""

import glob
import json
import posixpath
from collections.abc import Iterable
from typing import NamedTuple

from gpuready.errors import Malformed
from gpuready.evidence.snapshot import Snapshot


class OciHook(NamedTuple):
    path: str
    program: str


def nvidia_hooks_in(host: Snapshot, folders: Iterable[object]) -> list[OciHook]:
    """Raises Malformed."""
    # A later folder's file replaces one of the same name.
    by_name = {
        posixpath.basename(path): path
        for folder in folders
        if isinstance(folder, str)
        for path in host.glob(f"{glob.escape(posixpath.normpath(folder))}/*.json")
    }
    texts = {path: host.text(path) or "" for path in by_name.values()}
    return [_hook(path, text) for path, text in texts.items() if "nvidia" in f"{path} {text}"]


def _hook(path: str, text: str) -> OciHook:
    try:
        hook = json.loads(text)["hook"]
        # Version 0.1.0 of the format has the path alone.
        return OciHook(path, hook if isinstance(hook, str) else str(hook["path"]))
    except json.JSONDecodeError as error:
        raise Malformed(path, f"not JSON: {error.msg.lower()}", error.lineno) from None
    except (KeyError, TypeError, ValueError, RecursionError):
        raise Malformed(path, "names no hook.path") from None
