"""The queue in the terminal."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl
from rich.console import RenderableType

from queuewise.views.queue import HOLDUP_COLUMNS, running_table, waiting_table
from queuewise.views.terminal import plain, titled_table

_DISPENSABLE = ("account", "cpus", "queue", "name", "username", "place")
_WIDTH_FOR_ALL, _WIDTH_OF_ONE = 170, 14


def queue_tables(jobs: pl.DataFrame, zone: str, width: int) -> Iterator[RenderableType]:
    left_out = _DISPENSABLE[: max(0, (_WIDTH_FOR_ALL - width) // _WIDTH_OF_ONE - 1)]
    for title, (rows, displays) in (("Waiting", waiting_table(jobs, zone)), ("Running", running_table(jobs, zone))):
        if rows.height:
            yield titled_table(title, rows, {name: shown for name, shown in displays.items() if name not in left_out})


def holdup_table(rows: pl.DataFrame) -> RenderableType:
    shown = {name: one for name, one in HOLDUP_COLUMNS.items() if name != "cluster" or rows[name].n_unique() > 1}
    return titled_table("What holds the queue up", rows, shown) if rows.height else plain("No job waits.")
