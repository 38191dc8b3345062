"""Rebuild a damaged table from the data files that are still sound."""

from __future__ import annotations

import time
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import polars as pl

from queuewise.errors import DamagedStoreError
from queuewise.store.durable import flush, temporary_name, writing
from queuewise.store.table import Table


class Repair(NamedTuple):
    kept_at: Path | None
    """Where the damaged table now lies, untouched."""
    incomplete: list[str]
    """The partitions whose newest file was unusable."""


def repair_table(table: Table, add: Callable[[Table, pl.DataFrame], object]) -> Repair | None:
    """None if the table is sound. `add` puts rows into a table without doubling those that it has."""
    try:
        table.snapshot().verify()
    except DamagedStoreError:
        pass
    else:
        return None
    incomplete = table.partitions_without_file()
    with writing(table.path.parent):
        rebuilt = table.moved_to(temporary_name(table.path.parent))
        rebuilt.create()
        for partition in table.partitions_on_disk():
            rows, whole = _salvage(table, partition)
            add(rebuilt, rows)
            if not whole:
                incomplete.append(partition)
        kept_at = table.path.with_name(f"{table.path.name}.damaged-{time.time_ns()}") if table.path.exists() else None
        if kept_at:
            table.path.rename(kept_at)
        rebuilt.path.rename(table.path)
        flush(table.path.parent)
    return Repair(kept_at, sorted(set(incomplete)))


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
