"""Jobs that were killed at a limit: because they needed more, or because they hung."""

from __future__ import annotations

from collections.abc import Callable

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings.groups import Finding, Group, Kind, subject
from queuewise.jobs import units

# Someone who goes on submitting after so many timeouts knows of them. At a queue's longest limit it takes fewer.
_DELIBERATE_TIMEOUTS, _DELIBERATE_AT_THE_MAXIMUM = 20, 3


def _finding(group: Group, kill: str, cause: str, advice: str, settings: FindingSettings) -> Finding:
    count = group[f"{kill}_jobs"]
    among = f" of {group['runs']:,}" if group["runs"] > count else ""
    wasted = group[f"{kill}_hours"] * (group["cpus"] or 0)
    evidence = f"{subject(count, group)}{among} {cause}."
    # The cost is that of all cores and GPUs, and knows which of those were slices.
    if group["gpus"] and (gpu_hours := round((group[f"{kill}_cost"] - wasted) / settings.cores_per_gpu, 6)):
        evidence += f" That also took {units.number(gpu_hours)} GPU-hours."
    return Finding(count, wasted, group[f"{kill}_cost"], evidence, advice)


def _time_limit(group: Group) -> str:
    return f"the time limit of {units.duration(group['limit_seconds'])}" if group["limit_seconds"] else "a time limit"


def _seems_deliberate(history: Group) -> bool:
    enough = _DELIBERATE_AT_THE_MAXIMUM if history["has_most_time"] else _DELIBERATE_TIMEOUTS
    went_on = history["last_submit"] and history["first_kill"] and history["last_submit"] > history["first_kill"]
    return bool(went_on and history["timed_out_jobs"] >= enough)


def _tell_timeout(group: Group, history: Group, settings: FindingSettings) -> Finding | None:
    if history["moved_to_more_time"]:
        return None
    if group["hit_cpu_limit"]:
        option = " (-c)" if history["scheduler"] == "lsf" else ""
        advice = f"Raise the limit on CPU time{option}. A longer run time would not help."
        return _finding(group, "timed_out", "hit a limit on CPU time", advice, settings)
    if not history["may_hang"] and _seems_deliberate(history):
        advice = (
            "The same request was submitted again after timeouts, so the work probably resumes from checkpoints. "
            "We cannot tell from the log. If it does not, it needs more time, or checkpoints."
        )
        return _finding(group, "timed_out", f"hit {_time_limit(group)}", advice, settings)._replace(certain=False)
    if history["stalled_jobs"]:
        advice = "Other runs went idle before they timed out. Check in the output that the work went on in these."
    elif history["may_hang"]:
        advice = "The log shows almost no CPU time. Check in the output that the work went on, before you ask for more."
    elif history["has_most_time"]:
        advice = (
            "If the work is saved in checkpoints, nothing is lost. If not, save it or split it, or move to a queue "
            "with longer limits: no job in this queue has had more time."
        )
        if (history["too_little_time"] or 0) > group["limit_seconds"]:
            advice = f"The same job also timed out at {units.duration(history['too_little_time'])}. {advice}"
    else:
        advice = "If the work is saved in checkpoints, nothing is lost. If not, ask for more time."
    return _finding(group, "timed_out", f"hit {_time_limit(group)}", advice, settings)


def _tell_out_of_memory(group: Group, history: Group, settings: FindingSettings) -> Finding | None:
    if history["moved_to_more_memory"]:
        return None
    advice = "Ask for more memory."
    if history["has_most_memory"]:
        advice = "No job in this queue has had more memory on a node. Use more nodes, or ask whether larger ones exist."
        if (history["too_little_memory"] or 0) > (group["memory_bytes"] or 0):
            advice = f"The same job also ran out at {units.size(history['too_little_memory'])}. {advice}"
    held = f" at {units.size(group['memory_bytes'])}" if group["memory_bytes"] else ""
    return _finding(group, "ran_out", f"ran out of memory{held}", advice, settings)


def _tell_hung(group: Group, history: Group, settings: FindingSettings) -> Finding:
    used = units.span(3600 * group["hung_cpu_hours"] / group["hung_jobs"])
    each = " each, on average" if group["hung_jobs"] > 1 else ""
    advice = (
        "The program seems to hang, and then a longer limit would not help. Look at the end of its output for what it "
        "waits on, such as input, a lock, a licence or a process that has died."
    )
    return _finding(group, "hung", f"ran to {_time_limit(group)} with only {used} of CPU time{each}", advice, settings)


def _often_enough(kill: str) -> Callable[[FindingSettings], pl.Expr]:
    return lambda settings: col(f"{kill}_jobs") >= max(settings.lost_work_jobs, 1)


TIMED_OUT = Kind("lost_work", "Killed at a limit", "cpu", "timed_out", (), _often_enough("timed_out"), _tell_timeout)
RAN_OUT = Kind("lost_work", "Killed at a limit", "cpu", "ran_out", (), _often_enough("ran_out"), _tell_out_of_memory)
HUNG = Kind("hung", "Hung until the time limit", "cpu", "hung", (), lambda _: col("hung_jobs") > 0, _tell_hung)
