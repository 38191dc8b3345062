"""A schedule over time: period by period, and a window of it laid out on the machine's CPUs."""

from __future__ import annotations

import heapq

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers
from queuewise.simulation.studies.comparison import Comparison, cpus_busy
from queuewise.simulation.utility import values

_DAY_SECONDS = 86_400
PERIODS = {"hour": 3600, "day": _DAY_SECONDS, "week": 7 * _DAY_SECONDS, "four weeks": 28 * _DAY_SECONDS}
_MOST_PERIODS = 120
Window = tuple[int, int]
"""From and until, in epoch seconds."""


def period_for(jobs: pl.DataFrame) -> str:
    arrivals = jobs.filter("reported")["arrival"]
    fitting = (name for name, seconds in PERIODS.items() if arrivals[-1] - arrivals[0] <= _MOST_PERIODS * seconds)
    return next(fitting, "four weeks")


def by_period(comparison: Comparison, policy: str, seconds: int) -> pl.DataFrame:
    """For each period in which reported jobs arrived: the machine's utilization, and those jobs' utility_share."""
    schedule = comparison.schedule_of(policy)
    at_once = values(comparison.workload.utility, np.arange(schedule.height), schedule["run_seconds"].to_numpy())
    jobs = schedule.select("arrival", "utility", "reported", at_once=at_once).filter("reported")
    first = jobs.select(col("arrival").min()).item()
    periods = jobs.group_by(since=first + (col("arrival") - first) // seconds * seconds).agg(
        utility_share=col("utility").sum() / col("at_once").sum()
    )
    periods = periods.drop_nans().sort("since").tail(_MOST_PERIODS)
    starts, ends, cpus = (schedule[name].to_numpy() for name in ("start", "end", "cpus"))
    busy = [cpus_busy(starts, ends, cpus, since, since + seconds) for since in periods["since"]]
    return periods.with_columns(utilization=pl.Series(busy, dtype=pl.Float64) / comparison.selection.cpus)


def busiest_window(jobs: pl.DataFrame) -> Window:
    """From the start of the day on which the most work was reported, for two days; or less, if the log is shorter."""
    reported = jobs.filter("reported")
    first, last = reported.select(col("arrival").min(), last=(col("arrival") + col("run_seconds")).max()).row(0)
    days = reported.group_by(day=(col("arrival") - first) // _DAY_SECONDS).agg(
        work=(col("cpus").cast(pl.Float64) * col("run_seconds")).sum()
    )
    start = first + _DAY_SECONDS * days.sort("work", "day", descending=[True, False])["day"][0]
    return start, start + min(2 * _DAY_SECONDS, (last - start) * 3 // 2)


def cpus_in_use(schedule: pl.DataFrame, times: Integers) -> Integers:
    def total_by(name: str) -> Integers:
        ordered = schedule.select(name, "cpus").sort(name)
        return np.append(0, ordered["cpus"].cum_sum())[np.searchsorted(ordered[name], times, "right")]

    return total_by("start") - total_by("end")


def lay_out(schedule: pl.DataFrame, cpus: int, window: Window, most_jobs: int) -> pl.DataFrame:
    """A row for each run of adjacent CPUs, `lowest` and `height`, that one of the window's largest jobs holds."""
    seconds = col("end").clip(*window) - col("start").clip(*window)
    jobs = schedule.filter(seconds > 0).top_k(most_jobs, by=[seconds * col("cpus").cast(pl.Float64), "arrival"])
    jobs = jobs.sort("start", "cpus", "job_id", descending=[False, True, False])
    free, held, pieces = [(0, cpus)], list[tuple[int, int, int]](), []
    for row, (start, end, needed) in enumerate(jobs.select("start", "end", "cpus").iter_rows()):
        while held and held[0][0] <= start:
            free.append(heapq.heappop(held)[1:])
        free = _joined(free)
        # A job that ran in pieces is drawn as one, and may not find room.
        while needed and free:
            # One gap that holds the whole job if there is one, else the widest.
            fitting = [gap for gap in free if gap[1] >= needed]
            free.remove(gap := fitting[0] if fitting else max(free, key=lambda gap: gap[1]))
            lowest, height = gap[0], min(needed, gap[1])
            free += [(lowest + height, gap[1] - height)] * (gap[1] > height)
            heapq.heappush(held, (end, lowest, height))
            pieces.append((row, lowest, height))
            needed -= height
    laid = pl.DataFrame(pieces, schema=dict.fromkeys(("row", "lowest", "height"), pl.Int64), orient="row")
    return jobs[laid["row"]].hstack(laid.drop("row"))


def _joined(gaps: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for lowest, height in sorted(gaps):
        if joined and sum(joined[-1]) == lowest:
            joined[-1] = joined[-1][0], joined[-1][1] + height
        else:
            joined.append((lowest, height))
    return joined
