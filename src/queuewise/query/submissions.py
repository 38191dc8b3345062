"""A cluster's jobs in the order of their submission, which predictions, replays and the study of users start from."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from datetime import datetime

import polars as pl
from polars import col

from queuewise.errors import NotFoundError
from queuewise.jobs.contents import has_only
from queuewise.jobs.dating import BY_SUBMIT
from queuewise.jobs.sorting import sort_in_place
from queuewise.query.reader import Reader

log = logging.getLogger(__name__)

_TASK = col("job_id").str.extract(r"[_+](\d+)$").cast(pl.Int64, strict=False)


def in_submit_order(reader: Reader, columns: Sequence[str], latest: int | None = None) -> pl.DataFrame:
    """Return all of the cluster's jobs. Those that the other filters choose are `reported`.

    If there are more than `latest`, only so many are taken, up to the last that is reported.
    """
    source = reader.source
    reported = reader.dated(BY_SUBMIT)
    everything = reported.history().with_filters(
        since=_far_enough_back(reported, latest) if latest else None, until=None
    )
    jobs = everything.scan().with_columns(reported=reported.is_chosen)
    # Schedulers number their jobs in the order of submission. In a table or in SWF, the rows' own order counts.
    by_rows = source.paths and (reader.origin.logs.jobs["scheduler"].fill_null("swf") == "swf").all()
    keys = {"place": col("job" if by_rows else "job_number"), "task": _TASK, "turn": col("attempt")}
    window = _latest_submits(jobs, latest) if latest else None
    history = (jobs if window is None else jobs.filter(window)).select(*columns, "reported", **keys).collect()
    in_order = history.select((col("place").diff() > 0).all(ignore_nulls=True) & ~col("place").has_nulls()).item()
    history = (history if in_order else sort_in_place(history, *keys, "job_id")).drop(*keys)
    if latest and window is not None:
        history = history.head(max(history["reported"].arg_true().tail(1), default=history.height) + 1).tail(latest)
    if history.is_empty() and source.cluster:
        raise NotFoundError(f"No job is of the cluster {source.cluster}.")
    if "cluster" in columns and history["cluster"].has_nulls() and history["cluster"].drop_nulls().n_unique() == 1:
        log.info("%s", taken_together(history["cluster"].null_count(), history["cluster"].drop_nulls()[0]))
    return history


def taken_together(unnamed: int, cluster: str) -> str:
    return (
        f"Without --cluster, the jobs that name no cluster ({unnamed:,}) count with those of {cluster}. "
        "To say whose they are, read or ingest their log as NAME=LOG."
    )


def _far_enough_back(reported: Reader, count: int) -> datetime | None:
    """Return a time since which more than so many jobs are reported, if the store's contents can tell."""
    if reported.source.paths or not reported.can_choose_by(["cluster"]):
        return None
    months = reported.chosen_of(reported.origin.contents.lazy()).filter(has_only(BY_SUBMIT, reported.period))
    newest_first = months.drop_nulls("first_submitted").sort("first_submitted", descending=True)
    since: datetime | None = (
        newest_first.select(col("first_submitted").filter(col("submitted_jobs").cum_sum() > count).max())
        .collect()
        .item()
    )
    return since


def _latest_submits(jobs: pl.LazyFrame, count: int) -> pl.Expr | None:
    """Return None if there are no more than so many."""
    submit = col("submit_time")
    submits = jobs.select(submit, "reported").drop_nulls().collect()
    if submits.height <= count:
        return None
    last = submits.select(pl.coalesce(submit.filter("reported").max(), submit.max())).item()
    return submit.is_between(submits.select(submit.filter(submit <= last).top_k(count).min()).item(), last)
