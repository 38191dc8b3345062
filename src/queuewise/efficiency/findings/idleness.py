"""Nodes of a job that did nothing, and jobs that stopped working long before they ended. Only series show these."""

from __future__ import annotations

from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings.directives import option_for
from queuewise.efficiency.findings.groups import Finding, Group, Kind, Tell, from_to, subject
from queuewise.jobs import units

_HAS_GPUS = col("gpus").fill_null(0) > 0


def _kinds(name: str, title: str, counts: str, jobs: str, tell: Tell) -> tuple[Kind, Kind]:
    """Return the kind for jobs without GPUs, which waste core-hours, and that for the others, which waste GPU-hours."""
    return (
        Kind(name, title, "cpu", counts, (), lambda _: (col(jobs) > 0) & ~_HAS_GPUS, tell),
        Kind(name, title, "gpu", counts, (), lambda _: (col(jobs) > 0) & _HAS_GPUS, tell),
    )


def _wasted(group: Group, cause: str) -> float:
    if group["gpus"]:
        return float(group[f"{cause}_card_hours"] * group["gpus"])
    return float(group[f"{cause}_hours"] * (group["cpus"] or 0))


def _tell_nodes(group: Group, history: Group, settings: FindingSettings) -> Finding:
    jobs, held, cpus = group["idle_node_jobs"], group["nodes"], group["cpus"] or 0
    idle = from_to(group["fewest_idle_nodes"], group["most_idle_nodes"])
    evidence = f"{subject(jobs, group)} held {held} nodes, and {idle} of them did no work at any time."
    working = held - group["fewest_idle_nodes"]
    # A run without series shows by its CPU time how many nodes it needed at least.
    busiest = max(history["busy_nodes"] or 0, round(held * (history["peak_busy"] or 0) / cpus) if cpus else 0)
    memory, peak = group["memory_bytes"], history["peak_memory"]
    needs_memory = bool(memory and peak and peak * held > memory * working)
    if busiest > working:
        advice = f"Other runs of this job used {min(busiest, held)} nodes. Look at what is different in these."
    elif needs_memory:
        advice = f"We cannot tell whether those are needed for their memory, as the job used up to {units.size(peak)}."
    else:
        advice = (
            "Check that the program is started on every node, as by mpirun. If it cannot use them all, ask for "
            f"{units.counted(working, 'node')} with {option_for('nodes', group)}, and lower the tasks in step."
        )
    is_certain = busiest > working or not needs_memory
    return Finding(jobs, _wasted(group, "idle_node"), group["idle_node_cost"], evidence, advice, is_certain)


def _tell_end(group: Group, history: Group, settings: FindingSettings) -> Finding:
    jobs, stalled = group["went_idle_jobs"], group["stalled_jobs"]
    length = units.span(3600 * group["idle_end_hours"] / jobs) + (", on average" if jobs > 1 else "")
    evidence = f"{subject(jobs, group)} worked at first, and then did nothing for the last {length}."
    advice = (
        "Look at the end of the output for what the job waits on, such as a process that has died, a lock, or a "
        "command that never returns."
    )
    if group["only_gpus_went_idle"]:
        gpus, them = ("a GPU", "it") if group["gpus"] == 1 else ("GPUs", "them")
        evidence = f"{subject(jobs, group)} used {gpus} at first, and then left {them} idle for the last {length}."
        advice = (
            "We cannot see when the cores worked. If a last step needs only those, run it as a job of its own. "
            "Otherwise look at the end of the output for what the job waits on."
        )
    elif stalled:
        advice += " A longer limit would not help."
    if stalled:
        evidence += f" {'It' if jobs == 1 else f'{stalled:,} of them'} then hit the time limit."
    if group["is_session"]:
        advice = "End a session when you are done with it."
    return Finding(jobs, _wasted(group, "idle_end"), group["idle_end_cost"], evidence, advice)


IDLE_NODES = _kinds("idle_nodes", "Idle nodes", "has_idle_nodes", "idle_node_jobs", _tell_nodes)
WENT_IDLE = _kinds("went_idle", "Went idle", "went_idle", "went_idle_jobs", _tell_end)
