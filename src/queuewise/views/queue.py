"""The queue's tables and its headline, for the terminal and the dashboard."""

from __future__ import annotations

from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
from polars import col

from queuewise.jobs import units
from queuewise.views.columns import DISPLAYS, Display

_Table = tuple[pl.DataFrame, dict[str, Display]]
_WHO = ("job_id", "username", "account", "queue", "name", "cpus")

HOLDUP_COLUMNS = {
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


def waiting_table(jobs: pl.DataFrame, zone: str) -> _Table:
    rows = jobs.filter(state="pending").with_columns(why=col("explanation").str.split("\n").list.first())
    own = {
        "place": Display("Place", units.number, numeric=True),
        "start_time_predicted": _time("Expected start", zone),
        "why": Display("Why"),
    }
    return rows, _owners(jobs) | own


def running_table(jobs: pl.DataFrame, zone: str) -> _Table:
    own = {name: DISPLAYS[name] for name in ("run_seconds", "limit_seconds")}
    return jobs.filter(state="running"), _owners(jobs) | own | {"end_time_predicted": _time("Expected end", zone)}


def _owners(jobs: pl.DataFrame) -> dict[str, Display]:
    return {name: DISPLAYS[name] for name in (*(["cluster"] if jobs["cluster"].n_unique() > 1 else []), *_WHO)}


def _time(label: str, zone: str) -> Display:
    def write(time: datetime | None) -> str:
        return f"{time.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}" if time else units.UNKNOWN

    return Display(label, write)
