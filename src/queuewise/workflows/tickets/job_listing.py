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
from queuewise.jobs.dating import BY_PRESENCE, STILL_THERE
from queuewise.jobs.measures import CORE_HOURS, CPU_EFFICIENCY, ENDED, MEMORY_EFFICIENCY
from queuewise.jobs.schema import STATES
from queuewise.jobs.sightings import IS_OPEN, UNFINISHED, given_up_at
from queuewise.jobs.trust import DOUBT, MEMORY_IS_LOWER_BOUND
from queuewise.query.reader import Reader
from queuewise.query.source import listed
from queuewise.workflows.tickets.endings import with_endings_explained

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


def listed_jobs(reader: Reader, newest: int | None = None) -> pl.LazyFrame:
    """Return the jobs in no order. If the `newest` so many by submission will do, older months are not read."""
    months = reader.months() if newest is None else _newest_months(reader, newest)
    return reader.scan(months, few=True).select(
        *_LISTED,
        core_hours=CORE_HOURS,
        cpu_efficiency=CPU_EFFICIENCY,
        memory_efficiency=MEMORY_EFFICIENCY,
        memory_is_lower_bound=MEMORY_IS_LOWER_BOUND,
    )


def has_jobs(reader: Reader) -> bool:
    return not reader.site.contents.is_empty() and any(count_of(reader, [one]) for one in reversed(reader.months()))


def running_and_waiting(reader: Reader) -> pl.DataFrame:
    """Return the jobs that ran or waited when they were last stored, without those that nobody has seen for days."""
    jobs = reader.dated(BY_PRESENCE).with_filters(since=STILL_THERE, until=None).read(few=True)
    if jobs.height:
        # Whether a job still counts as there depends on the newest events of its cluster.
        (others,) = reader.history().of_everyone().summaries(UNFINISHED)
        together = pl.concat([jobs, others.collect()], how="diagonal")
        jobs = together.with_columns(gone=given_up_at().over("cluster")).head(jobs.height).filter(col("gone").is_null())
    return jobs.select(*_LISTED, explanation=pl.lit(None, pl.String))


def ended_badly(reader: Reader, since: date, most: int) -> tuple[pl.DataFrame, int]:
    """Return the latest jobs that failed or hit a limit, with their `explanation`, and the number of all.

    The latest such task of an array stands for all of them, whose number is `alike`.
    """
    jobs = reader.with_filters(since=since, until=None).where(ENDED_BADLY).read(few=True)
    latest = first_of_each_array(jobs.sort(ENDED, "job_number", descending=True, maintain_order=True)).head(most)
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
