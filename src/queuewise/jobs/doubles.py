"""Recognise jobs that are already known under another time zone or another cluster's name."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.jobs.measures import FINISHED
from queuewise.jobs.schema import RETRIED_STATES

_HOUR, _DAY = 3600, 86_400
# Zones differ by whole quarters of an hour, and by 26 hours at most.
_ZONE_STEP, _WIDEST_SHIFT = 900, 26 * _HOUR
# Fewer may agree by chance. Without ids, so may a few runs of a job that cron submits.
_FEWEST, _FEWEST_WITHOUT_IDS = 3, 20
_MOST_JOBS_OF_A_KEY = 8
_STAMPS = ("submit", "start", "end")
# An array's tasks are one piece of evidence, and so are jobs that one clock starts, which take the same time.
_KINDS_OF_JOB = pl.min_horizontal(
    pl.coalesce(pl.when("has_id").then("job_number"), "job").n_unique(),
    pl.struct(col("time") % _ZONE_STEP, "run_seconds").n_unique(),
)


class Doubles(NamedTuple):
    jobs: int
    cluster: str | None
    known_cluster: str | None
    """The cluster of their twins, which is the same or None if only the zone differs."""
    shift_seconds: int
    """How much later most of them are than their twins."""
    example_id: str | None
    are_stored: bool
    """False if their twins are among the new rows too."""


def find_doubles(rows: pl.DataFrame, *, zone_has_changed: bool = False) -> Doubles | None:
    """Look for new jobs that are twins of others. `rows` have IDENTITY_COLUMNS, the `job` of `identify`, and `stored`.

    Twins share an id, a user and an outcome, and all their stamps differ by the offset between two zones, or not at
    all. Requeued jobs and other clusters' jobs share ids too, so most of those that lie near in time must be twins.
    """
    jobs = _one_row_each(rows)
    if jobs["stored"].all() or not jobs["key"].is_duplicated().any():
        return None
    pairs = _near_pairs(jobs).with_columns(is_twin=_is_twin())
    for _, near in pairs.group_by("cluster", "cluster_right", "has_id", maintain_order=True):
        twins = near.filter("is_twin")
        if twins.is_empty():
            continue
        shifts = twins.group_by("shift").agg(alike=_KINDS_OF_JOB)
        shift, alike = shifts.sort("alike", "shift").row(-1)
        first = twins.filter(shift=shift).row(0, named=True)
        if first["has_id"]:
            is_whole_log = twins.drop_nulls(["start", "end"]).height == rows.filter(~col("stored"))["job"].n_unique()
            is_plain = first["same_cluster"] and first["stored_right"] and (zone_has_changed or is_whole_log)
            are_enough, compared = is_plain or alike >= _FEWEST, near.height
        else:
            meanwhile = col("time").is_between(twins["time"].min(), twins["time"].max())
            others = jobs.filter(~col("stored"), ~col("has_id"), meanwhile)
            are_enough, compared = alike >= _FEWEST_WITHOUT_IDS, others.filter(col("key").is_unique()).height
        if are_enough and 2 * twins.height >= compared:
            cluster, known, job_id = (
                rows[name][first[row]]
                for name, row in (("cluster", "job"), ("cluster", "job_right"), ("job_id", "job"))
            )
            cluster = known if first["same_cluster"] else cluster
            return Doubles(twins.height, cluster, known, shift, job_id, first["stored_right"])
    return None


def _one_row_each(rows: pl.DataFrame) -> pl.DataFrame:
    """A job's number is the place of one of its rows. Texts become hashes, since a log may have many millions."""
    stamps = {name: col(f"{name}_time").dt.epoch("s") for name in _STAMPS}
    time = pl.coalesce(stamps.values())
    # What no zone changes stands in for an id.
    likeness = pl.struct("job_id", "username", "run_seconds", minute=time % _ZONE_STEP, span=stamps["end"] - time)
    # In a table, all the tasks of an array may have one id.
    has_id = col("job_id").is_not_null() & (pl.len().over(col("job_id").hash()) <= _MOST_JOBS_OF_A_KEY)
    firsts = rows.lazy().filter(col("job") == pl.int_range(pl.len(), dtype=pl.UInt32)).with_columns(has_id=has_id)
    key = pl.when("has_id").then(col("job_id").hash()).otherwise(likeness.hash())
    return firsts.select(
        *("job", "job_number", "run_seconds"),
        **stamps,
        time=time,
        key=key,
        has_id="has_id",
        stored=col("job").is_in(rows["job"].filter(rows["stored"]).implode()),
        cluster=pl.when(col("cluster").is_not_null()).then(col("cluster").hash()),
        assumed=col("cluster_assumed").fill_null(False),
        username=pl.when(~col("username").str.ends_with("+")).then(col("username").hash()),
        state=pl.when(col("state") != "unknown").then(col("state").hash()),
        finished=(FINISHED | ((col("state") == "unknown") & col("run_seconds").is_not_null())).fill_null(False),
        cancelled=col("state").eq_missing("cancelled"),
        retried=(col("state").is_in(RETRIED_STATES) | col("resized")).fill_null(False),
    ).collect()


def _near_pairs(jobs: pl.DataFrame) -> pl.DataFrame:
    """Pair each new job with the one job of its key that lies near enough in time. A recurring job has several."""
    shared = jobs.filter(col("key").is_duplicated()).filter(pl.len().over("key") <= _MOST_JOBS_OF_A_KEY).lazy()
    same_cluster = _agree("cluster") | col("assumed") | col("assumed_right")
    # Whoever gives two clusters' names in one command means two clusters.
    is_earlier_row = (col("job_right") < col("job")) & col("same_cluster") & col("has_id")
    is_timeless = col("time").is_null() & col("time_right").is_null() & (col("run_seconds") > 0)
    return (
        shared.filter(~col("stored"))
        .join(shared, on="key")
        .with_columns(same_cluster=same_cluster, shift=pl.coalesce(*map(_shift, _STAMPS), pl.when(is_timeless).then(0)))
        .filter(col("stored_right") | is_earlier_row, col("shift").abs() <= _WIDEST_SHIFT)
        .filter(pl.len().over("job", "cluster_right") == 1, pl.len().over("job_right", "cluster") == 1)
        .filter(~col("retried"), ~col("retried_right"))
        .sort("job")
        .collect()
    )


def _shift(stamp: str) -> pl.Expr:
    return col(stamp) - col(f"{stamp}_right")


def _agree(name: str) -> pl.Expr:
    return (col(name) == col(f"{name}_right")).fill_null(True)


def _is_twin() -> pl.Expr:
    def keeps_shift(stamp: str) -> pl.Expr:
        # One of the two zones may have changed its clocks meanwhile.
        return (_shift(stamp) - col("shift")).abs().is_in([0, _HOUR])

    shift, have_finished = col("shift"), col("finished") & col("finished_right")
    same_run = keeps_shift("start").fill_null(True) & keeps_shift("end").fill_null(_agree("run_seconds"))
    # In a federation, one job waits on several clusters and may be cancelled on all, but it runs on only one.
    ran_on_both = keeps_shift("start").fill_null(have_finished) & ~(
        col("cancelled") & (col("run_seconds").fill_null(0) == 0)
    )
    return pl.all_horizontal(
        shift % _ZONE_STEP == 0,
        shift.abs() != _DAY,
        _agree("username"),
        ~have_finished | (_agree("state") & same_run),
        pl.when("same_cluster").then(shift != 0).otherwise(ran_on_both),
    )
