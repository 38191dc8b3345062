"""The sizes of jobs in classes, and a machine's size from its log, in which some start times may be wrong."""

from __future__ import annotations

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers

_FORTNIGHT = 14 * 86_400
_SIZE_EDGES = (1, 8, 64, 512, 4096, 32_768)
# Among so few jobs, a short peak is more likely the one busy hour than a wrong start time.
_FEW_JOBS = 200
CPU, NODE, GPU = "CPU", "node", "GPU"
UNITS = pl.Enum([CPU, NODE, GPU])
"""What a job's `cpus` count. They are nodes or GPUs if the log has no CPU counts."""


def _size_names(unit: str) -> list[str]:
    between = (f"{edge + 1:,} to {8 * edge:,} {unit}s" for edge in _SIZE_EDGES[:-1])
    return [f"1 {unit}", *between, f"over {_SIZE_EDGES[-1]:,} {unit}s"]


SIZE_CLASSES = pl.Enum([name for unit in UNITS.categories for name in _size_names(unit)])
SIZE_CLASS = (
    col("unit").to_physical() * (len(_SIZE_EDGES) + 1) + pl.sum_horizontal(col("cpus") > edge for edge in _SIZE_EDGES)
).replace_strict(dict(enumerate(SIZE_CLASSES.categories)))


def busy_cpus(start: Integers, run_seconds: Integers, cpus: Integers) -> tuple[Integers, Integers]:
    """Return the times at which the CPUs in use change, and how many are in use from each on."""
    changes = pl.DataFrame({"time": np.append(start, start + run_seconds), "by": np.append(cpus, -cpus)})
    levels = changes.group_by("time").agg(col("by").sum()).sort("time")
    return levels["time"].to_numpy(), levels["by"].cum_sum().to_numpy()


def size_from_use(history: pl.DataFrame, unit: str = CPU) -> tuple[int, str] | None:
    """Return the size and how it was found, or None if the log has no start times."""
    ran = history.lazy().filter(col("start_time").is_not_null(), col("run_seconds") > 0, col("cpus") > 0)
    jobs = ran.select(col("start_time").dt.epoch("s"), "run_seconds", "cpus").cast(pl.Int64).collect()
    if jobs.is_empty():
        return None
    times, busy = busy_cpus(*(column.to_numpy() for column in jobs))
    seconds, busy, widest = np.diff(times), busy[:-1], int(jobs["cpus"].to_numpy().max())
    if jobs.height < _FEW_JOBS:
        return int(busy.max()), f"the most {unit}s that were in use at once"
    # Time in which nothing ran, such as a gap in the log, tells nothing of the size.
    usual, high = np.quantile(busy, [0.9, 0.99], weights=seconds * (busy > 0), method="inverted_cdf")
    if high <= widest:
        return widest, "that of the widest job"
    # On a machine for jobs of its whole size, wrong start times show as use that often lies far above those jobs.
    if high > 1.25 * usual and seconds[busy > widest].sum() > 0.2 * seconds.sum():
        done = np.append(0, np.cumsum(busy * seconds.astype(np.float64)))
        fortnights = np.diff(np.interp(np.arange(times[0], times[-1], _FORTNIGHT), times, done)) / _FORTNIGHT
        if 0.8 * widest <= fortnights.max(initial=0) <= 1.1 * widest:
            return widest, "that of the widest job, since the use above it looks like wrong start times"
    return int(high), f"the most {unit}s that were in use for 1% of the time"
