"""Count, remove or blank chosen rows of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import polars as pl

from queuewise.store.table import Snapshot, Table

Choose = Callable[[pl.LazyFrame], pl.LazyFrame]
"""Is given a partition's rows, and returns those that are to go, in any order and any number of times."""


def count_rows(table: Table, choose: Choose) -> int:
    if not table.path.exists():
        return 0
    snapshot = table.snapshot()
    return sum(len(_positions(snapshot, partition, choose)) for partition in snapshot.files)


def remove_rows(table: Table, choose: Choose, progress: Callable[[int, int], None] = lambda *_: None) -> int:
    """Remove the rows in one commit, and count them. The replaced files still hold them until the table is purged."""
    counts: list[int] = []

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        counts.clear()
        for done, partition in enumerate(snapshot.files):
            progress(done, len(snapshot.files))
            if len(gone := _positions(snapshot, partition, choose)):
                counts.append(len(gone))
                rows = snapshot.read(partition)
                yield partition, rows.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(gone.implode()))

    if table.path.exists():
        table.update(change)
    return sum(counts)


def blank_values(table: Table, column: str, is_chosen: pl.Expr) -> None:
    """Set a column to null in the chosen rows, in one commit. The replaced files too must then be purged."""

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        for partition in snapshot.files:
            if len(_positions(snapshot, partition, lambda rows: rows.filter(is_chosen))):
                yield (
                    partition,
                    snapshot.read(partition).with_columns(pl.when(~is_chosen.fill_null(False)).then(column)),
                )

    table.update(change)


def _positions(snapshot: Snapshot, partition: str, choose: Choose) -> pl.Series:
    with snapshot.reading():
        chosen = choose(snapshot.scan(partition).with_row_index("position"))
        return chosen.select(pl.col("position").unique()).collect().to_series()
