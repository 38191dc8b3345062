"""How a policy is made for a replay, and what it needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from queuewise.simulation.kernel.events import Policy
from queuewise.simulation.kernel.stage import Stage


class Recipe(NamedTuple):
    make: Callable[[Stage], Policy]
    depth: str | None = "depth"
    """The setting that bounds how many waiting jobs it sees, if any."""
    by_priority: bool = False
    most_jobs: int | None = None
    rehearses: tuple[str, ...] = ()
    """The policies whose schedules it starts from."""
    needs_pool: bool = False
    keeps_runs: bool = False
    """Jobs run as long as in the log, whatever their nodes' speed and their queue's longest time limit."""
