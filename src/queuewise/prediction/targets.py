"""What is predicted, and how each model learns it. A new one is a line in TARGETS."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers, Numbers
from queuewise.prediction.features import Known, Values, longest_share, otherwise, usual_cpu_use

LIMIT_COVERAGE, WAIT_COVERAGE = 0.99, 0.9


class Target(NamedTuple):
    outcome: pl.Expr
    """Over the history; null where a job does not tell."""
    about: str
    """Which of the features' TOPICS it sees."""
    parameters: Mapping[str, object]
    rounds: int = 200
    anchor: Callable[[Known], Values | float] = lambda _: 0.0
    """The model learns the outcome's distance from this, since trees cannot copy a number."""
    burst_damping: float = 0
    """A job's weight is divided by this power of the number that its user submitted in that hour."""
    most_leaves: int = 31
    recency: float = 2
    """The newest job weighs e to this power times as much as the oldest."""

    @property
    def is_chance(self) -> bool:
        return self.parameters["objective"] == "binary"


def _quantile(share: float) -> dict[str, object]:
    return {"objective": "quantile", "alpha": share}


def _usual_share(known: Known) -> Values:
    return known["same.usual_share"]


def _usual_cpu_use(known: Known) -> Values:
    return otherwise(usual_cpu_use(known), 1)


_MEDIAN: dict[str, object] = {"objective": "l1"}
_CHANCE = {"objective": "binary", "learning_rate": 0.05, "lambda_l2": 10}
_FINE = {"learning_rate": 0.04, "extra_trees": False}
_SHARE = (col("run_seconds") / col("limit_seconds")).log()
_WAIT = col("queued_seconds").log1p()

TARGETS = {
    # This explains a run time, and predicts it where OUTLASTS is missing or at a loss.
    "run": Target(_SHARE, "outcome", _MEDIAN | {"learning_rate": 0.12}, 60, _usual_share, recency=0),
    "limit": Target(
        _SHARE.clip(upper_bound=0), "outcome", _quantile(LIMIT_COVERAGE), 150, longest_share, burst_damping=1
    ),
    "cpu_use": Target(col("busy_cpus") / col("size"), "usage", _MEDIAN, 100, _usual_cpu_use),
    "failure": Target(col("failed"), "outcome", _CHANCE, recency=0),
    "timeout": Target(col("timed_out"), "outcome", _CHANCE, 120, recency=0),
    "out_of_memory": Target(col("out_of_memory"), "usage", _CHANCE, 120, recency=0),
    "wait": Target(_WAIT, "wait", _MEDIAN | _FINE, 400, burst_damping=0.25, most_leaves=63),
    "wait_upper": Target(_WAIT, "wait", _quantile(WAIT_COVERAGE), 150),
}

# A job often ends about when one of several earlier jobs did, and trees cannot copy a number. But they can tell
# whether it outlasts a point in its run, if the earlier runs are measured against that point.
_BAGGED = {"learning_rate": 0.06, "feature_fraction": 0.12, "bagging_fraction": 0.3, "bagging_freq": 1}
_QUICK_BINS = {"max_bin": 63, "bin_construct_sample_cnt": 10_000}
OUTLASTS = Target(_SHARE, "course", _CHANCE | _BAGGED | _QUICK_BINS | {"extra_trees": False}, 160)
_MOST_CHECKPOINTS, _CHECKPOINTS_PER_JOB = 120_000, 8
_SCATTERED_SHARE = 0.3


def checkpoints(jobs: pl.DataFrame, known: Known, seed: int) -> tuple[Integers, Numbers]:
    """Draw what OUTLASTS learns from: rows of these jobs, each with a point in time as a log share of its limit."""
    random, count = np.random.default_rng(seed), min(_MOST_CHECKPOINTS, _CHECKPOINTS_PER_JOB * jobs.height)
    # Errors grow with the limit, and the jobs of one user's day tell much the same.
    weight = (col("limit_seconds") / pl.len().over("username", col("submitted") // 86_400)).sqrt()
    totals = jobs.select(weight.cum_sum()).to_series().to_numpy()
    rows = totals.searchsorted((np.arange(count) + random.random()) / count * totals[-1])

    def either(chance: float, one: Values | float, other: Values | float) -> Values:
        return np.where(random.random(count) < chance, one, other)

    # Most points lie near the runs of similar jobs, where the answer turns. The rest cover the whole limit.
    similar = either(0.5, known["same.usual_share"][rows], known["same.newest_share"][rows])
    near = similar + random.laplace(size=count) * either(0.5, 0.1, 1)
    spread = 1 - random.random(count)
    scattered = either(0.7, np.log(spread), spread * known["request.least_share"][rows])
    return rows, np.where(near < 0, either(_SCATTERED_SHARE, scattered, near), scattered)
