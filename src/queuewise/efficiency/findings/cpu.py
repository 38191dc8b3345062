"""Cores that were held and not used."""

from __future__ import annotations

import math
from collections.abc import Iterator

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings.groups import Finding, Group, SimilarJobs, of_counted, subject
from queuewise.efficiency.findings.requests import Request, round_limit, whole_gib
from queuewise.jobs import units
from queuewise.jobs.measures import BUSY_CPUS

# With two threads a core, one CPU asked for is two allocated. That is not the user's doing.
_ASKED = pl.coalesce("cpus_requested", pl.when(col("cpus") == 2).then(1))
_OWN_CPUS = pl.when((col("cpus") == 2 * _ASKED) | (col("cpus") == _ASKED + 1)).then(_ASKED).otherwise("cpus")


def serial(similar: SimilarJobs, settings: FindingSettings) -> Iterator[tuple[Group, Finding]]:
    # A task for each GPU is parallel work, however little CPU time it takes.
    feeds_gpus = (col("gpus") > 0) & ((col("tasks") > 1) | (col("nodes") > 1))
    groups = _cpu_groups(similar).filter(_is_serial(settings), ~feeds_gpus.fill_null(False))
    for group in groups.iter_rows(named=True):
        if _fewest_nodes(group, 1, settings) == 1:
            evidence = f"{subject(group)} held {group['cpus']} cores and kept {group['busy']:.2f} busy."
            advice = "Ask for one core, or make the program run in parallel."
            yield group, _fewer_cores(group, 1, evidence, advice, settings)


def idle_cpu(similar: SimilarJobs, settings: FindingSettings) -> Iterator[tuple[Group, Finding]]:
    groups = _cpu_groups(similar).filter(
        col("gpus").fill_null(0) == 0,
        col("busy") / col("own_cpus") < settings.idle_cpu_below,
        ~_is_serial(settings),
        col("peak_memory") / col("memory_bytes") < settings.idle_cpu_memory_below,
    )
    for group in groups.iter_rows(named=True):
        cores = max(1, math.ceil(group["peak_busy"] * (1 + settings.margin)))
        cores = max(cores, _fewest_nodes(group, cores, settings))
        if cores < group["own_cpus"]:
            evidence = (
                f"{subject(group)} held {group['cpus']} cores at {units.percent(group['busy'] / group['cpus'])} CPU "
                f"efficiency; the busiest averaged {group['peak_busy']:.1f} cores."
            )
            yield group, _fewer_cores(group, cores, evidence, f"Ask for {units.counted(cores, 'core')}.", settings)


def _cpu_groups(similar: SimilarJobs) -> pl.DataFrame:
    groups = similar.groups(
        col("judged") & col("cpu_seconds").is_not_null() & (_OWN_CPUS > 1),
        own_cpus=of_counted(_OWN_CPUS).max(),
        asked=of_counted(col("cpus_requested")).max(),
        tasks=col("tasks").max(),
        cpu_hours=of_counted(col("cpu_seconds")).sum() / 3600,
        # CPU time is too coarse to tell how many cores a run of seconds kept busy.
        peak_busy=pl.when(col("counted") | (col("run_seconds") >= 60)).then(BUSY_CPUS).max(),
        peak_cpu_seconds=col("cpu_seconds").max(),
        peak_memory=col("memory_used_bytes").max(),
        peak_node_memory=col("node_memory_used_bytes").max(),
        ran_out_of_memory=(col("state") == "out_of_memory").any(),
    )
    return groups.with_columns(busy=col("cpu_hours") / col("hours"))


def _is_serial(settings: FindingSettings) -> pl.Expr:
    return (col("busy") >= 1 - settings.serial_tolerance) & (col("peak_busy") <= 1 + settings.serial_tolerance)


def _memory_needed(group: Group, settings: FindingSettings) -> float | None:
    """Where the use is unknown, or was too much, all that was held."""
    if group["peak_memory"] and not group["ran_out_of_memory"]:
        return float(
            min(
                group["peak_memory"] * (1 + settings.margin),
                max(group["memory_bytes"] or math.inf, group["peak_memory"]),
            )
        )
    return group["memory_bytes"] and float(group["memory_bytes"])


def _fewest_nodes(group: Group, cores: int, settings: FindingSettings) -> int:
    """No node may be asked for more cores or memory than one has given."""
    nodes = int(group["nodes"] or 1)
    memory_share = (_memory_needed(group, settings) or 0) / group["memory_bytes"] if group["memory_bytes"] else 0
    return min(nodes, math.ceil(nodes * max(cores / int(group["cpus"]), float(memory_share))))


def _fewer_cores(group: Group, cores: int, evidence: str, advice: str, settings: FindingSettings) -> Finding:
    nodes = _fewest_nodes(group, cores, settings)
    as_tasks = (group["tasks"] or 1) > 1 or nodes > 1
    # Memory often comes per core, and the same work takes longer on fewer, so cores alone could get the job killed.
    memory, seconds = _memory_needed(group, settings), group["peak_cpu_seconds"] / cores * (1 + settings.margin)
    request = Request(
        nodes=nodes if (group["nodes"] or 1) > 1 else None,
        tasks=cores if as_tasks else 1,
        cores_per_task=1 if as_tasks else cores,
        node_gib=whole_gib(max(memory / nodes, min(memory, group["peak_node_memory"] or 0))) if memory else None,
        limit_seconds=round_limit(seconds) if seconds > (group["limit_seconds"] or math.inf) else None,
    )
    if group["asked"] and group["asked"] <= cores:
        evidence += f" They asked for {group['asked']} and were given whole nodes."
        advice = "Do not ask for nodes exclusively (--exclusive), or use a queue that shares them."
    wasted = max(0.0, group["hours"] * group["own_cpus"] - group["cpu_hours"])
    return Finding(group["jobs"], wasted, "cpu", evidence, advice, request)
