"""Where each waiting job stands: its cause, its place in line, and what holds the whole queue up."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.explaining.reasons import Standing, meaning_of
from queuewise.explaining.words import for_distinct, seconds
from queuewise.jobs.schema import TEXT

IS_WAITING = col("state") == "pending"
HOLDUPS = pl.Schema(
    {"cluster": TEXT, "queue": TEXT, "cause": TEXT}
    | dict.fromkeys(("jobs", "users", "cpus", "gpus", "longest_wait_seconds"), pl.Int64())
)


def with_standing(jobs: pl.DataFrame) -> pl.DataFrame:
    """Add each waiting job's `cause` and `standing`."""
    found = for_distinct(jobs, ["reason"], lambda job: meaning_of(job["reason"])[:2], {"cause": TEXT, "standing": TEXT})
    # Slurm looks at a new job's dependency or hold only after a moment, and the accounting records have no reason.
    is_later = (col("standing") == Standing.IN_LINE) & col("eligible_time").is_null()
    standing = pl.when(is_later).then(pl.lit(Standing.LATER.value)).otherwise("standing")
    return found.with_columns(cause=pl.when(IS_WAITING).then("cause"), standing=pl.when(IS_WAITING).then(standing))


def with_places(jobs: pl.DataFrame) -> pl.DataFrame:
    """Add the `place` among the `in_line` jobs of the partition `line_of`, its best if it names several.

    Each task of an array counts. A job that a limit holds is in nobody's way, and gets the place that it would take.
    """
    is_in_line = col("standing") == Standing.IN_LINE
    weight, own = col("waiting_tasks") * is_in_line, col("waiting_tasks") * ~is_in_line
    numbered = jobs.with_row_index("row")
    places = (
        numbered.lazy()
        .filter(col("standing").is_in([Standing.IN_LINE, Standing.CAPPED]), col("priority").is_not_null())
        .select(
            "row", "standing", "waiting_tasks", "priority", "submit_time", "raw_id", line_of=col("queue").str.split(",")
        )
        .explode("line_of")
        .sort("priority", "submit_time", "raw_id", descending=[True, False, False])
        .select(
            "row",
            "line_of",
            place=(weight.cum_sum() - weight).over("line_of") + 1,
            in_line=weight.sum().over("line_of") + own,
        )
        .sort("place")
        .unique("row", keep="first")
    )
    return numbered.join(places.collect(), on="row", how="left", maintain_order="left").drop("row")


def holdups(jobs: pl.DataFrame, now: pl.Expr) -> pl.DataFrame:
    """Count the waiting jobs by partition and cause, the most first. One that names several counts in each."""
    tasks = col("waiting_tasks")
    waiting = jobs.filter(IS_WAITING).with_columns(col("queue").str.split(","), waited=now - seconds("submit_time"))
    counts = (
        waiting.explode("queue")
        .group_by("cluster", "queue", "cause")
        .agg(
            jobs=tasks.sum(),
            users=col("username").n_unique(),
            cpus=(col("cpus") * tasks).sum(),
            gpus=(col("gpus") * tasks).sum(),
            longest_wait_seconds=col("waited").max().clip(lower_bound=0),
        )
    )
    return counts.cast(HOLDUPS).sort("cluster", "queue", "jobs", "cause", descending=[False, False, True, False])
