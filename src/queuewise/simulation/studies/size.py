"""The sizes of jobs in classes, and a machine's size from its log, in which some start times may be wrong."""

from __future__ import annotations

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers

_FORTNIGHT = 14 * 86_400
_SIZE_EDGES = (1, 8, 64, 512, 4096, 32_768)
_SIZE_NAMES = (
    "1 CPU",
    *(f"{edge + 1:,} to {8 * edge:,} CPUs" for edge in _SIZE_EDGES[:-1]),
    f"over {_SIZE_EDGES[-1]:,} CPUs",
)
SIZE_CLASSES = pl.Enum(_SIZE_NAMES)
SIZE_CLASS = pl.sum_horizontal(col("cpus") > edge for edge in _SIZE_EDGES).replace_strict(dict(enumerate(_SIZE_NAMES)))


def busy_cpus(start: Integers, run_seconds: Integers, cpus: Integers) -> tuple[Integers, Integers]:
    """Return the times at which the CPUs in use change, and how many are in use from each on."""
    changes = pl.DataFrame({"time": np.append(start, start + run_seconds), "by": np.append(cpus, -cpus)})
    levels = changes.group_by("time").agg(col("by").sum()).sort("time")
    return levels["time"].to_numpy(), levels["by"].cum_sum().to_numpy()


def size_from_use(history: pl.DataFrame) -> tuple[int, str] | None:
    """Return the size and how it was found, or None if the log has no start times."""
    ran = history.lazy().filter(col("start_time").is_not_null(), col("run_seconds") > 0, col("cpus") > 0)
    jobs = ran.select(col("start_time").dt.epoch("s"), "run_seconds", "cpus").cast(pl.Int64).collect()
    if jobs.is_empty():
        return None
    times, busy = busy_cpus(*(column.to_numpy() for column in jobs))
    seconds, busy, widest = np.diff(times), busy[:-1], int(jobs["cpus"].to_numpy().max())
    usual, high = np.quantile(busy, [0.9, 0.99], weights=seconds, method="inverted_cdf")
    if high <= widest:
        return widest, "that of the widest job"
    # On a machine for jobs of its whole size, wrong start times show as use that often lies far above those jobs.
    if high > 1.25 * usual and seconds[busy > widest].sum() > 0.2 * seconds.sum():
        done = np.append(0, np.cumsum(busy * seconds.astype(np.float64)))
        fortnights = np.diff(np.interp(np.arange(times[0], times[-1], _FORTNIGHT), times, done)) / _FORTNIGHT
        if 0.8 * widest <= fortnights.max(initial=0) <= 1.1 * widest:
            return widest, "that of the widest job, since the use above it looks like wrong start times"
    return int(high), "the most CPUs that were in use for 1% of the time"
