"""Answer for one request what sbatch cannot: how long, when, and whether it will fail."""

from __future__ import annotations

import getpass
import logging
import os
import shlex
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
import webencodings
from polars import col

from queuewise.errors import PredictionError
from queuewise.jobs import units
from queuewise.prediction.history import require_usable
from queuewise.prediction.live import answer
from queuewise.prediction.model import MODEL_FORMAT, Model, boosters_from
from queuewise.readers.slurm import sbatch
from queuewise.views import forecasts
from queuewise.workflows.source import Source, listed
from queuewise.workflows.training import load_for_prediction, models_of, site_of_store

log = logging.getLogger(__name__)

# Slurm's own default max_script_size.
_MOST_SCRIPT_BYTES = 4 * 2**20
_STALE_SECONDS = 3600


@dataclass(frozen=True)
class Prediction:
    figures: dict[str, Any]
    """As `queuewise predict --format json` prints them."""
    lines: list[str]
    """The same in plain words."""
    reasons: list[str]
    similar_jobs: pl.DataFrame


def predict(source: Source, arguments: str | Sequence[str]) -> Prediction:
    """For what `sbatch ARGUMENTS` would submit now, as the source's `user`, or else as you."""
    options = _options(shlex.split(arguments) if isinstance(arguments, str) else list(map(str, arguments)))
    request = sbatch.as_request(options)
    if len(users := listed(source.user) or [getpass.getuser()]) > 1:
        raise PredictionError("--user takes one name here.")
    if "," in options.get("clusters", ""):
        raise PredictionError("--clusters names several. Ask for one at a time.")
    site = site_of_store(replace(source, cluster=source.cluster or options.get("clusters")))
    history, now = load_for_prediction(site), int(time.time())
    require_usable(history, 1, "predict")
    largest = history.select(col("size", "gpus", "memory_bytes").max()).row(0)
    amounts = {"CPUs": request.cpus_requested, "GPUs": request.gpus, "memory": request.memory_bytes}
    for (noun, amount), most in zip(amounts.items(), largest, strict=True):
        if amount and most is not None and amount > most:
            log.warning("No job here has had so much in %s. It may never start, and this is only a guess.", noun)
    if saved := models_of(site, history).newest(MODEL_FORMAT):
        model = Model(boosters_from(saved.texts), saved.manifest.rates, saved.manifest.jobs)
    else:
        log.warning("There is no model yet, so this comes from simple rules. Run `queuewise train`.")
        model = Model({}, {}, 0)
    last = history.select(pl.max_horizontal(col("submitted", "started", "ended").max())).item()
    if now - last > _STALE_SECONDS:
        log.warning(
            "The store's last event is %s old, so this is for a job submitted then. `queuewise collect` catches up.",
            units.span(now - last),
        )
        now = last
    if (
        request.queue
        and history["queue"].count()
        and not set(request.queue.split(",")) & set(history["queue"].unique())
    ):
        log.warning("No job has run in the queue %s. Is it misspelt?", request.queue)
    asked = request._asdict() | {"username": users[0], "queue": request.queue and request.queue.partition(",")[0]}
    found = answer(model, history, asked, now + 1)
    figures = found.figures | found.request | {"assumed": found.assumed, "model_version": saved and saved.version}
    similar = found.similar_jobs.select(
        "job_id", "name", "state", "cpus", "limit_seconds", "run_seconds", "queued_seconds"
    )
    return Prediction(figures, list(forecasts.in_words(found)), list(forecasts.reasons(found)), similar)


def _options(arguments: list[str]) -> sbatch.Options:
    """As in sbatch, a flag beats the environment, which beats the script."""
    if not arguments:
        raise PredictionError("Give a job script, or sbatch's flags, such as --time=4:00:00 --ntasks=16.")
    unknown: list[str] = []
    flags, rest = sbatch.split_flags(arguments, unknown)
    if unknown:
        raise PredictionError(f"{unknown[0]} is not one of sbatch's flags, or of this command's.")
    script = {"job-name": "wrap"} if "wrap" in flags else {}
    if rest:
        script = {"job-name": "sbatch" if rest[0] == "-" else Path(rest[0]).name}
        lines = _read_script(rest[0]).splitlines()
        if foreign := next((line for line in lines if line.startswith(("#PBS", "#BSUB", "#$ "))), None):
            log.warning("%s: only #SBATCH lines are read, so give what %r asks for as flags.", rest[0], foreign[:60])
        script |= sbatch.in_script(lines, rest[0], unknown)
    if unknown:
        log.warning("%s: passed over %s, which sbatch itself does not have.", rest[0], ", ".join(unknown))
    return sbatch.merged(script, sbatch.in_environment(os.environ), flags)


def _read_script(path: str) -> str:
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            content = file.read(_MOST_SCRIPT_BYTES + 1)
    except OSError as error:
        raise PredictionError(f"{path}: cannot read the job script: {error.strerror}.") from error
    if len(content) > _MOST_SCRIPT_BYTES:
        raise PredictionError(f"{path}: a job script may have at most {_MOST_SCRIPT_BYTES:,} bytes.")
    text: str = webencodings.decode(content, "utf-8")[0]
    if not text.lstrip().startswith("#"):
        raise PredictionError(f"{path}: this is not a job script, which begins with a line such as #!/bin/bash.")
    return text
