"""How the tasks of an array have ended, for the terminal and the dashboard alike."""

from __future__ import annotations

from typing import Any

import polars as pl
from polars import col

from queuewise.efficiency.hours import ENDED_BADLY
from queuewise.jobs import units
from queuewise.jobs.measures import total

OUTCOME = ("state", "exit_code", "exit_signal")
OUTCOME_COLUMNS = (*OUTCOME, "task_count", "share_of_tasks", "core_hours")
_MOST_REASONS = 3


def is_array(jobs: pl.DataFrame) -> bool:
    return jobs["job_id"].n_unique() > 1 and not jobs["array_id"].has_nulls()


def last_attempts(jobs: pl.DataFrame) -> pl.DataFrame:
    """Keep the row that tells how each task has ended, or where it stands."""
    following = col("attempt").shift(-1).over("cluster", "job_id", order_by=("submit_time", "attempt", "start_time"))
    is_superseded = (following > col("attempt")) | (col("resized") & following.is_not_null())
    return jobs.filter(~is_superseded.fill_null(False))


def outcomes(jobs: pl.DataFrame) -> pl.DataFrame:
    """Count the tasks by state, exit status and signal, the bad outcomes first. A task counts once, as it last ran.

    The jobs need their measures. `job_ids` lists the tasks of each outcome.
    """
    has_ended = ~col("state").is_in(["running", "pending"])
    tasks = last_attempts(jobs).with_columns(
        exit_code=pl.when(has_ended).then("exit_code"),
        exit_signal=pl.when(has_ended, col("exit_signal") > 0).then("exit_signal"),
    )
    counted = tasks.group_by(OUTCOME).agg(task_count=pl.len(), core_hours=total(col("core_hours")), job_ids="job_id")
    return counted.with_columns(share_of_tasks=col("task_count") / tasks.height).sort(
        ENDED_BADLY, "task_count", *OUTCOME, descending=[True, True, False, False, False]
    )


def examples(jobs: pl.DataFrame) -> list[dict[str, Any]]:
    """Choose the tasks whose explanations stand for the rest: one of the worst outcome, and one for each reason."""
    tasks = last_attempts(jobs).drop_nulls("explanation")
    firsts = outcomes(tasks).select(job_id=col("job_ids").list.first()).join(tasks, on="job_id", maintain_order="left")
    waiting = tasks.filter(state="pending").unique("reason", keep="first", maintain_order=True)
    return [*firsts.filter(col("state") != "pending").head(1).to_dicts(), *waiting.head(_MOST_REASONS).to_dicts()]


def outcomes_in_words(jobs: pl.DataFrame) -> str:
    """Return a text such as "60 tasks: 30 completed, 30 failed"."""
    states = last_attempts(jobs)["state"]
    counts = states.value_counts().sort("count", "state", descending=[True, False])
    each = ", ".join(f"{count:,} {state.replace('_', ' ')}" for state, count in counts.iter_rows())
    return f"{units.counted(len(states), 'task')}: {each}"


def advice_on_failures(jobs: pl.DataFrame) -> str | None:
    """Say how many of an array's tasks ended badly, and how most of those did. Return None if none did."""
    if not is_array(jobs) or (bad := (counts := outcomes(jobs)).filter(ENDED_BADLY)).is_empty():
        return None
    first = bad.row(0, named=True)
    how = f"the state {first['state'].replace('_', ' ')}"
    if first["state"] == "failed" and first["exit_signal"]:
        how = f"signal {first['exit_signal']}"
    elif first["state"] == "failed" and first["exit_code"]:
        how = f"exit status {first['exit_code']}"
    some = "" if bad.height == 1 else f"{first['task_count']:,} of them "
    return (
        f"{int(bad['task_count'].sum()):,} of the {int(counts['task_count'].sum()):,} tasks ended badly, {some}with "
        f"{how}. Find the cause before you run them again, starting with job {first['job_ids'][0]}."
    )
