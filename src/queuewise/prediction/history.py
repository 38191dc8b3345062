"""A cluster's jobs as requests, which are known at submission, and outcomes, each with the second it became known."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.errors import PredictionError
from queuewise.jobs import trust, units
from queuewise.jobs.clusters import one_cluster
from queuewise.jobs.measures import BUSY_CPUS, ENDED
from queuewise.jobs.sightings import IS_OPEN, given_up_at
from queuewise.jobs.sorting import sort_in_place

_ONLY_FOR_TRUST = (
    *("resized", "steps_missing", "nodes", "measured_nodes", "tasks", "parallel_steps"),
    *("cluster_cpus", "cluster_nodes"),
)
COLUMNS = (
    *("cluster", "job_id", "username", "group_name", "queue", "name", "state"),
    *("submit_time", "eligible_time", "start_time", "end_time", "queued_seconds", "run_seconds", "limit_seconds"),
    *("cpus", "cpus_requested", "gpus", "memory_bytes", "cpu_seconds", "memory_used_bytes", *_ONLY_FOR_TRUST),
    *("implausible", "last_seen"),
)
# Run times are predicted as shares of the limit, so this stands in where there is none. No limit in minutes equals it.
NO_LIMIT = 10_000_001
# The jobs that models learn from, and are tested on.
USABLE = (col("ended").is_not_null() & (col("run_seconds") > 0) & col("limit_seconds").is_not_null()).fill_null(False)


def as_history(jobs: pl.DataFrame, is_live: bool = False) -> pl.DataFrame:
    """In the order of submission, with times in epoch seconds. Columns beyond COLUMNS are kept.

    `is_live` says that the scheduler has just listed these jobs, so that all the unfinished ones are really there.
    """
    one_cluster(jobs, PredictionError)

    def second(time: pl.Expr) -> pl.Expr:
        return time.dt.epoch("s")

    def is_state(state: str) -> pl.Expr:
        return pl.when(col("state") != "unknown").then(col("state") == state)

    submitted, ran = second(col("submit_time")), col("run_seconds").is_not_null()
    # Clocks disagree, but nothing may become known of a job before it was submitted.
    eligible = pl.max_horizontal(submitted, second(col("eligible_time")))
    start = pl.coalesce(second(col("start_time")), pl.when(ran).then(second(ENDED) - col("run_seconds")))
    started = pl.when(start.is_not_null()).then(pl.max_horizontal(submitted, start))
    # A job that is given up leaves the queue, but has no outcome to learn from.
    given_up = pl.lit(None, pl.Int64) if is_live else second(given_up_at())
    is_over = ~IS_OPEN | col("given_up").is_not_null()
    ended = pl.when(is_over).then(pl.max_horizontal(submitted, started, second(ENDED), "given_up"))
    # It waits for a release or for another job, not for the machine.
    is_held = col("eligible_time").is_null() & started.is_null() & (is_live or col("eligible_time").count() > 0)
    timed = jobs.filter(col("submit_time").is_not_null()).with_columns(given_up=given_up)
    del jobs
    timed = timed.with_columns(
        run_seconds=pl.when(col("given_up").is_null()).then("run_seconds"),
        submitted=submitted,
        eligible=pl.when(~is_held).then(pl.min_horizontal(eligible, started, ended)),
        started=started,
        ended=ended,
        limit_seconds=pl.when(col("limit_seconds") > 0).then("limit_seconds"),
        # What is allocated is known only once the job starts.
        size=pl.coalesce("cpus_requested", "cpus", 1).clip(lower_bound=1),
        failed=~is_state("completed"),
        timed_out=is_state("timeout"),
        out_of_memory=is_state("out_of_memory"),
        busy_cpus=BUSY_CPUS,
        memory_used_bytes=pl.when(trust.USAGE_IS_TRUSTED, col("memory_used_bytes") > 0).then("memory_used_bytes"),
    )
    spent = ("submit_time", "eligible_time", "start_time", "end_time", "cpus_requested", "cpu_seconds")
    for name in (*spent, *_ONLY_FOR_TRUST, "implausible", "last_seen", "given_up"):
        timed.drop_in_place(name)
    return sort_in_place(timed, "submitted")


def lacks_limits(history: pl.DataFrame) -> bool:
    """Whether so few jobs have a time limit that those without one must be learned from too."""
    return bool((history["limit_seconds"] != NO_LIMIT).sum() < history.height / 2)


def with_stand_in_limits(history: pl.DataFrame) -> pl.DataFrame:
    return history.with_columns(col("limit_seconds").fill_null(NO_LIMIT))


def require_usable(history: pl.DataFrame, least: int, purpose: str) -> None:
    if (count := history.select(USABLE.sum()).item()) < least:
        raise PredictionError(
            f"Too little history to {purpose}: that takes {units.counted(least, 'finished job')} with a submit time "
            f"and a run time, and there are {count}."
        )
