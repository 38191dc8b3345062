"""How long the latest similar jobs ran and waited, as far as that was known at each job's `moment`."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

RECENT_SECONDS = 21 * 86_400
PAST = ("username", "name", "queue", "size", "limit_seconds", "eligible", "started", "ended")
_LATEST = 12
_TIME_BITS = 33
SHAPE = (col("queue"), col("size").log(2).floor().alias("width"), col("limit_seconds").log(3).floor().alias("length"))
BATCH = (col("username"), col("limit_seconds"), col("size"), col("eligible") // 3600)
_GROUPS = {
    "same": (col("username"), col("name"), col("limit_seconds"), col("size")),
    "batch": BATCH,
    "limit": (col("username"), col("limit_seconds")),
    "user": (col("username"),),
    "shape": SHAPE,
}
Numbers = NDArray[np.float64]


class _Sorted(NamedTuple):
    stamps: NDArray[np.int64]
    """Each job's group and end as one number, in ascending order."""
    rows: NDArray[np.int64]


class Precedents:
    def __init__(self, past: pl.DataFrame) -> None:
        """`past` has the columns PAST of jobs that ran and have ended."""
        self._past, self._sorted = past, dict[str, _Sorted]()
        # The last entry of each stands for no job.
        self._eligible, self._started, ended, limits = (
            np.append(past[name].to_numpy(), np.nan) for name in ("eligible", "started", "ended", "limit_seconds")
        )
        self._shares = (ended - self._started) / limits

    def runs(self, jobs: pl.DataFrame, group: str) -> tuple[Numbers, Numbers]:
        """Return the median of the runs that took more of their limit than each job has `used`, and their part."""
        shares = self._shares[self._latest(jobs, group)]
        longer = shares > jobs["used"].to_numpy()[:, None]
        part = (longer.sum(axis=1) + 0.5) / (np.isfinite(shares).sum(axis=1) + 1)
        return _medians(np.where(longer, shares, np.nan)), part

    def waits(self, jobs: pl.DataFrame, group: str) -> dict[str, Numbers]:
        """Describe how the group's latest jobs waited, measured against each job's `age`."""
        rows, moment, age = self._latest(jobs, group), *(jobs[name].to_numpy()[:, None] for name in ("moment", "age"))
        waits, since = self._started[rows] - self._eligible[rows], moment - self._started[rows]
        return {
            "wait": _medians(waits),
            "wait_left": _medians(np.where(waits > age, waits - age, np.nan)),
            "since": np.fmin.reduce(since, axis=1),
            "pace": np.fmax.reduce(since, axis=1) / (rows >= 0).sum(axis=1).clip(1),
            "passed": (since + waits < age).sum(axis=1),
        }

    def _latest(self, jobs: pl.DataFrame, group: str) -> NDArray[np.int64]:
        """Return some rows of the past for each job, filled up with -1."""
        if group not in self._sorted:
            stamps = _keys(self._past, group) + self._past["ended"].to_numpy()
            order = np.argsort(stamps)
            self._sorted[group] = _Sorted(stamps[order], np.append(order, -1))
        (stamps, rows), asked = self._sorted[group], _keys(jobs, group) + jobs["moment"].to_numpy()
        first, stop = np.searchsorted(stamps, asked - RECENT_SECONDS), np.searchsorted(stamps, asked, "right")
        places = stop[:, None] - np.arange(1, _LATEST + 1)
        return rows[np.where(places >= first[:, None], places, -1)]


def _keys(jobs: pl.DataFrame, group: str) -> NDArray[np.int64]:
    """Return a hash of each job's group, with room for a time in its lower bits."""
    parts = jobs.select(part.hash(seed).alias(str(seed)) for seed, part in enumerate(_GROUPS[group]))
    mixed = reduce(lambda left, right: left * np.uint64(0x9E3779B97F4A7C15) + right, map(pl.Series.to_numpy, parts))
    keys: NDArray[np.int64] = (mixed >> np.uint64(_TIME_BITS + 1)).astype(np.int64) << _TIME_BITS
    return keys


def _medians(rows: Numbers) -> Numbers:
    medians: Numbers = np.sort(rows, axis=1)[np.arange(len(rows)), np.isfinite(rows).sum(axis=1) // 2]
    return medians
