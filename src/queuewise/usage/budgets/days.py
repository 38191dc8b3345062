"""A budget's times are days since 1970 on the cluster's clock, with the time of day as their fraction."""

from __future__ import annotations

import math
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1)
_MONTHS = {"MONTHLY": 1, "QUARTERLY": 3, "YEARLY": 12}


def day_at(epoch_seconds: float, zone: str) -> float:
    return (datetime.fromtimestamp(epoch_seconds, ZoneInfo(zone)).replace(tzinfo=None) - _EPOCH) / timedelta(days=1)


def day_of(when: date) -> int:
    return when.toordinal() - _EPOCH.toordinal()


def clock_at(day: float) -> datetime:
    return _EPOCH + timedelta(days=float(day))


def date_at(day: float) -> date:
    return clock_at(math.floor(day)).date()


def date_before(day: float) -> date:
    """Return the last date of a time that ends here. That is the day before, if this is midnight."""
    return date_at(math.ceil(day) - 1)


def between_resets(day: float, period: str) -> tuple[int, int] | None:
    """Return when Slurm has last reset all use and when it next will, by its PriorityUsageResetPeriod."""
    today = date_at(day)
    if period == "DAILY":
        return day_of(today), day_of(today) + 1
    if period == "WEEKLY":
        sunday = day_of(today) - today.isoweekday() % 7
        return sunday, sunday + 7
    if months := _MONTHS.get(period):
        first = (today.year * 12 + today.month - 1) // months * months
        last_reset, next_reset = (day_of(date(one // 12, one % 12 + 1, 1)) for one in (first, first + months))
        return last_reset, next_reset
    return None
