"""The burn rate, and how long a balance lasts at it. benchmarks/budgets.py is the evidence for these constants."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Hours = NDArray[np.float64]

WINDOW_DAYS = 14
LEAST_BUSY_DAYS = 7
_VARIATION_DAYS = 28


class Pace(NamedTuple):
    hours_per_day: float
    days: int
    """The days that the rate is the mean of. Jobs ran on `busy_days` of them."""
    busy_days: int
    variation: float
    """The standard deviation of the daily hours, over their mean."""

    @property
    def is_telling(self) -> bool:
        return self.busy_days >= LEAST_BUSY_DAYS

    @property
    def rates(self) -> tuple[float, float, float]:
        """The rates that give the earliest, the expected and the latest date."""
        # An account's use stops more often than it multiplies, so the range reaches further on the slow side.
        faster, slower = 1.1 + 1.5 * self.variation, 1.2 + 4 * self.variation
        return self.hours_per_day * faster, self.hours_per_day, self.hours_per_day / slower


def pace_of(daily_hours: Hours, window_days: int = WINDOW_DAYS) -> Pace | None:
    """Take the pace from the hours of whole days, the latest last. The days before the first use do not count."""
    if not len(daily_hours):
        return None
    hours = daily_hours[np.argmax(daily_hours > 0) :]
    recent, longer = hours[-window_days:], hours[-_VARIATION_DAYS:]
    variation = float(longer.std() / longer.mean()) if longer.any() else 0
    return Pace(float(recent.mean()), len(recent), int(np.count_nonzero(recent)), variation)


def days_left(granted_hours: float, used_hours: float, hours_per_day: float, decay_per_day: float = 0) -> float:
    """Return the days until the use reaches the grant, which may be infinite."""
    if used_hours >= granted_hours:
        return 0
    # Decaying use levels off where each day takes away as much as it adds.
    gain_at_the_end = hours_per_day - decay_per_day * granted_hours
    if gain_at_the_end <= 0:
        return math.inf
    days = (granted_hours - used_hours) / gain_at_the_end
    return math.log1p(decay_per_day * days) / decay_per_day if decay_per_day else days


def used_after(days: Hours, used_hours: float, hours_per_day: float, decay_per_day: float) -> Hours:
    if not decay_per_day:
        return used_hours + hours_per_day * days
    level = hours_per_day / decay_per_day
    return level + (used_hours - level) * np.exp(-decay_per_day * days)
