"""Tell which waiting jobs could use the GPUs of a running one."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl
from polars import col

from queuewise.jobs.nodes import nodes_in
from queuewise.readers.slurm.gpu_queue import GpuNode

Job = Mapping[str, Any]


class Demand(NamedTuple):
    """A waiting job that lacks GPUs."""

    job_id: str
    nodes: frozenset[str]
    """Those on which it could run."""
    gpu_types: frozenset[str]
    reservation: str | None


def demands(jobs: pl.DataFrame, nodes: Mapping[str, GpuNode]) -> list[Demand]:
    """Only the reason Resources counts: Slurm may not yet have checked the quotas of a job that waits for Priority."""
    waiting = jobs.filter(col("gpus") > 0, state="pending", reason="Resources").sort("priority", descending=True)
    found = []
    for job in waiting.iter_rows(named=True):
        types, count = frozenset(job["gpu_types"]), job["nodes"] or 1
        each = math.ceil(job["gpus"] / count)
        large = {name: node for name, node in _open_to(job, nodes).items() if _among(node.gpus, types) >= each}
        # With enough GPUs free, it waits for something else.
        if sum(_among(node.free, types) >= each for node in large.values()) < count:
            found.append(Demand(job["job_id"], frozenset(large), types, job["reservation"]))
    return found


def served_by(job: Job, waiting: list[Demand], nodes: Mapping[str, GpuNode]) -> tuple[str, ...]:
    """List the ids of the waiting jobs that could have this job's GPUs."""

    def suits(name: str, demand: Demand) -> bool:
        # On a node with several types, only its request tells which the job has.
        held = set(job["gpu_types"]) or set(nodes[name].gpus)
        return not demand.gpu_types or held <= demand.gpu_types

    own = set(nodes_in(job["node_list"]))
    return tuple(
        demand.job_id
        for demand in waiting
        if demand.reservation == job["reservation"] and any(suits(name, demand) for name in own & demand.nodes)
    )


def _open_to(job: Job, nodes: Mapping[str, GpuNode]) -> dict[str, GpuNode]:
    partitions = set(job["queue"].split(","))
    required, excluded = (
        set(nodes_in(job[key])) if job[key] else set() for key in ("required_nodes", "excluded_nodes")
    )
    is_bound = len(required) >= (job["nodes"] or 1)
    return {
        name: node
        for name, node in nodes.items()
        if node.is_in_service
        and node.partitions & partitions
        and name not in excluded
        and (name in required or not is_bound)
        and _has_features(node, job["constraints"])
    }


def _has_features(node: GpuNode, constraints: str | None) -> bool:
    """A constraint with brackets or counts matches no node, so we do not cancel for it."""
    if not constraints:
        return True
    if "|" in constraints:
        return not re.search(r"[&,*()\[\]]", constraints) and not node.features.isdisjoint(constraints.split("|"))
    return node.features.issuperset(re.split("[&,]", constraints))


def _among(gpus: Counter[str], types: frozenset[str]) -> int:
    return sum(count for kind, count in gpus.items() if not types or kind in types)
