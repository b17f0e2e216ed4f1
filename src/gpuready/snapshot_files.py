"""Reads saved snapshots, one host to a file."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from gpuready.errors import InputError
from gpuready.snapshot import MAX_SNAPSHOT_BYTES, Snapshot


def snapshot_paths(paths: Iterable[Path]) -> list[Path]:
    """The files that were named, and those in the folders that were."""
    return list(dict.fromkeys(file for path in paths for file in _json_files(path)))


def load_snapshot(path: Path) -> Snapshot:
    try:
        if path.stat().st_size > MAX_SNAPSHOT_BYTES:
            raise InputError(f"{path}: larger than {MAX_SNAPSHOT_BYTES >> 20} MiB")
        document = json.loads(path.read_bytes())
        if isinstance(document, dict) and not document.get("name"):
            document["name"] = path.stem
        return Snapshot.model_validate(document)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not a snapshot: {error.msg}") from error
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{path}: not a format 1 snapshot: {where}: {first['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a snapshot: {error}") from error


def _json_files(path: Path) -> list[Path]:
    files = sorted(path.glob("*.json")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path}: holds no snapshot (*.json)")
    return files
