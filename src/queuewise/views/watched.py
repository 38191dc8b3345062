"""What `watch` prints."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl
from rich.console import RenderableType
from rich.table import Table

from queuewise.jobs import units
from queuewise.series.idleness import PARTLY_IDLE, UNKNOWN
from queuewise.views.escapes import printable, shortened

_LONGEST_NAME = 24
_VERDICTS = {UNKNOWN: "cannot tell", PARTLY_IDLE: "in part"}


def jobs(rows: pl.DataFrame) -> Iterator[RenderableType]:
    if rows.is_empty():
        yield "No running job has left its GPUs idle for long enough to be listed."
        return
    drawn = Table("Job", "User", "Name", "GPUs", "Idle for", "Action", "Why", box=None, pad_edge=False)
    for job in rows.iter_rows(named=True):
        cells = (
            *(job["job_id"], job["username"], shortened(job["name"], _LONGEST_NAME), units.number(job["gpus"] or None)),
            _VERDICTS.get(job["verdict"]) or units.span(job["idle_seconds"]),
            *(job["action"].replace("_", " "), job["reason"]),
        )
        drawn.add_row(*map(printable, cells))
    yield drawn


def actions(rows: pl.DataFrame) -> Iterator[RenderableType]:
    if rows.is_empty():
        yield "No action is recorded."
        return
    drawn = Table("Time (UTC)", "Job", "User", "Idle for", "Action", "Outcome", "Detail", box=None, pad_edge=False)
    for one in rows.iter_rows(named=True):
        detail = f"for job {one['waiting_job_id']}" if one["kind"] == "cancellation" else f"to {one['address']}"
        cells = (
            *(f"{one['time']:%Y-%m-%d %H:%M}", one["job_id"], one["username"], units.span(one["idle_seconds"])),
            *(one["kind"], one["outcome"], one["problem"] or detail),
        )
        drawn.add_row(*map(printable, cells))
    yield drawn
