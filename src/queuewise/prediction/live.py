"""Predict a job that has not been submitted: it becomes the history's last row, and goes the way of any test job."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers
from queuewise.errors import PredictionError
from queuewise.jobs.schema import conform
from queuewise.prediction.explanation import importance, similar_jobs
from queuewise.prediction.features import features
from queuewise.prediction.forecast import forecast
from queuewise.prediction.history import COLUMNS, as_history
from queuewise.prediction.model import Model

_JOBS_FOR_DEFAULTS = 200
_SIMILAR_JOBS = 5


@dataclass(frozen=True)
class Answer:
    request: dict[str, Any]
    """In the job table's terms, with what was assumed."""
    assumed: list[str]
    figures: dict[str, Any]
    known: dict[str, float | None]
    """The job's features."""
    importance: pl.DataFrame
    similar_group: str | None
    similar_jobs: pl.DataFrame


def answer(model: Model, history: pl.DataFrame, request: Mapping[str, Any], now: int) -> Answer:
    """What the request leaves open is taken from the user's recent jobs, or else from everyone's."""
    history = history.filter(col("submitted") <= now)
    filled, assumed = _with_defaults(history, request)
    job = pl.DataFrame([filled | {"state": "pending", "submit_time": datetime.fromtimestamp(now, UTC)}])
    history = pl.concat([history, as_history(conform(job).select(COLUMNS))], how="diagonal")
    row, described = history.height - 1, list[pl.DataFrame]()

    def describe(rows: Integers) -> pl.DataFrame:
        described.append(features(history, rows))
        return described[-1]

    figures = forecast(model, history, np.array([row]), describe).drop("job_id").row(0, named=True)
    known = described[-1].tail(1)
    facts = known.fill_nan(None).row(0, named=True)
    return Answer(filled, assumed, figures, facts, importance(model, known), *similar_jobs(history, row, _SIMILAR_JOBS))


def _with_defaults(history: pl.DataFrame, request: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    filled, assumed = dict(request), []
    if not history["username"].count():
        filled["username"] = None
    usual = {
        "queue": col("queue"),
        "limit_seconds": col("limit_seconds"),
        "memory_bytes": (col("memory_bytes") / col("size") * request["cpus_requested"]).cast(pl.Int64, strict=False),
    }
    for name, values in usual.items():
        if filled[name] is not None:
            continue
        in_queue = col("queue") == filled["queue"] if filled["queue"] else pl.lit(True)
        for which in ((col("username") == request["username"]) & in_queue, in_queue, pl.lit(True)):
            recent = history.lazy().filter(which).select(values.drop_nulls().tail(_JOBS_FOR_DEFAULTS)).collect()
            if recent.height:
                filled[name] = recent.to_series().mode().sort()[0]
                assumed.append(name)
                break
    if not filled["limit_seconds"]:
        raise PredictionError("Every prediction starts from the job's time limit. Give one with --time.")
    return filled | {"memory_bytes": filled["memory_bytes"] or None}, assumed
