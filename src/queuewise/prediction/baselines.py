"""Simple rules: what the models are held against, and what stands in for them where history is short."""

from __future__ import annotations

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers, Numbers

_RECENT_STARTS = 100

# These are over the features.
LAST_TWO_SHARE = (
    pl.mean_horizontal(col(f"user.{name}").fill_nan(None).cast(pl.Float64).exp() for name in ("last_run", "run_before"))
    .fill_null(1.0)
    .clip(upper_bound=1)
)
LAST_FAILED = col("user.last_failed").fill_nan(0.0)


def known_before(seconds: Integers, times: Integers, values: Numbers) -> Numbers:
    """For each second, the last of the values whose ascending time lies strictly before it; or NaN."""
    return np.append(np.nan, values)[np.searchsorted(times, seconds, "left")]


def recent_wait(history: pl.DataFrame, rows: Integers) -> Numbers:
    """The median wait of the jobs that started last; NaN before the first."""
    starts = history.select("started", "queued_seconds").drop_nulls().sort("started", maintain_order=True)
    medians = starts["queued_seconds"].rolling_median(_RECENT_STARTS, min_samples=1)
    return known_before(history["submitted"].to_numpy()[rows], starts["started"].to_numpy(), medians.to_numpy())
