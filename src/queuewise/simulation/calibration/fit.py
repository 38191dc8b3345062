"""How close a replay's waits are to the logged ones."""

from __future__ import annotations

import polars as pl
from polars import col

_DAY, _AVERAGED_DAYS = 86_400, 14


def moving_averages(jobs: pl.DataFrame, *waits: str) -> pl.DataFrame:
    """Give each `day` the mean of these columns over the jobs that arrived in the two weeks up to it.

    A log of less than two weeks has only its last day.
    """
    days = jobs.group_by(day=col("arrival") // _DAY).agg(col(*waits).sum(), jobs=pl.len())
    first, last = days.select(first=col("day").min(), last=col("day").max()).row(0)
    every = pl.int_range(first, last + 1, eager=True).to_frame("day").join(days, on="day", how="left").sort("day")
    sums = every.with_columns(col(*waits, "jobs").fill_null(0).rolling_sum(_AVERAGED_DAYS, min_samples=1))
    whole = sums.filter(col("day") >= min(first + _AVERAGED_DAYS - 1, last), col("jobs") > 0)
    return whole.select("day", *(col(name) / col("jobs") for name in waits))


def fortnight_error(averages: pl.DataFrame, logged: str, replayed: str) -> float | None:
    """Return the mean of the moving average's absolute errors, each as a share of the logged figure."""
    error: float | None = averages.filter(col(logged) > 0).select((col(replayed) / col(logged) - 1).abs().mean()).item()
    return error
