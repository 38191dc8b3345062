"""The days, months, quarters and years of a time zone. Each has a number, and a label such as 2025-Q1."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import polars as pl

UNITS = ("day", "month", "quarter", "year")
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_EPOCH = date(1970, 1, 1).toordinal()
# Python's dates end soon beyond these.
_FIRST_DAY, _LAST_DAY = date(2, 1, 1), date(9997, 1, 1)


def number_at(seconds: pl.Expr, unit: str, zone: str) -> pl.Expr:
    """Return the number of the day or month that has this epoch second."""
    local = pl.from_epoch(seconds, "s").dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    day = local.dt.date().clip(_FIRST_DAY, _LAST_DAY)
    return day.cast(pl.Int64) if unit == "day" else day.dt.year().cast(pl.Int64) * 12 + day.dt.month() - 1


def coarser(number: pl.Expr, unit: str, wanted: str) -> pl.Expr:
    """Return the number of the `wanted` unit that has this day or month."""
    if unit == wanted:
        return number
    if unit == "day":
        day = number.cast(pl.Date)
        number = day.dt.year().cast(pl.Int64) * 12 + day.dt.month() - 1
    return number // _MONTHS[wanted]


def stretches(numbers: Iterable[int], unit: str, zone: str) -> pl.DataFrame:
    """Give each `number` its labels in this unit and the longer ones, and the epoch seconds `since` and `until`."""
    units = UNITS[UNITS.index(unit) :]

    def first_day(number: int) -> date:
        if unit == "day":
            return date.fromordinal(number + _EPOCH)
        year, month = divmod(number * _MONTHS[unit], 12)
        return date(year, month + 1, 1)

    def begins(number: int) -> int:
        return int(datetime.combine(first_day(number), time(), ZoneInfo(zone)).timestamp())

    rows = [(one, begins(one), begins(one + 1), *(label(first_day(one), name) for name in units)) for one in numbers]
    schema = dict.fromkeys(("number", "since", "until"), pl.Int64()) | dict.fromkeys(units, pl.String())
    return pl.DataFrame(rows, schema, orient="row")


def label(day: date, unit: str) -> str:
    if unit == "quarter":
        return f"{day.year:04}-Q{(day.month + 2) // 3}"
    return day.isoformat()[: {"day": 10, "month": 7, "year": 4}[unit]]
