"""What stands out in one job's I/O."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.jobs.units import MIB

MOST_OF_IT = 0.9


class HighLoad(NamedTuple):
    """One metric that was high, on one file system."""

    filesystem: str
    metric: str
    peak: float
    """Of all the job's nodes together."""
    busy_nodes: int
    """The fewest that have MOST_OF_IT."""
    top_node: str | None
    top_share: float
    call_bytes: float | None
    """For a metric of calls, their mean size while there were many."""


def loads(segments: pl.DataFrame, scored: pl.DataFrame, nodes: int) -> list[HighLoad]:
    """The heaviest first."""
    series = scored.group_by("filesystem", "metric").agg(col("score").sum())
    ordered = series.cast({pl.Categorical: pl.String}).sort(
        "score", "metric", "filesystem", descending=[True, False, False]
    )
    whole = segments.drop_nulls("value").with_columns(
        col("value") * pl.when(col("node").is_null()).then(nodes).otherwise(1)
    )
    found = []
    for filesystem, metric, _ in ordered.iter_rows():
        there = whole.filter(filesystem=filesystem)
        own = there.filter(metric=metric)
        by_node = (
            own.group_by(col("node").cast(pl.String))
            .agg(col("value").sum())
            .sort("value", "node", descending=[True, False])
        )
        shares = by_node["value"] / by_node["value"].sum()
        peak = own.group_by("time").agg(col("value").sum()).select(col("value").max()).item()
        size = _call_bytes(there, scored.filter(filesystem=filesystem, metric=metric), metric)
        busy = int((shares.cum_sum() < MOST_OF_IT).sum()) + 1
        found.append(HighLoad(filesystem, metric, peak, busy, by_node["node"][0], shares[0], size))
    return found


def _call_bytes(segments: pl.DataFrame, high: pl.DataFrame, metric: str) -> float | None:
    if not metric.endswith("_calls"):
        return None
    then = segments.join(high, on=["node", "time"], how="semi", nulls_equal=True)
    moved, calls = (then.filter(metric=name)["value"] for name in (metric.replace("_calls", "_bytes"), metric))
    return float(moved.sum()) * MIB / float(calls.sum()) if len(moved) else None
