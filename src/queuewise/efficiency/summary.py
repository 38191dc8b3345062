"""Efficiency by user, account, queue, array or job."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency import hours
from queuewise.jobs.measures import (
    CORE_HOURS,
    CPU_EFFICIENCY,
    GPU_HOURS,
    GPU_USE_IS_PEAK,
    GPU_UTILIZATION,
    IDLE_CORE_HOURS,
    IDLE_GPU_HOURS,
    MEMORY_EFFICIENCY,
    RUN_HOURS,
    TIME_EFFICIENCY,
    ratio,
    total,
)
from queuewise.jobs.schema import EFFICIENT, INEFFICIENT
from queuewise.jobs.trust import MEMORY_IS_LOWER_BOUND

GROUPINGS = {
    "user": ["username"],
    "account": ["account"],
    "queue": ["queue"],
    "array": ["cluster", "array_id", "username"],
}
COLUMNS = (
    *hours.COLUMNS,
    *("cluster", "job_id", "attempt", "array_id", "username", "account", "queue", "started", "limit_seconds"),
    "category",
)
WORST_FIRST = tuple(col(name).fill_null(-1) for name in ("cost_core_hours", "failed_core_hours", "core_hours"))
CORE_PARTS = tuple(f"{part}_core_hours" for part in hours.PARTS)
GPU_PARTS = tuple(f"{part}_gpu_hours" for part in hours.PARTS)

IS_INEFFICIENT = col("category") == INEFFICIENT
IS_UNRATED = ~col("category").is_in([EFFICIENT, INEFFICIENT]).fill_null(False)


def with_measures(jobs: pl.LazyFrame, settings: FindingSettings) -> pl.LazyFrame:
    # A job that never ran used nothing, which is different from unknown.
    never_ran = pl.when(~col("started")).then(0.0)
    is_mostly_idle = col("cpu_efficiency") < hours.MOSTLY_IDLE
    wasted = pl.when(IS_INEFFICIENT).then("core_hours").otherwise(col("idle_core_hours") * is_mostly_idle)
    # Beside GPUs of unknown use, idle cores may or may not be waste.
    cores_in_use = pl.when("serves_gpus").then(1.0).when(col("serves_gpus").is_not_null() | ~is_mostly_idle)
    return (
        jobs.with_columns(
            core_hours=pl.coalesce(CORE_HOURS, never_ran),
            gpu_hours=pl.coalesce(GPU_HOURS, never_ran * col("gpus")),
            idle_core_hours=IDLE_CORE_HOURS,
            idle_gpu_hours=IDLE_GPU_HOURS,
            cpu_efficiency=CPU_EFFICIENCY,
            memory_efficiency=MEMORY_EFFICIENCY,
            gpu_utilization=GPU_UTILIZATION,
            gpu_utilization_is_peak=pl.when(GPU_UTILIZATION.is_not_null()).then(GPU_USE_IS_PEAK),
            memory_is_lower_bound=MEMORY_IS_LOWER_BOUND,
            time_efficiency=TIME_EFFICIENCY,
            cost_core_hours=pl.sum_horizontal(hours.costs(settings).values()),
            serves_gpus=hours.SERVES_GPUS,
        )
        .with_columns(
            inefficient_core_hours=col("core_hours") * IS_INEFFICIENT,
            wasted_core_hours=wasted * ~col("serves_gpus"),
            **hours.parts_of("core_hours", cores_in_use.then("cpu_efficiency")),
            **hours.parts_of("gpu_hours", 1 - ratio(col("idle_gpu_hours"), col("gpu_hours"))),
        )
        .drop("serves_gpus")
    )


def _weighted(share: str, weight: pl.Expr) -> pl.Expr:
    """A mean over the jobs for which the share is known."""
    return ratio((col(share) * weight).sum(), (weight * col(share).is_not_null()).sum())


def _hours(amount: pl.Expr) -> pl.Expr:
    """Null, not 0, when the only hours known are the zeros of jobs that never ran."""
    may_have_run = col("started").fill_null(True)
    return pl.when((amount.is_not_null() & may_have_run).any() | ~may_have_run.any()).then(total(amount))


TOTALS = {
    "jobs": pl.len().cast(pl.Int64),
    "core_hours": _hours(col("core_hours")),
    "gpu_hours": _hours(col("gpu_hours")),
    "inefficient_jobs": IS_INEFFICIENT.sum().cast(pl.Int64),
    "inefficient_core_hours": _hours(col("inefficient_core_hours")),
    "unrated_jobs": IS_UNRATED.sum().cast(pl.Int64),
    "unrated_core_hours": _hours(col("core_hours") * IS_UNRATED),
    "wasted_core_hours": total(col("wasted_core_hours")),
    "idle_core_hours": total(col("idle_core_hours")),
    "idle_gpu_hours": total(col("idle_gpu_hours")),
    **{name: _hours(col(name)) for name in (*CORE_PARTS, *GPU_PARTS)},
    "cost_core_hours": col("cost_core_hours").sum(),
    "cpu_efficiency": _weighted("cpu_efficiency", col("core_hours")),
    "memory_efficiency": _weighted("memory_efficiency", RUN_HOURS * col("memory_bytes")),
    "gpu_utilization": _weighted("gpu_utilization", col("gpu_hours")),
    "gpu_utilization_is_peak": col("gpu_utilization_is_peak").max(),
    "memory_is_lower_bound": col("memory_is_lower_bound").max(),
}


def summarize(jobs: pl.DataFrame, by: str, settings: FindingSettings) -> pl.DataFrame:
    """A row for each user, account, queue, array or job, the most wasteful first."""
    rows = unordered(jobs.lazy(), by, settings)
    return rows.sort(WORST_FIRST, descending=True, nulls_last=True, maintain_order=True).collect()


def unordered(jobs: pl.LazyFrame, by: str, settings: FindingSettings) -> pl.LazyFrame:
    measured = with_measures(jobs, settings)
    if by == "job":
        return measured.select(
            *("cluster", "job_id", "attempt", "username", "account", "queue", "name", "state", "category"),
            *("run_seconds", "cpus", "gpus", "core_hours", "gpu_hours", "inefficient_core_hours", "idle_core_hours"),
            "wasted_core_hours",
            *("idle_gpu_hours", "cpu_efficiency", "memory_efficiency", "gpu_utilization", "time_efficiency"),
            *("gpu_utilization_is_peak", "memory_is_lower_bound", "cost_core_hours", *CORE_PARTS, *GPU_PARTS),
        )
    members = measured.filter(col("array_id").is_not_null()) if by == "array" else measured
    return members.group_by(GROUPINGS[by]).agg(**TOTALS).sort(GROUPINGS[by])
