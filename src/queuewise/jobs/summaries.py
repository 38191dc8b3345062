"""A summary reduces jobs to rows that add up, so that the summaries of two months merge into that of both."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.jobs.dating import Period

OWNER = ("cluster", "username", "account", "queue")
"""The columns that the access rule and the filters on names read."""


@dataclass(frozen=True)
class Terms:
    """All that a summary may depend on, beside its jobs."""

    settings: FindingSettings
    zone: str = "UTC"
    """The zone of a chart's days and of a table's months."""
    cluster_zones: Mapping[str | None, str] = field(default_factory=dict)
    period: Period = Period()  # noqa: RUF009
    """It may matter only for a job that reaches beyond it."""

    def local_day(self, time: pl.Expr) -> pl.Expr:
        """Return the day on the clock of the job's own cluster."""
        zones = set(self.cluster_zones.values()) or {self.zone}
        if len(zones) == 1:
            return time.dt.convert_time_zone(zones.pop()).dt.date()
        return pl.coalesce(
            pl.when(col("cluster").eq_missing(pl.lit(cluster, pl.String))).then(
                time.dt.convert_time_zone(zone).dt.date()
            )
            for cluster, zone in self.cluster_zones.items()
        )


Step = Callable[[pl.LazyFrame, Terms], pl.LazyFrame]


@dataclass(frozen=True, eq=False)
class Basis:
    """The first step of several summaries, which they need to take only once."""

    columns: Sequence[str]
    prepare: Step


@dataclass(frozen=True, eq=False)
class Summary:
    name: str
    basis: Basis
    rows: Step
    """It turns the prepared jobs into rows for `merge`."""
    merge: Callable[[pl.LazyFrame], pl.LazyFrame]
    """It reduces rows to fewer of the same kind, and may be given its own results again."""
    keys: Sequence[str] = ()
    """The job table's columns for which a filter on the rows equals a filter on the jobs."""
    follows_calendar: bool = False
    """Whether it depends on the `zone` of its terms."""
    is_large: bool = False
    """Whether it is stored in the order of the users, so that a few of them can be read without the rest."""


def columns_for(kinds: Iterable[Summary]) -> list[str]:
    return list(dict.fromkeys(name for kind in kinds for name in kind.basis.columns))


def summarize(jobs: pl.DataFrame, kinds: Sequence[Summary], terms: Terms) -> list[pl.DataFrame]:
    bases = dict.fromkeys(kind.basis for kind in kinds)
    prepared = {
        basis: basis.prepare(jobs.lazy().select(*dict.fromkeys(basis.columns)), terms).collect() for basis in bases
    }
    return [kind.merge(kind.rows(prepared[kind.basis].lazy(), terms)).collect() for kind in kinds]
