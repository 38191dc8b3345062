"""Simple rules: what the models are held against, and what stands in for them where history is short."""

from __future__ import annotations

import math

import numpy as np
import polars as pl

from queuewise.compiling import Integers, Numbers
from queuewise.prediction.features import Known, otherwise
from queuewise.prediction.history import NO_LIMIT

_RECENT_STARTS = 100
_FIRST_GUESS_SECONDS, _MOST_GUESS_SECONDS = 3600, 86_400


def last_two_share(known: Known) -> Numbers:
    last, before = (np.exp(known[f"user.{name}"], dtype=np.float64) for name in ("last_run", "run_before"))
    share: Numbers = np.fmin(otherwise((last + otherwise(before, last)) / 2, unbounded_share(known)), 1)
    return share


def unbounded_share(known: Known) -> Numbers:
    """For a job without a limit, the usual run of its queue's latest jobs. Otherwise NaN."""
    usual = np.exp(otherwise(known["queue.slow_share"], math.log(_FIRST_GUESS_SECONDS / NO_LIMIT)), dtype=np.float64)
    # The shares of a few jobs that do have a limit would make it far too long.
    return np.where(known["request.limit"] == NO_LIMIT, np.minimum(usual, _MOST_GUESS_SECONDS / NO_LIMIT), np.nan)


def known_before(seconds: Integers, times: Integers, values: Numbers) -> Numbers:
    """For each second, the last of the values whose ascending time lies strictly before it; or NaN."""
    return np.append(np.nan, values)[np.searchsorted(times, seconds, "left")]


def recent_wait(history: pl.DataFrame, seconds: Integers) -> Numbers:
    """The median wait of the jobs that started last before each second; NaN before the first."""
    starts = history.select("started", "queued_seconds").drop_nulls().sort("started", maintain_order=True)
    medians = starts["queued_seconds"].rolling_median(_RECENT_STARTS, min_samples=1)
    return known_before(seconds, starts["started"].to_numpy(), medians.to_numpy())


def beside(jobs: pl.DataFrame, history: pl.DataFrame, known: Known) -> pl.DataFrame:
    """These jobs of the history, with what each rule says of them."""
    return jobs.with_columns(
        last_two=known["request.limit"] * last_two_share(known),
        last_failed=otherwise(known["user.last_failed"], 0),
        recent_wait=np.nan_to_num(recent_wait(history, jobs["submitted"].to_numpy())),
    )
