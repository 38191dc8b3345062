"""Made-up I/O monitoring of the synthetic jobs, as a long table."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from typing import NamedTuple

from queuewise.synthetic.queueing import nodes_of
from queuewise.synthetic.workload import DAY, SyntheticJob

# Monitoring is newer than accounting, as at most sites.
_DAYS, _STEP_SECONDS = 14, 600


class _Pattern(NamedTuple):
    rates: dict[str, float]
    """Of a node, while it is busy."""
    share: float
    """Of the time."""
    first_node_only: bool = False


_QUIET = {"read_bytes": 0.4, "write_bytes": 0.2, "write_calls": 2, "md_read": 4}
_PATTERNS = {
    "ocean_model": _Pattern({"write_bytes": 260, "write_calls": 70}, 0.1, first_node_only=True),
    "lattice": _Pattern({"write_bytes": 150, "write_calls": 40}, 0.05),
    "cfd_wing": _Pattern({"write_bytes": 9, "write_calls": 9000}, 0.1),
    "assemble": _Pattern({"md_read": 14_000, "read_bytes": 20}, 0.25),
    "train": _Pattern({"read_bytes": 300, "md_read": 500}, 0.1),
}


def series_lines(jobs: list[SyntheticJob], chance: random.Random) -> Iterator[str]:
    yield "time,job_id,node,filesystem,metric,value\n"
    since = max((job.submit for job in jobs), default=0) - _DAYS * DAY
    for job in jobs:
        if job.start is not None and job.start >= since:
            yield from _samples(job, job.start, chance)


def _samples(job: SyntheticJob, start: int, chance: random.Random) -> Iterator[str]:
    pattern, zeal = _PATTERNS.get(job.habit.name, _Pattern({}, 0)), chance.lognormvariate(0, 0.5)
    period = math.ceil(1 / min(1, pattern.share * zeal**2)) if pattern.share else 0
    for step, time in enumerate(range(start, start + job.run_seconds, _STEP_SECONDS), 1):
        for place, node in enumerate(nodes_of(job)):
            is_busy = period and step % period == 0 and not (place and pattern.first_node_only)
            for metric, quiet in _QUIET.items():
                rate = quiet * chance.expovariate(1)
                rate += pattern.rates.get(metric, 0) * zeal * chance.uniform(0.8, 1.2) if is_busy else 0
                yield f"{time},{job.number},{node},scratch,{metric},{rate:.2f}\n"
