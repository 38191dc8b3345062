"""What policies may know of the jobs, as arrays. True run times are not part of it."""

from __future__ import annotations

from dataclasses import dataclass, field

import polars as pl
from polars import col

from queuewise.compiling import Integers
from queuewise.config import SimulationSettings
from queuewise.config.machine import Machine
from queuewise.simulation.kernel.arrivals import ThinkTimes
from queuewise.simulation.utility import Utility


@dataclass(frozen=True)
class Workload:
    jobs: pl.DataFrame
    """With `estimate_seconds`, and the `turn`, below 0, of each job that was put at the front."""
    cpus: int
    utility: Utility
    settings: SimulationSettings
    predicted: bool = False
    """The estimates are predictions, which a job may outrun."""
    exact: bool = False
    """The estimates are said to be the true run times."""
    unpredicted: int = 0
    """How many jobs a table of predictions lacks."""
    share_of_prediction: float | None = None
    """Where the estimates are made of our own predictions."""
    machine: Machine = field(default_factory=Machine)
    think: ThinkTimes | None = None
    """Where users react."""

    @property
    def count(self) -> int:
        return self.jobs.height

    def array(self, values: str | pl.Expr) -> Integers:
        """A copy that a replay may change."""
        found = self.jobs[values] if isinstance(values, str) else self.jobs.select(values).to_series()
        return found.cast(pl.Int64).to_numpy(writable=True)

    def ranks(self, by_priority: bool) -> Integers:
        """See Queue.rank."""
        return self.array(col("turn").fill_null(col("level").max() - col("level") if by_priority else 0))


def by_job_id(job_ids: pl.Series, found: pl.Series) -> pl.Expr:
    """For each job, the entry of `found` that its id has, or else its array's; or null."""
    return pl.coalesce(
        col(name).replace_strict(job_ids, found, default=None, return_dtype=found.dtype)
        for name in ("job_id", "array_id")
    )
