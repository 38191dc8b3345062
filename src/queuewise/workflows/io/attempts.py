"""The jobs that series are matched to. They are everyone's, since a run must not pass for another job of its id."""

from __future__ import annotations

from dataclasses import dataclass, replace

import polars as pl
from polars import col

from queuewise.errors import LogError
from queuewise.jobs.clusters import one_cluster
from queuewise.jobs.schema import SCHEMA
from queuewise.query.loading import Loaded, read_files
from queuewise.query.site import Site
from queuewise.series.records import ran
from queuewise.store.table import Snapshot


@dataclass(frozen=True)
class Attempts:
    jobs: pl.LazyFrame
    cluster: str | None
    """The cluster to keep to. It is None if no job names another."""
    snapshot: Snapshot | None = None
    """The store's jobs, unless they come from logs."""

    def all(self) -> pl.LazyFrame:
        return self._ran(self.jobs)

    def of_month(self, month: str) -> pl.LazyFrame:
        assert self.snapshot
        return self._ran(self.snapshot.scan(month))

    def _ran(self, jobs: pl.LazyFrame) -> pl.LazyFrame:
        return ran(jobs.filter(col("cluster").fill_null(self.cluster) == self.cluster) if self.cluster else jobs)


def attempts_of(site: Site, cluster: str | None, files: Loaded | None = None) -> Attempts:
    """Take them from the source's logs, or else from the store, if there is one."""
    snapshot = None
    if site.source.paths:
        read = (files or read_files(Site(replace(site.source, input_format=None)))).jobs
        jobs, names = read.lazy(), read["cluster"].drop_nulls().unique().to_list()
    elif site.store.exists():
        snapshot = site.store.jobs.snapshot()
        snapshot.verify()
        jobs, names = snapshot.scan(), site.clusters
    else:
        jobs, names = SCHEMA.to_frame().lazy(), []
    if not cluster:
        one_cluster(pl.DataFrame({"cluster": names}, {"cluster": pl.String}), LogError)
    return Attempts(jobs, cluster if set(names) - {cluster} else None, snapshot)
