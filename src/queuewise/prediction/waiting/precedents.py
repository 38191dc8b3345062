"""How long the latest similar jobs ran and waited, as far as that was known at each job's `moment`."""

from __future__ import annotations

from functools import reduce

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

RECENT_SECONDS = 21 * 86_400
PAST = ("username", "name", "queue", "size", "limit_seconds", "eligible", "started", "ended")
_LATEST = 12
_TIME_BITS = 33
_GROUPS = {
    "same": (col("username"), col("name"), col("limit_seconds"), col("size")),
    "limit": (col("username"), col("limit_seconds")),
    "user": (col("username"),),
    "shape": (col("queue"), col("size").log(2).floor(), col("limit_seconds").log(3).floor()),
}


class Precedents:
    def __init__(self, past: pl.DataFrame) -> None:
        """`past` has the columns PAST of jobs that ran and have ended."""
        self._groups = {}
        ran = past.select((col("ended") - col("started")) / col("limit_seconds")).to_series().to_numpy()
        waited = (past["started"] - past["eligible"]).to_numpy()
        for group in _GROUPS:
            stamps = _keys(past, group) + past["ended"].to_numpy()
            order = np.argsort(stamps, kind="stable")
            outcomes = (np.append(values[order], np.nan).astype(np.float32) for values in (ran, waited))
            self._groups[group] = (stamps[order], *outcomes)

    def runs(self, jobs: pl.DataFrame, group: str) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """Return the median of the runs that outlasted the share of its limit that each job has `used`, and their part."""
        shares = self._groups[group][1][self._latest(jobs, group)]
        longer = shares > jobs["used"].to_numpy()[:, None]
        part = (longer.sum(axis=1) + 0.5) / (np.isfinite(shares).sum(axis=1) + 1)
        return _medians(np.where(longer, shares, np.nan)), part

    def waits(self, jobs: pl.DataFrame, group: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the median of the waits, and of what was left of those that outlasted each job's `age`."""
        waits = self._groups[group][2][self._latest(jobs, group)]
        left = waits - jobs["age"].to_numpy()[:, None]
        return _medians(waits), _medians(np.where(left > 0, left, np.nan))

    def _latest(self, jobs: pl.DataFrame, group: str) -> NDArray[np.int64]:
        """Return a row of places for each job, filled up with -1."""
        stamps, asked = self._groups[group][0], _keys(jobs, group) + jobs["moment"].to_numpy()
        first, stop = np.searchsorted(stamps, asked - RECENT_SECONDS), np.searchsorted(stamps, asked, "right")
        places = stop[:, None] - np.arange(1, _LATEST + 1)
        return np.where(places >= first[:, None], places, -1)


def _keys(jobs: pl.DataFrame, group: str) -> NDArray[np.int64]:
    """Return a hash of each job's group, with room for a time in its lower bits."""
    parts = jobs.select(part.hash(seed).alias(str(seed)) for seed, part in enumerate(_GROUPS[group]))
    mixed = reduce(lambda left, right: left * np.uint64(0x9E3779B97F4A7C15) + right, map(pl.Series.to_numpy, parts))
    return (mixed >> np.uint64(_TIME_BITS + 1)).astype(np.int64) << _TIME_BITS


def _medians(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.sort(rows, axis=1)[np.arange(len(rows)), np.isfinite(rows).sum(axis=1) // 2]
