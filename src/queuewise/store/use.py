"""The table `use`: each job's summary and curves by node and GPU, in partitions of neighbouring job numbers."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping

import polars as pl
from polars import col

from queuewise.jobs.schema import TEXT
from queuewise.series.use import ATTEMPT, USE, with_sharing
from queuewise.store.table import Snapshot, Table

STORED_USE = pl.Schema({"cluster": TEXT, **USE})
# Jobs that end together have near numbers, so a write replaces few files, and a lookup reads a small one.
_NUMBERS_IN_A_PARTITION = 2048
_ATTEMPT = ("cluster", *ATTEMPT)
_SET = (*_ATTEMPT, "node", "metric")
_DEVICE = (*_ATTEMPT, "node", "gpu")


def partition_of(job_id: str) -> str:
    """The store's files follow this, so it must not change."""
    number = re.match(r"\d{1,18}", job_id)
    return f"{int(number[0]) // _NUMBERS_IN_A_PARTITION:05}" if number else f"x{zlib.crc32(job_id.encode()) % 256:03}"


def add_use(table: Table, rows: pl.DataFrame, neighbours: Iterable[str] = ()) -> pl.DataFrame:
    """Store the rows in one commit, and return all that the table then has of their attempts.

    `neighbours` are the ids of the jobs that ran meanwhile. A GPU that one of them had too becomes `shared` for both,
    and that attempt's rows are returned too.
    """
    if rows.is_empty():
        return STORED_USE.to_frame()
    ids = rows["job_id"].unique()
    partitions = rows.with_columns(
        partition=col("job_id").replace_strict(ids, list(map(partition_of, ids)), return_dtype=TEXT)
    ).partition_by("partition", as_dict=True, include_key=False)
    nearby = set(map(partition_of, neighbours))
    result: dict[str, pl.DataFrame] = {}

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        stored = {name: snapshot.read(name) for (name,) in partitions}
        merged = {name: _merged(stored[name], new) for (name,), new in partitions.items()}
        untouched = {name: snapshot.scan(name) for name in nearby & (snapshot.files.keys() - merged.keys())}
        with snapshot.reading():
            shared = _newly_shared(untouched | {name: kept.lazy() for name, kept in merged.items()})
        changed = pl.concat([rows.select(_ATTEMPT), shared.select(_ATTEMPT)])
        for name in sorted({*merged, *shared["partition"]}):
            kept = merged[name] if name in merged else snapshot.read(name)
            marked = kept.join(shared, on=_DEVICE, how="left", nulls_equal=True, maintain_order="left")
            kept = marked.with_columns(shared=col("shared") | col("partition").is_not_null()).drop("partition")
            result[name] = kept.join(changed, on=_ATTEMPT, how="semi", nulls_equal=True)
            if name not in stored or not kept.equals(stored[name]):
                yield name, kept

    table.update(change)
    return pl.concat(result.values())


def drop_use(table: Table, attempts: pl.DataFrame, unwanted: pl.Expr) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Remove some rows of these attempts. Return the attempts that lost any, and the rows that those have left."""
    result: dict[str, tuple[pl.DataFrame, pl.DataFrame]] = {}

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        for name in sorted(set(map(partition_of, attempts["job_id"])) & snapshot.files.keys()):
            stored = snapshot.read(name).with_row_index()
            dropped = stored.filter(unwanted).join(attempts, on=_ATTEMPT, how="semi", nulls_equal=True)
            kept = stored.join(dropped, on="index", how="anti", maintain_order="left").drop("index")
            result[name] = dropped.select(_ATTEMPT), kept.join(dropped, on=_ATTEMPT, how="semi", nulls_equal=True)
            if dropped.height:
                yield name, kept

    table.update(change)
    thinned, left = zip((attempts.clear(), STORED_USE.to_frame()), *result.values(), strict=True)
    return pl.concat(thinned).unique(), pl.concat(left)


def _merged(stored: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Let a node's rows of one metric replace the stored ones, unless those rest on more samples.

    So nothing is lost by asking a server that has since dropped its old samples.
    """
    # A salvaged partition may hold a row twice.
    new = new.select(STORED_USE.names()).unique([*_SET, "gpu"])
    both = pl.concat([stored.with_columns(is_new=False), new.with_columns(is_new=True)])
    rank = both.select(2 * col("samples").sum().over(*_SET, "is_new") + col("is_new")).to_series()
    kept = both.with_columns(rank=rank).filter(col("rank") == col("rank").max().over(_SET))
    return kept.select(STORED_USE.names()).sort("metric", "job_id", "start", "node", "gpu", "cluster")


def _newly_shared(partitions: Mapping[str, pl.LazyFrame]) -> pl.DataFrame:
    """List each attempt's GPUs that are shared and not yet marked so, with their `partition`."""
    held = pl.concat(
        rows.drop_nulls("gpu").select(*_DEVICE, "end", "shared", was_shared="shared", partition=pl.lit(name))
        for name, rows in partitions.items()
    )
    marked = with_sharing(held.collect(), "cluster")
    return marked.filter("shared", ~col("was_shared")).select(*_DEVICE, "partition").unique()


def use_of_attempt(table: Table, cluster: str | None, job_id: str, start: int) -> pl.DataFrame:
    # A job may have been measured before its log named a cluster.
    is_its = (col("job_id") == job_id) & (col("start") == start) & (col("cluster") == cluster).fill_null(True)
    rows = table.snapshot().read(partition_of(job_id), only=is_its)
    return rows.sort("samples").unique(["node", "gpu", "metric"], keep="last").select(USE.names())
