"""How a scheduler that keeps to a machine's limits and downtime backfills."""

from __future__ import annotations

from typing import NamedTuple

_FAR_SECONDS = 2**50


class Rules(NamedTuple):
    reservations: int
    """How many waiting jobs of each lane reserve nodes; 0 is no backfilling."""
    depth: int
    """How many waiting jobs backfilling tries."""
    shortest_first: bool = False
    delay_seconds: int = 0
    interval_seconds: int = 1
    window_seconds: int = _FAR_SECONDS
    resolution_seconds: int = 1
