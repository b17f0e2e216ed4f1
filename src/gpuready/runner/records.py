"""Reads and writes a host's history, and the log and backups of each change in it."""

import shlex
from collections.abc import Sequence

from pydantic import ValidationError

from gpuready.runner.endings import Stop
from gpuready.runner.lock import Lock
from gpuready.runner.reading import FileReader
from gpuready.runner.shell import Shell
from gpuready.runs.history import KEPT_RECORDS, History, Record
from gpuready.templates import render
from gpuready.text.escaping import one_line

HISTORY_FILE = "/var/lib/gpuready/history.json"
BACKUP_FOLDER = "/var/lib/gpuready/backups"
# Enough for every file of a run and its backup, so that none stops half way on a full disk.
_FREE_MIB = 16
_KEPT_LOG_LINES = 1000


def backup_folder(record_id: str) -> str:
    return f"{BACKUP_FOLDER}/{record_id}"


class Records:
    def __init__(self, shell: Shell, files: FileReader) -> None:
        self._shell, self._files = shell, files
        self.history = History()
        self._read_under: Lock | None = None

    def forget(self) -> None:
        self.history, self._read_under = History(), None

    def load(self) -> None:
        text = self._files.read(HISTORY_FILE)
        try:
            self.history = History.model_validate_json(text) if text else History()
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise Stop(
                f"{HISTORY_FILE} is damaged, or from a newer gpuready ({place}: {first['msg']})."
                " To go on without its rollbacks, move it away"
            ) from None
        self._read_under = self._shell.lock

    def require_lock(self) -> None:
        """A history that was not read under the lock would replace the host's own."""
        if self._shell.lock is None or self._read_under is not self._shell.lock:
            raise Stop("nothing was changed, because this run has not locked the host")

    def save(self) -> None:
        self._save(free_mib=0)

    def open(self, record: Record) -> None:
        """Saves it as the latest. The oldest go, with their backups."""
        earlier = self.history.records
        if record is self.history.latest:
            path = f"{backup_folder(record.id)}/log"
            self._shell.with_next_script(
                f"! tail -n {_KEPT_LOG_LINES} {path} >{path}.new 2>&1 || mv -f {path}.new {path}"
            )
        else:
            self.history.records = [*earlier, record][-KEPT_RECORDS:]
        dropped = {each.id for each in earlier} - {each.id for each in self.history.records}
        self._save(free_mib=_FREE_MIB, dropped=sorted(dropped))

    def log(self, record: Record, summary: str) -> None:
        """It also makes the record's backup folder, so every change finds that there."""
        folder, line = backup_folder(record.id), shlex.quote(one_line(summary)[:500])
        self._shell.with_next_script(
            f"install -d -m 700 {BACKUP_FOLDER}; mkdir -p {folder}\n"
            f"printf '%s %s\\n' \"$(date -u +%FT%TZ)\" {line} >>{folder}/log"
        )

    def remember(self, record: Record, name: str, text: str) -> None:
        path = f"{backup_folder(record.id)}/remembered/{name}"
        self._shell.with_next_script(render("scripts/remember.sh", path=path, text=text))

    def read_logs(self) -> dict[str, str]:
        """By record."""
        paths = {each.id: f"{backup_folder(each.id)}/log" for each in self.history.records}
        self._files.read_ahead(paths.values())
        return {id: self._files.read(path) or "" for id, path in paths.items()}

    def _save(self, free_mib: int, dropped: Sequence[str] = ()) -> None:
        self.require_lock()
        script = render(
            "scripts/save-history.sh",
            path=HISTORY_FILE,
            text=self.history.model_dump_json(by_alias=True),
            free_mib=free_mib,
            dropped=list(map(backup_folder, dropped)),
        )
        self._shell.run(script, purpose=f"write {HISTORY_FILE}")
