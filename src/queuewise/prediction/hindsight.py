"""Hold what was foretold of real jobs against what then happened."""

from __future__ import annotations

from collections import defaultdict, deque

import polars as pl
from polars import col

from queuewise.jobs.measures import JOB_NUMBER
from queuewise.prediction import baselines
from queuewise.prediction.features import features
from queuewise.prediction.forecast import PREDICTED
from queuewise.prediction.history import with_stand_in_limits
from queuewise.prediction.scores import OURS, WAIT_METHODS, Score, score_outcomes, score_waits

SLURM = "slurm"
APPLY_COLUMNS = ("lowered_limit_seconds", "limit_restored")
# How long after its prediction a job may be submitted, and how far the controller's clock may lag.
_SUBMITTED_WITHIN_SECONDS, _CLOCK_LAG_SECONDS = 60, 2


def hindsight(history: pl.DataFrame, entries: pl.DataFrame) -> tuple[pl.DataFrame, list[Score]]:
    """The `reported` jobs that were predicted, with their predictions, and all scores. `entries` are the journal's.

    The history needs APPLY_COLUMNS.
    """
    history, entries = with_stand_in_limits(history), with_stand_in_limits(entries)
    jobs = history.with_row_index("row").with_columns(job_number=JOB_NUMBER)
    jobs = jobs.filter(col("submitted") >= entries["made_at"][0] - 366 * 86_400)
    # An array is predicted and planned as one job, and stands for its first task to start.
    submissions = jobs.sort("started", nulls_last=True, maintain_order=True).unique(
        ["job_number", "submitted"], keep="first"
    )
    submissions = submissions.filter("reported").sort("row")
    planned = entries.filter(author=SLURM).unique(["job_number", "submitted"], keep="first")
    submissions = submissions.join(
        planned.select("job_number", "submitted", "start_expected"), on=["job_number", "submitted"], how="left"
    ).with_columns(wait_planned=(col("start_expected") - col("eligible")).clip(0))
    predicted = _matched(submissions.sort("row"), entries.filter(author=OURS))
    predicted = baselines.beside(predicted, history, features(history, predicted["row"].cast(pl.Int64).to_numpy()))
    ended = predicted.drop_nulls(["ended", "run_seconds"])
    applied = _lowered(jobs, ended)
    return predicted, [
        *(score_outcomes(ended) if ended.height else ()),
        *([Score("limit_seconds_applied", OURS, _of_apply(applied), applied.height)] if applied.height else ()),
        *score_waits(predicted, WAIT_METHODS),
        *score_waits(submissions, {SLURM: "wait_planned"}, "wait_seconds_planned"),
        *score_waits(predicted, {OURS: WAIT_METHODS[OURS], SLURM: "wait_planned"}, "wait_seconds_compared"),
    ]


def _lowered(jobs: pl.DataFrame, predicted: pl.DataFrame) -> pl.DataFrame:
    """The ended jobs and tasks whose limit `apply` lowered, by their own record or by that of their prediction."""
    was_lowered = col("lowered_limit_seconds").is_not_null()
    by_prediction = col("row").is_in(predicted.drop_nulls("limit_seconds_applied")["row"].implode())
    return jobs.drop_nulls(["ended", "run_seconds"]).filter("reported", was_lowered | by_prediction)


def _of_apply(jobs: pl.DataFrame) -> dict[str, float | None]:
    is_restored = col("limit_restored").fill_null(False)
    return jobs.select(
        col("timed_out").mean(), restored=is_restored.mean(), cut_short=(col("timed_out") & ~is_restored).mean()
    ).row(0, named=True)


def _matched(jobs: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """A job has no id yet when it is predicted. So it takes the latest free prediction of its user, name and limit."""
    waiting: dict[tuple[str, str | None], deque[tuple[int, int, int, int | None]]] = defaultdict(deque)
    asked = predictions.select("username", "name", "made_at", "limit_seconds", "limit_seconds_applied")
    for place, (username, name, made_at, limit, applied) in enumerate(asked.iter_rows()):
        waiting[username, name].append((place, made_at, limit, applied))
    jobs = jobs.join(asked, on=["username", "name"], how="semi", nulls_equal=True, maintain_order="left")
    pairs: dict[int, int] = {}
    for row, (username, name, submitted, limit) in enumerate(
        jobs.select("username", "name", "submitted", "limit_seconds").iter_rows()
    ):
        candidates, chosen = waiting[username, name], None
        while candidates and candidates[0][1] < submitted - _SUBMITTED_WITHIN_SECONDS:
            candidates.popleft()
        for candidate in candidates:
            if candidate[1] > submitted + (0 if chosen else _CLOCK_LAG_SECONDS):
                break
            if limit in candidate[2:] and (chosen is None or candidate[1] > chosen[1]):
                chosen = candidate
        if chosen:
            candidates.remove(chosen)
            pairs[row] = chosen[0]
    # The limit that counts is the one that was asked for, before it was lowered.
    said = predictions.select("limit_seconds", "limit_seconds_applied", *PREDICTED)
    rows, places = (pl.Series(list(some), dtype=pl.Int64) for some in (pairs, pairs.values()))
    return jobs.drop("limit_seconds")[rows].hstack(said[places])
