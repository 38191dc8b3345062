"""The findings that staff have dismissed: a file for each, so that two writers cannot undo each other."""

from __future__ import annotations

import os
from datetime import datetime
from pathlib import Path

import msgspec

from queuewise.errors import DamagedStoreError, NotFoundError, StoreError
from queuewise.store.durable import flush, make_folder, replace_file, writing
from queuewise.store.mentions import IsPerson, Mentions

_FREE_TEXTS = ("name", "reason", "dismissed_by")


class Dismissal(msgspec.Struct, frozen=True):
    finding_id: str
    finding: str
    cluster: str | None
    username: str | None
    name: str | None
    reason: str
    dismissed_by: str
    time: datetime


class Dismissals:
    def __init__(self, store: Path) -> None:
        self._store, self._folder = store, store / "dismissed"

    def ids(self) -> frozenset[str]:
        try:
            return frozenset(path.stem for path in self._folder.iterdir() if path.suffix == ".json")
        except (FileNotFoundError, NotADirectoryError):
            return frozenset()
        except OSError as error:
            # Someone who may not open the store at all is reading logs, or asking sacct.
            if not os.access(self._store / "jobs", os.X_OK):
                return frozenset()
            raise StoreError(f"{self._folder}: cannot be read: {error.strerror}.") from error

    def entries(self) -> list[Dismissal]:
        return sorted(map(self._read, self.ids()), key=lambda entry: entry.time)

    def add(self, entry: Dismissal) -> None:
        with writing(self._store):
            make_folder(self._folder)
            replace_file(self._path(entry.finding_id), msgspec.json.encode(entry))

    def remove(self, finding_id: str) -> Dismissal:
        if finding_id not in self.ids():
            raise NotFoundError(f"No finding {finding_id[:40]} is dismissed. `queuewise dismiss` lists those that are.")
        entry = self._read(finding_id)
        with writing(self._store):
            self._path(finding_id).unlink(missing_ok=True)
            flush(self._folder)
        return entry

    def forget(self, is_person: IsPerson, mentions: Mentions, *, dry_run: bool) -> int:
        """Remove these people's dismissals, take their names out of the others, and count both."""
        count = 0
        for entry in self.entries():
            texts = {name: mentions.blanked(text) for name in _FREE_TEXTS if (text := getattr(entry, name))}
            blanked = msgspec.structs.replace(entry, **texts)
            is_theirs = is_person(entry.username, entry.cluster)
            count += is_theirs or blanked != entry
            if is_theirs and not dry_run:
                self.remove(entry.finding_id)
            elif blanked != entry and not dry_run:
                self.add(blanked)
        return count

    def _path(self, finding_id: str) -> Path:
        return self._folder / f"{finding_id}.json"

    def _read(self, finding_id: str) -> Dismissal:
        try:
            return msgspec.json.decode(self._path(finding_id).read_bytes(), type=Dismissal)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise DamagedStoreError(
                f"The store is damaged: {self._path(finding_id)} cannot be understood. "
                "Delete it, and dismiss that finding again."
            ) from error
