"""After Lee and Snavely: each round, search for the order of the queue that is worth the most, and follow its plan."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import Integers, Variables, compiled_methods, integers, variables
from queuewise.simulation.kernel.events import Cluster
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.kernel.orders import (
    FirstPrice,
    FirstReward,
    first_price,
    first_reward,
    movable,
    sort_by_score,
    turnaround,
)
from queuewise.simulation.kernel.profile import Profile, empty_profile
from queuewise.simulation.kernel.workload import Workload
from queuewise.simulation.policies.evolution import Population, new_population
from queuewise.simulation.policies.recipe import Recipe

_BY_PRICE, _BY_REWARD, _LAST_BEST, _BY_ARRIVAL, _BY_ESTIMATE, _BY_VALUE = range(_SEEDS := 6)
_UNPLANNED, _RESERVED, _STARTS = range(3)
_ARRIVALS_TO_FULL_RISK = 100
_LEARNING_RATE = 0.01
_FEW_NEWCOMERS = 3


@compiled_methods
class Genetic(NamedTuple):
    population: Population
    generations: int
    price: FirstPrice
    reward: FirstReward
    profile: Profile
    last_place: Integers
    """Each job's place in the last round's best order."""
    fate: Integers
    """What this round does with each job in sight."""
    full_risk: float
    state: Variables

    def overran(self, cluster: Cluster) -> None:
        pass

    def submitted(self, cluster: Cluster, job: int) -> None:
        """A plan knows nothing of the jobs to come, so it puts off wide jobs round after round, until they are
        worthless. The more often jobs have arrived, the less a wide job's later slot is trusted."""
        if cluster.state.now != self.state.last_arrival and self.state.arrivals < _ARRIVALS_TO_FULL_RISK:
            self.population.state.risk = self.full_risk * self.state.arrivals / _ARRIVALS_TO_FULL_RISK
            self.state.last_arrival = cluster.state.now
            self.state.arrivals += 1

    def ended(self, cluster: Cluster, job: int) -> None:
        used = min(1.0, (cluster.state.now - cluster.machine.start[job]) / cluster.estimate[job])
        self.population.state.used += _LEARNING_RATE * (used - self.population.state.used)

    def settle(self, cluster: Cluster) -> int:
        """One round for all of a second's events, so that a burst of jobs is weighed as a whole."""
        cluster.state.rounds += 1
        if cluster.any_fits():
            self.price.arrange(cluster)
            self.plan_the_front(cluster)
            self.plan_the_valuable(cluster)
            self.start_and_backfill(cluster)
        return NEVER

    def plan_the_front(self, cluster: Cluster) -> None:
        jobs, now, needed = cluster.queue.in_sight(), cluster.state.now, 0
        for job in jobs:
            needed += cluster.machine.cpus[job]
            self.fate[job] = _UNPLANNED
        self.profile.reset(cluster.machine, now, needed)
        for job in jobs[: cluster.queue.fixed()]:
            start = self.profile.reserve(cluster.machine.cpus[job], cluster.estimate[job])
            self.fate[job] = _STARTS if start == now else _RESERVED

    def plan_the_valuable(self, cluster: Cluster) -> None:
        population = self.population
        order_matters = self.choose_genes(cluster)
        best = population.individual(_BY_PRICE)
        if order_matters:
            for seed in range(1, _SEEDS):
                self.sow(cluster, seed)
            # The last round's best order says little after a burst of jobs, so the search then starts afresh too.
            newcomers = 0
            for job in best:
                newcomers += self.last_place[job] == population.orders.shape[1]
            generations, restarts = self.generations, newcomers if newcomers > _FEW_NEWCOMERS else 0
            if cluster.queue.backlog.state.length:
                # The search is cut short while the queue is deeper than can be planned.
                generations = restarts = 0
            best = population.search(cluster, self.profile, _SEEDS, generations, restarts)
        for place, job in enumerate(best):
            start, value = population.plan(cluster, self.profile, job)
            self.last_place[job] = place
            if value > 0:
                self.fate[job] = _STARTS if start == cluster.state.now else _RESERVED

    def choose_genes(self, cluster: Cluster) -> bool:
        """The first jobs by price that could still be worth something. True if their order can change what starts."""
        population, machine = self.population, cluster.machine
        length = needed = fitting = 0
        for job in movable(cluster):
            if length == population.orders.shape[1]:
                break
            if not population.expect(cluster, job, cluster.state.now):
                continue
            start = self.profile.earliest(machine.cpus[job], cluster.estimate[job], NEVER)
            if population.expect(cluster, job, start):
                population.orders[_BY_PRICE, length] = job
                length, needed, fitting = length + 1, needed + machine.cpus[job], fitting + machine.fits(job)
        population.state.length = length
        return length > 1 and fitting > 0 and needed > machine.state.free

    def sow(self, cluster: Cluster, seed: int) -> None:
        """Make an individual of a heuristic's order."""
        order, scores = self.population.individual(seed), self.reward.scores
        for place, job in enumerate(self.population.individual(_BY_PRICE)):
            order[place] = job
            if seed == _LAST_BEST:
                scores[place] = -self.last_place[job]
            elif seed == _BY_ARRIVAL:
                scores[place] = 0
            elif seed == _BY_ESTIMATE:
                scores[place] = -cluster.estimate[job]
            elif seed == _BY_VALUE:
                scores[place] = self.population.utility.value(job, turnaround(cluster, job))
        if seed == _BY_REWARD:
            self.reward.score(cluster, order)
        sort_by_score(order, scores)

    def start_and_backfill(self, cluster: Cluster) -> None:
        """Jobs outside the plan get EASY backfilling, in the room that it leaves."""
        jobs, now, started = cluster.queue.in_sight(), cluster.state.now, 0
        head_waits = False
        for place in range(len(jobs)):
            job = jobs[place]
            cpus, estimate = cluster.machine.cpus[job], cluster.estimate[job]
            if self.fate[job] == _UNPLANNED and self.profile.fits_now(cpus, estimate):
                self.profile.change(now, now + estimate, -cpus)
                self.fate[job] = _STARTS
            if self.fate[job] == _STARTS:
                cluster.start_at(place - started)
                started += 1
            elif self.fate[job] == _UNPLANNED and not head_waits:
                self.profile.reserve(cpus, estimate)
                head_waits = True


def genetic(workload: Workload) -> Genetic:
    return Genetic(
        new_population(workload),
        workload.settings.genetic.generations,
        first_price(workload),
        first_reward(workload),
        empty_profile(workload.count, workload.cpus),
        last_place=integers(workload.count, workload.settings.genetic.genes),
        fate=integers(workload.count),
        full_risk=workload.settings.genetic.risk_per_hour / 3600 / workload.cpus,
        state=variables(arrivals=0, last_arrival=NEVER),
    )


GENETIC = Recipe(lambda stage: genetic(stage.workload), "utility_depth", needs_pool=True)
