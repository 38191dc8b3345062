"""The jobs that series are matched to. They are everyone's, since a run must not pass for another job of its id."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl
from polars import col

from queuewise.errors import LogError
from queuewise.jobs.clusters import one_cluster
from queuewise.jobs.schema import SCHEMA
from queuewise.query.months import CONTENTS, Months
from queuewise.query.reader import Reader
from queuewise.query.source import Source
from queuewise.series.records import ran


@dataclass(frozen=True)
class Attempts:
    jobs: pl.LazyFrame
    cluster: str | None
    """The cluster to keep to. It is None if no job names another."""
    months: Months | None = None
    """The store's jobs, unless they come from logs."""

    def all(self) -> pl.LazyFrame:
        return self._ran(self.jobs)

    def of_month(self, month: str) -> pl.LazyFrame:
        assert self.months
        return self._ran(self.months.scan([month]))

    def _ran(self, jobs: pl.LazyFrame) -> pl.LazyFrame:
        return ran(jobs.filter(col("cluster").fill_null(self.cluster) == self.cluster) if self.cluster else jobs)


def attempts_of(reader: Reader, cluster: str | None, *, few: bool = False) -> Attempts:
    """Take them from the logs, or else from the store, if there is one. For a `few`, unchanged files go unchecked."""
    months, names = None, [name for name in reader.origin.clusters if name]
    if reader.source.paths:
        jobs = reader.origin.logs.jobs.lazy()
    elif reader.site.store.exists():
        months = reader.origin.months
        months.verify(months.sizes, changed_after=months.summaries.written_at(CONTENTS) if few else 0)
        jobs = months.scan(list(months.sizes), checked=False)
    else:
        jobs = SCHEMA.to_frame().lazy()
    if not cluster:
        one_cluster(pl.DataFrame({"cluster": names}, {"cluster": pl.String}), LogError)
    return Attempts(jobs, cluster if set(names) - {cluster} else None, months)


def beside_series(source: Source) -> Reader:
    """Return the reader for a command whose input format is that of its series, and not of its logs."""
    return Reader.of(replace(source, input_format=None))
