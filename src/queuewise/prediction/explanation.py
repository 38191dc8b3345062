"""What a prediction rests on."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.prediction.features import PEERS, SIMILAR
from queuewise.prediction.model import Model

_EXPLAINED = {"run_seconds": "run", "failure": "failure", "wait_seconds": "wait"}
_IMPORTANCE = pl.Schema({"target": pl.String(), "source": pl.String(), "share": pl.Float64()})
SOURCES = {"request": "the request, and the hour", **{group: peers.label for group, peers in PEERS.items()}}


def importance(model: Model, known: pl.DataFrame) -> pl.DataFrame:
    """By each group of features' share of the Shapley values over these jobs; the largest first."""
    rows = [
        (target, feature.partition(".")[0], move)
        for target, name in _EXPLAINED.items()
        if name in model.boosters
        for feature, move in model.contributions(name, known).items()
    ]
    moves = pl.DataFrame(rows, schema=_IMPORTANCE, orient="row").group_by("target", "source").sum()
    shares = moves.with_columns(col("share") / col("share").sum().over("target")).filter(col("share").fill_nan(0) > 0)
    return shares.sort("target", "share", "source", descending=[False, True, False])


def similar_jobs(history: pl.DataFrame, row: int, count: int) -> tuple[str | None, pl.DataFrame]:
    """The closest group of the user's jobs of which any had ended at this job's submission, and its latest."""
    before = history.filter(col("ended") < history["submitted"][row], col("run_seconds") > 0)
    before = before.filter(col("username").eq_missing(history["username"][row]))
    for group in SIMILAR:
        alike = [key.eq_missing(history[row].select(key).item()) for key in PEERS[group].keys]
        if (found := before.filter(alike)).height:
            return group, found.sort("ended", maintain_order=True).tail(count).reverse()
    return None, before
