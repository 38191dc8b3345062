"""The queue in the terminal."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl
from polars import col
from rich.console import RenderableType

from queuewise.views.columns import Display, displays_of
from queuewise.views.queue import holdup_columns
from queuewise.views.terminal import plain, titled_table

_WHO = ("cluster", "job_id", "username", "account", "queue", "name", "cpus")
_TABLES = {
    "Waiting": ("pending", ("place", "start_time_predicted")),
    "Running": ("running", ("run_seconds", "limit_seconds", "end_time_predicted")),
}
# What a terminal that is narrower than this does without.
_LEAST_WIDTHS = {"account": 160, "cpus": 140, "queue": 120, "name": 100}


def queue_tables(jobs: pl.DataFrame, zone: str, width: int) -> Iterator[RenderableType]:
    who = [name for name in _WHO if width >= _LEAST_WIDTHS.get(name, 0)]
    if jobs["cluster"].n_unique() < 2:
        who.remove("cluster")
    told = jobs.with_columns(col("explanation").str.split("\n").list.first())
    for title, (state, names) in _TABLES.items():
        why = {"explanation": Display("Why")} if state == "pending" else {}
        rows = told.filter(state=state)
        if state == "running" and (rows["slurm_state"] != "RUNNING").any():
            why = {"slurm_state": Display("State", str.lower)}
        if rows.height:
            yield titled_table(title, rows, displays_of([*who, *names], zone) | why)


def holdup_table(rows: pl.DataFrame) -> RenderableType:
    return (
        titled_table("What holds the queue up", rows, holdup_columns(rows)) if rows.height else plain("No job waits.")
    )
