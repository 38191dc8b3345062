"""The latest look at each cluster's queue, for the dashboard, and for when Slurm does not answer."""

from __future__ import annotations

import io
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import msgspec
import polars as pl

from queuewise.jobs.live_queue import QUEUE
from queuewise.store.durable import make_folder, replace_file, writing

log = logging.getLogger(__name__)

QUEUES = "queues"
_KEY = "queuewise"


class SavedQueue(NamedTuple):
    cluster: str
    seen_at: int
    jobs: pl.DataFrame
    texts: Mapping[str, str]


class SavedQueues:
    """A file for each cluster, which is replaced whole. Nothing is lost with one, since Slurm can be asked again."""

    def __init__(self, store: Path) -> None:
        self._store, self.path = store, store / QUEUES

    def versions(self) -> dict[str, int]:
        """Give each cluster a number that changes with its file."""
        found = {}
        with suppress(OSError):
            for path in self.path.glob("*.parquet"):
                found[unquote(path.stem)] = path.stat().st_mtime_ns
        return found

    def read(self, cluster: str) -> SavedQueue | None:
        try:
            # In one read, since the daemon may replace the file at any time.
            content = self._file(cluster).read_bytes()
            notes = pl.read_parquet_metadata(io.BytesIO(content))[_KEY]
            seen_at, texts = msgspec.json.decode(notes, type=tuple[int, dict[str, str]])
            return SavedQueue(cluster, seen_at, pl.read_parquet(content, schema=QUEUE), texts)
        except FileNotFoundError:
            return None
        except (OSError, KeyError, msgspec.DecodeError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
            log.warning("%s cannot be read. The daemon or `collect` will replace it.", self._file(cluster))
            return None

    def write(self, queue: SavedQueue) -> None:
        content = io.BytesIO()
        queue.jobs.write_parquet(content, metadata={_KEY: msgspec.json.encode([queue.seen_at, queue.texts]).decode()})
        with writing(self._store):
            make_folder(self.path)
            replace_file(self._file(queue.cluster), content.getbuffer())

    def _file(self, cluster: str) -> Path:
        return self.path / f"{quote(cluster, safe='')[:200]}.parquet"
