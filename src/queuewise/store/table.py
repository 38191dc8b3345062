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
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.schema import PrimitiveType
from deltalake.transaction import AddAction, RemoveAction

from queuewise.errors import DamagedStoreError, StoreError
from queuewise.store.commit_log import CommitLog, digest_of
from queuewise.store.durable import flush, make_folder, remove_stale, replace_file, temporary_name, writing

# How long a replaced file stays for readers that have it open.
RETENTION_SECONDS = 3600
_MOST_ATTEMPTS = 200
# Small enough that looking up one job reads little, large enough to compress well.
_ROW_GROUP_ROWS = 32_768
_DELTA_TYPES = {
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

    def __init__(self, table: Table, delta: DeltaTable) -> None:
        self.table = table
        self.delta = delta
        self.files = table.files_in(delta)
        for path in self.files.values():
            if not path.is_file():
                raise table.damaged(f"{path} is missing")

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

    def create(self) -> None:
        """Build an empty table aside and move it into place, so that it is there whole or not at all."""
        if self.path.exists():
            return
        retention = f"interval {RETENTION_SECONDS} seconds"
        aside = temporary_name(self.path.parent)
        try:
            aside.mkdir(0o700)
            _check_room(aside)
            DeltaTable.create(
                aside,
                Schema([*self._fields(self.schema), Field(self._partition_column, PrimitiveType("string"))]),
                partition_by=self._partition_column,
                configuration={
                    "delta.deletedFileRetentionDuration": retention,
                    "delta.logRetentionDuration": retention,
                },
            )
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
        if self.path.exists() and not os.access(self.path, os.R_OK | os.X_OK):
            raise StoreError(f"{self.path}: cannot open the store: Permission denied.")
        if not self.log.path.is_dir():
            raise self.damaged(f"{self.log.path} is missing")
        for last_try in (False, True):
            flushed, digest = self.log.last_flushed()
            try:
                snapshot = Snapshot(self, DeltaTable(self.path))
                break
            except Exception as error:  # deltalake raises plain Exception for some torn files.
                # Another process may have been tidying the log just then.
                if last_try and isinstance(error, DamagedStoreError):
                    raise
                if last_try:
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

    def update(self, change: Change, *, adds_columns: bool = True) -> None:
        """Replace, in one commit, the partitions that `change` gives. After a lost race it is called again.

        A change that does not fill the table's missing columns passes `adds_columns=False`, so that they stay missing.
        """
        for attempt in range(_MOST_ATTEMPTS):
            snapshot = self.snapshot()
            with writing(self.path.parent):
                if self._try(snapshot, change):
                    if adds_columns and snapshot.missing_columns():
                        self._add_missing_columns()
                    return
            time.sleep(random.uniform(0, min(0.02 * 2**attempt, 2)))
        raise StoreError(f"{self.path.parent}: other writers kept changing the store. Nothing was stored; try again.")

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

    def _try(self, snapshot: Snapshot, change: Change) -> bool:
        version = snapshot.delta.version() + 1
        actions: list[AddAction | RemoveAction] = []
        written: dict[str, Path] = {}
        try:
            for partition, rows in change(snapshot):
                if replaced := snapshot.files.get(partition):
                    # A file's time is when it left the table, from which `tidy` counts the retention.
                    os.utime(replaced)
                    actions.append(RemoveAction(self._name(replaced), True, _now_milliseconds()))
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
        if actions and not self._commit(snapshot.delta, actions):
            _remove(written.values())
            return False
        self.log.make_durable(version if actions else version - 1, snapshot.files | written)
        return True

    def _add_missing_columns(self) -> None:
        """Tell other Delta readers of them. The rows are safe by now, so a failure is left to the next write."""
        snapshot = self.snapshot()
        with suppress(DeltaError, OSError):
            if fields := self._fields(snapshot.missing_columns()):
                _check_room(self.path)
                version = snapshot.delta.version() + 1
                snapshot.delta.alter.add_columns(
                    fields, commit_properties=_ONE_TRY, post_commithook_properties=_NO_HOOKS
                )
                self.log.make_durable(version, snapshot.files)

    def _fields(self, names: Iterable[str]) -> list[Field]:
        return [Field(name, PrimitiveType(_DELTA_TYPES[type(self.schema[name])])) for name in names]

    def _write(self, partition: str, rows: pl.DataFrame, version: int) -> Path:
        content = io.BytesIO()
        rows.select(self.schema.names()).write_parquet(content, row_group_size=_ROW_GROUP_ROWS)
        folder = self.path / f"{self._partition_column}={partition}"
        make_folder(folder)
        path = folder / f"{version:010}-{os.urandom(6).hex()}-crc{zlib.crc32(content.getbuffer()):08x}.parquet"
        replace_file(path, content.getbuffer())
        return path

    def _commit(self, delta: DeltaTable, actions: list[AddAction | RemoveAction]) -> bool:
        try:
            delta.create_write_transaction(
                actions,
                "append",
                delta.schema(),
                self._partition_column,
                commit_properties=_ONE_TRY,
                post_commithook_properties=_NO_HOOKS,
            )
        except (CommitFailedError, DeltaError) as error:
            if self.log.file_of(delta.version() + 1).exists() and isinstance(error, CommitFailedError):
                return False
            raise OSError(None, f"{_first_line(error)} (a commit needs a file system with hard links)") from error
        return True

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.path))


def _check_room(folder: Path) -> None:
    """On a full or read-only disk deltalake prints a Rust panic, so find that out first."""
    probe = temporary_name(folder)
    try:
        probe.write_bytes(bytes(2**17))
    finally:
        probe.unlink(missing_ok=True)


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def _first_line(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]


def _now_milliseconds() -> int:
    return time.time_ns() // 1_000_000
