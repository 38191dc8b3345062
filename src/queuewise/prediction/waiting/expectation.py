"""The seconds until each job of a queue starts or ends: by a rule, which a cluster's own trees correct."""

from __future__ import annotations

from collections.abc import Callable

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from queuewise.prediction.history import NO_LIMIT
from queuewise.prediction.waiting.clues import QUEUE, WAITS, end_clues, start_clues, surveyed
from queuewise.prediction.waiting.pools import Pool
from queuewise.prediction.waiting.precedents import Numbers, Precedents

MODEL, HISTORY, LIMITS = "model", "history", "limits"
# The rules give log(1 + seconds). A job that has waited long is probably held back by something that no plan knows.
START_RULE = (
    0.45 * (col("age") + col("plan") / 10 + 30).log()
    + 0.35 * (col("plan") + col("age") / 2 + 30).log()
    + 0.2 * (col("limit_seconds").clip(0, 86_400) * (col("turn") + 1)).log()
)
END_RULE = col("left").log1p()
# How far the waits of similar jobs move the rule, and how far above it 9 in 10 of the starts lie on public logs.
_TRUST_IN_WAITS, _RULES_MARGIN = 0.3, 1.7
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

    def sums(self, clues: pl.DataFrame) -> Numbers:
        known = clues.select(self.clues).cast(pl.Float32).to_numpy()
        values = np.hstack([np.where(np.isnan(known), unknown, known) for unknown in (-np.inf, np.inf)])
        clue, number, children = np.array(self.clue), np.array(self.number), np.array(self.children)
        nodes, firsts = np.tile(self.roots, (len(values), 1)), np.arange(len(values))[:, None] * values.shape[1]
        flat = values.ravel()
        for _ in range(self.depth):
            nodes = children.take(2 * nodes + (flat.take(firsts + clue.take(nodes)) > number.take(nodes)))
        sums: Numbers = number.take(nodes).sum(axis=1) + self.shift
        return sums


class QueueModel(msgspec.Struct, frozen=True):
    pools: list[Pool]
    start: Forest | None = None
    upper: Forest | None = None
    """These two give log(1 + seconds)."""
    end: Forest | None = None
    """It gives how far END_RULE is off."""


def expect(
    queue: pl.DataFrame, past: pl.DataFrame, pools: list[Pool], model: QueueModel | None, zone: str
) -> pl.DataFrame:
    """Return the `seconds` until each job starts or ends, a bound `upper` on its start, and their `basis`."""
    precedents, model = Precedents(past), model or QueueModel([])
    jobs = surveyed(queue.select(QUEUE), pools or model.pools, precedents)
    jobs = jobs.with_columns(rule=pl.when(WAITS).then(START_RULE).otherwise(END_RULE))

    def starts(rows: pl.Series) -> list[Numbers]:
        rule = jobs["rule"].to_numpy()[rows]
        if model.start and model.upper:
            clues = start_clues(jobs, rows, precedents, zone)
            return [model.start.sums(clues) - rule, model.upper.sums(clues) - rule]
        same, shape = (precedents.waits(jobs[rows], group)["wait_left"] for group in ("same", "shape"))
        move = np.nan_to_num(_TRUST_IN_WAITS * (np.log1p(np.where(np.isnan(same), shape, same)) - rule))
        return [move, move + _RULES_MARGIN]

    logs, upper = jobs["rule"].to_numpy(writable=True), np.full(jobs.height, np.nan)
    if (waits := jobs["started"].is_null().to_numpy()).any():
        move, bound = _moves(jobs, WAITS, starts)
        logs, upper = logs + move, np.where(waits, logs + np.maximum(move, bound), np.nan)
    if (end := model.end) and not waits.all():
        logs += _moves(jobs, ~WAITS, lambda rows: [end.sums(end_clues(jobs, rows, precedents))])[0]
    has_trees = pl.Series(np.where(waits, model.start is not None, model.end is not None))
    seconds = pl.lit(pl.Series(np.expm1(logs))).clip(0)
    is_endless = (col("limit_seconds") == NO_LIMIT) & (col("left") == col("limit_left"))
    return jobs.select(
        seconds=pl.when(WAITS).then(seconds).when(~is_endless).then(seconds.clip(0, "limit_left")),
        upper=pl.Series(np.expm1(upper), nan_to_null=True).clip(0),
        basis=pl.when(has_trees).then(pl.lit(MODEL)).otherwise(pl.lit(HISTORY if past.height else LIMITS)),
    )


def _moves(jobs: pl.DataFrame, among: pl.Expr, correct: Callable[[pl.Series], list[Numbers]]) -> Numbers:
    """Return corrections of the rule for all jobs, from those of a few. They are 0 for jobs not `among` these."""
    keys = ("scene", "username", "queue", "limit_seconds", "size")
    kinds = jobs.with_row_index("row").filter(among).select("row", *keys).sort(*keys, "row")
    walked = np.arange(kinds.height)
    if kinds.height > _MOST_WALKED:
        firsts = np.flatnonzero(np.diff(kinds.select(pl.struct(keys).rle_id()).to_series(), prepend=-1))
        edges = _thinned(np.union1d(firsts, firsts[1:] - 1), _MOST_WALKED * 2 // 3)
        walked = np.union1d(edges, _thinned(walked, _MOST_WALKED - len(edges)))
    found = correct(kinds["row"].gather(walked))
    moves = np.zeros((len(found), jobs.height))
    moves[:, kinds["row"].to_numpy()] = [np.interp(np.arange(kinds.height), walked, some) for some in found]
    return moves


def _thinned(places: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    return places[np.linspace(0, len(places) - 1, min(most, len(places))).astype(np.int64)]
