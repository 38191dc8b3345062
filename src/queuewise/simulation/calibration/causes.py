"""Split the logged wait by what kept each job from starting."""

from __future__ import annotations

import numpy as np
import polars as pl
from msgspec.structs import replace
from polars import col

from queuewise.config.machine import Machine
from queuewise.simulation.calibration.trials import Trials
from queuewise.simulation.studies.selection import Selection
from queuewise.simulation.studies.size import SIZE_CLASS, SIZE_CLASSES

CAUSES = ("outage", "cap", "reduced_capacity", "contention", "unexplained")


def causes_of_waits(trials: Trials, selection: Selection) -> pl.DataFrame:
    """Give the mean seconds of each of the CAUSES, for all reported jobs, for each queue and for each size.

    A rule is charged with the time in which a job would have been startable without it.
    """
    machine, jobs = selection.machine, selection.jobs
    whole = {name: one for name, one in machine.downtime.items() if one.share == 1 and not one.nodes}
    bare: Machine = replace(machine, downtime={}, reservations={}, limits={})
    fewer_rules = (replace(bare, downtime=whole, limits=machine.limits), replace(bare, downtime=whole), bare)
    startable = [jobs["hold_seconds"].to_numpy(), *(trials.walk(selection, one).seconds for one in fewer_rules)]
    # A rule may also free a job, by holding back one ahead of it.
    unexplained, without_steps, without_caps, without_any = np.maximum.accumulate(startable)
    seconds = jobs.with_columns(
        outage=without_any - without_caps,
        cap=without_caps - without_steps,
        reduced_capacity=without_steps - unexplained,
        contention=col("logged_start") - col("arrival") - without_any,
        # Before the log is whole, it does not tell why a job waited.
        unexplained=col("waited_seconds") + unexplained,
    ).filter("reported")

    def by(label: str, key: pl.Expr) -> pl.DataFrame:
        means = (col(name).mean().alias(f"{name}_seconds") for name in CAUSES)
        return seconds.group_by(by=pl.lit(label), name=key).agg(pl.len().cast(pl.Int64).alias("jobs"), *means)

    queues = by("queue", col("queue")).drop_nulls("name").sort(-col("jobs"), "name")
    sizes = by("size", SIZE_CLASS).sort(col("name").cast(SIZE_CLASSES))
    return pl.concat([by("all", pl.lit("all jobs")), queues, sizes])
