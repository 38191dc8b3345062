"""Run a job that is longer than its queue allows in pieces, each submitted when the one before it ends."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers, integers
from queuewise.errors import SimulationError
from queuewise.simulation.estimates import AT_ARRIVAL
from queuewise.simulation.kernel.workload import Workload
from queuewise.simulation.utility import of_jobs

_MOST_FURTHER_PIECES = 10_000_000


class Pieces(NamedTuple):
    workload: Workload
    """With a job for each piece."""
    run_seconds: Integers
    job: Integers
    """Whose piece each is."""
    first: Integers
    """Each job's first piece."""
    following: Integers
    """The piece that comes after each, or -1."""

    def total(self, seconds: Integers) -> Integers:
        """Add up these times of the pieces for each job."""
        totals = integers(len(self.first))
        np.add.at(totals, self.job, seconds)
        return totals


def in_pieces(workload: Workload, run_seconds: Integers) -> Pieces:
    """The jobs have `longest_seconds`, which is null where their queue has no such limit."""
    longest = workload.array(pl.min_horizontal("longest_seconds", "limit_seconds"))
    counts = -(-run_seconds // longest)
    if counts.sum() - len(counts) > _MOST_FURTHER_PIECES:
        raise SimulationError(f"The jobs would run in {counts.sum():,} pieces. Raise max_time_hours.")
    job, first = np.arange(len(counts)).repeat(counts), counts.cumsum() - counts
    done = (np.arange(len(job)) - first[job]) * longest[job]
    # Policies break ties by a job's number, so pieces are numbered by the soonest time at which they can arrive.
    order = np.argsort(workload.array("arrival")[job] + done, kind="stable")
    number = np.argsort(order)
    following = np.roll(number, -1)
    following[first + counts - 1] = -1
    job, done = job[order], done[order]
    limit = pl.min_horizontal("longest_seconds", col("limit_seconds") - done)
    left = col("estimate_seconds") - done
    jobs = workload.jobs[job].with_columns(
        arrival=col("arrival") + done,
        limit_seconds=limit,
        estimate_seconds=pl.when(col("estimate_seconds") == AT_ARRIVAL)
        .then(AT_ARRIVAL)
        .otherwise(pl.min_horizontal(pl.when(left > 0).then(left), limit)),
    )
    pieces = replace(workload, jobs=jobs, utility=of_jobs(workload.utility, job))
    return Pieces(pieces, np.minimum(run_seconds[job] - done, longest[job]), job, number[first], following[order])
