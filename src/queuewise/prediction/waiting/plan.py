"""Plan a queue by EASY backfilling. It is plain Python, since Numba takes longer to load than a short plan to make."""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterable, Sequence
from math import inf

Job = tuple[float, float]
"""Its seconds from now or from its start, and how much of the machine it takes."""


def easy_plan(capacity: float, running: Iterable[Job], waiting: Sequence[Job]) -> list[float]:
    """Return the seconds until each waiting job starts, if no other arrives. One too large takes the machine."""
    ends = sorted(running)
    free, now = capacity - sum(size for _, size in ends), 0.0
    queue = [(place, seconds, min(size, capacity)) for place, (seconds, size) in enumerate(waiting)]
    starts = [0.0] * len(queue)
    while queue:
        reserved_at, spare, left = inf, 0.0, list[tuple[int, float, float]]()
        for job in queue:
            place, seconds, size = job
            if size <= free and (now + seconds <= reserved_at or size <= spare):
                spare -= size if now + seconds > reserved_at else 0
                starts[place], free = now, free - size
                insort(ends, (now + seconds, size))
                continue
            if not left:
                reserved_at, spare = _reservation(ends, free, size)
            left.append(job)
        queue = left
        smallest = min((size for _, _, size in queue), default=0)
        now = ends[0][0] if ends else now
        while ends and (free < smallest or ends[0][0] <= now):
            now, size = ends.pop(0)
            free += size
    return starts


def _reservation(ends: list[Job], free: float, size: float) -> tuple[float, float]:
    """Return when there is room for this size, and how much more is free then."""
    second = 0.0
    for end, held in ends:
        if free >= size and end > second:
            break
        second, free = end, free + held
    return second, free - size
