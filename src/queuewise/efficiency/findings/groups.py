"""Groups of similar jobs, which findings judge: one user's, with one name stem and one request."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency import hours
from queuewise.jobs import units
from queuewise.jobs.measures import ENDED, GPU_USE_IS_PEAK, GPU_UTILIZATION, RUN_HOURS
from queuewise.jobs.trust import MEMORY_IS_LOWER_BOUND, USAGE_IS_TRUSTED

Group = dict[str, Any]

COLUMNS = (
    *hours.COLUMNS,
    *("cluster", "username", "queue", "submit_time", "start_time", "end_time", "limit_seconds", "hit_cpu_limit"),
    *("node_memory_used_bytes", "step_memory_per_cpu_bytes", "gpu_model", "gpu_memory_used_bytes", "gpus_in_use"),
    *("implausible", "job_id", "memory_resource"),
)
REQUEST = (
    *("cluster", "username", "stem", "nodes", "cpus", "gpus"),
    *("memory_bytes", "memory_resource", "limit_seconds", "is_session"),
)
STEM = ("cluster", "username", "stem")
# One user's jobs of one name and size, whatever time and memory they ask for.
FAMILY = (*STEM, "cpus")
# Jobs without a name, or with only a number, may be anything.
IS_NAMED = (col("stem") != "").fill_null(False)
UNNAMED_GROUP = pl.when(~IS_NAMED).then("group").alias("unnamed_group")

_VARYING_PART = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{12,}|\d+(?:\.\d+)*"
_TRAILING = "*_-. "
# Usage is sampled, and CPU time is coarse, so a run of seconds does not show what a job needs.
_MEASURABLE_SECONDS = 60
# A run that failed sooner than this may never have reached its real work.
_CRASH_SECONDS = 3600
_ASLEEP_BELOW_CPUS = 0.05
_HUNG_BELOW_CPUS = (0.01 * col("cpus")).clip(_ASLEEP_BELOW_CPUS, 0.5).fill_null(_ASLEEP_BELOW_CPUS)
_HUNG_BELOW_GPU_USE = 0.01
_MOST_DOUBTFUL_SHARE = 0.1
_OF_THE_LATEST = ("queue", "scheduler")
# A line is written for the group's latest job, or for the latest that was killed.
RECENCY = pl.coalesce("ended", "start_time").dt.epoch("s").fill_null(0) + 2**40 * col("killed").fill_null(False)


class Finding(NamedTuple):
    jobs: int
    wasted_hours: float
    cost_core_hours: float
    evidence: str
    advice: str
    certain: bool = True
    """False if the log also fits a job that wastes nothing. Such a finding says so, and is not mailed."""


class Kind(NamedTuple):
    name: str
    resource: str
    """Whose hours are wasted: "cpu" (core-hours), "gpu" (GPU-hours), "memory" (GiB-hours) or "time" (of the limit)."""
    counts: str
    """The flag of `with_groups` that marks the jobs that it is about."""
    lowers: str | None
    """The part of the request that its line would lower."""
    holds: Callable[[FindingSettings], pl.Expr]
    """Over `figures`."""
    tell: Callable[[Group, Group, FindingSettings], Finding | None]
    """From the group's figures in the period, and those of its whole history with the request that they give."""


def stems_of(names: pl.Series) -> pl.DataFrame:
    """Each distinct `name` with its `stem`, which leaves out the numbers that differ from run to run."""
    stem = col("name").str.replace_all(_VARYING_PART, "*").str.strip_chars_end(_TRAILING)
    return names.unique().to_frame("name").with_columns(stem=stem)


def stem_of(name: str | None) -> str | None:
    """The same for one name, without the cost of a frame."""
    return name and re.sub(_VARYING_PART, "*", name).rstrip(_TRAILING)


def with_groups(jobs: pl.DataFrame, settings: FindingSettings) -> pl.DataFrame:
    """The jobs that ran, each with its `group`, and with flags for what it can show."""
    names = stems_of(jobs["name"])
    state, run = col("state"), col("run_seconds")
    is_long = (run >= max(settings.min_run_seconds, 1)) & (state != "running")
    gpus_idle = ~hours.HAS_GPUS | (GPU_UTILIZATION < _HUNG_BELOW_GPU_USE)
    timed_out_asleep = col("killed") & (state == "timeout") & col("seems_asleep")
    # A job that steers other jobs, or waits for files, uses little more CPU time when it completes.
    busy = col("cpu_seconds") / run
    least_busy = pl.when(is_long, state == "completed").then(busy).min().over(*STEM, UNNAMED_GROUP)
    always_asleep = (least_busy < pl.max_horizontal(_ASLEEP_BELOW_CPUS, 2 * busy)).fill_null(False)
    shows_use = is_long & col("trusted") & ~col("hung") & (state != "out_of_memory")
    shows_use &= ~(state.is_in(["failed", "node_failure"]) & (run < _CRASH_SECONDS))
    return (
        jobs.lazy()
        .filter(run.is_not_null())
        .join(names.lazy(), on="name", how="left", maintain_order="left")
        .with_row_index("group")
        .with_columns(
            is_session=hours.IS_SESSION,
            trusted=USAGE_IS_TRUSTED,
            ended=ENDED,
            killed=hours.WAS_KILLED,
            seems_asleep=(is_long & (col("cpu_seconds") < _HUNG_BELOW_CPUS * run)).fill_null(False),
        )
        .with_columns(group=col("group").first().over(REQUEST))
        .with_columns(hung=(timed_out_asleep & col("trusted") & gpus_idle & ~always_asleep).fill_null(False))
        .with_columns(
            is_long=is_long,
            completed=state == "completed",
            timed_out=col("killed") & (state == "timeout") & ~col("hung"),
            ran_out=state == "out_of_memory",
            shows_cpu=(shows_use & col("cpu_seconds").is_not_null() & ~hours.SERVES_GPUS).fill_null(False),
            shows_memory=shows_use & hours.UNUSED_GIB.is_not_null(),
            shows_gpu=(shows_use & (col("gpus") > 0) & GPU_UTILIZATION.is_not_null()).fill_null(False),
        )
        .collect()
    )


def figures(similar: pl.DataFrame, settings: FindingSettings) -> pl.DataFrame:
    """A row for each group: its request, and what its jobs used.

    A peak is that of all its runs, since one that crashed or is in doubt needed at least what it shows.
    Only the runs that completed count as evidence.
    """
    costs, is_measurable = (
        hours.costs(settings),
        col("run_seconds") >= min(_MEASURABLE_SECONDS, settings.min_run_seconds),
    )
    is_evidence = col("completed") & col("trusted") & is_measurable
    spare_seconds = col("limit_seconds") - col("run_seconds")
    # An array that runs past midnight is still one day's work.
    day = pl.when("completed").then(pl.coalesce("submit_time", "start_time", "ended").dt.date())
    sums = {
        "completed": col("completed"),
        "completed_hours": RUN_HOURS * col("completed"),
        "long_completed": col("completed") & col("is_long"),
        "long_runs": col("is_long"),
        "past_half_runs": col("run_seconds") > col("limit_seconds") / 2,
        "doubtful_runs": col("is_long") & ~col("trusted"),
        "unmeasured_runs": col("is_long") & col("trusted") & col("cpu_seconds").is_null(),
        "cpu_runs": is_evidence & col("cpu_seconds").is_not_null(),
        "cpu_jobs": col("shows_cpu"),
        "cpu_run_hours": RUN_HOURS * col("shows_cpu"),
        "cpu_hours": col("cpu_seconds") * col("shows_cpu") / 3600,
        "cpu_cost": costs["cpu_cost"] * col("shows_cpu"),
        "memory_runs": is_evidence & col("memory_used_bytes").is_not_null(),
        "memory_jobs": col("shows_memory"),
        "unused_gib_hours": hours.UNUSED_GIB * RUN_HOURS * col("shows_memory"),
        "memory_cost": hours.UNUSED_GIB * RUN_HOURS * (col("shows_memory") & ~col("killed")) / settings.gib_per_core,
        "gpu_runs": is_evidence & GPU_UTILIZATION.is_not_null() & col("gpu_memory_used_bytes").is_not_null(),
        "gpu_jobs": col("shows_gpu"),
        "gpu_run_hours": RUN_HOURS * col("shows_gpu"),
        "gpu_busy_hours": col("gpu_utilization") * RUN_HOURS * col("shows_gpu"),
        "gpu_cpu_hours": col("cpu_seconds") * col("shows_gpu") / 3600,
        "gpu_cost": costs["gpu_cost"] * col("shows_gpu"),
        **{f"{kill}_jobs": col(kill) for kill in ("timed_out", "ran_out", "hung")},
        **{f"{kill}_hours": RUN_HOURS * col(kill) for kill in ("timed_out", "ran_out", "hung")},
        **{f"{kill}_cost": costs["kill_cost"] * col(kill) for kill in ("timed_out", "ran_out", "hung")},
        "hung_cpu_hours": col("cpu_seconds") * col("hung") / 3600,
    }
    peaks = {
        "last_day": day,
        "last_submit": col("submit_time"),
        "last_kill": pl.when("killed").then("ended"),
        "longest": col("run_seconds"),
        "own_cpus": hours.OWN_CPUS,
        "asked_cpus": col("cpus_requested"),
        "tasks": col("tasks"),
        "parallel_steps": col("parallel_steps"),
        "peak_busy": pl.when(is_measurable | col("is_long")).then(col("cpu_seconds") / col("run_seconds")),
        "peak_cpu_seconds": col("cpu_seconds"),
        # A low mean may be bursts on all cores. Those take longer on fewer, and the waits between them stay.
        "cpus_for_bursts": pl.when("completed").then(col("cpu_seconds") / spare_seconds.clip(lower_bound=1)),
        "peak_memory": col("memory_used_bytes"),
        "peak_node_memory": pl.coalesce("node_memory_used_bytes", "memory_used_bytes"),
        "fullest_node_bytes": col("node_memory_used_bytes"),
        "peak_step_memory_per_cpu": col("step_memory_per_cpu_bytes"),
        "peak_gpu": col("gpu_utilization"),
        "peak_gpu_memory": col("gpu_memory_used_bytes"),
        "gpus_in_use": col("gpus_in_use"),
    }
    firsts = {"first_day": day, "first_kill": peaks["last_kill"]}
    flags = {
        "serves_gpus": hours.SERVES_GPUS,
        "shares_gpus": col("gpu_shared"),
        "overran_cpus": col("implausible").str.contains("cpu_time", literal=True),
        "memory_is_lower_bound": MEMORY_IS_LOWER_BOUND,
        "hit_cpu_limit": col("hit_cpu_limit") & col("timed_out"),
        "may_hang": col("timed_out") & col("seems_asleep") & ~hours.SERVES_GPUS.fill_null(False),
        "gpu_use_is_peak": GPU_USE_IS_PEAK & col("gpu_utilization").is_not_null(),
        # An unknown release may be one that records only the last of a step's GPUs.
        "may_show_one_gpu": GPU_USE_IS_PEAK
        & col("gpu_utilization").is_not_null()
        & col("scheduler_version").is_null()
        & (col("gpus") > 1),
    }
    groups = (
        similar.lazy()
        .select("group", *REQUEST, *_OF_THE_LATEST, **firsts, **sums, **peaks, **flags, recency=RECENCY)
        .group_by("group")
        .agg(
            col(REQUEST).first(),
            col(_OF_THE_LATEST).max_by("recency"),
            col(*firsts).min(),
            col(*sums).sum(),
            col(*peaks).max(),
            col(*flags).any(),
            runs=pl.len(),
        )
    )
    # CPU time that some runs lack, and others have, is as doubtful as CPU time that is wrong.
    doubtful = col("doubtful_runs") + col("unmeasured_runs") * col("peak_cpu_seconds").is_not_null()
    return groups.with_columns(
        busy=col("cpu_hours") / col("cpu_run_hours"),
        is_trusted=doubtful <= _MOST_DOUBTFUL_SHARE * col("long_runs"),
    ).collect()


def is_enough(runs: str, settings: FindingSettings) -> pl.Expr:
    """Whether so many completed runs can carry a smaller request. Runs of a single day are alike, so it takes more."""
    needed = pl.when(col("last_day") > col("first_day")).then(settings.advice_runs).otherwise(2 * settings.advice_runs)
    return (col(runs) >= needed) & ~col("is_session")


def shown_name(one_name: pl.Expr) -> pl.Expr:
    return pl.when(one_name).then("name").when(col("stem") != "").then("stem").otherwise(pl.lit("*"))


def subject(count: int, group: Group) -> str:
    return units.counted(count, "interactive session" if group["is_session"] else "job")
