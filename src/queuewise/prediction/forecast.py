"""From a model and a history to calibrated predictions, in the units that users read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from queuewise.compiling import Integers, Numbers
from queuewise.prediction import baselines
from queuewise.prediction.bounds import BOUNDS, correction, witnesses
from queuewise.prediction.features import Describe, Known, Values, longest_share, otherwise, usual_cpu_use
from queuewise.prediction.model import Model
from queuewise.prediction.targets import TARGETS

FIGURES = {
    **{"run_seconds_predicted": int, "limit_seconds_suggested": int, "cpus_predicted": float},
    **{"failure_probability": float, "wait_seconds_predicted": int, "wait_seconds_upper": int},
    **{"memory_bytes_suggested": int, "timeout_probability": float, "out_of_memory_probability": float},
    "limit_seconds_soft": int,
}
PREDICTED = (*FIGURES, "basis")
# What a prediction rests on.
MODEL, NEW_USER, LITTLE_HISTORY = "model", "new_user", "little_history"
SHORTEST_LIMIT_SECONDS = 300


class Calibration(NamedTuple):
    """For each of some seconds."""

    corrections: Mapping[str, Numbers]
    """What to add to each raw bound."""
    recent_wait: Numbers


def forecast(model: Model, history: pl.DataFrame, rows: Integers, describe: Describe) -> pl.DataFrame:
    """For the jobs at these ascending rows, which need a limit. Each sees only what came before its submit second."""
    jobs = history[rows]
    calibration = calibrate(model, history, jobs["submitted"].to_numpy(), describe)
    limit, size = (jobs[name].cast(pl.Float64).to_numpy() for name in ("limit_seconds", "size"))
    found = pl.DataFrame(figures(model, describe(rows), calibration, limit, size)).fill_nan(None)
    return found.cast({name: pl.Int64 for name, kind in FIGURES.items() if kind is int}, strict=False).select(PREDICTED)


def calibrate(model: Model, history: pl.DataFrame, seconds: Integers, describe: Describe) -> Calibration:
    """`describe` is called once."""
    calibrated = [name for name in BOUNDS if name in model.boosters or name == "wait_upper"]
    seen = {name: witnesses(name, history, seconds) for name in calibrated}
    needed = np.unique(np.concatenate([jobs["row"].to_numpy() for jobs in seen.values()]))
    known = describe(needed)

    def raw(name: str, rows: Integers) -> Numbers:
        return _raw(model, name, known.at(np.searchsorted(needed, rows)))

    corrections = {name: correction(name, jobs, partial(raw, name), seconds) for name, jobs in seen.items()}
    return Calibration(corrections, baselines.recent_wait(history, seconds))


def _raw(model: Model, name: str, known: Known) -> Numbers:
    if (found := model.apply(name, known)) is None:
        # From 0, calibration makes the bound a plain quantile of the latest waits.
        return np.full(len(known), 0.0 if name == "wait_upper" else np.nan)
    return np.where(BOUNDS[name].offered(known, found), found, np.nan) if name in BOUNDS else found


def figures(model: Model, known: Known, calibration: Calibration, limit: Numbers, size: Numbers) -> dict[str, Values]:
    """Each of PREDICTED. NaN is unknown."""
    raw = {name: _raw(model, name, known) for name in TARGETS}
    raw |= {name: raw[name] + by for name, by in calibration.corrections.items()}

    def modelled(name: str, fallback: Callable[[], Values]) -> Values:
        return raw[name] if name in model.boosters else fallback()

    def chance(name: str) -> Numbers:
        found = otherwise(raw[name], model.rates.get(name, np.nan))
        return np.where(found > failure, failure, found).round(6)

    share = np.exp(raw["run"]) if "run" in model.boosters else baselines.last_two_share(known)
    run = np.minimum(np.maximum(np.rint(share * limit), 1), limit)
    needed = np.maximum(np.exp(np.maximum(raw["limit"], longest_share(known))) * limit, run)
    failure = modelled("failure", lambda: _failure_rate(known, model.rates.get("failure", np.nan)))
    upper = np.minimum(np.maximum(np.floor(np.exp(raw["wait_upper"]) - 1 + 1e-6), 0), 10**9)
    wait = np.maximum(np.rint(np.exp(modelled("wait", lambda: np.log1p(calibration.recent_wait))) - 1), 0)
    # A correction that takes away more than there is was learned from busier jobs.
    cpu_use = modelled("cpu_use", lambda: usual_cpu_use(known))
    cpu_use = np.where(cpu_use <= 0, otherwise(usual_cpu_use(known), 0), cpu_use)
    basis = (NEW_USER, MODEL) if "run" in model.boosters else (LITTLE_HISTORY, LITTLE_HISTORY)
    return {
        "run_seconds_predicted": run,
        "limit_seconds_suggested": np.fmin(_up_to(np.maximum(needed, SHORTEST_LIMIT_SECONDS), 60), limit),
        "limit_seconds_soft": np.fmin(_up_to(needed, 60), limit),
        "cpus_predicted": (cpu_use * size).round(2),
        "failure_probability": failure.round(6),
        "wait_seconds_predicted": np.where(wait > upper, upper, wait),
        "wait_seconds_upper": upper,
        "memory_bytes_suggested": np.full(len(known), np.nan),
        "timeout_probability": chance("timeout"),
        "out_of_memory_probability": chance("out_of_memory"),
        "basis": np.where(known["user.ended"] == 0, *basis),
    }


def _failure_rate(known: Known, everyones: float) -> Values:
    """The user's own, drawn towards everyone's as by two more jobs."""
    ended = known["user.ended"].astype(np.float64)
    return otherwise((known["user.slow_failures"] * ended + 2 * everyones) / (ended + 2), everyones)


def _up_to(amount: Numbers, step: int) -> Numbers:
    return np.ceil(amount / step) * step
