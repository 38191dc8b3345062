"""Conformal calibration: move a bound by what would have made it hold as often as promised, on the latest jobs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Flags, Integers, Numbers
from queuewise.prediction.baselines import known_before
from queuewise.prediction.features import Known
from queuewise.prediction.history import USABLE
from queuewise.prediction.targets import LIMIT_COVERAGE, TARGETS, WAIT_COVERAGE

KEPT_TO_LIMIT = (col("run_seconds") <= col("limit_seconds")) & ~col("timed_out").fill_null(False)
# One user's jobs of one hour wait together, so they count as one burst. On stretches of real logs with fewer bursts
# than this, the 90% bound held under 80% of the time in over a third of the cases, and with more, in one of twenty.
LEAST_BURSTS = 400


class Bound(NamedTuple):
    coverage: float
    window: int
    """How many jobs it is calibrated on."""
    known_at: str
    counts: pl.Expr
    """Which jobs. This must be known by then."""
    offered: Callable[[Known, Numbers], Flags | bool] = lambda *_: True
    """From the features and the raw bound: which jobs get it. Only they calibrate it, so that it holds for them."""
    least_jobs: int = 1


def _has_precedent(known: Known) -> Flags:
    """Nobody's job is cut short, or starved of memory, on the strength of other kinds of job."""
    return (known["alike.ended"] >= 3) | ((known["named.ended"] >= 3) & ~np.isnan(known["sized.last_run"]))


def _limit_is_offered(known: Known, raw: Numbers) -> Flags:
    return _has_precedent(known) & (raw < math.log(0.9))


# The jobs that still run or wait are missing from a window, and they are the long ones. So it aims a little higher.
BOUNDS = {
    "limit": Bound(LIMIT_COVERAGE + 0.002, 3000, "ended", USABLE & KEPT_TO_LIMIT, _limit_is_offered, 50),
    "wait_upper": Bound(WAIT_COVERAGE + 0.015, 1000, "started", col("limit_seconds").is_not_null()),
}


def waits_can_be_told(history: pl.DataFrame, seconds: Integers) -> Flags:
    """Whether enough jobs had started before each second to calibrate the wait's bound on."""
    started = history.lazy().drop_nulls(["started", "queued_seconds"])
    bursts = started.group_by("username", col("submitted") // 3600).agg(col("started").min())
    first = bursts.select(col("started").bottom_k(LEAST_BURSTS)).collect().to_series()
    since = first.sort()[-1] if len(first) == LEAST_BURSTS else math.inf
    is_later: Flags = seconds > since
    return is_later


def witnesses(name: str, history: pl.DataFrame, seconds: Integers) -> pl.DataFrame:
    """The `row`, `outcome` and `time` of the jobs that calibrate a bound for jobs submitted at these seconds."""
    bound = BOUNDS[name]
    jobs = history.lazy().with_row_index("row").filter(bound.counts, col(bound.known_at) < seconds.max())
    told = jobs.select(col("row").cast(pl.Int64), outcome=TARGETS[name].outcome, time=bound.known_at).drop_nulls()
    ordered = told.sort("time", "row").collect()
    return ordered[max(0, int(np.searchsorted(ordered["time"], seconds.min(), "left")) - bound.window) :]


def correction(name: str, jobs: pl.DataFrame, raw: Callable[[Integers], Numbers], seconds: Integers) -> Numbers:
    """What to add to the `raw` bound of a job that is submitted at each second.

    `jobs` are its witnesses. With too few of them the result is NaN.
    """
    bound = BOUNDS[name]
    misses = jobs["outcome"] - raw(jobs["row"].to_numpy()) if jobs.height else jobs["outcome"]
    quantiles = misses.fill_nan(None).rolling_quantile(
        bound.coverage, "higher", bound.window, min_samples=bound.least_jobs
    )
    return known_before(seconds, jobs["time"].to_numpy(), quantiles.to_numpy())
