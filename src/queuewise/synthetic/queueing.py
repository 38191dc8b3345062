"""Give the synthetic jobs start times, so that they compete for a machine of a fixed size."""

from __future__ import annotations

import heapq
import math
from collections import deque
from typing import NamedTuple

from queuewise.synthetic.workload import HOUR, SyntheticJob


class SyntheticPartition(NamedTuple):
    prefix: str
    nodes: int
    cpus_per_node: int
    gpus: int = 0


PARTITIONS = {
    "compute": SyntheticPartition("c", 14, 64),
    "bigmem": SyntheticPartition("m", 2, 64),
    "gpu": SyntheticPartition("g", 2, 64, gpus=8),
    "h100": SyntheticPartition("h", 5, 64, gpus=21),
    "l40s": SyntheticPartition("l", 2, 64, gpus=8),
}
# Smaller jobs may overtake the head of the queue until it has waited this long.
_PATIENCE_SECONDS = 3 * HOUR
_MOST_OVERTAKERS = 50


def nodes_of(job: SyntheticJob) -> list[str]:
    partition = PARTITIONS[job.habit.queue]
    return [
        f"{partition.prefix}{job.first_node + place:02}"
        for place in range(math.ceil(job.cpus / partition.cpus_per_node))
    ]


def schedule(jobs: list[SyntheticJob]) -> None:
    for name, partition in PARTITIONS.items():
        capacity = partition.gpus or partition.nodes * partition.cpus_per_node
        _run(deque(job for job in jobs if job.habit.queue == name), capacity)


def _run(arrivals: deque[SyntheticJob], free: int) -> None:
    waiting: deque[SyntheticJob] = deque()
    ends: list[tuple[int, int]] = []
    while arrivals or waiting:
        if arrivals and (not ends or arrivals[0].submit < ends[0][0]):
            now = arrivals[0].submit
            waiting.append(arrivals.popleft())
        else:
            now, released = heapq.heappop(ends)
            free += released
        passed: list[SyntheticJob] = []
        while waiting and len(passed) < _MOST_OVERTAKERS:
            job = waiting.popleft()
            if (size := job.habit.gpus or job.cpus) <= free:
                job.start, free = now, free - size
                heapq.heappush(ends, (now + job.run_seconds, size))
                continue
            passed.append(job)
            if free == 0 or now - job.submit > _PATIENCE_SECONDS:
                break
        waiting.extendleft(reversed(passed))
