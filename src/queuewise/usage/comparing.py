"""Choose the period of a brief and the one before it, and tell how much of each the log covers."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

_LEAST_COVERED_SHARE = 0.95


class Span(NamedTuple):
    """Both times are on the cluster's clock, and `until` is the first moment that is left out."""

    since: datetime
    until: datetime

    @property
    def days(self) -> float:
        return (self.until.timestamp() - self.since.timestamp()) / 86_400

    @property
    def months(self) -> int | None:
        """Return how many calendar months it has, if it has only whole ones."""
        if any(time != _first_of_month(time) for time in self):
            return None
        return 12 * (self.until.year - self.since.year) + self.until.month - self.since.month

    def before(self) -> Span:
        """Return the span of as many months, or else as many days, that ends where this begins."""
        if self.months:
            return Span(_first_of_month(self.since, -self.months), self.since)
        return Span(self.since - (self.until - self.since), self.since)

    def days_within(self, stretches: Sequence[Span]) -> float:
        return sum(max(0, Span(max(self.since, one.since), min(self.until, one.until)).days) for one in stretches)

    def is_within(self, stretches: Sequence[Span]) -> bool:
        return self.days_within(stretches) >= _LEAST_COVERED_SHARE * self.days


def _first_of_month(time: datetime, later_by: int = 0) -> datetime:
    year, month = divmod(12 * time.year + time.month - 1 + later_by, 12)
    return datetime(max(year, 1), month + 1, 1, tzinfo=time.tzinfo)


def spans_of(stretches: Sequence[tuple[int, int]], zone: str) -> list[Span]:
    return [Span(*(datetime.fromtimestamp(edge, ZoneInfo(zone)) for edge in edges)) for edges in stretches]


def latest_quarter(whole: Sequence[Span]) -> Span | None:
    """Return the latest quarter that lies within these stretches, if the one before it does too."""
    last = whole[-1].until + timedelta(days=5)
    until = _first_of_month(last, -((last.month - 1) % 3))
    latest = Span(_first_of_month(until, -3), until)
    return next(
        (one for one in (latest, latest.before()) if one.is_within(whole) and one.before().is_within(whole)), None
    )
