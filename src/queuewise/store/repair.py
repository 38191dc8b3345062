"""Rebuild a damaged table from the data files that are still sound, while other processes may be writing to it."""

from __future__ import annotations

import errno
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import polars as pl

from queuewise.errors import DamagedStoreError
from queuewise.store.durable import flush, make_folder, replace_file, temporary_name, writing
from queuewise.store.table import Snapshot, Table

Add = Callable[[Table, pl.DataFrame], object]


class Repair(NamedTuple):
    kept_at: Path | None
    """Where the damaged files now lie, untouched."""
    incomplete: list[str]
    """The partitions whose newest file was unusable."""


def repair_table(table: Table, add: Add) -> Repair | None:
    """None if the table is sound. `add` puts rows into a table without doubling those that it has."""
    # The name is chosen before the look at the log, so that two repairs of the same damage choose the same.
    numbers = (path.name.rpartition("-")[2] for path in table.damaged_copies())
    number = max(map(int, filter(str.isdecimal, numbers)), default=0) + 1
    kept_at = table.path.with_name(f"{table.path.name}.damaged-{number}")
    try:
        table.as_logged()
    except DamagedStoreError:
        with writing(table.path.parent):
            return _rebuild(table, add, kept_at)
    return _replace_bad_files(table, kept_at)


def _replace_bad_files(table: Table, kept_at: Path) -> Repair | None:
    """Put each bad file's newest sound forerunner in its place. This is a commit like any other, and undoes none."""
    bad: list[str] = []

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        bad.clear()
        for partition, path in snapshot.files.items():
            if _is_sound(table, path):
                continue
            bad.append(partition)
            with suppress(FileNotFoundError):
                content = path.read_bytes()
                make_folder(folder := kept_at / path.parent.name)
                replace_file(folder / path.name, content)
            older = (file for file in reversed(table.data_files(partition)) if file.name < path.name)
            sound = next((file for file in older if _is_sound(table, file)), None)
            yield partition, table.scan_files(table.verified(sound)).collect() if sound else table.schema.to_frame()

    # Someone who may only read the store can still have it checked.
    if all(_is_sound(table, path) for path in table.as_logged().files.values()):
        return None
    table.mend(change)
    return Repair(kept_at if kept_at.exists() else None, sorted(bad))


def _is_sound(table: Table, path: Path) -> bool:
    try:
        table.verified(path)
    except DamagedStoreError:
        return False
    return True


def _rebuild(table: Table, add: Add, kept_at: Path) -> Repair:
    """Build a new table aside, and swap it in. No writer can succeed meanwhile, since each reads the log at its end."""
    damaged, incomplete = table, table.partitions_without_file()
    if not table.path.exists() and (copies := table.damaged_copies()):
        # A repair may have been stopped between its two renames.
        damaged = table.moved_to(copies[-1])
        incomplete = damaged.partitions_on_disk()
    is_in_place = damaged is table and table.path.exists()
    rebuilt = table.moved_to(temporary_name(table.path.parent))
    try:
        # With the jobs, the store has lost what tells whether it was meant to be open to everyone.
        has_jobs = table.path.with_name("jobs").exists()
        rebuilt.create(private=not has_jobs and bool(table.path.parent.stat().st_mode & 0o007))
        for partition in damaged.partitions_on_disk():
            rows, whole = _salvage(damaged, partition)
            add(rebuilt, rows)
            if not whole:
                incomplete.append(partition)
        if is_in_place:
            table.path.rename(kept_at)
        rebuilt.path.rename(table.path)
    except OSError as error:
        # Another repair has been quicker, and its table may have had commits since.
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
    finally:
        shutil.rmtree(rebuilt.path, ignore_errors=True)
    flush(table.path.parent)
    return Repair(kept_at if kept_at.exists() else None, sorted(set(incomplete)))


def _salvage(table: Table, partition: str) -> tuple[pl.DataFrame, bool]:
    """The rows of the newest commit that can be read. A killed writer may have left a second file for that commit."""
    frames, whole = [], True
    for _, files in groupby(reversed(table.data_files(partition)), key=lambda path: path.name.partition("-")[0]):
        for path in files:
            try:
                frames.append(table.scan_files(table.verified(path)).collect())
            except DamagedStoreError:
                whole = False
        if frames:
            return pl.concat(frames), whole
    return table.schema.to_frame(), False
