"""The one judgement of whether a job's logged usage can be trusted. Every rating and finding rests on it."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.jobs.plausibility import exceeds_allocation

COLUMNS = (
    *("state", "resized", "steps_missing", "run_seconds", "nodes", "cpus", "tasks", "parallel_steps"),
    *("cpu_seconds", "memory_used_bytes", "cluster_cpus", "cluster_nodes", "measured_nodes"),
)

# A shorter run may show a zero, or too much, only because it is measured coarsely.
_IS_LONG = col("run_seconds") >= 600

_BUSY_CPUS = col("cpu_seconds") / col("run_seconds")
_NODES = pl.coalesce("nodes", col("cpus") * col("cluster_nodes") / col("cluster_cpus"))
# Every scheduler measures the script's own node. Slurm also measures one for each task, and mpirun starts a task on
# each node but the script's. Work that is started in another way, such as over ssh, may be seen by nobody.
_STEPS, _TASKS = col("parallel_steps").fill_null(0), col("tasks").fill_null(1)
_MEASURED_NODES = _TASKS * _STEPS.clip(lower_bound=1) + ((_STEPS > 0) | (_TASKS > 1))
_FITS_MEASURED_NODES = _BUSY_CPUS * _NODES / col("cpus") <= 1.05 * _MEASURED_NODES
_OTHER_NODES_UNSEEN = (_MEASURED_NODES < _NODES) & _FITS_MEASURED_NODES.fill_null(col("memory_used_bytes") > 0)
# Monitoring sees a job's cgroups, with all that runs in them.
_NOT_MONITORED = (col("measured_nodes") < _NODES).fill_null(True)


class Doubt(NamedTuple):
    holds: pl.Expr
    reason: str
    """It completes the sentence "Its use is unknown, because ..."."""


_DOUBTS_OF_THE_RUN = (
    Doubt(col("state") == "running", "it is still running"),
    Doubt(col("resized"), "it changed its size while it ran"),
)
DOUBTS = (
    *_DOUBTS_OF_THE_RUN,
    Doubt(col("steps_missing") & _NOT_MONITORED, "the log lacks some of its steps or tasks"),
    Doubt(
        _IS_LONG & ((col("cpu_seconds") == 0) | (col("memory_used_bytes") == 0)),
        "the log shows no CPU time or no memory at all",
    ),
    Doubt(
        _IS_LONG & exceeds_allocation(col("run_seconds").cast(pl.Float64) * col("cpus")),
        "the log shows more CPU time than it was given",
    ),
    Doubt(
        _OTHER_NODES_UNSEEN & _NOT_MONITORED, "its other nodes may not have been measured, as when MPI starts over ssh"
    ),
)
USAGE_IS_TRUSTED = ~pl.any_horizontal(doubt.holds for doubt in DOUBTS).fill_null(False)
DOUBT = pl.coalesce(pl.when(doubt.holds).then(pl.lit(doubt.reason)) for doubt in DOUBTS)

SERIES_ARE_TRUSTED = ~pl.any_horizontal(doubt.holds for doubt in _DOUBTS_OF_THE_RUN).fill_null(False)
"""The other doubts are about the scheduler's own accounting, on which a job's series do not depend."""
HAS_GPU_SERIES = col("busiest_gpu_utilization").is_not_null()
GPU_USE_IS_TRUSTED = USAGE_IS_TRUSTED | (HAS_GPU_SERIES & SERIES_ARE_TRUSTED)

# Slurm's changelog for 24.05.1: "Fix gpuutil/gpumem only tracking last GPU in step".
SHOWS_ONE_GPU = (
    col("scheduler_version").str.contains(r"^(?:23\.11\.|24\.05\.0$)")
    & col("gpu_utilization_is_peak").fill_null(col("gpu_utilization").is_not_null())
    & (col("gpus") > 1)
).fill_null(False)
# NVIDIA names a slice for its share of the cores and the memory: 3g.20gb, or nvidia_a100_3g.20gb.
IS_MIG_SLICE = col("gpu_model").str.contains(r"(?i)[0-9]g[._-]?[0-9]+gb|(?:^|[^a-z])mig(?:[^a-z]|$)").fill_null(False)
# A Slurm job that lacks the flag was stored without a look at its steps' times, and may have had room for several.
MEMORY_IS_LOWER_BOUND = pl.when(col("memory_used_bytes").is_not_null()).then(
    pl.coalesce("memory_is_lower_bound", (col("scheduler") == "slurm") & (col("cpus") > _TASKS), False)
)

_GPU_KIND = pl.concat_str(col("cluster").fill_null(""), col("gpu_model").fill_null(""), separator="\x1f")


def gpu_peaks(jobs: pl.LazyFrame) -> pl.DataFrame:
    """The highest `gpu_utilization` that any job shows on each `cluster` and `gpu_model`."""
    logged = jobs.filter(col("gpu_utilization").is_not_null())
    return logged.group_by("cluster", "gpu_model").agg(col("gpu_utilization").max()).collect()


def without_unmeasured_gpus(jobs: pl.LazyFrame, peaks: pl.DataFrame) -> pl.LazyFrame:
    """Where every job on a model shows 0%, a driver that measures nothing is likelier than that. Make those unknown."""
    unmeasured = peaks.filter(col("gpu_utilization") == 0).select(_GPU_KIND).to_series()
    if unmeasured.is_empty():
        return jobs
    # Jobstats and HTCondor leave out a figure that they lack, so their zeros are real. An exporter's need not be.
    is_real = col("gpu_utilization_is_peak").eq_missing(False) & col("scheduler").is_not_null() & ~HAS_GPU_SERIES
    return jobs.with_columns(pl.when(is_real | ~_GPU_KIND.is_in(unmeasured.implode())).then("gpu_utilization"))
