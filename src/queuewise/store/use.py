"""The table `use`: each job's summary and curves by node and GPU, in partitions of neighbouring job numbers."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator

import polars as pl
from polars import col

from queuewise.jobs.schema import TEXT
from queuewise.series.use import ATTEMPT, USE
from queuewise.store.table import Snapshot, Table

STORED_USE = pl.Schema({"cluster": TEXT, **USE})
# Jobs that end together have near numbers, so a write replaces few files, and a lookup reads a small one.
_NUMBERS_IN_A_PARTITION = 2048
_ATTEMPT = ("cluster", *ATTEMPT)
_SET = (*_ATTEMPT, "node", "metric")


def partition_of(job_id: str) -> str:
    """The store's files follow this, so it must not change."""
    number = re.match(r"\d{1,18}", job_id)
    return f"{int(number[0]) // _NUMBERS_IN_A_PARTITION:05}" if number else f"x{zlib.crc32(job_id.encode()) % 256:03}"


def add_use(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    """Store the rows in one commit, and return all that the table then has of their attempts.

    A node's rows of one metric replace the stored ones unless those rest on more samples, so that nothing is lost by
    asking a server that has since dropped its old samples.
    """
    ids = rows["job_id"].unique()
    partitions = rows.with_columns(
        partition=col("job_id").replace_strict(ids, list(map(partition_of, ids)), return_dtype=TEXT)
    ).partition_by("partition", as_dict=True, include_key=False)
    merged: dict[str, pl.DataFrame] = {}

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        for (partition,), new in partitions.items():
            stored = snapshot.read(partition)
            # A salvaged partition may hold a row twice.
            new = new.select(STORED_USE.names()).unique([*_SET, "gpu"])
            both = pl.concat([stored.with_columns(is_new=False), new.with_columns(is_new=True)])
            rank = both.select(2 * col("samples").sum().over(*_SET, "is_new") + col("is_new")).to_series()
            kept = both.with_columns(rank=rank).filter(col("rank") == col("rank").max().over(_SET))
            kept = kept.select(STORED_USE.names()).sort("metric", "job_id", "start", "node", "gpu", "cluster")
            merged[partition] = kept.join(new, on=_ATTEMPT, how="semi", nulls_equal=True)
            if not kept.equals(stored):
                yield partition, kept

    table.update(change)
    return pl.concat([STORED_USE.to_frame(), *merged.values()])


def use_of_attempt(table: Table, cluster: str | None, job_id: str, start: int) -> pl.DataFrame:
    # A job may have been measured before its log named a cluster.
    is_its = (col("job_id") == job_id) & (col("start") == start) & (col("cluster") == cluster).fill_null(True)
    rows = table.snapshot().read(partition_of(job_id), only=is_its)
    return rows.sort("samples").unique(["node", "gpu", "metric"], keep="last").select(USE.names())
