"""Tell each node's CPUs, GPUs and memory from what jobs held on it at once."""

from __future__ import annotations

import math
from collections import Counter

import polars as pl
from polars import col

from queuewise.simulation.calibration.node_use import NodeUse

_WELL_USED_JOBS, _FULL_SHARE = 10, 0.25
_COMMON_SHARE = 0.1
# Nodes whose sizes differ by less than this factor are of one kind, unless both sizes are common.
_NEAR = 1.25
_FEW_JOBS = 2
_MEMORY_GAP, _MEMORY_NEAR, _MEMORY_NODES = 1.5, 0.95, 3


def with_sizes(nodes: pl.DataFrame, use: NodeUse) -> pl.DataFrame:
    """Give each `node`, which has its `family`, its `cpus`, `gpus` and `memory_gib`. Memory is 0 if it is unknown."""
    lives = use.stretches.group_by("node").agg(life=col("end").max() - col("start").min())
    nodes = nodes.join(lives, on="node").join(use.shapes.group_by("node").agg(col("jobs").sum()), on="node")
    for resource in ("cpus", "gpus"):
        families = _own_sizes(nodes, use, resource).partition_by("family")
        nodes = nodes.join(pl.concat(one.select("node", _alike(one).alias(resource)) for one in families), on="node")
    held = nodes.join(_peaks(use, "mib"), on="node").partition_by("family", "cpus", "gpus")
    memories = pl.concat(one.select("node", memory_gib=_memories(one)) for one in held)
    return nodes.join(memories, on="node").with_columns(col("cpus").clip(1))


def _reached(share: float) -> pl.Expr:
    """Return the highest `level` that was reached or passed for this share of the `seconds`."""
    seconds = col("seconds").sort_by("level", descending=True)
    return col("level").sort(descending=True).filter(seconds.cum_sum() >= share * seconds.sum()).first()


def _peaks(use: NodeUse, resource: str) -> pl.DataFrame:
    """Give each node its `peak`, the `largest` job's part, and what more than a few jobs of one node have `proven`."""
    singles = (col("jobs") * col("is_single")).sort_by(resource, descending=True).cum_sum()
    proven = col(resource).sort(descending=True).filter(singles > _FEW_JOBS).first()
    by_jobs = use.shapes.group_by("node").agg(largest=col(resource).max(), proven=proven)
    peaks = use.levels.filter(resource=resource).group_by("node").agg(peak=_reached(0.01))
    return by_jobs.join(peaks, on="node", how="left").fill_null(0)


def _own_sizes(nodes: pl.DataFrame, use: NodeUse, resource: str) -> pl.DataFrame:
    """Give each node a `size` by its own jobs, and tell if it `was_full` often enough to be sure of that.

    Where a family's use has a flat top, it was full. A node's size is then its most usual level at or above its part
    of that top, so that wrong rows and jobs that were spread unevenly do not count. Elsewhere it is the most it held.
    """
    tops = use.totals.filter(resource=resource).group_by("family").agg(top=_reached(0.03), high=_reached(0.1))
    nodes = nodes.join(_peaks(use, resource), on="node").join(tops, on="family", how="left")
    part = pl.min_horizontal("peak", col("top") / pl.len().over("family"))
    nodes = nodes.with_columns(least=pl.max_horizontal("proven", part))
    levels = use.levels.filter(resource=resource).select("node", "level", "seconds")
    usual = levels.join(nodes, on="node").filter(col("level") >= col("least")).sort("seconds", "level")
    nodes = nodes.join(usual.group_by("node").agg(usual=col("level").last()), on="node", how="left")
    is_flat = (col("high") >= 0.95 * col("top")) & (col("top") > 0) & (col("jobs") >= _WELL_USED_JOBS)
    size = pl.coalesce(pl.when(is_flat).then("usual"), pl.max_horizontal("peak", "largest"))
    nodes = nodes.with_columns(size=size).join(levels.rename({"level": "size"}), on=["node", "size"], how="left")
    sat_there = (col("seconds").fill_null(0) >= _FULL_SHARE * col("life")) | (col("size") == 0)
    return nodes.with_columns(was_full=sat_there & (col("jobs") >= _WELL_USED_JOBS))


def _alike(family: pl.DataFrame) -> pl.Series:
    """A node that was never full is taken to be like the others of its family."""
    least_nodes = max(2, _COMMON_SHARE * family.height)
    counts = Counter(family.filter("was_full")["size"])
    common = sorted(size for size, count in counts.items() if count >= least_nodes)
    largest = max(family["size"])
    # One wrong row must not enlarge a family of which no node was often full.
    runner_up = family["size"].top_k(min(family.height, 1 + family.height // 10)).sort()[0]

    def like(size: int, proven: int, was_full: bool) -> int:
        near = [one for one in common if one >= proven and size / _NEAR <= one <= size * _NEAR]
        if near:
            return int(min(near, key=lambda one: abs(one - size)))
        if was_full:
            return size
        return int(next(one for one in (*common, runner_up, largest) if one >= size))

    return pl.Series([like(*row) for row in family.select("size", "proven", "was_full").iter_rows()], dtype=pl.Int64)


def _memories(nodes: pl.DataFrame) -> pl.Series:
    """Memory is seldom quite full, so nodes get the most that any held, unless many of them stop well short of that."""
    held = nodes.select(pl.max_horizontal("peak", "largest")).to_series()
    ascending = held.sort()
    ceilings, first = [], 0
    for place in (ascending.shift(-1) >= _MEMORY_GAP * ascending).arg_true():
        own = ascending[first : place + 1]
        if ascending[place] and (own >= _MEMORY_NEAR * ascending[place]).sum() >= max(_MEMORY_NODES, len(own) / 2):
            ceilings.append(ascending[place])
            first = place + 1
    ceilings.append(ascending[-1])
    return pl.Series([math.ceil(next(one for one in ceilings if one >= mib) / 1024) for mib in held], dtype=pl.Int64)
