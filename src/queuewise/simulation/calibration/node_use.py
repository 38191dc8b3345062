"""What jobs held on each node, by the log's node lists."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.series.attribution import hosts_of

COLUMNS = ("node_list", "end_time")
"""The columns of the job table that this needs besides those of a replay on nodes."""
RESOURCES = ("cpus", "gpus", "mib")
DAY = 86_400
# A large machine's jobs have hundreds of nodes each, so their lists are expanded a part at a time.
_MOST_STAYS = 2_000_000
_SUSPENDED_SECONDS = 600


class NodeUse(NamedTuple):
    levels: pl.DataFrame
    """For how many `seconds` of its busy time each `node` had each `level` of each `resource` in use."""
    totals: pl.DataFrame
    """The same for all nodes of a `family` together."""
    shapes: pl.DataFrame
    """How many `jobs` of each `queue` held so much of the RESOURCES on each `node`, and how many of them `shared` it.

    `is_single` tells that they had no other node, so that the amounts are exact.
    """
    stretches: pl.DataFrame
    """The `start` and `end` of each time in which a `node` never stood idle for a day."""


def placed(jobs: pl.DataFrame) -> pl.DataFrame:
    """Return the jobs that name their nodes, in the order of their logged `start`."""
    start = col("arrival") + col("queued_seconds").clip(0)
    timed = jobs.select(
        *("node_list", "nodes", "cpus", "run_seconds"),
        queue=col("queue").fill_null(""),
        gpus=col("gpus").fill_null(0).clip(0),
        mib=(col("memory_bytes").fill_null(0).clip(0) / 2**20).ceil(),
        start=col("logged_start") if "logged_start" in jobs.columns else start,
        last_seen=col("end_time").dt.epoch("s"),
    )
    timed = timed.drop_nulls(["node_list", "nodes", "start"]).with_columns(end=col("start") + col("run_seconds"))
    was_suspended = (col("last_seen") > col("end") + _SUSPENDED_SECONDS).fill_null(False)
    return timed.with_columns(was_suspended=was_suspended).sort("start", maintain_order=True).with_row_index("job")


def queues_on_nodes(jobs: pl.DataFrame) -> pl.DataFrame:
    """Count the placed `jobs` of each `queue` on each `node`, and the `core_seconds` that they held there."""
    work = (col("cpus") * col("run_seconds")).sum()
    parts = (stays.group_by("queue", "node").agg(jobs=pl.len(), core_seconds=work) for stays in _stays(jobs))
    return pl.concat(parts).group_by("queue", "node").sum()


def use_of_nodes(jobs: pl.DataFrame, families: pl.DataFrame) -> NodeUse:
    """Follow these placed jobs through time. `families` gives each `node` its `family`."""
    parts = []
    for stays in _stays(jobs):
        # The log does not say when a job was suspended, and other jobs had its nodes meanwhile.
        running = stays.filter(~col("was_suspended")).join(families, on="node")
        held = _held(running, "node")
        levels, totals = _levels(held, "node"), _levels(_held(running, "family"), "family")
        whole = stays.select("node", "start", end=pl.max_horizontal("end", "last_seen"))
        parts.append((levels, totals, _shapes(stays, held), _stretches(whole)))
    levels, totals, shapes, stretches = map(pl.concat, zip(*parts, strict=True))
    return NodeUse(
        levels.group_by("node", "resource", "level").sum(),
        totals.group_by("family", "resource", "level").sum(),
        shapes.group_by(pl.exclude("jobs", "shared")).sum(),
        _stretches(stretches),
    )


def _stays(jobs: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Yield a row for each job on each of its nodes, with an even part of its RESOURCES."""
    for part in jobs.with_columns(part=col("nodes").cast(pl.Int64).cum_sum() // _MOST_STAYS).partition_by("part"):
        hosts = hosts_of(part["node_list"]).unique().rename({"host": "node"})
        # A list that was cut, or has only the first node, would put the whole job on too few.
        hosts = hosts.with_columns(nodes=pl.len().over("node_list").cast(jobs["nodes"].dtype))
        stays = part.join(hosts, on=["node_list", "nodes"]).drop("node_list", "part")
        yield stays.with_columns(col(*RESOURCES) / col("nodes"))


def _held(stays: pl.DataFrame, key: str) -> pl.DataFrame:
    """Give the number of `tenants` and the RESOURCES in use from each `time` on."""
    amounts = ("tenants", *RESOURCES)
    stays = stays.with_columns(tenants=pl.lit(1, pl.Int64))
    changes = pl.concat([stays.select(key, *amounts, time="start"), stays.select(key, -col(*amounts), time="end")])
    return changes.group_by(key, "time").sum().sort("time").with_columns(col(*amounts).cum_sum().over(key))


def _levels(held: pl.DataFrame, key: str) -> pl.DataFrame:
    busy = held.with_columns(seconds=(col("time").shift(-1) - col("time")).over(key)).filter(col("tenants") > 0)
    return pl.concat(
        busy.group_by(key, resource=pl.lit(name), level=col(name).round().cast(pl.Int64)).agg(col("seconds").sum())
        for name in RESOURCES
    )


def _shapes(stays: pl.DataFrame, held: pl.DataFrame) -> pl.DataFrame:
    # In the middle of a run, no other job is just ending or starting.
    middles = stays.with_columns(time=(col("start") + col("end")) // 2).sort("time")
    met = middles.join_asof(held.select("node", "time", "tenants"), on="time", by="node", check_sortedness=False)
    shapes = met.group_by("node", "queue", col(*RESOURCES).ceil().cast(pl.Int64), is_single=col("nodes") == 1)
    return shapes.agg(jobs=pl.len().cast(pl.Int64), shared=(col("tenants") > 1).sum().cast(pl.Int64))


def _stretches(times: pl.DataFrame) -> pl.DataFrame:
    follows_pause = (col("start") >= col("end").cum_max().shift() + DAY).fill_null(True)
    numbered = times.sort("start").with_columns(stretch=follows_pause.cum_sum().over("node"))
    return numbered.group_by("node", "stretch").agg(col("start").min(), col("end").max()).drop("stretch")
