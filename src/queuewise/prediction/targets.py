"""What is predicted, and how each model learns it. A new one is a line in TARGETS."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

import polars as pl
from polars import col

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
    "run": Target(
        _SHARE, "outcome", _MEDIAN | {"learning_rate": 0.06, "feature_fraction": 0.6}, 250, _usual_share, recency=0
    ),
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
