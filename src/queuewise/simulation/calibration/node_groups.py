"""Infer a machine's groups of nodes, and the queues that they serve, from the log's node lists."""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.config.machine import MOST_CPUS, MOST_NODES, Machine, NodeGroup
from queuewise.simulation.calibration.node_sizes import with_sizes
from queuewise.simulation.calibration.node_use import NodeUse, placed, queues_on_nodes, use_of_nodes
from queuewise.simulation.nodes.fitting import capacity_of, fit

_LEAST_PLACED_SHARE, _FILLING_SHARE = 0.9, 0.95
_FEW_JOBS, _STRAY_SHARE, _ROAMING_SHARE = 2, 0.05, 0.25
_LEAST_QUEUE_JOBS, _MOST_SHARED_SHARE = 20, 0.01
_PREFIX = col("node").str.extract(r"^(\D*)").str.strip_chars("-_.")


class Survey(NamedTuple):
    """What the node lists show."""

    groups: dict[str, NodeGroup]
    whole_node_queues: list[str]
    nodes: pl.DataFrame
    """The `group` of each `node`."""
    use: NodeUse

    @property
    def is_one_pool(self) -> bool:
        """Tell whether a pool would replay these jobs as well: they fill nodes of one kind, which have no GPUs.

        Where jobs share nodes, a pool would take the gaps between them for capacity that jobs could have used.
        """
        (group, *others), shapes = self.groups.values(), self.use.shapes
        filling = shapes.select(col("jobs").filter(col("cpus") >= group.cpus).sum() / col("jobs").sum()).item()
        return not (others or group.gpus or self.whole_node_queues) and filling >= _FILLING_SHARE


def survey(jobs: pl.DataFrame) -> Survey | None:
    """Return None unless the jobs that name their nodes did nearly all of the work."""
    if "node_list" not in jobs.columns or (known := placed(jobs)).is_empty():
        return None
    pairs = queues_on_nodes(known)
    work = jobs.select((col("cpus").cast(pl.Float64) * col("run_seconds")).sum()).item()
    if pairs["core_seconds"].sum() < _LEAST_PLACED_SHARE * work or pairs["node"].n_unique() > MOST_NODES:
        return None
    pairs = _without_strays(pairs)
    families = _families(pairs)
    use = use_of_nodes(known, families.select("node", "family"))
    nodes = with_sizes(families, use)
    if nodes["cpus"].sum() > MOST_CPUS:
        return None
    groups, members = _groups(nodes, pairs)
    return Survey(groups, _whole_node_queues(use.shapes, nodes), members, use)


def _without_strays(pairs: pl.DataFrame) -> pl.DataFrame:
    """A job or two among many, on a node of other queues, were moved there by staff or are wrong rows."""
    usual = (col("jobs").cast(pl.Float64).pow(2).sum() / col("jobs").sum()).over("queue")
    is_rare = col("jobs") < _STRAY_SHARE * pl.min_horizontal(usual, col("jobs").max().over("node"))
    return pairs.filter(~(is_rare & (col("jobs") <= _FEW_JOBS)))


def _families(pairs: pl.DataFrame) -> pl.DataFrame:
    """Nodes of a `family` have the same `prefix` and the same `service`, which stands for the queues that they serve.

    A queue with few jobs, or that was on many of its nodes only once or twice, might have used others too. So it
    parts no nodes.
    """
    is_settled = (col("jobs") <= _FEW_JOBS).mean().over("queue") <= _ROAMING_SHARE
    is_settled &= col("jobs").sum().over("queue") >= _LEAST_QUEUE_JOBS
    of_node = pairs.with_columns(is_settled=is_settled).sort("node", "queue").group_by("node", maintain_order=True)
    nodes = of_node.agg(queues=col("queue"), settled=col("queue").filter("is_settled"))
    regions: list[set[str]] = []
    for queues in map(set, nodes["queues"].unique().to_list()):
        touched = [region for region in regions if region & queues]
        regions = [region for region in regions if not region & queues] + [queues.union(*touched)]
    region_of = {queue: min(region) for region in regions for queue in region}
    region = col("queues").list.first().replace_strict(region_of)
    nodes = nodes.select("node", prefix=_PREFIX, service=pl.concat_list(region, "settled").list.join("\n"))
    return nodes.with_columns(family=pl.struct("prefix", "service").rank("dense"))


def _groups(nodes: pl.DataFrame, pairs: pl.DataFrame) -> tuple[dict[str, NodeGroup], pl.DataFrame]:
    """Jobs fill the groups in their order, so the plainest nodes come first."""
    hardware, everyones = ("gpus", "memory_gib", "cpus"), set(pairs["queue"])
    served = nodes.join(pairs, on="node").group_by("family", *hardware).agg(queues=col("queue").unique().sort())
    found = (
        nodes.join(served, on=["family", *hardware])
        .sort("node")
        .group_by(*hardware, "queues")
        .agg("node", col("prefix").first(), first=col("node").first())
        .sort(*hardware, "first")
    )
    groups = {}
    for name, row in zip(_names(found), found.iter_rows(named=True), strict=True):
        queues = [] if set(row["queues"]) == everyones else list(filter(None, row["queues"]))
        groups[name] = NodeGroup(len(row["node"]), row["cpus"], row["memory_gib"] or None, row["gpus"], queues)
    return groups, found.select("node", group=pl.Series(list(groups))).explode("node")


def _names(groups: pl.DataFrame) -> list[str]:
    """Name each group by its nodes' prefix; if two share that, by a queue of its own; else by its first node."""
    homes = Counter(groups["queues"].explode())

    def own_queue(queues: list[str]) -> str:
        return next((queue for queue in queues if homes[queue] == 1), "") if len(queues) == 1 else ""

    choices = [
        [re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in (prefix, own_queue(queues), first)]
        for prefix, queues, first in groups.select("prefix", "queues", "first").iter_rows()
    ]
    claims = Counter(name for own in choices for name in set(own))
    return [
        next((name for name in own if name and claims[name] == 1), f"group-{number}")
        for number, own in enumerate(choices, 1)
    ]


def _whole_node_queues(shapes: pl.DataFrame, nodes: pl.DataFrame) -> list[str]:
    """A queue gives whole nodes if its jobs had their nodes to themselves, even those that left half of a node free."""
    sized = shapes.join(nodes.select("node", node_cpus="cpus", node_gpus="gpus"), on="node")
    small = sized.filter(2 * col("cpus") <= col("node_cpus"), 2 * col("gpus") <= col("node_gpus"), col("queue") != "")
    queues = small.group_by("queue").agg(col("jobs", "shared").sum())
    whole = queues.filter(col("jobs") >= _LEAST_QUEUE_JOBS, col("shared") <= _MOST_SHARED_SHARE * col("jobs"))
    return sorted(whole["queue"])


def cut_to_fit(jobs: pl.DataFrame, machine: Machine) -> tuple[pl.DataFrame, int]:
    """Cut each job that would not fit down to the largest nodes of its queue, since it did run. Also count those."""
    jobs = jobs.with_row_index("place")
    too_large = jobs.join(fit(jobs, machine).jobs, on="place", how="anti").with_columns(has_gpus=col("gpus") > 0)
    for (queue, has_gpus), own in too_large.partition_by("queue", "has_gpus", as_dict=True).items():
        usable = (machine.nodes[name] for name in machine.groups_of(queue))
        group = max(usable, key=lambda one: (one.gpus if has_gpus else 0, one.cpus, one.count))
        size, nodes = capacity_of(group), col("nodes").fill_null(group.count).clip(1, group.count)
        most = {"cpus": size["cpus"], "gpus": size["gpus"]}
        if group.memory_gib:
            most["memory_bytes"] = size["mib"] * 2**20
        cut = (col(name).clip(upper_bound=nodes.cast(pl.Int64) * amount) for name, amount in most.items())
        jobs = jobs.update(own.select("place", nodes, *cut), on="place")
    return jobs.drop("place"), too_large.height
