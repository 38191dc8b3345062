"""EASY backfilling over a queue in the order of a weighted score, with a threshold against starvation."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from polars import col

from queuewise.compiling import Integers, Numbers, compiled_methods, integers
from queuewise.config import WeightedSettings
from queuewise.simulation.kernel.events import Cluster
from queuewise.simulation.kernel.orders import movable, sort_by_score
from queuewise.simulation.kernel.workload import Workload
from queuewise.simulation.policies.easy import IN_ORDER, SHORTEST_FIRST, Easy
from queuewise.simulation.policies.recipe import Recipe

# Waits and run times count from here, since nobody tells one second from five.
_SHORTEST_SECONDS = 10
# Further apart than the logarithms of any two scores.
_STARVED, _EXPRESS = 1e5, 2e5


@compiled_methods
class ByWeights(NamedTuple):
    """First the tiny jobs; then those that have starved, by arrival; then by wait^a / (run time^b * CPUs^c)."""

    wait_weight: float
    run_weight: float
    size_weight: float
    starved_seconds: float
    express_cpu_seconds: float
    believed_seconds: Integers
    """0 where the estimate stands in."""
    merits: Numbers
    """The part of each job's score that does not change; NaN until it is first seen."""
    scores: Numbers

    def arrange(self, cluster: Cluster) -> None:
        jobs = movable(cluster)
        for place, job in enumerate(jobs):
            if math.isnan(self.merits[job]):
                self.merits[job] = self.merit(cluster, job)
            wait = cluster.state.now - cluster.arrival[job]
            score = self.merits[job] + (
                self.wait_weight * math.log(wait + _SHORTEST_SECONDS) if self.wait_weight else 0
            )
            self.scores[place] = max(score, _STARVED) if wait >= self.starved_seconds else score
        sort_by_score(jobs, self.scores)

    def merit(self, cluster: Cluster, job: int) -> float:
        seconds = float(max(self.believed_seconds[job] or cluster.estimate[job], _SHORTEST_SECONDS))
        cpus = cluster.machine.cpus[job]
        lane = _EXPRESS if seconds * cpus <= self.express_cpu_seconds else 0.0
        # One logarithm, so that jobs of equal area tie.
        return lane - math.log(seconds**self.run_weight * float(cpus) ** self.size_weight)


def weighted(workload: Workload) -> Easy:
    given: WeightedSettings = workload.settings.weighted
    believed = integers(workload.count)
    if given.order_by == "predicted":
        believed = workload.array(col("predicted_seconds").ceil().fill_null(0))
    borders = given.starved_hours * 3600 or math.inf, given.express_seconds * workload.cpus
    numbers = map(float, (given.wait, given.run, given.size, *borders))
    order = ByWeights._make((*numbers, believed, np.full(workload.count, np.nan), np.zeros(workload.count)))
    return Easy(order, SHORTEST_FIRST if given.backfill == "shortest" else IN_ORDER)


WEIGHTED = Recipe(lambda stage: weighted(stage.workload))
