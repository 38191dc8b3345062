"""From each run's figures to the tables that people read."""

from __future__ import annotations

from typing import Any, NamedTuple

import polars as pl
from polars import col

from queuewise.io import scores
from queuewise.io.diagnosis import HighLoad, loads
from queuewise.jobs.schema import as_time
from queuewise.jobs.sorting import sort_in_place
from queuewise.series.records import LABELS
from queuewise.series.samples import RUN, Cut

_JOB_COLUMNS = (
    *("job_id", "nodes", *scores.FIGURES, "main_metric", *LABELS),
    *("start_time", "end_time", "segments", "coverage", "uncertain"),
)
_SHOWN_ID = pl.coalesce("known_as", col("job_id").cast(pl.String))


class Case(NamedTuple):
    """A job that is looked at closely."""

    figures: dict[str, Any]
    loads: list[HighLoad]
    segments: pl.DataFrame
    limits: pl.DataFrame


class Assessment(NamedTuple):
    jobs: pl.DataFrame
    unlisted: pl.DataFrame
    """For each `username`, the number of further `jobs` without data, which were too many to hold."""
    usage: pl.DataFrame
    cases: list[Case]
    zone: str


def all_jobs(
    runs: pl.DataFrame, attempts: pl.LazyFrame, chosen: pl.Expr, most_unknown: int | None
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The chosen of the runs and, as unknown, of the other jobs that ran in their time; and the `unlisted`."""
    first, last = runs.select(col("start").min(), col("end").max()).row(0)
    times = {"start_time": as_time("start"), "end_time": as_time("end")}
    others = attempts.filter(col("start") < last, col("end").fill_null(last) > first).with_columns(**times)
    others = others.filter(chosen).join(
        runs.lazy().select("known_as", start="began"), on=["known_as", "start"], how="anti"
    )
    is_listed = pl.lit(True)
    if most_unknown is not None:
        latest = others.select(col("start").top_k(most_unknown + 1)).collect(engine="streaming").to_series()
        is_listed = col("start") > latest.min() if len(latest) > most_unknown else is_listed
    unknown, unlisted = (
        frame.collect(engine="streaming")
        for frame in (
            others.filter(is_listed).select("known_as", "start", "end", "nodes", *LABELS, *times),
            others.filter(~is_listed).group_by("username").len("jobs"),
        )
    )
    jobs = pl.concat([runs.with_columns(**times).filter(chosen), unknown], how="diagonal")
    return sort_in_place(jobs.with_columns(shown_id=_SHOWN_ID, uncertain=col("shared")), "start", "shown_id"), unlisted


def ranking(found: Assessment, by: str, rank: str) -> pl.DataFrame:
    if by == "user":
        counted = pl.concat([found.jobs.with_columns(jobs=pl.lit(1, pl.UInt32)), found.unlisted], how="diagonal")
        return scores.ranked(scores.by_user(counted), rank, "username")
    return scores.ranked(found.jobs.with_columns(job_id="shown_id").select(_JOB_COLUMNS), rank, "start_time", "job_id")


def score_rows(block: Cut, jobs: pl.DataFrame, limits: pl.DataFrame, level: str) -> pl.DataFrame:
    """The scores above 0 of each "metric", "node" or "segment" of these jobs."""
    rows, names = scores.metric_scores(block.segments, limits), ["node", "metric", "value", "score"]
    if level == "node":
        rows, names = scores.node_scores(rows), ["node", "score"]
    elif level == "segment":
        rows, names = scores.job_scores(rows, block.runs), ["score", "balance"]
    named = rows.join(jobs.select(*RUN, "shown_id"), on=RUN).with_columns(job_id="shown_id", time=as_time("time"))
    return named.select("job_id", "time", "filesystem", *names).cast({pl.Categorical: pl.String})


def cases(runs: pl.DataFrame, segments: pl.DataFrame, limits: pl.DataFrame) -> list[Case]:
    found = []
    for figures in runs.with_columns(shown_id=_SHOWN_ID).iter_rows(named=True):
        own = segments.filter(job_id=figures["job_id"], start=figures["start"])
        found.append(Case(figures, loads(own, scores.metric_scores(own, limits), figures["nodes"]), own, limits))
    return found
