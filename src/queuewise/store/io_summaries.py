"""What is derived from the table `io`, so that a page need not read its segments. Any of it may be deleted."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from queuewise.errors import StoreError
from queuewise.series.samples import RUNS
from queuewise.store.series import StoredSeries, cluster_mark
from queuewise.store.summaries import SummaryFiles, digest
from queuewise.store.table import Snapshot


class IoSummary(NamedTuple):
    rows: pl.DataFrame
    notes: Any
    """Anything small that JSON can hold."""


class IoSummaries:
    """One cluster's. A file's name holds digests of all that it was made from."""

    def __init__(self, files: SummaryFiles, series: StoredSeries, recipe: str) -> None:
        self._files, self._snapshot = files.within("io"), series.snapshot
        self._of_cluster = cluster_mark(series.cluster)
        self._of_data = f"{self._of_cluster}-{digest(recipe, series.data_file_names())}"

    def read(self, kind: str, settings: object) -> IoSummary | None:
        """Return None unless there is a sound summary of the present data under these settings."""
        if (rows := self._files.read(self._file(kind, settings), "rows", "notes")) is None:
            return None
        return IoSummary(_with_job_ids_as(RUNS["job_id"], rows[0].collect()), json.loads(rows[1].collect().item()))

    def write(self, kind: str, settings: object, summary: IoSummary, also_from: Iterable[Snapshot] = ()) -> None:
        """Keep a summary in place of its predecessors, if the disk allows. `also_from` are its other sources."""
        if self._snapshot.is_outdated():
            return
        notes = pl.DataFrame({"json": [json.dumps(summary.notes)]})
        tables = {"rows": _with_job_ids_as(pl.String(), summary.rows), "notes": notes}
        with suppress(StoreError):
            own = {file for file in self._files.listed() if file.startswith(self._of_cluster)}
            if self._files.write(self._file(kind, settings), tables, [self._snapshot, *also_from]):
                self._files.remove([file for file in own if not file.startswith(self._of_data)])

    def _file(self, kind: str, settings: object) -> str:
        return f"{self._of_data}-{kind}-{digest(settings)}"


def _with_job_ids_as(dtype: pl.DataType, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.cast({"job_id": dtype}) if "job_id" in rows.columns else rows
