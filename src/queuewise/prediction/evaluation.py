"""Test on the last fifth of a history, as a live system would have met it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers
from queuewise.config import PredictionSettings
from queuewise.errors import PredictionError
from queuewise.prediction import baselines
from queuewise.prediction.explanation import importance
from queuewise.prediction.features import Known, features
from queuewise.prediction.forecast import forecast
from queuewise.prediction.habits import is_a_name, least_safe_limit
from queuewise.prediction.history import USABLE, require_usable
from queuewise.prediction.model import LEAST_JOBS, fit, training_rows

_TRAINING_SHARE = 0.8
_LEAST_JOBS_IN_ALL = 50
_JOBS_FOR_IMPORTANCE = 300


@dataclass(frozen=True)
class Trial:
    history: pl.DataFrame
    training_rows: Integers
    """Of the first model."""
    test_rows: Integers
    jobs: pl.DataFrame
    """The test jobs, each with its predictions and the baselines'."""
    importance: pl.DataFrame
    """The `share` of each target's predictions that each `source` of features accounts for."""
    fits: int


def last_fifth(history: pl.DataFrame) -> Integers:
    """Return the rows of the test jobs."""
    usable = history.select(USABLE.arg_true().cast(pl.Int64)).to_series().to_numpy()
    return usable[int(len(usable) * _TRAINING_SHARE) :]


def run_trial(
    history: pl.DataFrame,
    settings: PredictionSettings,
    retrain_days: float | None = None,
    progress: Callable[[str, int, int], None] = lambda *_: None,
    lines: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
) -> Trial:
    """Only `reported` test jobs are predicted, but every job is history.

    `lines` gives the `new_limit_seconds` and `new_memory_bytes` that the findings had for some jobs of the history.
    """
    require_usable(history, _LEAST_JOBS_IN_ALL, "evaluate")
    test = last_fifth(history)
    first = history["submitted"][int(test[0])]
    training = training_rows(history, first, settings)
    if len(training) < LEAST_JOBS:
        raise PredictionError(
            f"Too little history to evaluate: only {len(training)} jobs had ended before the first test job."
        )
    is_reported = history["reported"].to_numpy()[test]
    if not is_reported.any():
        raise PredictionError("No test job matches the filters. The test jobs are the last fifth of the history.")
    # Before the filters, so that they change no job's suggestion.
    advised = lines(history[test]).filter(is_reported) if lines else None
    test = test[is_reported]
    limited = history.select(col("limit_seconds").is_not_null().arg_true().cast(pl.Int64)).to_series().to_numpy()
    known = features(history, limited)

    def describe(rows: Integers) -> Known:
        return known.at(np.searchsorted(limited, rows))

    step = max(1, int(retrain_days * 86_400)) if retrain_days else 2**62
    period = (history["submitted"].to_numpy()[test] - first) // step
    periods, parts = np.unique(period), []
    for done, number in enumerate(periods):

        def advance(part: int, whole: int, done: int = done) -> None:
            progress("Training", done * whole + part, len(periods) * whole)

        model = fit(history, first + int(number) * step, describe, settings, advance)
        parts.append(forecast(model, history, test[period == number], describe))
    jobs = baselines.beside(pl.concat([history[test], pl.concat(parts)], how="horizontal"), history, describe(test))
    if advised is not None:
        least = least_safe_limit(describe(test), np.array(list(map(is_a_name, jobs["name"]))))
        new = pl.lit(advised["new_limit_seconds"])
        holds = new >= pl.min_horizontal("limit_seconds", pl.Series(least))
        jobs = jobs.with_columns(
            limit_seconds_suggested=pl.coalesce(pl.when(holds).then(new), "limit_seconds_suggested"),
            memory_bytes_suggested=pl.coalesce(advised["new_memory_bytes"], "memory_bytes_suggested"),
        )
    sample = describe(test[:: max(1, len(test) // _JOBS_FOR_IMPORTANCE)])
    return Trial(history, training, test, jobs, importance(model, sample), len(periods))
