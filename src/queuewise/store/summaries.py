"""Tables that derive from the jobs. Each file is named after what it was made from, so none can be out of date.

A file that is missing or damaged costs only time, since whoever needs its tables can make them from the jobs.
"""

from __future__ import annotations

import hashlib
import io
import zipfile
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import polars as pl

from queuewise.store.durable import make_folder, remove_stale, replace_file, writing
from queuewise.store.table import RETENTION_SECONDS, Snapshot

SUMMARIES = "summaries"
SEARCHABLE = ".parquet"
"""A table whose name ends in this is read in small pieces, of which a filter on sorted rows can skip most."""
_ROWS_IN_A_PIECE = 4096
_UNREADABLE = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile)


def digest(*facts: object) -> str:
    return hashlib.blake2b(repr(facts).encode(errors="replace"), digest_size=8).hexdigest()


class SummaryFiles:
    """Each file is a zip archive of tables, because that checks each table as it is read."""

    def __init__(self, store: Path, folder: str = "") -> None:
        self._store, self.path = store, store / SUMMARIES / folder

    def within(self, folder: str) -> SummaryFiles:
        return SummaryFiles(self._store, folder)

    def read(self, file: str, *tables: str) -> list[pl.LazyFrame] | None:
        with suppress(*_UNREADABLE), zipfile.ZipFile(self._path_of(file)) as archive:
            return [_decoded(table, archive.read(table)) for table in tables]
        return None

    def tables_in(self, file: str) -> set[str]:
        with suppress(*_UNREADABLE), zipfile.ZipFile(self._path_of(file)) as archive:
            return set(archive.namelist())
        return set()

    def written_at(self, file: str) -> int:
        """Return the time in nanoseconds, or 0 if there is no such file."""
        with suppress(OSError):
            return self._path_of(file).stat().st_mtime_ns
        return 0

    def write(
        self, file: str, tables: Mapping[str, pl.DataFrame], made_from: Iterable[Snapshot], *, is_cold: bool = False
    ) -> bool:
        """Return False, and leave no file, if it was made from rows that are no longer on the disk.

        A file that `is_cold` will seldom be read, and is made small at the cost of reading it more slowly.
        """
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name, rows in tables.items():
                archive.writestr(name, _encoded(name, rows, "zstd" if is_cold else "lz4"))
        with writing(self._store):
            make_folder(self.path)
            replace_file(self._path_of(file), content.getbuffer())
            remove_stale(self.path.glob(".new-*"), RETENTION_SECONDS)
        # `forget` removes the old data files first and then the summaries, so one of us removes this.
        if all(path.exists() for snapshot in made_from for path in snapshot.files.values()):
            return True
        self.remove([file])
        return False

    def remove(self, files: Collection[str]) -> None:
        with writing(self._store):
            for file in files:
                self._path_of(file).unlink(missing_ok=True)

    def listed(self) -> set[str]:
        return {path.stem for path in self.path.glob("*.zip")}

    def remove_damaged(self) -> None:
        self.remove([file for file in self.listed() if not self._is_sound(file)])

    def _is_sound(self, file: str) -> bool:
        with suppress(*_UNREADABLE), zipfile.ZipFile(self._path_of(file)) as archive:
            return archive.testzip() is None
        return False

    def _path_of(self, file: str) -> Path:
        return self.path / f"{file}.zip"


def _encoded(name: str, rows: pl.DataFrame, compression: Literal["zstd", "lz4"]) -> memoryview:
    content = io.BytesIO()
    if name.endswith(SEARCHABLE):
        rows.write_parquet(content, compression=compression, row_group_size=_ROWS_IN_A_PIECE)
    else:
        rows.write_ipc(content, compression=compression)
    return content.getbuffer()


def _decoded(name: str, content: bytes) -> pl.LazyFrame:
    return pl.scan_parquet(content) if name.endswith(SEARCHABLE) else pl.scan_ipc(content)
