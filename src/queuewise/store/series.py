"""The table `io`. Each block of a cluster's jobs has three partitions: runs, segments, and the latest samples."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence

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


def cluster_mark(cluster: str | None) -> str:
    """What stands for a cluster in a file's name."""
    return f"{zlib.crc32((cluster or '').encode()):08x}"


class StoredSeries:
    """One cluster's, as of one commit."""

    def __init__(self, snapshot: Snapshot, cluster: str | None) -> None:
        self.snapshot, self.cluster = snapshot, cluster

    @property
    def blocks(self) -> list[int]:
        start = self._partition("runs", 0)[:-5]
        return sorted(int(name[-5:]) for name in self.snapshot.files if name.startswith(start))

    def read(self, content: str, block: int, only: pl.Expr | None = None) -> pl.DataFrame:
        schema = _SCHEMAS[content]
        return self.snapshot.read(self._partition(content, block), schema.names(), only).cast(schema)

    def read_all(self, content: str, blocks: Sequence[int], only: pl.Expr | None = None) -> pl.DataFrame:
        """Read several blocks at once, which is much quicker where they are small."""
        schema, files, table = _SCHEMAS[content], self.snapshot.files, self.snapshot.table
        paths = [files[name] for block in blocks if (name := self._partition(content, block)) in files]
        if not paths:
            return schema.to_frame()
        for path in paths:
            table.verified(path)
        with self.snapshot.reading():
            rows = table.scan_files(paths).select(schema.names())
            return (rows if only is None else rows.filter(only)).collect().rechunk().cast(schema)

    def of_jobs(self, content: str, ids: Sequence[str]) -> pl.DataFrame:
        """Read the rows of a few jobs, and no other blocks than theirs."""
        return self.read_all(content, sorted(set(map(block_of, ids))), col("job_id").is_in(ids))

    def data_file_names(self) -> list[str]:
        """The files of its runs and segments. No name is ever given to other content."""
        starts = tuple(self._partition(content, 0)[:-5] for content in ("runs", "segments"))
        return sorted(path.name for partition, path in self.snapshot.files.items() if partition.startswith(starts))

    def replaced(self, content: str, block: int, rows: pl.DataFrame) -> tuple[str, pl.DataFrame]:
        """For `Table.update`."""
        rows = rows.with_columns(cluster=pl.lit(self.cluster, TEXT), content=pl.lit(content))
        given = {*_SCHEMAS[content], "cluster", "content"}
        filled = ((col(name) if name in given else pl.lit(None)).cast(dtype).alias(name) for name, dtype in IO.items())
        return self._partition(content, block), rows.select(filled)

    def _partition(self, content: str, block: int) -> str:
        return f"{content}-{cluster_mark(self.cluster)}-{block:05}"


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
