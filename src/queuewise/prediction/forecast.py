"""From a model and a history to calibrated predictions, in the units that users read."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from queuewise.compiling import Flags, Integers, Numbers
from queuewise.prediction import baselines
from queuewise.prediction.bounds import BOUNDS, correction, waits_can_be_told, witnesses
from queuewise.prediction.features import Describe, Known, Values, longest_share, otherwise, usual_cpu_use
from queuewise.prediction.habits import Habits, habits, is_a_name
from queuewise.prediction.history import NO_LIMIT
from queuewise.prediction.model import Model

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
_RUNS_FOR_A_SOFT_LIMIT = 10


class Calibration(NamedTuple):
    """For each of some seconds."""

    corrections: Mapping[str, Numbers]
    """What to add to each raw bound."""
    recent_wait: Numbers
    tells_waits: Flags


class Asked(NamedTuple):
    """What jobs ask for, unrounded. The limit may be NO_LIMIT."""

    limit: Numbers
    size: Numbers
    memory: Numbers
    is_named: Flags


def forecast(model: Model, history: pl.DataFrame, rows: Integers, describe: Describe) -> pl.DataFrame:
    """For the jobs at these ascending rows, which need a limit. Each sees only what came before its submit second."""
    jobs, known = history[rows], describe(rows)
    calibration = calibrate(model, history, jobs["submitted"].to_numpy(), describe)
    limit, size, memory = (jobs[name].cast(pl.Float64).to_numpy() for name in ("limit_seconds", "size", "memory_bytes"))
    asked = Asked(limit, size, memory, np.array(list(map(is_a_name, jobs["name"]))))
    found = pl.DataFrame(figures(model, known, calibration, asked, habits(known, limit, asked.is_named))).fill_nan(None)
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
    return Calibration(corrections, baselines.recent_wait(history, seconds), waits_can_be_told(history, seconds))


def _raw(model: Model, name: str, known: Known) -> Numbers:
    if (found := model.apply(name, known)) is None:
        # From 0, calibration makes the bound a plain quantile of the latest waits.
        return np.full(len(known), 0.0 if name == "wait_upper" else np.nan)
    return np.where(BOUNDS[name].offered(known, found), found, np.nan) if name in BOUNDS else found


def figures(model: Model, known: Known, calibration: Calibration, asked: Asked, own: Habits) -> dict[str, Values]:
    """Each of PREDICTED. NaN is unknown. The suggestions are the request itself, which a finding's line may replace."""
    chances = _chances(model, known, own)
    run = _run(model, known, asked.limit, own, chances["timeout_probability"])
    limit = np.where(asked.limit == NO_LIMIT, np.nan, asked.limit)
    cpu_use = otherwise(_raw(model, "cpu_use", known), usual_cpu_use(known))
    # A correction that takes away more than there is was learned from busier jobs.
    cpu_use = np.where(cpu_use <= 0, otherwise(usual_cpu_use(known), 0), cpu_use)
    basis = (NEW_USER, MODEL) if "run" in model.boosters else (LITTLE_HISTORY, LITTLE_HISTORY)
    return {
        **chances,
        **waits(model, known, calibration),
        "run_seconds_predicted": run,
        "limit_seconds_suggested": limit,
        "limit_seconds_soft": np.minimum(otherwise(_soft_limit(model, known, calibration, run), np.inf), limit),
        "cpus_predicted": (cpu_use * asked.size).round(2),
        "memory_bytes_suggested": np.where(
            (own.usual_bytes <= asked.memory) & ~own.lately_ran_out, asked.memory, np.nan
        ),
        "basis": np.where(known["user.ended"] == 0, *basis),
    }


def waits(model: Model, known: Known, calibration: Calibration) -> dict[str, Values]:
    bound = _raw(model, "wait_upper", known) + calibration.corrections["wait_upper"]
    upper = np.minimum(np.maximum(np.floor(np.exp(bound) - 1 + 1e-6), 0), 10**9)
    typical = otherwise(_raw(model, "wait", known), np.log1p(calibration.recent_wait))
    found = {"predicted": np.minimum(np.maximum(np.rint(np.exp(typical) - 1), 0), upper), "upper": upper}
    return {f"wait_seconds_{name}": np.where(calibration.tells_waits, wait, np.nan) for name, wait in found.items()}


def _chances(model: Model, known: Known, own: Habits) -> dict[str, Values]:
    failure = otherwise(_raw(model, "failure", known), _failure_rate(known, model.rates.get("failure", np.nan)))
    kills, spared = {}, 1 - failure
    for name, floor in (("timeout", own.timeout), ("out_of_memory", own.out_of_memory)):
        modelled = otherwise(_raw(model, name, known), model.rates.get(name, np.nan))
        modelled = np.where(modelled > failure, failure, modelled)
        kills[f"{name}_probability"] = np.where(floor > 0, np.fmax(modelled, floor), modelled).round(6)
        spared = np.where(floor > 0, np.fmin(spared, 1 - floor), spared)
    return kills | {"failure_probability": (1 - spared).round(6)}


def _run(model: Model, known: Known, limit: Numbers, own: Habits, timeout: Values) -> Numbers:
    if "run" in model.boosters:
        # Without a limit, nothing in a new user's request gives the trees a scale.
        unscaled = np.where(known["user.ended"] == 0, baselines.unbounded_share(known), np.nan)
        share = otherwise(unscaled, np.exp(_raw(model, "run", known)))
    else:
        share = baselines.last_two_share(known)
    run = np.fmax(share * known["request.limit"].astype(np.float64), own.uncut_seconds)
    # The median of a job that probably times out is its limit.
    is_cut = (timeout > 0.5) & (own.timeout > 0) & (limit != NO_LIMIT)
    return np.where(is_cut, limit, np.minimum(np.maximum(np.rint(run), 1), limit))


def _soft_limit(model: Model, known: Known, calibration: Calibration, run: Numbers) -> Numbers:
    """What the scheduler can plan with, since a job that needs more gets it. NaN where nothing shows that less does."""
    longest = longest_share(known)
    if "limit" in model.boosters:
        share = np.maximum(_raw(model, "limit", known) + calibration.corrections["limit"], longest)
    else:
        share = np.where(known["same.ended"] >= _RUNS_FOR_A_SOFT_LIMIT, longest + math.log(2), np.nan)
    minutes: Numbers = np.ceil(np.maximum(np.exp(share) * known["request.limit"], run) / 60)
    return minutes * 60


def _failure_rate(known: Known, everyones: float) -> Values:
    """The user's own, drawn towards everyone's as by two more jobs."""
    ended = known["user.ended"].astype(np.float64)
    return otherwise((known["user.slow_failures"] * ended + 2 * everyones) / (ended + 2), everyones)
