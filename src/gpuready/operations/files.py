"""Changes a file: stage, validate, back up, note what must read it, and rename into place."""

import base64
import hashlib
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuready.model.host.pending import DAEMON_RELOAD, PENDING_FOLDER
from gpuready.operations import disclosure
from gpuready.runner.context import Context
from gpuready.runner.endings import ScriptFailed, Stop
from gpuready.runner.steps import Change, step
from gpuready.templates import render

UNIT_FOLDER = "/etc/systemd/system"


@dataclass(frozen=True)
class Reader:
    """The service that reads a file, and what makes it read the file again."""

    unit: str
    action: Literal["reload", "restart"] = "restart"


@step
def file(context: Context, path: str, text: str | None, mode: int = 0o644) -> Iterator[Change]:
    """A file that is wholly ours has this text, or with None is absent."""
    yield from replace(context, path, context.read(path), text, mode=mode)


def own_lines(context: Context, path: str, lines: Sequence[str]) -> Iterator[Change]:
    """A file that is wholly ours has these lines, or with none is absent."""
    text = render("lines.conf", lines=lines) if lines else None
    yield from replace(context, path, context.read(path), text)


def replace(
    context: Context,
    path: str,
    before: str | None,
    after: str | None,
    *,
    mode: int = 0o644,
    validate: str = "",
    reader: Reader | None = None,
) -> Iterator[Change]:
    """None stands for no file. `validate` is a script that judges the new file, `$staged`.

    A file that exists keeps its owner and mode, and a symbolic link stays one.
    """
    if before == after:
        return
    disclosure.refuse_stand_ins(path, before, after)
    context.written.add(path)
    context.agenda.daemon_reload |= _is_unit_file(path)
    if reader:
        service = context.agenda.service(reader.unit)
        reasons = service.reload_for if reader.action == "reload" else service.restart_for
        reasons.append(f"{path} changed")
    yield Change(
        summary(path, before, after),
        lambda: write(context, path, before, after, mode=mode, validate=validate, reader=reader),
        diff=disclosure.diff(path, before, after),
        self_contained=True,
    )


def summary(path: str, before: str | None, after: str | None) -> str:
    return f"{'remove' if after is None else 'create' if before is None else 'edit'} {path}"


def write(
    context: Context,
    path: str,
    before: str | None,
    after: str | None,
    *,
    mode: int = 0o644,
    validate: str = "",
    reader: Reader | None = None,
) -> None:
    """The work of `replace`, for use inside a larger change."""
    backups, run_id = posixpath.split(context.backup_folder)
    script = render(
        "scripts/replace-file.sh",
        path=path,
        old_digest=digest(before),
        new_digest=digest(after),
        content=None if after is None else base64.b64encode(_encode(after)).decode(),
        mode=f"{mode:o}",
        validate=validate,
        backups=backups,
        run_id=run_id,
        pending=PENDING_FOLDER,
        notes=[DAEMON_RELOAD] if _is_unit_file(path) else [],
        reader=reader,
    )
    purpose = f"change {path}, which is left as it was"
    try:
        context.run(script, purpose=purpose)
    except ScriptFailed as failure:
        said = disclosure.complaint_about(path, failure.output, before, after)
        raise Stop(f"could not {purpose}: {said}") from None


def restore(context: Context, unit: str) -> list[str]:
    """Undoes the changes that a service has yet to take, and returns the paths put back."""
    backups, run_id = posixpath.split(context.backup_folder)
    script = render(
        "scripts/restore-files.sh",
        backups=backups,
        run_id=run_id,
        unit=unit,
        note=f"{PENDING_FOLDER}/{unit}",
    )
    return list(dict.fromkeys(context.run(script, purpose="restore the backups").splitlines()))


def _is_unit_file(path: str) -> bool:
    return path.startswith(f"{UNIT_FOLDER}/")


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def digest(text: str | None) -> str:
    return "absent" if text is None else hashlib.sha256(_encode(text)).hexdigest()
