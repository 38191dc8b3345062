"""The table `io`. Each block of a cluster's jobs has three partitions: runs, segments, and the latest samples."""

from __future__ import annotations

import zlib
from collections.abc import Iterator

import polars as pl
from polars import col

from queuewise.jobs.schema import FLAG, INTEGER, TEXT
from queuewise.series.samples import DETAILS, RUNS, SAMPLES, SEGMENT, SEGMENTS, as_text, block_of
from queuewise.store.table import Snapshot, Table

# A job is sealed once its samples have been removed, which is some days after `touched`.
STORED_RUNS = pl.Schema({**RUNS, "touched": INTEGER, "sealed": FLAG})
_SCHEMAS = {"runs": STORED_RUNS, "segments": SEGMENTS, "samples": pl.Schema({**SAMPLES, **DETAILS})}
IO = pl.Schema(
    {"cluster": TEXT, "content": TEXT}
    | {name: as_text(dtype) for schema in _SCHEMAS.values() for name, dtype in schema.items()}
)


def clusters_in(snapshot: Snapshot) -> list[str | None]:
    examples = {name.split("-")[1]: name for name in snapshot.files if name.startswith("runs-")}
    return [
        name for partition in examples.values() for name in snapshot.read(partition, ["cluster"])["cluster"].head(1)
    ]


class StoredSeries:
    """One cluster's, as of one commit."""

    def __init__(self, snapshot: Snapshot, cluster: str | None) -> None:
        self._snapshot, self.cluster = snapshot, cluster

    @property
    def blocks(self) -> list[int]:
        start = self._partition("runs", 0)[:-5]
        return sorted(int(name[-5:]) for name in self._snapshot.files if name.startswith(start))

    def read(self, content: str, block: int, only: pl.Expr | None = None) -> pl.DataFrame:
        schema = _SCHEMAS[content]
        return self._snapshot.read(self._partition(content, block), schema.names(), only).cast(schema)

    def replaced(self, content: str, block: int, rows: pl.DataFrame) -> tuple[str, pl.DataFrame]:
        """For `Table.update`."""
        rows = rows.with_columns(cluster=pl.lit(self.cluster, TEXT), content=pl.lit(content))
        given = {*_SCHEMAS[content], "cluster", "content"}
        filled = ((col(name) if name in given else pl.lit(None)).cast(dtype).alias(name) for name, dtype in IO.items())
        return self._partition(content, block), rows.select(filled)

    def _partition(self, content: str, block: int) -> str:
        return f"{content}-{zlib.crc32((self.cluster or '').encode()):08x}-{block:05}"


def restore(table: Table, rows: pl.DataFrame) -> None:
    """Put a salvaged partition into an empty place."""

    def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
        for cluster, content, job_id in rows.select("cluster", "content", "job_id").head(1).iter_rows():
            # A killed writer may have left a second file, with other values for the same rows.
            keys = [name for name in _SCHEMAS[content] if name in (*SEGMENT, "kind", "part")]
            yield StoredSeries(snapshot, cluster).replaced(
                content, block_of(job_id), rows.unique(keys, maintain_order=True)
            )

    table.update(change)
