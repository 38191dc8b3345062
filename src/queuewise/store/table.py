"""A Delta Lake table with one Parquet file in each partition, changed by replacing whole partitions.

Polars writes the files and deltalake only commits them, so that each file is on the disk before the commit that
names it. There is no lock, because flock is per node on some cluster file systems: a writer that loses a race starts
again from what the winner wrote. Delta's MERGE is not used, because it doubles rows with null keys.
"""

from __future__ import annotations

import io
import os
import random
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl
from deltalake import CommitProperties, DeltaTable, Field, PostCommitHookProperties, Schema
from deltalake.exceptions import DeltaError
from deltalake.schema import ArrayType, PrimitiveType
from deltalake.transaction import AddAction, RemoveAction

from queuewise.errors import ChangedStoreError, DamagedStoreError, StoreError
from queuewise.store.commit_log import CommitLog, digest_of
from queuewise.store.durable import (
    flush,
    make_folder,
    remove_stale,
    replace_file,
    spread_access,
    temporary_name,
    writing,
)

# How long a replaced file stays for readers that have it open.
RETENTION_SECONDS = 3600
_MOST_ATTEMPTS = 200
# Small enough that looking up one job reads little, large enough to compress well.
_ROW_GROUP_ROWS = 32_768
_DELTA_TYPES: dict[object, str] = {
    pl.String: "string",
    pl.Int64: "long",
    pl.Float64: "double",
    pl.Boolean: "boolean",
    pl.Datetime: "timestamp",
}
_ONE_TRY = CommitProperties(max_commit_retries=0)
_NO_HOOKS = PostCommitHookProperties(create_checkpoint=False, cleanup_expired_logs=False)

Change = Callable[["Snapshot"], Iterable[tuple[str, pl.DataFrame]]]


class Snapshot:
    """The table as of one commit."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.folder_id = table.folder_id()
        self.delta = DeltaTable(table.path)
        self.files = table.files_in(self.delta)

    def is_outdated(self) -> bool:
        """Tell whether there has been a commit since, or `repair` has put another table in this one's place."""
        return self.table.folder_id() != self.folder_id or self.table.log.file_of(self.delta.version() + 1).exists()

    def read(self, partition: str, columns: Sequence[str] = ("*",), only: pl.Expr | None = None) -> pl.DataFrame:
        if partition not in self.files:
            return self.table.schema.to_frame().select(columns)
        with self.reading():
            rows = self.table.scan_files(self.table.verified(self.files[partition]))
            return (rows if only is None else rows.filter(only)).select(columns).collect()

    def missing_columns(self) -> list[str]:
        """The columns that have come since the table was last written. They are read as null."""
        present = {field.name for field in self.delta.schema().fields}
        return [name for name in self.table.schema if name not in present]

    def verify(self) -> None:
        """Check every file against the checksum in its name."""
        for path in self.files.values():
            self.table.verified(path)

    def scan(self, partition: str | None = None) -> pl.LazyFrame:
        """One partition, or all. Collect it inside `reading()`."""
        files = [self.files[partition]] if partition else list(self.files.values())
        return self.table.scan_files(files) if files else self.table.schema.to_frame().lazy()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """When a read fails, name the file that is at fault."""
        try:
            yield
        except (OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
            self.verify()
            raise


class Table:
    def __init__(self, path: Path, schema: pl.Schema, partition_column: str) -> None:
        self.path = path
        self.schema = schema
        self._partition_column = partition_column
        self.log = CommitLog(path)

    def create(self, *, private: bool = False) -> None:
        """Build an empty table aside and move it into place, so that it is there whole or not at all."""
        if self.path.exists():
            return
        aside = temporary_name(self.path.parent)
        try:
            make_folder(aside, private=private)
            _check_room(aside)
            self._begin_log(aside)
            spread_access(CommitLog(aside).path)
            for path in (*aside.glob("*/*"), *aside.glob("*"), aside):
                flush(path)
            aside.rename(self.path)
        except (OSError, DeltaError) as error:
            if not self.path.exists():
                raise OSError(getattr(error, "errno", None), _first_line(error)) from error
        finally:
            shutil.rmtree(aside, ignore_errors=True)
        flush(self.path.parent)

    def snapshot(self) -> Snapshot:
        while True:
            snapshot = self.as_logged()
            missing = [path for path in snapshot.files.values() if not path.is_file()]
            if not missing:
                return snapshot
            if not snapshot.is_outdated():
                raise self.damaged(f"{missing[0]} is missing")

    def as_logged(self) -> Snapshot:
        """Read the newest commit, without a look at the files that it names."""
        if self.path.exists() and not os.access(self.path, os.R_OK | os.X_OK):
            raise StoreError(f"{self.path}: cannot open the store: Permission denied.")
        if not self.log.path.is_dir():
            raise self.damaged(f"{self.log.path} is missing")
        for last_try in (False, True):
            flushed, digest = self.log.last_flushed()
            try:
                snapshot = Snapshot(self)
                break
            except Exception as error:  # deltalake raises plain Exception for some torn files.
                if not last_try:
                    # Another process may be tidying the log, or be about to give its commit the store's mode.
                    time.sleep(0.05)
                elif isinstance(error, DamagedStoreError):
                    raise
                elif refused := self.log.refused_file():
                    raise StoreError(
                        f"{refused}: Permission denied. Its owner must give it the mode of the store's other files."
                    ) from error
                else:
                    raise self.damaged(
                        f"the log in {self.log.path} cannot be read ({self.log.fault(_first_line(error))})"
                    ) from error
        if snapshot.delta.version() < flushed:
            raise self.damaged(f"{self.log.file_of(flushed)} is missing")
        if snapshot.delta.version() == flushed and digest not in (None, digest_of(snapshot.files)):
            raise self.damaged(
                f"the log in {self.log.path} has lost entries ({self.log.fault('a commit is cut short')})"
            )
        return snapshot

    def update(self, change: Change) -> None:
        """Replace, in one commit, the partitions that `change` gives. After a lost race it is called again."""
        snapshot = self._until_committed(self.snapshot, lambda snapshot: self._try(snapshot, change))
        if snapshot.missing_columns():
            self._add_missing_columns()

    def mend(self, change: Change) -> None:
        """Do as `update` does, in a table that may lack some of its files."""
        self._until_committed(self.as_logged, lambda snapshot: self._try(snapshot, change))

    def purge(self) -> None:
        """Remove the empty partitions, and at once every file that is not part of the table."""

        def drop_empty(snapshot: Snapshot) -> bool:
            with snapshot.reading():
                kept = {name: path for name, path in snapshot.files.items() if _has_rows(snapshot.scan(name))}
            actions = [self._removal(path) for name, path in snapshot.files.items() if name not in kept]
            _check_room(self.path)
            return self._commit(snapshot, actions, kept)

        # The commit comes after the listing, so each listed file is by then in the table, or can never get into it.
        listed = self.data_files("*", "*")
        self._until_committed(self.snapshot, drop_empty)
        live = set(self.snapshot().files.values())
        with writing(self.path.parent):
            _remove(path for path in listed if path not in live)
            for folder in {path.parent for path in listed}:
                flush(folder)
                with suppress(OSError):
                    folder.rmdir()

    def tidy(self) -> None:
        """Remove replaced files, old commits and what killed writers left, once the retention is over."""
        snapshot = self.snapshot()
        live = set(snapshot.files.values())
        remove_stale((path for path in self.data_files("*", "*") if path not in live), RETENTION_SECONDS)
        remove_stale([*self.path.glob(".new-*"), *self.log.leftovers()], RETENTION_SECONDS)
        if self.log.needs_checkpoint(snapshot.delta.version(), RETENTION_SECONDS):
            _check_room(self.path)
            self.log.checkpoint(snapshot.delta)

    def moved_to(self, path: Path) -> Table:
        return Table(path, self.schema, self._partition_column)

    def folder_id(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:
            return None

    def damaged_copies(self) -> list[Path]:
        """List the folders in which `repair` has kept what it replaced, the oldest first."""
        return sorted(self.path.parent.glob(f"{self.path.name}.damaged-*"), key=lambda path: (len(path.name), path))

    def looks_like_a_table(self) -> bool:
        return self.log.path.exists() or bool(self.partitions_on_disk())

    def partitions_on_disk(self) -> list[str]:
        return sorted(folder.name.partition("=")[2] for folder in self.path.glob(f"{self._partition_column}=*"))

    def partitions_without_file(self) -> list[str]:
        """Those whose file the log names, if it can be read, and the disk lacks."""
        try:
            files = self.files_in(DeltaTable(self.path))
        except Exception:
            return []
        return [partition for partition, path in files.items() if not path.is_file()]

    def files_in(self, delta: DeltaTable) -> dict[str, Path]:
        names = sorted(uri.split("/")[-2:] for uri in delta.file_uris())
        files = {folder.partition("=")[2]: self.path / f"{folder}/{name}" for folder, name in names}
        if len(files) < len(names):
            raise self.damaged(f"another program has added files to {self.path}")
        return files

    def data_files(self, partition: str, pattern: str = "*.parquet") -> list[Path]:
        """A partition's files, in the table or not. Their names sort by commit."""
        return sorted(self.path.glob(f"{self._partition_column}={partition}/{pattern}"))

    def scan_files(self, source: list[Path] | bytes) -> pl.LazyFrame:
        return pl.scan_parquet(
            source, schema=self.schema, missing_columns="insert", glob=False, hive_partitioning=False
        )

    def verified(self, path: Path) -> bytes:
        try:
            content = path.read_bytes()
        except OSError as error:
            if isinstance(error, FileNotFoundError) and path not in self.as_logged().files.values():
                raise ChangedStoreError(
                    f"{self.path.parent}: the store changed while it was being read. Run the command again."
                ) from error
            raise self.damaged(f"{path} cannot be read ({error.strerror})") from error
        # A file that another Delta writer has compacted has no checksum of ours.
        _, marked, checksum = path.stem.rpartition("-crc")
        if marked and checksum != f"{zlib.crc32(content):08x}":
            raise self.damaged(f"{path} is cut short or corrupt")
        return content

    def damaged(self, what: str) -> DamagedStoreError:
        return DamagedStoreError(
            f"The store is damaged: {what}.\nRestore {self.path.parent} from a backup, or run "
            "`queuewise repair` to rebuild it from the files that are still sound."
        )

    def _begin_log(self, folder: Path) -> None:
        retention = f"interval {RETENTION_SECONDS} seconds"
        try:
            DeltaTable.create(
                folder,
                Schema([*self._fields(self.schema), Field(self._partition_column, PrimitiveType("string"))]),
                partition_by=self._partition_column,
                configuration={
                    "delta.deletedFileRetentionDuration": retention,
                    "delta.logRetentionDuration": retention,
                },
                commit_properties=_ONE_TRY,
            )
        except (DeltaError, OSError):
            # Nobody else knows this folder, so a commit in it is ours, whatever NFS has reported.
            if not CommitLog(folder).file_of(0).exists():
                raise

    def _until_committed(self, look: Callable[[], Snapshot], try_once: Callable[[Snapshot], bool]) -> Snapshot:
        for attempt in range(_MOST_ATTEMPTS):
            snapshot = look()
            with writing(self.path.parent):
                try:
                    if try_once(snapshot):
                        return snapshot
                except (FileNotFoundError, ChangedStoreError):
                    # `forget` and `repair` can take a file or a folder away from under a writer.
                    if attempt and not snapshot.is_outdated():
                        raise
            time.sleep(random.uniform(0, min(0.02 * 2**attempt, 2)))
        raise StoreError(f"{self.path.parent}: other writers kept changing the store. Nothing was stored; try again.")

    def _try(self, snapshot: Snapshot, change: Change) -> bool:
        version = snapshot.delta.version() + 1
        actions: list[AddAction | RemoveAction] = []
        written: dict[str, Path] = {}
        try:
            for partition, rows in change(snapshot):
                if replaced := snapshot.files.get(partition):
                    actions.append(self._removal(replaced))
                written[partition] = path = self._write(partition, rows, version)
                values, stats = {self._partition_column: partition}, f'{{"numRecords":{rows.height}}}'
                actions.append(
                    AddAction(self._name(path), path.stat().st_size, values, _now_milliseconds(), True, stats)
                )
            if actions:
                _check_room(self.path)
                for path in written.values():
                    os.utime(path)
        except BaseException:
            _remove(written.values())
            raise
        if not actions:
            if self.folder_id() != snapshot.folder_id:
                return False
            self.log.make_durable(version - 1, snapshot.files)
        elif not self._commit(snapshot, actions, snapshot.files | written):
            _remove(written.values())
            return False
        return True

    def _removal(self, path: Path) -> RemoveAction:
        # A file's time is when it left the table, from which `tidy` counts the retention.
        with suppress(FileNotFoundError):
            os.utime(path)
        return RemoveAction(self._name(path), True, _now_milliseconds())

    def _add_missing_columns(self) -> None:
        """Tell other Delta readers of them. The rows are safe by now, so a failure is left to the next write."""
        snapshot = self.snapshot()
        if fields := self._fields(snapshot.missing_columns()):
            version = snapshot.delta.version() + 1
            with suppress(DeltaError, OSError):
                _check_room(self.path)
                try:
                    snapshot.delta.alter.add_columns(
                        fields, commit_properties=_ONE_TRY, post_commithook_properties=_NO_HOOKS
                    )
                finally:
                    spread_access(self.log.file_of(version))
                self.log.make_durable(version, snapshot.files)

    def _fields(self, names: Iterable[str]) -> list[Field]:
        return [Field(name, _delta_type(self.schema[name])) for name in names]

    def _write(self, partition: str, rows: pl.DataFrame, version: int) -> Path:
        content = io.BytesIO()
        rows.select(self.schema.names()).write_parquet(content, row_group_size=_ROW_GROUP_ROWS)
        folder = self.path / f"{self._partition_column}={partition}"
        make_folder(folder)
        path = folder / f"{version:010}-{os.urandom(6).hex()}-crc{zlib.crc32(content.getbuffer()):08x}.parquet"
        replace_file(path, content.getbuffer())
        return path

    def _commit(self, snapshot: Snapshot, actions: Sequence[AddAction | RemoveAction], files: dict[str, Path]) -> bool:
        """Return False only if the commit is surely not in the table. `files` are the table's after it."""
        delta, version, mark = snapshot.delta, snapshot.delta.version() + 1, os.urandom(16).hex()
        if snapshot.is_outdated():
            return False
        try:
            delta.create_write_transaction(
                list(actions),
                "append",
                delta.schema(),
                self._partition_column,
                commit_properties=CommitProperties(custom_metadata={"writer": mark}, max_commit_retries=0),
                post_commithook_properties=_NO_HOOKS,
            )
        except (DeltaError, OSError) as error:
            # On NFS a link can be made and still report a failure, so only the log can tell.
            is_ours = self.log.has_mark(version, mark)
            if is_ours is None and not snapshot.is_outdated():
                self.as_logged()
                raise OSError(None, f"{_first_line(error)} (a commit needs a file system with hard links)") from error
            if not is_ours:
                return False
        if self.folder_id() == snapshot.folder_id:
            self.log.make_durable(version, files)
        # `repair` rebuilds only a table whose log is broken. So if the log is whole now, it will see this commit.
        return self.as_logged().folder_id == snapshot.folder_id

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.path))


def _delta_type(dtype: pl.DataType) -> ArrayType | PrimitiveType:
    if isinstance(dtype, pl.List):
        return ArrayType(PrimitiveType(_DELTA_TYPES[dtype.inner.base_type()]))
    return PrimitiveType(_DELTA_TYPES[type(dtype)])


def _check_room(folder: Path) -> None:
    """On a full or read-only disk deltalake prints a Rust panic, so find that out first."""
    probe = temporary_name(folder)
    try:
        probe.write_bytes(bytes(2**17))
    finally:
        probe.unlink(missing_ok=True)


def _has_rows(rows: pl.LazyFrame) -> bool:
    return bool(rows.select(pl.len()).collect().item())


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def _first_line(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]


def _now_milliseconds() -> int:
    return time.time_ns() // 1_000_000
