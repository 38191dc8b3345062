"""Write a consistent copy of a store, as a tar archive, while others write to it."""

from __future__ import annotations

import io
import os
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from queuewise.errors import ChangedStoreError, StoreError
from queuewise.store import SESSIONS, Store
from queuewise.store.durable import flush, temporary_name
from queuewise.store.table import Table

_MOST_ATTEMPTS = 10
# Parquet files are compressed already, so a higher level would only take longer.
_COMPRESSIONS: dict[str, dict[str, Any]] = {
    ".gz": {"mode": "w:gz", "compresslevel": 1},
    ".tgz": {"mode": "w:gz", "compresslevel": 1},
    ".bz2": {"mode": "w:bz2", "compresslevel": 1},
    ".xz": {"mode": "w:xz", "preset": 0},
}


def write_backup(store: Store, output: Path) -> None:
    """Afterwards `output` is the whole copy, which only its owner may read. After a failure it is as it was."""
    temporary = temporary_name(output.parent)
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            _write_until_whole(store, file, _COMPRESSIONS.get(output.suffix.lower(), {"mode": "w"}))
        flush(temporary)
        temporary.replace(output)
        flush(output.parent)
    except OSError as error:
        place = f"{error.filename}: " if str(error.filename).startswith(f"{store.path}/") else ""
        raise StoreError(f"{output}: the backup cannot be written: {place}{error.strerror or error}.") from error
    finally:
        temporary.unlink(missing_ok=True)


def _write_until_whole(store: Store, file: IO[bytes], compression: dict[str, Any]) -> None:
    for _ in range(_MOST_ATTEMPTS):
        file.seek(0)
        file.truncate()
        try:
            with tarfile.open(fileobj=file, **compression) as archive:
                _Copy(store, archive).write()
        except (FileNotFoundError, ChangedStoreError):
            continue
        return
    raise StoreError(f"{store.path}: files kept leaving the store while it was being copied. Try again.")


class _Copy:
    def __init__(self, store: Store, archive: tarfile.TarFile) -> None:
        self._store, self._archive = store, archive
        self._folders: set[Path] = set()

    def write(self) -> None:
        """The small files come first, so that the mark of how far `collect` has come is never ahead of the jobs."""
        store = self._store
        left_out = {
            store.summaries.path,
            store.queues.path,
            store.path / SESSIONS,
            *store.damaged_copies(),
            *(table.path for table in store.all_tables),
        }
        self._add_folder(store.path)
        for path in _listed(store.path):
            if path not in left_out:
                self._add_loose(path)
        for table in store.tables():
            self._add_table(table)

    def _add_loose(self, path: Path) -> None:
        try:
            found = path.lstat()
            if stat.S_ISLNK(found.st_mode):
                self._archive.add(path, self._name(path))
            elif stat.S_ISREG(found.st_mode):
                self._add_file(path, path.read_bytes())
            elif stat.S_ISDIR(found.st_mode):
                self._add_folder(path)
                for inner in _listed(path):
                    self._add_loose(inner)
        except FileNotFoundError:
            # A record that has just been closed is no loss, but half a model is.
            if path.is_relative_to(self._store.path / "models"):
                raise

    def _add_table(self, table: Table) -> None:
        snapshot = table.snapshot()
        log = table.log.copy_at(snapshot.delta.version(), snapshot.files)
        if table.folder_id() != snapshot.folder_id:
            raise ChangedStoreError(f"{table.path} has been repaired meanwhile.")
        for path, content in log.items():
            self._add_file(path, content, like=table.log.file_of(snapshot.delta.version()))
        for path in snapshot.files.values():
            self._add_file(path, table.verified(path))

    def _add_folder(self, path: Path) -> None:
        if path not in self._folders:
            if path != self._store.path:
                self._add_folder(path.parent)
            self._folders.add(path)
            self._archive.addfile(self._archive.gettarinfo(path.resolve(), self._name(path)))

    def _add_file(self, path: Path, content: bytes, like: Path | None = None) -> None:
        self._add_folder(path.parent)
        member = self._archive.gettarinfo(like or path, self._name(path))
        member.type, member.linkname, member.size = tarfile.REGTYPE, "", len(content)
        self._archive.addfile(member, io.BytesIO(content))

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._store.path.parent))


def _listed(folder: Path) -> Iterator[Path]:
    return (path for path in sorted(folder.iterdir()) if not path.name.startswith(".new-"))
