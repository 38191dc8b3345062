"""The jobs that ran in the time of the series, and have no data. There may be millions, so most are only counted."""

from __future__ import annotations

from datetime import UTC, datetime

import polars as pl
from polars import col

from queuewise.jobs.schema import as_time
from queuewise.series.records import LABELS

TIMES = {"start_time": as_time("start"), "end_time": as_time("end")}
_LISTED = ("known_as", "start", "end", "nodes", *LABELS, *TIMES)


def jobs_without_data(
    runs: pl.DataFrame, attempts: pl.LazyFrame, chosen: pl.Expr, most: int | None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """List at most so many of the chosen ones, the latest; and count the other `jobs` of each `username`."""
    first, last = runs.select(col("start").min(), col("end").max()).row(0)
    overlaps = (col("start") < last) & (col("end").fill_null(last) > first)
    with_data = runs.lazy().drop_nulls("known_as").select("known_as", *LABELS, start="began", end="ended")

    def chosen_of(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.with_columns(**TIMES).filter(chosen)

    def started_from(second: int) -> pl.LazyFrame:
        return chosen_of(attempts.filter(col("start_time") >= _time(second), col("start_time") < _time(last)))

    def without_data(rows: pl.LazyFrame) -> pl.DataFrame:
        return rows.join(with_data, on=["known_as", "start"], how="anti").select(_LISTED).collect(engine="streaming")

    # Only the jobs that started before the series need a look at their end.
    may_reach_in = col("end_time").is_null() | (col("end_time") > _time(first))
    early = chosen_of(attempts.filter(col("start_time") < _time(first + 1), may_reach_in).filter(overlaps))
    everything = pl.concat([early, started_from(first + 1)])
    if most is None:
        return without_data(everything), _count(with_data.clear()).collect()

    matched = chosen_of(with_data.unique(["known_as", "start"]).filter(overlaps))
    counts = _less(_count(everything).collect(engine="streaming"), _count(matched).collect())
    # Go back from the end, as far as should be enough at an even pace, and further if it was not.
    seconds = 1 + (last - first) * most * 5 // 4 // max(int(counts["jobs"].sum()), 1)
    latest = without_data(everything.clear())
    while most and latest.height <= most:
        if seconds >= last - first:
            latest = without_data(everything)
            break
        latest, seconds = without_data(started_from(last - seconds)), seconds * 4
    if latest.height > most:
        latest = latest.filter(col("start") > col("start").top_k(most + 1).min())
    return latest, _less(counts, _count(latest.lazy()).collect())


def _time(second: int) -> datetime:
    return datetime.fromtimestamp(second, UTC)


def _count(jobs: pl.LazyFrame) -> pl.LazyFrame:
    return jobs.group_by("username").len("jobs")


def _less(counts: pl.DataFrame, some: pl.DataFrame) -> pl.DataFrame:
    both = counts.join(some.select("username", fewer=col("jobs")), on="username", how="left", nulls_equal=True)
    fewer = col("fewer").fill_null(0)
    return both.filter(col("jobs") > fewer).select("username", jobs=col("jobs") - fewer)
