"""The queue's headline, and the columns of what holds it up, for the terminal and the dashboard."""

from __future__ import annotations

import polars as pl

from queuewise.jobs import units
from queuewise.views.columns import DISPLAYS, Display

_HOLDUP_COLUMNS = {
    **{name: DISPLAYS[name] for name in ("cluster", "queue")},
    "cause": Display("Cause"),
    **{name: DISPLAYS[name] for name in ("jobs", "cpus", "gpus")},
    "users": Display("Users", units.number, numeric=True),
    "longest_wait_seconds": Display("Longest wait", units.span, numeric=True),
}


def headline(running: int, waiting: int) -> str:
    if not running + waiting:
        return "No job runs or waits."
    return f"{units.counted(running, 'job')} running, and {waiting:,} waiting."


def holdup_columns(rows: pl.DataFrame) -> dict[str, Display]:
    return {name: one for name, one in _HOLDUP_COLUMNS.items() if name != "cluster" or rows[name].n_unique() > 1}
