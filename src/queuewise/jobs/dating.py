"""The ways in which a job can belong to a period."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.jobs.measures import ENDED

_RUN = pl.duration(seconds=col("run_seconds").clip(0))
STARTED = pl.coalesce("start_time", ENDED - _RUN)
# A job that still runs is known up to the last look at it.
HELD_UNTIL = pl.coalesce(ENDED, STARTED + _RUN, "submit_time")


class Period(NamedTuple):
    since: datetime | None = None
    until: datetime | None = None
    """The first moment that is left out."""


class Dating(NamedTuple):
    """A job belongs to each period that meets the stretch from `first` to `last`."""

    name: str
    first: pl.Expr
    last: pl.Expr

    def conditions(self, period: Period) -> dict[str, pl.Expr]:
        """Return a condition for each end of the period that is given, by its flag."""
        found = {}
        if period.since:
            found["--since"] = self.last.ge(period.since)
        if period.until:
            found["--until"] = self.first.lt(period.until)
        return found


BY_END = Dating("ended", ENDED, ENDED)
BY_SUBMIT = Dating("submitted", col("submit_time"), col("submit_time"))
BY_ALLOCATION = Dating("held", pl.min_horizontal(STARTED, HELD_UNTIL), HELD_UNTIL)
STILL_THERE = datetime(9000, 1, 1, tzinfo=UTC)
_IS_OPEN = col("state").is_in(["pending", "running"])
# A job that has ended belongs where it ended, and one that runs or waits to every period since it came.
BY_PRESENCE = Dating(
    "present",
    pl.when(_IS_OPEN).then(pl.coalesce("submit_time", "start_time")).otherwise(HELD_UNTIL),
    pl.when(_IS_OPEN).then(pl.lit(STILL_THERE)).otherwise(HELD_UNTIL),
)
DATINGS = (BY_END, BY_SUBMIT, BY_ALLOCATION, BY_PRESENCE)
