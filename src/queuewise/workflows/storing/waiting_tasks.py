"""Grid Engine's task rows whose job was not in the same ingest. They wait among the rejected rows until it comes."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import polars as pl
from polars import col

from queuewise.errors import StoreError
from queuewise.query.site import Site
from queuewise.readers import grid_engine
from queuewise.readers.grid_engine_tasks import WITHOUT_JOB, tasks_of, waiting_log
from queuewise.store.table import Snapshot

_IS_WAITING = col("cause") == WITHOUT_JOB


class WaitingTasks:
    def __init__(self, site: Site) -> None:
        self._site, self._table = site, site.store.rejected
        texts = pl.Series(dtype=pl.String)
        # Damage to the rejected rows must not keep jobs out of the store.
        with suppress(StoreError):
            if site.store.exists():
                snapshot = self._table.snapshot()
                with snapshot.reading():
                    texts = snapshot.scan().filter(_IS_WAITING).select("text").unique().collect().to_series()
        self._log = waiting_log(texts)
        self._tasks = grid_engine.task_rows(self._log) if len(texts) else None
        self._joined: list[pl.Series] = []

    @contextmanager
    def among_the_logs(self) -> Iterator[Site]:
        """Give a site whose logs begin with one more, of the waiting rows."""
        if self._tasks is None:
            yield self._site
            return
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "waiting-tasks")).write_text(self._log, encoding="utf-8")
            yield Site(replace(self._site.source, logs=[file, *self._site.source.paths]))

    def note(self, jobs: pl.DataFrame) -> None:
        """Note which tasks belong to these jobs, which have just been read."""
        if self._tasks is not None:
            parallel = jobs.filter(col("cpus").ne_missing(1), scheduler="gridengine")
            self._joined.append(tasks_of(parallel, self._tasks)["task_text"])

    def release(self) -> None:
        """Take out of the rejected rows those tasks whose jobs are now stored."""
        joined = pl.concat([pl.Series(dtype=pl.String), *self._joined])

        def change(snapshot: Snapshot) -> Iterator[tuple[str, pl.DataFrame]]:
            yield (
                "all",
                snapshot.read("all", only=~(_IS_WAITING & col("text").is_in(joined.implode())).fill_null(False)),
            )

        if len(joined):
            self._table.update(change)
