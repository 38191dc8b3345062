"""What is derived from the table `io`, so that a page need not read its segments. Any of it may be deleted."""

from __future__ import annotations

import hashlib
import io
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from queuewise.series.samples import RUNS
from queuewise.store.durable import make_folder, remove_stale, replace_file
from queuewise.store.series import StoredSeries, cluster_mark
from queuewise.store.table import RETENTION_SECONDS, Snapshot

# Raise this when a summary's content or meaning changes, and the older files are then left unread.
_VERSION = 1


class IoSummary(NamedTuple):
    rows: pl.DataFrame
    notes: Any
    """Anything small that JSON can hold."""


class IoSummaries:
    """One cluster's. A file's name holds digests of all that it was made from, and its own checksum."""

    def __init__(self, series: StoredSeries) -> None:
        self._snapshot = series.snapshot
        self._folder = series.snapshot.table.path.parent / "summaries" / "io"
        self._of_cluster = cluster_mark(series.cluster)
        self._of_data = f"{self._of_cluster}-{_digest([_VERSION, series.data_file_names()])}"

    def read(self, kind: str, settings: object) -> IoSummary | None:
        """Return None unless there is a sound summary of the present data under these settings."""
        with suppress(OSError):
            for path in self._folder.glob(f"{self._stem(kind, settings)}-*"):
                content = path.read_bytes()
                if path == self._path(kind, settings, content):
                    notes = json.loads(pl.read_parquet_metadata(io.BytesIO(content))["notes"])
                    return IoSummary(_with_job_ids_as(RUNS["job_id"], pl.read_parquet(content)), notes)
        return None

    def write(self, kind: str, settings: object, summary: IoSummary, also_from: Iterable[Snapshot] = ()) -> None:
        """Keep a summary in place of its predecessors, if the disk allows. `also_from` are its other sources."""
        content = io.BytesIO()
        rows = _with_job_ids_as(pl.String(), summary.rows)
        rows.write_parquet(content, compression="lz4", metadata={"notes": json.dumps(summary.notes)})
        path = self._path(kind, settings, content.getvalue())
        with suppress(OSError):
            make_folder(self._folder)
            replace_file(path, content.getbuffer())
            # Jobs may have been forgotten meanwhile, and must not come back in this file.
            if any(map(_is_superseded, (self._snapshot, *also_from))):
                path.unlink(missing_ok=True)
                return
            for other in self._folder.glob(f"{self._of_cluster}-*"):
                is_replaced = other != path and other.name.startswith(self._stem(kind, settings))
                if is_replaced or not other.name.startswith(self._of_data):
                    other.unlink(missing_ok=True)
            remove_stale(self._folder.glob(".new-*"), RETENTION_SECONDS)

    def _stem(self, kind: str, settings: object) -> str:
        return f"{self._of_data}-{kind}-{_digest(settings)}"

    def _path(self, kind: str, settings: object, content: bytes) -> Path:
        return self._folder / f"{self._stem(kind, settings)}-crc{zlib.crc32(content):08x}.parquet"


def _with_job_ids_as(dtype: pl.DataType, rows: pl.DataFrame) -> pl.DataFrame:
    return rows.cast({"job_id": dtype}) if "job_id" in rows.columns else rows


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _is_superseded(snapshot: Snapshot) -> bool:
    return snapshot.table.log.file_of(snapshot.delta.version() + 1).exists()
