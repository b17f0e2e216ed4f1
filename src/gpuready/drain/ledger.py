"""The controller's note of the nodes in quarantine, for a scheduler that cannot keep a mark."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from pydantic import BaseModel, ValidationError

from gpuready.drain.scheduler import DrainError
from gpuready.text.state_folder import state_folder
from gpuready.text.whole_file import write_whole


class Entry(BaseModel):
    host: str
    reason: str


@dataclass(frozen=True)
class Ledger:
    """A file for each node."""

    cluster: str

    def read(self) -> dict[str, Entry]:
        entries = {}
        for path in sorted(self._folder.glob("*.json")):
            try:
                entries[unquote(path.stem)] = Entry.model_validate_json(path.read_bytes())
            except ValidationError:
                raise DrainError(f"{path} is damaged; remove it to give the node up") from None
        return entries

    def add(self, node: str, entry: Entry) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_whole(self._path(node), [entry.model_dump_json()])

    def remove(self, node: str) -> None:
        self._path(node).unlink(missing_ok=True)

    @property
    def _folder(self) -> Path:
        return (
            state_folder() / "quarantine" / hashlib.sha256(self.cluster.encode()).hexdigest()[:16]
        )

    def _path(self, node: str) -> Path:
        return self._folder / f"{quote(node, safe='')}.json"
