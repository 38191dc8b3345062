"""Learn from the queues of past moments when a job in the queue starts or ends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers
from queuewise.prediction.history import NO_LIMIT
from queuewise.prediction.model import load_lightgbm
from queuewise.prediction.waiting.clues import QUEUE, WAITS, end_clues, start_clues, surveyed
from queuewise.prediction.waiting.expectation import END_RULE, Forest, QueueModel
from queuewise.prediction.waiting.pools import Pool
from queuewise.prediction.waiting.precedents import PAST, Precedents

_MOST_MOMENTS, _JOBS_FOR_A_MOMENT, _MOST_ROWS = 1500, 10, 600_000
_MOST_SECONDS = 365 * 86_400
# Of each moment's waiting jobs, and of its running jobs.
_MOST_EXAMPLES = 40
_LEAST_JOBS = 500
_DEPTH = 8
_PARAMETERS = {
    **{"learning_rate": 0.12, "num_leaves": 48, "max_depth": _DEPTH, "max_bin": 63},
    **{"min_data_in_leaf": 100, "feature_fraction": 0.3, "extra_trees": True},
    **{"deterministic": True, "force_col_wise": True, "verbose": -1},
}
_KEPT_SHARE = 0.9
_START = {"objective": "huber", "alpha": 0.7, "num_iterations": 150}
_UPPER = {"objective": "quantile", "alpha": _KEPT_SHARE, "num_iterations": 50, "num_leaves": 16}
_END = {"objective": "l1", "num_iterations": 60, "num_leaves": 24}


def known_at(history: pl.DataFrame, until: int) -> pl.DataFrame:
    """Return the history as it stood before this second."""
    times = (pl.when(col(name) < until).then(name).alias(name) for name in ("eligible", "started", "ended"))
    return history.filter(col("submitted") < until).with_columns(*times, col("limit_seconds").fill_null(NO_LIMIT))


def past_of(history: pl.DataFrame) -> pl.DataFrame:
    return history.drop_nulls(["run_seconds", "started", "ended"]).select(PAST)


def queues_at(history: pl.DataFrame, moments: Integers) -> pl.DataFrame:
    """Return the queues of these ascending moments, with the `seconds` until each job really started or ended."""
    first, counts = _stays(history, moments)
    rows = np.repeat(np.arange(history.height), counts)
    moment = moments[first[rows] + np.arange(len(rows)) - (counts.cumsum() - counts)[rows]]
    jobs = history.select(*PAST, "cpus", "gpus", "memory_bytes", "run_seconds", "reported")[rows].with_columns(
        moment=moment
    )
    runs = col("started") <= col("moment")
    return jobs.with_columns(
        seconds=pl.when(runs).then(pl.when(col("run_seconds") >= 0).then("ended")).otherwise("started") - col("moment"),
        started=pl.when(runs).then("started"),
        cpus=pl.coalesce(pl.when(runs).then("cpus"), "size"),
        tasks=pl.lit(1, pl.Int64),
        is_capped=False,
    ).select(*QUEUE, "seconds", "reported", is_open=col("ended").is_null())


def _stays(history: pl.DataFrame, moments: Integers) -> tuple[Integers, Integers]:
    """Return the first of the moments at which each job was in the queue, and how many there were."""
    first, stop = (np.searchsorted(moments, history[name].fill_null(2**62)) for name in ("eligible", "ended"))
    return first, (stop - first).clip(0)


def learn(history: pl.DataFrame, until: int, pools: list[Pool], zone: str) -> QueueModel:
    """`history` must be as it was `known_at` this second."""
    if history.height < _LEAST_JOBS:
        return QueueModel(pools)
    if (queues := queues_at(history, _moments(history, until))).height < _LEAST_JOBS:
        return QueueModel(pools)
    jobs = surveyed(queues, pools, precedents := Precedents(past_of(history)))
    # What has lasted so long without an end is taken to last as long again.
    seconds = pl.coalesce("seconds", pl.when("is_open").then(2 * (until - col("moment"))))
    jobs = jobs.with_columns(outcome=pl.when(WAITS).then(seconds.log1p()).otherwise(col("seconds").log1p() - END_RULE))
    start = upper = end = None
    if (rows := _examples(jobs, WAITS)) is not None:
        clues, examples = start_clues(jobs, rows, precedents, zone), jobs[rows]
        start, upper = _grow(clues, examples, _START), _bound(clues, examples)
    if (rows := _examples(jobs, ~WAITS)) is not None:
        end = _grow(end_clues(jobs, rows, precedents), jobs[rows], _END)
    return QueueModel(pools, start, upper, end)


def _moments(history: pl.DataFrame, until: int) -> Integers:
    """Spread moments at random over the last year, and fewer of them if the queues were long."""
    since = max(history["submitted"][0], until - _MOST_SECONDS)
    count = min(_MOST_MOMENTS, history.height // _JOBS_FOR_A_MOMENT)
    moments = np.random.default_rng(0).integers(since, until, count)
    rows = _stays(history, np.sort(moments))[1].sum()
    return np.unique(moments[: 1 + count * _MOST_ROWS // max(1, rows)])


def _examples(jobs: pl.DataFrame, among: pl.Expr) -> pl.Series | None:
    """Return some rows of each moment, unless they are of too few jobs to learn from."""
    told = jobs.with_row_index("row").filter(among, col("outcome").is_not_null())
    told = told.select("row", "moment", "eligible", luck=np.random.default_rng(0).random(told.height))
    chosen = told.filter(col("luck") * pl.len().over("moment") < _MOST_EXAMPLES)
    return chosen["row"] if chosen["eligible"].n_unique() >= _LEAST_JOBS // 2 else None


def _bound(clues: pl.DataFrame, examples: pl.DataFrame) -> Forest:
    """Trees look too good on what they have learned, so the latest moments set their level."""
    is_early = examples.select(col("moment").rank("ordinal") <= 0.7 * pl.len()).to_series()
    forest = _grow(clues.filter(is_early), examples.filter(is_early), _UPPER)
    misses = examples["outcome"].filter(~is_early).to_numpy() - forest.sums(clues.filter(~is_early))
    return msgspec.structs.replace(forest, shift=float(np.quantile(misses, _KEPT_SHARE)))


def _grow(clues: pl.DataFrame, examples: pl.DataFrame, aim: Mapping[str, object]) -> Forest:
    lightgbm = load_lightgbm()
    known = lightgbm.Dataset(clues.cast(pl.Float32).to_numpy(), examples["outcome"].to_numpy())
    return flattened(lightgbm.train({**_PARAMETERS, **aim}, known).dump_model(), clues.columns)


def flattened(dump: Mapping[str, Any], clues: list[str]) -> Forest:
    """Convert a booster's `dump_model()`."""
    forest = Forest(clues, _DEPTH, [], [], [], [])

    def add(node: Mapping[str, Any]) -> int:
        place = len(forest.clue)
        forest.clue.append(0)
        forest.number.append(node["threshold"] if "threshold" in node else node["leaf_value"])
        forest.children.extend((place, place))
        if "threshold" in node:
            # Where training met no unknown value, LightGBM takes one for 0.
            unknown_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
            forest.clue[place] = node["split_feature"] + (0 if unknown_left else len(clues))
            forest.children[2 * place : 2 * place + 2] = add(node["left_child"]), add(node["right_child"])
        return place

    forest.roots.extend(add(tree["tree_structure"]) for tree in dump["tree_info"])
    return forest
