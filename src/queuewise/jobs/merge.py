"""Fold the rows of one job into one: the newest state wins, and a poorer log never erases a richer one."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.jobs.identity import identify
from queuewise.jobs.measures import FINISHED
from queuewise.jobs.schema import SCHEMA

PLAN_COLUMNS = ("job", "job_id", "job_number", "attempt")
ORDER = ("job_number", "job_id", "submit_time", "attempt")

# True only at the stage of the job's life at which they were logged.
_MOMENTARY = ("started", "end_time", "run_seconds", "exit_code", "exit_signal", "detail", "gpu_utilization")
# These only grow while a job runs, so a lower figure comes from a log that lacks some steps.
_GROWING = ("cpu_seconds", "gpu_memory_used_bytes", "read_bytes", "write_bytes", "energy_joules")
# What sacct's rounding of a size can add.
_ROUNDING = 1.01
# Fixed-width logs cut these at a "+".
_CUTTABLE = (
    "cluster",
    "username",
    "group_name",
    "account",
    "queue",
    "qos",
    "name",
    "node_list",
    "reservation",
    "constraints",
    "work_dir",
    "submit_line",
)
_STAGE = (
    pl.when(FINISHED)
    .then(3)
    .when(col("state") == "pending")
    .then(1)
    .when((col("state") == "running") | col("start_time").is_not_null())
    .then(2)
    .otherwise(0)
)


def distinct_jobs(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each job among rows that were read from logs. `job` is the place of its first row."""
    return merge(rows.with_columns(identify(rows).select(PLAN_COLUMNS)))


def merge(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each value of `job`. Of two rows that are otherwise as good, the later one wins."""
    repeated = rows["job"].is_duplicated()
    if repeated.any():
        rows = pl.concat([rows.filter(~repeated).select("job", *SCHEMA), _fold(rows.filter(repeated))])
    start = pl.when(col("started").fill_null(True)).then("start_time")
    return rows.select("job", *SCHEMA).with_columns(
        start_time=start,
        run_seconds=pl.when(col("started").fill_null(True)).then(
            pl.coalesce(
                "run_seconds", pl.when(col("end_time") >= start).then(col("end_time") - start).dt.total_seconds()
            )
        ),
        # A table may give a wait and no times.
        wait_seconds=pl.coalesce(
            (start - col("submit_time")).dt.total_seconds(), pl.when(col("submit_time").is_null()).then("wait_seconds")
        ),
        queued_seconds=(start - pl.coalesce("eligible_time", "submit_time")).dt.total_seconds().clip(lower_bound=0),
    )


def _fold(rows: pl.DataFrame) -> pl.DataFrame:
    unfinished = col("stage") < 3
    current = col("current")
    measured = ~col("memory_estimated").fill_null(False) & col("memory_used_bytes").is_not_null()
    whole = ~col("steps_missing").fill_null(False)
    best_first = (
        rows.lazy()
        .with_row_index("order")
        .with_columns(stage=_STAGE)
        # One window at a time: Polars works out a window inside another once for each group.
        .with_columns(current=(col("stage") == col("stage").max().over("job")) | (col("stage") == 0))
        .with_columns(comparable=measured | ~(measured & current & whole).any().over("job"))
        .with_columns(
            # A running job's later dump is the newer one, however poor.
            progress=pl.when(unfinished).then("run_seconds"),
            richness=pl.when(~unfinished).then("detail"),
        )
        .with_columns(
            *(pl.when(current).then(name).alias(name) for name in _MOMENTARY),
            *_fullest_usage(current),
            *(pl.when(~col(name).str.ends_with("+")).then(name).alias(f"whole_{name}") for name in _CUTTABLE),
            known_state=pl.when(col("state") != "unknown").then("state"),
            named_cluster=pl.when(~col("cluster_assumed").fill_null(False)).then("cluster"),
        )
        .sort("job", "stage", "progress", "richness", "order", descending=True, nulls_last=True)
    )
    return (
        best_first.group_by("job")
        .agg(pl.all().first(ignore_nulls=True))
        .with_columns(pl.coalesce(f"whole_{name}", name).alias(name) for name in _CUTTABLE)
        .with_columns(
            # A log without states may know of an end that the others have not seen yet.
            state=pl.when((col("stage") == 3) & col("known_state").is_in(["running", "pending"]))
            .then("state")
            .otherwise(pl.coalesce("known_state", "state")),
            cluster=pl.when("cluster_assumed").then(pl.coalesce("named_cluster", "cluster")).otherwise("cluster"),
            cluster_assumed=pl.when(col("named_cluster").is_null()).then("cluster_assumed"),
        )
        .select("job", *SCHEMA)
        .collect()
    )


def _fullest_usage(current: pl.Expr) -> list[pl.Expr]:
    """Keep each figure of usage only in the rows that have it at its highest. A measured memory beats an estimate."""

    def is_highest(figure: pl.Expr) -> pl.Expr:
        # An earlier stage's figure is only a floor, so it cannot stand in for a missing final one.
        return (figure * _ROUNDING >= figure.max().over("job")) & (current & figure.is_not_null()).any().over("job")

    best_memory = is_highest(pl.when("comparable").then("memory_used_bytes"))
    return [
        *(pl.when(is_highest(col(name))).then(name) for name in _GROWING),
        pl.when(is_highest(col("cpu_seconds"))).then("user_cpu_seconds"),
        *(
            pl.when(best_memory).then(name)
            for name in ("memory_used_bytes", "node_memory_used_bytes", "memory_estimated")
        ),
        pl.when(current).then("steps_missing").min().over("job"),
    ]
