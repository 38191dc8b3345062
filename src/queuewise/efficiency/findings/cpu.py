"""Cores that were held and not used."""

from __future__ import annotations

import math
from collections.abc import Iterator

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings.groups import Finding, Group, SimilarJobs, memory_option, of_counted, subject
from queuewise.jobs import units
from queuewise.jobs.measures import BUSY_CPUS

# With two threads a core, one CPU asked for is two allocated. That is not the user's doing.
_ROUNDED_UP = (col("cpus") == 2 * col("cpus_requested")) | (col("cpus") == col("cpus_requested") + 1)
_OWN_CPUS = pl.when(_ROUNDED_UP).then("cpus_requested").otherwise("cpus")


def serial(similar: SimilarJobs, settings: FindingSettings) -> Iterator[tuple[Group, Finding]]:
    for group in _cpu_groups(similar).filter(_is_serial(settings)).iter_rows(named=True):
        evidence = f"{subject(group)} held {group['cpus']} cores and kept {group['busy']:.2f} busy: serial code."
        yield (
            group,
            _fewer_cores(group, 1, evidence, "Ask for one core, or make the program run in parallel.", settings),
        )


def idle_cpu(similar: SimilarJobs, settings: FindingSettings) -> Iterator[tuple[Group, Finding]]:
    groups = _cpu_groups(similar).filter(
        col("gpus").fill_null(0) == 0,
        col("busy") / col("own_cpus") < settings.idle_cpu_below,
        ~_is_serial(settings),
        col("peak_memory") / col("memory_bytes") < settings.idle_cpu_memory_below,
    )
    for group in groups.iter_rows(named=True):
        cores = max(1, math.ceil(group["peak_busy"] * (1 + settings.margin)))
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
        peak_memory=col("memory_used_bytes").max(),
        peak_node_memory=col("node_memory_used_bytes").max(),
        ran_out_of_memory=(col("state") == "out_of_memory").any(),
    )
    return groups.with_columns(busy=col("cpu_hours") / col("hours"))


def _is_serial(settings: FindingSettings) -> pl.Expr:
    return (col("busy") >= 1 - settings.serial_tolerance) & (col("peak_busy") <= 1 + settings.serial_tolerance)


def _fewer_cores(group: Group, cores: int, evidence: str, advice: str, settings: FindingSettings) -> Finding:
    nodes, tasks = group["nodes"] or 1, group["tasks"] or 1
    kept_nodes = min(nodes, math.ceil(cores * nodes / group["cpus"]))
    options = [f"--nodes={kept_nodes}"] if nodes > 1 else []
    if tasks > 1 or kept_nodes > 1:
        options += [f"--ntasks={cores}", "--cpus-per-task=1"]
    else:
        options += ["--ntasks=1", f"--cpus-per-task={cores}"]
    # Memory often comes per core, so fewer cores alone could get the job killed.
    if group["peak_memory"] and not group["ran_out_of_memory"]:
        per_node = max(group["peak_node_memory"] or 0, group["peak_memory"] / kept_nodes)
        options.append(memory_option(per_node * (1 + settings.margin))[0])
    elif group["memory_bytes"]:
        options.append(memory_option(group["memory_bytes"] / kept_nodes)[0])
    if group["asked"] and group["asked"] <= cores:
        evidence += f" They asked for {group['asked']} and were given whole nodes."
        advice = "Leave out --exclusive, or use a queue that shares nodes."
    wasted = max(0.0, group["hours"] * group["own_cpus"] - group["cpu_hours"])
    return Finding(group["jobs"], wasted, "cpu", evidence, advice, f"#SBATCH {' '.join(options)}")
