"""The seconds until each job of a queue starts or ends: by a rule, which a cluster's own trees correct."""

from __future__ import annotations

import msgspec
import numpy as np
import polars as pl
from polars import col

from queuewise.prediction.history import NO_LIMIT
from queuewise.prediction.waiting.clues import FRONT, QUEUE, WAITS, end_clues, start_clues, surveyed
from queuewise.prediction.waiting.pools import Pool
from queuewise.prediction.waiting.precedents import Numbers, Precedents
from queuewise.prediction.waiting.sample import Sample

MODEL, HISTORY, LIMITS = "model", "history", "limits"
# The rules give log(1 + seconds). A job that has waited long is probably held back by something that no plan knows.
_START_RULE = (
    0.45 * (col("age") + col("plan") / 10 + 30).log()
    + 0.35 * (col("plan") + col("age") / 2 + 30).log()
    + 0.2 * (col("limit_seconds").clip(0, 86_400) * (col("turn") + 1)).log()
)
END_RULE = col("left").log1p()
# How far the waits of similar jobs move the rule, and how far above it 9 in 10 of the starts lie on public logs.
_TRUST_IN_WAITS, _RULES_MARGIN, _LEAST_MARGIN = 0.3, 1.7, 1.3
_MOST_SECONDS = 10 * 365 * 86_400
# It tells apart the waiting jobs that a long queue's sample leaves out.
_ROUGH_START = 0.5 * (col("moment") - col("eligible") + 60).clip(1).log() + 0.3 * (col("rank") + 1).log()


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
    queue = queue.select(QUEUE).with_columns(rank=(WAITS & ~col("is_capped")).cum_sum().over("queue"))
    back = Sample.of(queue, WAITS & ((col("rank") > FRONT) | col("is_capped")))
    kept, tasks = back.thinned(queue["tasks"].to_numpy())
    jobs = surveyed(queue[kept].with_columns(tasks=tasks), pools or model.pools, precedents)
    waits = queue["started"].is_null().to_numpy()
    seconds, upper = np.full((2, queue.height), np.nan)
    if waits.any():
        rough = queue.select(_ROUGH_START).to_series().to_numpy()
        seconds[kept[waits[kept]]], upper[kept[waits[kept]]] = _starts(jobs, precedents, model, zone)
        seconds, upper = (
            np.expm1(back.filled(logs - rough) + rough).clip(0, _MOST_SECONDS) for logs in (seconds, upper)
        )
    if not waits.all():
        seconds[~waits] = _ends(jobs.filter(~WAITS), precedents, model)
    has_trees = pl.Series(np.where(waits, model.start is not None, model.end is not None))
    return pl.select(
        seconds=pl.Series(seconds, nan_to_null=True),
        upper=pl.Series(np.maximum(seconds, upper), nan_to_null=True),
        basis=pl.when(has_trees).then(pl.lit(MODEL)).otherwise(pl.lit(HISTORY if past.height else LIMITS)),
    )


def _starts(jobs: pl.DataFrame, precedents: Precedents, model: QueueModel, zone: str) -> tuple[Numbers, Numbers]:
    """Return log(1 + seconds) until each waiting job starts, and its bound."""
    rows = jobs["started"].is_null().arg_true()
    rule = jobs[rows].select(_START_RULE).to_series().to_numpy()
    same, shape = (precedents.waits(jobs[rows], group)["wait_left"] for group in ("same", "shape"))
    logs = rule + np.nan_to_num(_TRUST_IN_WAITS * (np.log1p(np.where(np.isnan(same), shape, same)) - rule))
    if not (model.start and model.upper):
        return logs, logs + _RULES_MARGIN
    clues = start_clues(jobs, rows, precedents, zone)
    # Trees know no wait beyond those that they have learned, so a flood of jobs would break their bound.
    return model.start.sums(clues), np.maximum(model.upper.sums(clues), logs + _LEAST_MARGIN)


def _ends(running: pl.DataFrame, precedents: Precedents, model: QueueModel) -> Numbers:
    """Return the seconds until each job ends. We cannot tell for one with neither a limit nor a precedent."""
    moves = np.zeros(running.height)
    if model.end:
        sample = Sample.of(running, pl.lit(True))
        moves[sample.rows] = model.end.sums(end_clues(running, pl.Series(sample.rows), precedents))
        moves = sample.filled(moves)
    is_endless = (col("limit_seconds") == NO_LIMIT) & (col("left") == col("limit_left"))
    seconds = ((END_RULE + pl.Series(moves)).exp() - 1).clip(0, "limit_left")
    return running.select(pl.when(~is_endless).then(seconds)).to_series().to_numpy()
