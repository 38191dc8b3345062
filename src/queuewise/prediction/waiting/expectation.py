"""The seconds until each job of a queue starts or ends: by a rule, which a cluster's own trees correct."""

from __future__ import annotations

from collections.abc import Callable

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from queuewise.prediction.history import NO_LIMIT
from queuewise.prediction.waiting.clues import WAITS, end_clues, start_clues, surveyed
from queuewise.prediction.waiting.pools import Pool
from queuewise.prediction.waiting.precedents import Precedents

MODEL_NAME = "queue"
MODEL, HISTORY, LIMITS = "model", "history", "limits"
# The rules give log(1 + seconds).
START_RULE = 0.5 * (col("age") + 60).log() + 0.5 * (col("plan") + col("age") / 2).log1p()
END_RULE = col("left").log1p()
# The trees are walked for at most so many jobs. Each of the others takes the correction of its neighbours.
_MOST_WALKED = 600


class Forest(msgspec.Struct, frozen=True):
    """Trees as flat lists, with an entry for each node. A leaf is its own child, and its number is its value."""

    clues: list[str]
    depth: int
    roots: list[int]
    clue: list[int]
    """A place in `clues`; beyond their end, it counts on for splits that send an unknown value to the right."""
    number: list[float]
    children: list[int]
    """Two for each node."""
    shift: float = 0.0

    def sums(self, clues: pl.DataFrame) -> NDArray[np.float64]:
        known = clues.select(self.clues).cast(pl.Float32).to_numpy()
        values = np.hstack([np.where(np.isnan(known), unknown, known) for unknown in (-np.inf, np.inf)])
        clue, number, children = np.array(self.clue), np.array(self.number), np.array(self.children)
        nodes, firsts = np.tile(self.roots, (len(values), 1)), np.arange(len(values))[:, None] * values.shape[1]
        flat = values.ravel()
        for _ in range(self.depth):
            nodes = children.take(2 * nodes + (flat.take(firsts + clue.take(nodes)) > number.take(nodes)))
        sums: NDArray[np.float64] = number.take(nodes).sum(axis=1) + self.shift
        return sums


class QueueModel(msgspec.Struct, frozen=True):
    pools: list[Pool]
    start: Forest | None = None
    upper: Forest | None = None
    end: Forest | None = None


def expect(
    queue: pl.DataFrame, past: pl.DataFrame, pools: list[Pool], model: QueueModel | None, zone: str
) -> pl.DataFrame:
    """Return the `seconds` until each job starts or ends, a bound `upper` on its start, and their `basis`."""
    precedents, model = Precedents(past), model or QueueModel([])
    jobs = surveyed(queue, pools or model.pools, precedents)
    logs = jobs.select(pl.when(WAITS).then(START_RULE).otherwise(END_RULE)).to_series().to_numpy(writable=True)
    upper, waits = np.full(jobs.height, np.nan), jobs["started"].is_null().to_numpy()
    if model.start and model.upper and waits.any():
        moves = _moves(jobs, WAITS, lambda rows: start_clues(jobs, rows, precedents, zone), model.start, model.upper)
        logs, upper = logs + moves[0], np.where(waits, logs + np.maximum(*moves), np.nan)
    if model.end and not waits.all():
        logs += _moves(jobs, ~WAITS, lambda rows: end_clues(jobs, rows, precedents), model.end)[0]
    has_trees = pl.Series(np.where(waits, model.start is not None, model.end is not None))
    seconds = pl.lit(pl.Series(np.expm1(logs))).clip(0)
    is_endless = (col("limit_seconds") == NO_LIMIT) & (col("left") == col("limit_left"))
    return jobs.select(
        seconds=pl.when(WAITS).then(seconds).when(~is_endless).then(seconds.clip(0, "limit_left")),
        upper=pl.Series(np.expm1(upper), nan_to_null=True).clip(0),
        basis=pl.when(has_trees).then(pl.lit(MODEL)).otherwise(pl.lit(HISTORY if past.height else LIMITS)),
    )


def _moves(
    jobs: pl.DataFrame, among: pl.Expr, describe: Callable[[pl.Series], pl.DataFrame], *forests: Forest
) -> NDArray[np.float64]:
    """Return each forest's correction of each job, which is 0 for those that are not `among` its own."""
    keys = ("scene", "username", "queue", "limit_seconds", "size")
    kinds = jobs.with_row_index("row").filter(among).select("row", *keys).sort(*keys, "row")
    walked = np.arange(kinds.height)
    if kinds.height > _MOST_WALKED:
        firsts = np.flatnonzero(np.diff(kinds.select(pl.struct(keys).rle_id()).to_series(), prepend=-1))
        edges = _thinned(np.union1d(firsts, firsts[1:] - 1), _MOST_WALKED * 2 // 3)
        walked = np.union1d(edges, _thinned(walked, _MOST_WALKED - len(edges)))
    clues, moves = describe(kinds["row"].gather(walked)), np.zeros((len(forests), jobs.height))
    for move, forest in zip(moves, forests, strict=True):
        move[kinds["row"].to_numpy()] = np.interp(np.arange(kinds.height), walked, forest.sums(clues))
    return moves


def _thinned(places: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    return places[np.linspace(0, len(places) - 1, min(most, len(places))).astype(np.int64)]
