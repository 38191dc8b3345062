"""What the daemon has predicted, which limits it has lowered, and when Slurm has expected pending jobs to start."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl
from polars import col

from queuewise.store.table import Snapshot, Table

_TEXTS = ("cluster", "author", "username", "name", "basis")
_INTEGERS = (
    *("made_at", "model_version", "limit_seconds", "limit_seconds_applied", "run_seconds_predicted"),
    *("limit_seconds_suggested", "memory_bytes_suggested", "wait_seconds_predicted", "wait_seconds_upper"),
    *("job_number", "submitted", "start_expected", "limit_seconds_soft"),
)
_NUMBERS = ("cpus_predicted", "failure_probability", "timeout_probability", "out_of_memory_probability")
JOURNAL = pl.Schema(
    dict.fromkeys(_TEXTS, pl.String()) | dict.fromkeys(_INTEGERS, pl.Int64()) | dict.fromkeys(_NUMBERS, pl.Float64())
)
"""Times are epoch seconds. The author is queuewise, slurm or apply. A prediction of queuewise's names no job."""


def add_entries(table: Table, entries: pl.DataFrame) -> None:
    day = pl.from_epoch("made_at").dt.strftime("%Y-%m-%d")

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        for (name,), new in entries.group_by(day):
            yield name, pl.concat([snapshot.read(name), new])

    table.update(change)


def read_entries(table: Table, cluster: str | None) -> pl.DataFrame:
    """The oldest first. Those from before the store's jobs named a cluster are included."""
    if not table.path.exists():
        return JOURNAL.to_frame()
    snapshot = table.snapshot()
    snapshot.verify()
    with snapshot.reading():
        entries = snapshot.scan().filter(col("cluster").is_null() | col("cluster").eq_missing(cluster)).collect()
    return entries.sort("made_at", maintain_order=True)
