"""Measure how well a history's last fifth could have been predicted."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from queuewise.errors import PredictionError, SettingsError
from queuewise.prediction.evaluation import Trial, run_trial
from queuewise.prediction.forecast import PREDICTED
from queuewise.prediction.scores import as_rows, score_all
from queuewise.views.forecasts import trial_notes
from queuewise.views.machine import to_csv
from queuewise.workflows.loading import Loaded
from queuewise.workflows.outputs import refuse_overwriting, require_csv, write_text
from queuewise.workflows.site import Site
from queuewise.workflows.source import AnyPath, Source
from queuewise.workflows.training import load_for_prediction

log = logging.getLogger(__name__)

# A report should stay quick.
_MOST_JOBS_IN_A_REPORT = 20_000


@dataclass(frozen=True)
class Evaluation:
    scores: pl.DataFrame
    """A row for each target, method and metric."""
    predictions: pl.DataFrame
    """A row for each test job."""


def evaluate(
    source: Source,
    *,
    compare: bool = False,
    retrain_days: float | None = None,
    predictions: AnyPath | None = None,
    report: AnyPath | None = None,
) -> Evaluation:
    """Fit on what had ended before the last fifth of the jobs, and predict each of those at its submit second.

    `compare` adds the published study's models. `predictions` and `report` name a CSV and an HTML file to write.
    """
    if retrain_days is not None and not 0 < retrain_days < 10**6:
        raise SettingsError(f"--retrain-days {retrain_days}: give a number of days above 0.")
    if predictions:
        require_csv(Path(predictions), "--predictions")
        refuse_overwriting(source, Path(predictions), "--predictions")
    if report:
        refuse_overwriting(source, Path(report))
    site = Site(source)
    trial = run_trial(load_for_prediction(site), site.settings.prediction, retrain_days, source.progress)
    predicted = trial.jobs.select("job_id", *PREDICTED)
    if predictions:
        write_text(Path(predictions), [to_csv(predicted)])
    scores = list(score_all(trial.jobs, len(trial.training_rows)))
    if compare:
        from queuewise.prediction.study import run_study

        scores += run_study(trial, source.progress)
    rows = as_rows(scores)
    for sentence in trial_notes(trial, rows):
        log.info("%s", sentence)
    if report:
        from queuewise.views.report import render_evaluation

        write_text(Path(report), [render_evaluation(trial, rows)])
    return Evaluation(rows, predicted)


def trial_for_report(site: Site, files: Loaded | None) -> tuple[Trial, pl.DataFrame] | str:
    """On the latest jobs, up to the last that the filters choose; or why there is none."""
    try:
        history = load_for_prediction(site, files)
        stop = max(history["reported"].arg_true().tail(1), default=history.height) + 1
        latest = history.head(stop).tail(_MOST_JOBS_IN_A_REPORT)
        trial = run_trial(latest, site.settings.prediction, progress=site.source.progress)
    except PredictionError as error:
        return str(error)
    return trial, as_rows(score_all(trial.jobs, len(trial.training_rows)))
