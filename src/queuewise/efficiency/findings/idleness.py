"""Nodes of a job that did nothing, and jobs that stopped working long before they ended. Only series show these."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings.groups import Finding, Group, Kind, from_to, subject
from queuewise.jobs import units


def _has_idle_nodes(_: FindingSettings) -> pl.Expr:
    return col("is_trusted") & (col("idle_node_jobs") > 0)


def _tell_nodes(group: Group, history: Group, settings: FindingSettings) -> Finding:
    jobs, fewest, most = group["idle_node_jobs"], group["fewest_idle_nodes"], group["most_idle_nodes"]
    held = f"{group['nodes']} nodes" if group["nodes"] else "several nodes"
    evidence = f"{subject(jobs, group)} held {held}, and {from_to(fewest, most)} of them did no work at any time."
    working = group["nodes"] and group["nodes"] - fewest
    advice = (
        "Check that the program is started on every node, with srun or mpirun. If it cannot use them all, ask for "
        f"{units.counted(working, 'node') if working else 'fewer'}, and lower the number of tasks in step."
    )
    memory, peak = group["memory_bytes"], group["peak_memory"]
    needs_memory = bool(working and memory and peak and peak * group["nodes"] > memory * working)
    if needs_memory:
        advice = f"We cannot tell whether those are needed for their memory, as the job used up to {units.size(peak)}."
    wasted = group["idle_node_hours"] * (group["cpus"] or 0)
    return Finding(jobs, wasted, group["idle_node_cost"], evidence, advice, certain=not needs_memory)


def _tell_end(group: Group, history: Group, settings: FindingSettings) -> Finding:
    jobs, stalled = group["went_idle_jobs"], group["stalled_jobs"]
    length = units.span(3600 * group["idle_end_hours"] / jobs) + (", on average" if jobs > 1 else "")
    evidence = f"{subject(jobs, group)} worked at first, and then did nothing for the last {length}."
    advice = (
        "Look at the end of the output for what the job waits on, such as a process that has died, a lock, or a "
        "command that never returns."
    )
    if group["only_gpus_went_idle"]:
        evidence = f"{subject(jobs, group)} used GPUs at first, and then left them idle for the last {length}."
        advice += " We did not see the cores. If a last step needs only those, run it as a job of its own."
    elif stalled:
        evidence += f" {'It' if jobs == 1 else f'{stalled:,} of them'} then hit the time limit."
        advice += " A longer limit would not help."
    if group["is_session"]:
        advice = "End a session when you are done with it."
    wasted = group["idle_end_hours"] * (group["cpus"] or 0)
    return Finding(jobs, wasted, group["idle_end_cost"], evidence, advice)


IDLE_NODES = Kind("idle_nodes", "Idle nodes", "cpu", "has_idle_nodes", (), _has_idle_nodes, _tell_nodes)
WENT_IDLE = Kind("went_idle", "Went idle", "cpu", "went_idle", (), lambda _: col("went_idle_jobs") > 0, _tell_end)
