"""The best plan by the estimates, for a few jobs. It knows every arrival in advance, so it is a yardstick."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import numpy as np

from queuewise.compiling import Integers, Variables, compiled_methods, integers, variables
from queuewise.simulation.kernel.events import Cluster
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.kernel.profile import empty_profile
from queuewise.simulation.kernel.stage import Stage
from queuewise.simulation.policies.integer_program import Problem, reserve_from, solve
from queuewise.simulation.policies.recipe import Recipe


@compiled_methods
class Optimal(NamedTuple):
    plan_all: Any
    slot: Integers
    planned_seconds: Integers
    state: Variables
    """`outdated`, when something did not go as planned."""

    def overran(self, cluster: Cluster) -> None:
        self.state.outdated = True

    def submitted(self, cluster: Cluster, job: int) -> None:
        self.state.outdated |= cluster.estimate[job] != self.planned_seconds[job]

    def ended(self, cluster: Cluster, job: int) -> None:
        self.state.outdated |= cluster.machine.due[job] > cluster.state.now

    def settle(self, cluster: Cluster) -> int:
        if self.state.outdated and cluster.queue.length():
            cluster.state.rounds += 1
            self.state.outdated = False
            self.plan_all()
        place, wake = 0, NEVER
        while place < cluster.queue.length():
            slot = self.slot[cluster.queue.job_at(place)]
            if slot == cluster.state.now:
                cluster.start_at(place)
            else:
                place, wake = place + 1, min(wake, slot)
        return wake


def optimal(stage: Stage) -> Optimal:
    workload, cluster = stage.workload, stage.cluster
    slot, seconds, limit = cluster.arrival.copy(), integers(workload.count), workload.array("limit_seconds")
    seconds_left = workload.settings.search_seconds

    def plan_all() -> None:
        nonlocal seconds_left
        # A prediction from a user's last runs is not there before its job.
        seconds[:] = np.where(cluster.estimate > 0, cluster.estimate, limit)
        problem = _plan_the_front(stage, slot, seconds)
        if not (count := len(problem.jobs)):
            return
        density = problem.worth(np.arange(count), problem.release) / problem.cpus / problem.seconds
        orders = [slot[problem.jobs], -density, problem.seconds, problem.arrival]
        orders += [starts[problem.jobs] for starts in stage.rehearsals]
        known = max((problem.plan(np.argsort(keys, kind="stable")) for keys in orders), key=lambda plan: plan.worth)
        # Once one plan was outdated, about as many more are to come as there are jobs left.
        share = 1.0 if workload.exact else 0.5 if cluster.state.rounds == 1 else 1 / (count + 1)
        began = time.monotonic()
        plan, bound = solve(problem, known, share * seconds_left, lambda: bool(cluster.state.stopped))
        seconds_left -= time.monotonic() - began
        slot[problem.jobs] = plan.starts
        stage.gap = max(stage.gap or 0.0, round(1 - plan.worth / bound, 5) if bound else 0.0)

    return Optimal(stage.callback(plan_all), slot, seconds, variables(outdated=True))


def _plan_the_front(stage: Stage, slot: Integers, seconds: Integers) -> Problem:
    """Give slots to the jobs that were put at the front by hand. The problem is that of the others."""
    cluster, now = stage.cluster, stage.cluster.state.now
    cpus, rank = cluster.machine.cpus, cluster.queue.rank
    base = empty_profile(2 * stage.workload.count, 0)
    base.reset(cluster.machine, now, NEVER)
    left = np.flatnonzero(cluster.machine.start < 0)
    for job in sorted(left[rank[left] < 0], key=lambda job: rank[job]):
        slot[job] = reserve_from(base, max(now, cluster.arrival[job]), cpus[job], seconds[job])
    jobs = left[rank[left] >= 0]
    return Problem(jobs, cluster.arrival[jobs], cpus[jobs], seconds[jobs], stage.workload.utility, base)


OPTIMAL = Recipe(optimal, depth=None, most_jobs=200, rehearses=("easy", "first-price", "genetic"), needs_pool=True)
