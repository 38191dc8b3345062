"""Which partitions compete for the same nodes, and how large each such pool is."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
from polars import col

from queuewise.jobs.hardware import PLENTY, Amounts, Hardware

AMOUNTS = ("cpus", "gpus", "memory_bytes")
Node = TypeVar("Node", int, str)


class Pool(NamedTuple):
    queues: list[str | None]
    """None stands for any name that no pool has."""
    capacity: tuple[float, float, float]
    """Its AMOUNTS; 0 where one is unknown or keeps no job waiting."""


def pools_of_hardware(hardware: Hardware) -> list[Pool]:
    sizes = np.where(hardware.sizes < PLENTY, hardware.sizes, 0) * hardware.is_up[:, None]
    nodes = {name: set(partition.nodes.tolist()) for name, partition in hardware.partitions.items()}
    return [Pool(queues, tuple(sizes[list(shared)].sum(axis=0).tolist())) for queues, shared in _joined(nodes)]


def pools_of_history(history: pl.DataFrame, placed: pl.DataFrame) -> list[Pool]:
    """Take a pool to be as large as its load at busy times. `placed` has the `queue` and `node_list` of recent jobs."""
    first_node = col("node_list").str.replace(r"^([^,\[]*)(?:\[(\d+)[^\]]*\])?([^,]*).*", "${1}${2}${3}")
    seen = placed.drop_nulls().group_by("queue").agg(first_node.unique()).sort("queue")
    ran = history.drop_nulls(["started", "ended"])
    groups = [queues for queues, _ in _joined({queue: set(nodes) for queue, nodes in seen.rows()})]
    if len(groups) < 2:
        return [Pool([None], _high_load(ran))]
    return [Pool(queues, _high_load(ran.filter(col("queue").is_in(queues)))) for queues in groups]


def with_pools(queue: pl.DataFrame, pools: list[Pool]) -> pl.DataFrame:
    """Number each `scene`, which is a pool at one moment.

    Add its `capacity` of the resource that it is shortest of, and each job's `amount` of that.
    """
    numbers = {name: number for number, pool in enumerate(pools) for name in pool.queues}
    unknown = [name for name in queue["queue"].unique().sort() if name not in numbers]
    numbers |= {name: numbers.get(None, len(pools) + place) for place, name in enumerate(unknown)}
    pool = queue["queue"].replace_strict(numbers, return_dtype=pl.Int64).fill_null(numbers.get(None, 0)).to_numpy()
    keys = queue["moment"].to_numpy() * (len(pools) + len(unknown)) + pool
    _, first, scene = np.unique(keys, return_index=True, return_inverse=True)
    amounts = queue.select(col(AMOUNTS).fill_null(0).cast(pl.Float64)).to_numpy()

    def sums(weights: pl.Series) -> Amounts:
        return np.transpose([np.bincount(scene, amount * weights.to_numpy()) for amount in amounts.T])

    capacities = np.array([*(one.capacity for one in pools), *[(0.0, 0.0, 0.0)] * len(unknown)])[pool[first]]
    # A pool of unknown size is taken to be full.
    is_unknown = capacities[:, 0] == 0
    capacities[is_unknown, 0] = sums(queue["started"].is_not_null())[is_unknown, 0].clip(1)
    shortest = (sums(queue["tasks"]) / np.where(capacities > 0, capacities, np.inf)).argmax(axis=1)[scene]
    return queue.with_columns(
        scene=scene, amount=amounts[np.arange(len(scene)), shortest], capacity=capacities[scene, shortest]
    )


def _joined(nodes: Mapping[str | None, Set[Node]]) -> list[tuple[list[str | None], set[Node]]]:
    groups: list[tuple[list[str | None], set[Node]]] = []
    for name, own in nodes.items():
        met = [group for group in groups if not group[1].isdisjoint(own)]
        groups = [group for group in groups if group not in met]
        names: list[str | None] = [other for queues, _ in met for other in queues]
        groups.append(([*names, name], set(own).union(*(shared for _, shared in met))))
    return groups


def _high_load(ran: pl.DataFrame) -> tuple[float, float, float]:
    """Memory is left out: a log does not tell whether the scheduler counts it."""
    amounts = pl.coalesce("cpus", "size").cast(pl.Float64), col("gpus").fill_null(0).cast(pl.Float64)
    ends = ran.select(*(-amount for amount in amounts), second="ended")
    changes = pl.concat([ends, ran.select(*amounts, second="started")]).sort("second", maintain_order=True)
    cpus, gpus = changes.select(col("cpus", "gpus").cum_sum().quantile(0.99).fill_null(0)).row(0)
    return cpus, gpus, 0.0
