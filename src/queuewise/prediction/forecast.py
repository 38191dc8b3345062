"""From a model and a history to calibrated predictions, in the units that users read."""

from __future__ import annotations

from functools import partial

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers, Numbers
from queuewise.prediction import baselines
from queuewise.prediction.bounds import BOUNDS, correction, witnesses
from queuewise.prediction.features import LONGEST_SHARE, USUAL_CPU_USE, Describe
from queuewise.prediction.model import Model
from queuewise.prediction.targets import TARGETS

PREDICTED = (
    *("run_seconds_predicted", "limit_seconds_suggested", "cpus_predicted", "failure_probability"),
    *("wait_seconds_predicted", "wait_seconds_upper", "memory_bytes_suggested", "timeout_probability"),
    *("out_of_memory_probability", "basis"),
)
# What a prediction rests on.
MODEL, NEW_USER, LITTLE_HISTORY = "model", "new_user", "little_history"
_SHORTEST_LIMIT_SECONDS = 300
_MEMORY_STEP_BYTES = 64 * 2**20


def forecast(model: Model, history: pl.DataFrame, rows: Integers, describe: Describe) -> pl.DataFrame:
    """For the jobs at these ascending rows, which need a limit. Each sees only what came before its submit second."""
    seconds = history["submitted"].to_numpy()[rows]
    calibrated = [name for name in BOUNDS if name in model.boosters or name == "wait_upper"]
    seen = {name: witnesses(name, history, seconds) for name in calibrated}
    needed = np.unique(np.concatenate([rows, *(jobs["row"].to_numpy() for jobs in seen.values())]))
    known = describe(needed)

    def raw(name: str, some: Integers) -> Numbers:
        theirs = known[np.searchsorted(needed, some)]
        found = model.apply(name, theirs)
        if found is None:
            # From 0, calibration makes the bound a plain quantile of the latest waits.
            plain = 0.0 if name == "wait_upper" else np.nan
            return np.log1p(baselines.recent_wait(history, some)) if name == "wait" else np.full(len(some), plain)
        offered = pl.when(BOUNDS[name].offered if name in BOUNDS else True).then("raw")
        return theirs.with_columns(raw=found).select(offered).to_series().to_numpy(writable=True)

    outputs = {name: raw(name, rows) for name in TARGETS}
    for name, jobs in seen.items():
        outputs[name] += correction(name, jobs, partial(raw, name), seconds)
    jobs = history[rows].select("job_id", "limit_seconds", "size")
    return _in_units(
        jobs.hstack(known[np.searchsorted(needed, rows)]).hstack(pl.DataFrame(outputs).fill_nan(None)), model
    )


def _in_units(jobs: pl.DataFrame, model: Model) -> pl.DataFrame:
    limit, is_new = col("limit_seconds"), col("user.ended") == 0
    share = pl.coalesce(col("run").exp(), baselines.LAST_TWO_SHARE)
    run = (share * limit).round().clip(1, limit)
    needed = pl.max_horizontal(pl.max_horizontal("limit", LONGEST_SHARE).exp() * limit, run, _SHORTEST_LIMIT_SECONDS)
    suggested = pl.when(col("limit").is_null()).then(limit).otherwise(_up_to(needed, 60).clip(None, limit))
    memory = _up_to(col("memory").exp(), _MEMORY_STEP_BYTES) * col("size")
    rates = {name: pl.lit(model.rates.get(name), pl.Float64) for name in ("failure", "timeout", "out_of_memory")}
    own_rate = (col("user.slow_failures").fill_nan(None) * col("user.ended") + 2 * rates["failure"]) / (
        col("user.ended") + 2
    )
    failure = pl.coalesce("failure", own_rate, rates["failure"])
    upper = (col("wait_upper").exp() - 1 + 1e-6).floor().clip(0, 10**9)
    return jobs.select(
        "job_id",
        run_seconds_predicted=run.cast(pl.Int64),
        limit_seconds_suggested=suggested.cast(pl.Int64),
        cpus_predicted=(pl.coalesce("cpu_use", USUAL_CPU_USE).clip(0) * col("size")).round(2),
        memory_bytes_suggested=memory.cast(pl.Int64, strict=False),
        failure_probability=failure.round(6),
        timeout_probability=pl.coalesce("timeout", rates["timeout"]).clip(0, failure).round(6),
        out_of_memory_probability=pl.coalesce("out_of_memory", rates["out_of_memory"]).clip(0, failure).round(6),
        wait_seconds_predicted=(col("wait").exp() - 1).round().clip(0, upper).cast(pl.Int64),
        wait_seconds_upper=upper.cast(pl.Int64),
        basis=pl.when("run" not in model.boosters)
        .then(pl.lit(LITTLE_HISTORY))
        .when(is_new)
        .then(pl.lit(NEW_USER))
        .otherwise(pl.lit(MODEL)),
    )


def _up_to(amount: pl.Expr, step: int) -> pl.Expr:
    return (amount / step).ceil() * step
