"""Join the two readings of a job in the hour that comes twice when the clocks go back.

A local stamp in that hour is read as the first of the two, unless the job's other figures forbid it. So where another
row of the job is exactly an hour later, that row was given with its offset, and is right.
"""

from __future__ import annotations

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo, available_timezones

import polars as pl
from polars import col

from queuewise.jobs.measures import FINISHED
from queuewise.jobs.schema import RETRIED_STATES

_HOUR = 3600
_QUARTER = 900
_FOLLOWING = {
    "submit_time": ("submit_time", "eligible_time", "start_time", "end_time"),
    "start_time": ("start_time", "end_time"),
}


def with_second_readings(rows: pl.DataFrame, key: str = "job_id") -> pl.DataFrame:
    """Move the stamps that another row with the same `key` shows to be an hour early. The rows keep their order."""
    for stamp, following in _FOLLOWING.items():
        found = _first_readings(rows, key, stamp)
        if found is None:
            continue
        places = found["place"]
        moved = rows[places].select(
            *(
                pl.when(col(name) < found["right"]).then(col(name) + timedelta(hours=1)).otherwise(name).alias(name)
                for name in following
                if name in rows.columns
            ),
            found["row_key"],
        )
        rows = rows.with_columns(rows[name].clone().scatter(places, moved[name]) for name in moved.columns)
    return rows


def _first_readings(rows: pl.DataFrame, key: str, stamp: str) -> pl.DataFrame | None:
    """Find the `place` of each such row, the `right` stamp, and the `row_key` of the row that has it."""
    seconds = col(stamp).dt.epoch("s")
    # One number for a key and a time is far quicker to look up than the pair.
    code = pl.when(col(key).is_not_null()).then((col(key).hash() // 4).cast(pl.Int64) + seconds)
    codes = rows.select(code).to_series()
    places = (codes + _HOUR).is_in(codes.implode()).arg_true()
    if places.is_empty():
        return None
    years = rows[stamp].gather(places).dt.year().unique()
    quarters = [quarter for year in years for quarter in _quarters_that_come_again(year)]
    early = rows[places].with_columns(place=places).filter((seconds // _QUARTER).is_in(quarters))
    if early.is_empty():
        return None
    facts = {"code": code, "finished": FINISHED, "retried": col("state").is_in(RETRIED_STATES)}
    related = rows.filter(col(key).is_in(early[key].implode())).with_columns(
        **facts, keys=col("row_key").n_unique().over(key)
    )
    known = related["code"].implode()
    found = (
        early.with_columns(**facts)
        # A job that recurs every hour is no pair of readings.
        .filter(~(col("code") - _HOUR).is_in(known), ~(col("code") + 2 * _HOUR).is_in(known))
        .with_columns(col("code") + _HOUR)
        .join(related, on="code")
        .filter(_are_one_job(stamp))
        .unique("place")
        .sort("place")
    )
    return found.select("place", right=f"{stamp}_right", row_key="row_key_right") if found.height else None


def _are_one_job(stamp: str) -> pl.Expr:
    def agree(name: str) -> pl.Expr:
        return (col(name) == col(f"{name}_right")).fill_null(True)

    def is_as_late(name: str) -> pl.Expr:
        return (col(f"{name}_right") - col(name)).dt.total_seconds().is_in([0, _HOUR]).fill_null(True)

    have_finished = (col("finished") & col("finished_right")).fill_null(False)
    return pl.all_horizontal(
        agree("cluster") | col("cluster_assumed").fill_null(False) | col("cluster_assumed_right").fill_null(False),
        agree("username"),
        pl.lit(stamp == "submit_time") | agree("submit_time"),
        # A table's row is known by its figures, and the tasks of an array may share its id.
        col("row_key").is_null() == col("row_key_right").is_null(),
        col("keys") <= 2,
        pl.when(have_finished)
        .then(agree("retried") & agree("run_seconds") & is_as_late("start_time") & is_as_late("end_time"))
        # What follows a requeue is another attempt.
        .otherwise(~col("retried").fill_null(False)),
    )


@cache
def _quarters_that_come_again(year: int) -> frozenset[int]:
    """Number the quarters of an hour since 1970 that lie in the hour before some zone's clocks go back."""
    first = int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) // _QUARTER
    fortnights = range(first, first + 28 * 1344, 1344)
    found: set[int] = set()
    for zone in map(ZoneInfo, available_timezones()):

        def behind(quarter: int, zone: ZoneInfo = zone) -> timedelta:
            return -(datetime.fromtimestamp(quarter * _QUARTER, zone).utcoffset() or timedelta())

        for (start, before), (end, after) in pairwise((quarter, behind(quarter)) for quarter in fortnights):
            if after - before == timedelta(hours=1):
                change = start + bisect_left(range(start, end), after, key=behind)
                found.update(range(change - 4, change))
    return frozenset(found)
