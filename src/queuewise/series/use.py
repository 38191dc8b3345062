"""What is kept of a job's use of CPUs, memory and GPUs over time. Times are seconds since 1970."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.jobs.schema import FLAG, INTEGER, NUMBER, TEXT

CPU, MEMORY = "cpu", "memory"
"""Of a node: busy cores, and bytes."""
GPU, GPU_MEMORY, GPU_POWER = "gpu", "gpu_memory", "gpu_power"
"""Of a GPU or a slice: utilization from 0 to 1, bytes, and watts."""
MOST_CURVE_POINTS = 120
# A mean stands for the run if its series covers this much of it. To say that nothing happened takes nearly all.
ENOUGH_FOR_A_MEAN, ENOUGH_FOR_IDLE = 0.9, 0.98

ATTEMPT = ("job_id", "start")
USE = pl.Schema(
    {
        # As in the job table.
        "job_id": TEXT,
        # The period that the row describes: the attempt's run, unless only a part of it was asked for.
        "start": INTEGER,
        "end": INTEGER,
        # Null for a sample of the whole job.
        "node": TEXT,
        # Such as 2, or 2.1 for slice 1 of that GPU. Null for the node's own metrics.
        "gpu": TEXT,
        "metric": TEXT,
        "source": TEXT,
        # The GPU's name, followed by a slice's profile where the exporter gives it, such as 1g.10gb.
        "model": TEXT,
        # The cores or bytes that the job had, if the series tell.
        "capacity": NUMBER,
        "mean": NUMBER,
        "peak": NUMBER,
        "samples": INTEGER,
        # The share of the period that lies in no gap, at its beginning, inside or at its end.
        "coverage": NUMBER,
        "last_sample": INTEGER,
        # Whether another job used the GPU too. The figures are then those of both.
        "shared": FLAG,
        "step_seconds": INTEGER,
        # A point for each step from `start`: the mean, or for memory the peak. Null where there was no sample.
        "curve": pl.List(NUMBER),
    }
)
"""A row for each attempt, node, GPU and metric that has samples. The rows of one attempt have the same step."""


def with_sharing(rows: pl.DataFrame, *apart: str) -> pl.DataFrame:
    """Also mark as `shared` the rows of a GPU that two of these attempts had at once. `apart` names further keys."""
    device = (*apart, "node", "gpu")
    held = rows.drop_nulls(["node", "gpu"]).group_by(*ATTEMPT, *device).agg(col("end").max()).sort("start")
    follows = col("start") < col("end").cum_max().shift().over(device)
    is_followed = col("end") > col("start").shift(-1).over(device)
    found = held.filter(follows | is_followed).select(*ATTEMPT, *device, overlaps=True)
    marked = rows.join(found, on=[*ATTEMPT, *device], how="left", nulls_equal=True, maintain_order="left")
    return marked.with_columns(shared=col("shared") | col("overlaps").is_not_null()).drop("overlaps")
