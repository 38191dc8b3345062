"""What policies may know of the jobs, as arrays. True run times are not part of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from polars import col

from queuewise.compiling import Integers
from queuewise.config import SimulationSettings
from queuewise.simulation.utility import Utility


@dataclass(frozen=True)
class Workload:
    jobs: pl.DataFrame
    """With `estimate_seconds`, the `level` of its queue's priority, and its `turn` if it was put at the front."""
    cpus: int
    utility: Utility
    settings: SimulationSettings

    @property
    def count(self) -> int:
        return self.jobs.height

    def array(self, values: str | pl.Expr) -> Integers:
        """A copy that a replay may change."""
        return self.jobs.select(values).to_series().cast(pl.Int64).to_numpy(writable=True)

    def ranks(self, by_priority: bool) -> Integers:
        """See Queue.rank."""
        return self.array(col("turn").fill_null(col("level").max() - col("level") if by_priority else 0))


def priority_level(priorities: Mapping[str, int]) -> pl.Expr:
    """0 for the lowest of the priorities, 1 for the next, and so on. A queue that has none has priority 0."""
    levels = sorted({0, *priorities.values()})
    by_queue = {queue: levels.index(priority) for queue, priority in priorities.items()}
    return col("queue").replace_strict(by_queue, default=levels.index(0), return_dtype=pl.Int32)


def turn_at_the_front(job_ids: Sequence[str]) -> pl.Expr:
    """Below 0, in the order given. An array's id stands for all of its tasks."""
    turns = {job_id: place - len(job_ids) for place, job_id in enumerate(job_ids)}
    return pl.coalesce(
        col(name).replace_strict(turns, default=None, return_dtype=pl.Int32) for name in ("job_id", "array_id")
    )
