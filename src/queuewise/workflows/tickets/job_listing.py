"""Find jobs by name, id and state, and tell how one user's jobs stand."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.efficiency.hours import ENDED_BADLY
from queuewise.efficiency.measuring import with_measures
from queuewise.errors import UsageError
from queuewise.jobs.dating import BY_PRESENCE, BY_SUBMIT
from queuewise.jobs.measures import CORE_HOURS, CPU_EFFICIENCY, ENDED, MEMORY_EFFICIENCY
from queuewise.jobs.schema import SCHEMA, STATES
from queuewise.jobs.sightings import IS_OPEN
from queuewise.jobs.trust import DOUBT, MEMORY_IS_LOWER_BOUND
from queuewise.query.reader import Reader
from queuewise.query.source import listed
from queuewise.readers.slurm.queue import as_job_table
from queuewise.workflows.tickets.endings import with_endings_explained
from queuewise.workflows.tickets.sightings import saved_sightings

_LISTED = (
    *("cluster", "job_id", "attempt", "array_id", "name", "username", "account", "queue"),
    *("state", "exit_code", "exit_signal", "submit_time", "start_time", "end_time"),
    *("run_seconds", "limit_seconds", "cpus", "gpus"),
)
_MOST_DIGITS = 18


class Extent(NamedTuple):
    jobs: int
    without_end: int
    first: datetime | None
    last: datetime | None


def searched(reader: Reader, text: str | None, states: str | None) -> Reader:
    """Return a reader of the jobs that have this text in their name or as their id, and one of these states.

    Its running and waiting jobs belong to every period from their submission until now.
    """
    conditions = in_states(states)
    if text:
        plain = pl.escape_regex(text)
        ways = [col("name").str.contains(f"(?i){plain}"), col("job_id", "array_id").str.contains(f"(?i)^{plain}$")]
        if text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS:
            ways.append(col("job_number", "raw_id") == int(text))
        conditions.append(pl.any_horizontal(ways))
    if reader.period.since and reader.period.since > datetime.now(UTC):
        conditions.append(~IS_OPEN)
    return reader.dated(BY_PRESENCE).where(*conditions)


def in_states(given: str | None) -> list[pl.Expr]:
    """Return the condition on a job's state, if any states are given, with commas between."""
    states = listed((given or "").lower())
    if unknown := [state for state in states if state not in STATES]:
        raise UsageError(f"state: there is no state {unknown[0][:60]}. There are: {', '.join(STATES)}.")
    return [col("state").is_in(states)] if states else []


def count_of(reader: Reader, months: Sequence[str] | None = None) -> int:
    return int(_collect(reader, reader.scan(months, few=True).select(pl.len())).item())


def extent_of(reader: Reader) -> Extent:
    """Count the jobs, and find the first and the last time at which one ended."""
    found = reader.scan(few=True).select(pl.len(), without_end=ENDED.null_count(), first=ENDED.min(), last=ENDED.max())
    return Extent(*_collect(reader, found).row(0))


def listed_jobs(reader: Reader, newest: int | None = None) -> tuple[pl.LazyFrame, int]:
    """Return the jobs in no order, and their number. The queue's rows stand in for those that the store has not yet.

    If the `newest` so many by submission will do, older months are not read.
    """
    reader, queued = _with_queue(reader)
    stored = count_of(reader)
    months = reader.months() if newest is None else _newest_months(reader, min(newest, stored))
    columns = (
        *_LISTED,
        *(CORE_HOURS.alias("core_hours"), CPU_EFFICIENCY.alias("cpu_efficiency")),
        *(MEMORY_EFFICIENCY.alias("memory_efficiency"), MEMORY_IS_LOWER_BOUND.alias("memory_is_lower_bound")),
    )
    parts = [reader.scan(months, few=True).select(columns), queued.lazy().select(columns)]
    return pl.concat(parts), stored + queued.height


def _with_queue(reader: Reader) -> tuple[Reader, pl.DataFrame]:
    """Return a reader without the rows that the saved queues have newer ones for, and those of the queues."""
    found = [SCHEMA.to_frame()]
    for seen in saved_sightings(reader):
        queued, is_there = as_job_table(seen.visible_jobs), col("cluster") == seen.queue.cluster
        is_queued = is_there & col("job_id").is_in(queued["job_id"].implode())
        ended = reader.history().with_filters(since=queued["submit_time"].min(), until=None).dated(BY_SUBMIT)
        stored = _collect(reader, ended.where(is_queued, ~IS_OPEN).scan(few=True).select("job_id", "submit_time"))
        found.append(queued.join(stored, on=["job_id", "submit_time"], how="anti").filter(reader.is_chosen))
        reader = reader.where(~(IS_OPEN & is_queued).fill_null(False))
    return reader, pl.concat(found)


def has_jobs(reader: Reader) -> bool:
    return not reader.site.contents.is_empty() and any(count_of(reader, [one]) for one in reversed(reader.months()))


def ended_badly(reader: Reader, since: date, most: int) -> tuple[pl.DataFrame, int]:
    """Return the latest jobs that failed or hit a limit, with their `explanation`, and the number of all.

    The latest task of an array's commonest outcome stands for all such tasks, whose number is `alike`.
    """
    stored, queued = _with_queue(reader.with_filters(since=since, until=None).where(ENDED_BADLY))
    jobs = pl.concat([stored.read(few=True), queued])
    array = ("cluster", "array_id")
    last_end = pl.when(col("array_id").is_null()).then(ENDED).otherwise(ENDED.max().over(array))
    order = (last_end, col("job_number"), pl.len().over(*array, "state", "exit_code", "exit_signal"), ENDED)
    latest = first_of_each_array(jobs.sort(order, descending=True, maintain_order=True)).head(most)
    measured = with_measures(latest.lazy().with_columns(usage_doubt=DOUBT), reader.site.settings.findings).collect()
    if measured.is_empty():
        return measured, 0
    return with_endings_explained(reader.history(), measured, reader.zone), jobs.height


def first_of_each_array(jobs: pl.DataFrame) -> pl.DataFrame:
    """Let the first task of each array stand for all of its tasks. `alike` is their number, and 1 for other jobs."""
    array = pl.struct("cluster", "array_id")
    is_task = col("array_id").is_not_null()
    alike = pl.when(is_task).then(col("job_id").n_unique().over(array)).otherwise(1)
    return jobs.with_columns(alike=alike).filter(~is_task | array.is_first_distinct())


def _newest_months(reader: Reader, count: int) -> list[str]:
    latest = reader.origin.contents.filter(col("month").is_in(reader.months()))
    months: list[str] = []
    for month in latest.sort("last_submitted", descending=True, nulls_last=True)["month"].unique(maintain_order=True):
        if count <= 0:
            break
        if found := count_of(reader, [month]):
            months.append(month)
            count -= found
    return months


def _collect(reader: Reader, rows: pl.LazyFrame) -> pl.DataFrame:
    with reader.origin.months.snapshot.reading():
        return rows.collect()
