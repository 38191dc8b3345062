"""A log's jobs with their logged starts, from the moment at which the log is whole."""

from __future__ import annotations

from dataclasses import replace

import polars as pl
from polars import col

from queuewise.simulation.studies.selection import Selection

# Fair share and a scenario's own queue need some weeks to build up before the first job that is reported.
_LEAD_SECONDS = 28 * 86_400


def from_logged_state(selection: Selection) -> Selection:
    """Begin with the jobs that were running or waiting then, and give each job its `logged_start`.

    A log that was cut at some time has the jobs that ended later. So it is whole from its first job's end on.
    """
    start = col("arrival") + col("queued_seconds").fill_null(0).clip(0)
    jobs = selection.jobs.with_columns(logged_start=start, logged_end=start + col("run_seconds"))
    first_reported = col("arrival").filter("reported").min()
    begin = jobs.select(pl.max_horizontal(col("logged_end").min(), first_reported - _LEAD_SECONDS)).item()
    return _from(replace(selection, jobs=jobs.drop("logged_end")), begin)


def latest_part(selection: Selection, count: int) -> Selection:
    """Return about so many of the latest jobs, of a selection that has its logged starts."""
    return _from(selection, selection.jobs["arrival"][-count]) if selection.jobs.height > count else selection


def _from(selection: Selection, begin: int) -> Selection:
    """A job that was running then arrives at its logged start, where it fits. One that was waiting arrives then."""
    jobs = selection.jobs.filter(col("logged_start") + col("run_seconds") >= begin)
    return replace(selection, jobs=jobs).delayed((pl.min_horizontal("logged_start", begin) - col("arrival")).clip(0))
