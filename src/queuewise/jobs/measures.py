"""Figures that follow from one row of the job table. Each is null where the row cannot tell."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.jobs.gpus import WHOLE_GPUS
from queuewise.jobs.trust import GPU_USE_IS_TRUSTED, SHOWS_ONE_GPU, USAGE_IS_TRUSTED


def ratio(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return pl.when(whole > 0).then(part / whole)


def total(values: pl.Expr) -> pl.Expr:
    """A sum that is null, not 0, when nothing is known."""
    return pl.when(values.count() > 0).then(values.sum())


FINISHED = (
    pl.when(col("state") == "unknown")
    .then(col("end_time").is_not_null())
    .otherwise(~col("state").is_in(["running", "pending"]))
)
# When the job ended, also for a log that gives only its run time, and its start or at least its submit.
ENDED = pl.coalesce(
    "end_time",
    pl.when(~col("state").is_in(["running", "pending"])).then(
        pl.coalesce("start_time", "submit_time") + pl.duration(seconds=col("run_seconds"))
    ),
)

RUN_HOURS = col("run_seconds") / 3600
CORE_HOURS = RUN_HOURS * col("cpus")
GPU_HOURS = RUN_HOURS * WHOLE_GPUS

BUSY_CPUS = pl.when(USAGE_IS_TRUSTED).then(ratio(col("cpu_seconds"), col("run_seconds")))
CPU_EFFICIENCY = ratio(BUSY_CPUS, col("cpus"))
MEMORY_EFFICIENCY = pl.when(USAGE_IS_TRUSTED).then(ratio(col("memory_used_bytes"), col("memory_bytes")))
GPU_UTILIZATION = pl.when(GPU_USE_IS_TRUSTED & ~SHOWS_ONE_GPU & (col("gpus").fill_null(1) > 0)).then(
    col("gpu_utilization")
)
TIME_EFFICIENCY = pl.when(col("state") != "running").then(ratio(col("run_seconds"), col("limit_seconds")))

IDLE_CORE_HOURS = CORE_HOURS * (1 - CPU_EFFICIENCY).clip(lower_bound=0)
# A stored Slurm job may lack the flag, and "at most" is true of a mean too.
GPU_USE_IS_PEAK = col("gpu_utilization_is_peak").fill_null(col("scheduler") == "slurm").fill_null(False)
# A peak gives the least that was idle, and a peak of 100% tells nothing.
IDLE_GPU_HOURS = pl.when(~GPU_USE_IS_PEAK | (GPU_UTILIZATION < 1)).then(
    GPU_HOURS * (1 - GPU_UTILIZATION).clip(lower_bound=0)
)

JOB_NUMBER = col("job_id").str.extract(r"^(\d+)").cast(pl.Int64, strict=False)
