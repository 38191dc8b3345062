"""A genetic search for the order of jobs whose plan is worth the most."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from queuewise.compiling import Flags, Integers, Numbers, Variables, compiled, compiled_methods, variables
from queuewise.simulation.kernel.events import Cluster
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.kernel.profile import Profile, empty_profile
from queuewise.simulation.kernel.workload import Workload
from queuewise.simulation.utility import Utility

# Knuth's linear congruential generator. It wraps around at 64 bits.
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407
# Of two plans that are worth the same, the one with shorter waits is fitter.
_WAIT_WEIGHT = 1e-6


@compiled_methods
class Population(NamedTuple):
    utility: Utility
    trial: Profile
    orders: Integers
    """A row for each individual, of which the first state.length places count."""
    fitness: Numbers
    children: Integers
    child_fitness: Numbers
    champion: Integers
    inherited: Flags
    """For each job; all False between two crossovers."""
    state: Variables
    """`risk` discounts a job's value, for each of its CPUs and each second that its slot lies ahead. `used` is the
    share of their estimates that jobs have lately run for."""

    def individual(self, index: int) -> Integers:
        return self.orders[index, : self.state.length]

    def search(self, cluster: Cluster, base: Profile, seeds: int, generations: int, restarts: int) -> Integers:
        """The best order from the seeds' offspring, and from so many populations of random orders."""
        best, highest = self.champion[: self.state.length], -np.inf
        for attempt in range(1 + restarts):
            if attempt:
                for index in range(len(self.orders)):
                    self.shuffle(self.individual(index))
            self.evolve(cluster, base, len(self.orders) if attempt else seeds, generations)
            if self.fitness[self.fittest()] > highest:
                highest = self.fitness[self.fittest()]
                _copy(self.individual(self.fittest()), best)
        return best

    def evolve(self, cluster: Cluster, base: Profile, seeds: int, generations: int) -> None:
        """Breed from the first `seeds` individuals, given what `base` has reserved."""
        for index in range(len(self.orders)):
            order = self.individual(index)
            if index >= seeds:
                _copy(self.individual(index % seeds), order)
                for _ in range(1 + self.below(3)):
                    self.mutate(order)
            self.fitness[index] = self.worth_of(cluster, base, order)
        best, idle = self.fitness[self.fittest()], 0
        for _ in range(generations):
            if idle >= self.state.patience or cluster.state.stopped:
                break
            self.breed(cluster, base)
            found = self.fitness[self.fittest()]
            best, idle = (found, 0) if found > best else (best, idle + 1)

    def breed(self, cluster: Cluster, base: Profile) -> None:
        length = self.state.length
        for index in range(self.state.elite, len(self.orders)):
            child, parent = self.children[index, :length], self.tournament()
            _copy(self.individual(parent), child)
            if self.chance() < self.state.crossover:
                self.cross(child, self.individual(self.tournament()))
            if self.chance() < self.state.mutation:
                self.mutate(child)
            is_clone = _same(child, self.individual(parent))
            self.child_fitness[index] = self.fitness[parent] if is_clone else self.worth_of(cluster, base, child)
        for index in range(self.state.elite):
            parent = self.fittest()
            _copy(self.individual(parent), self.children[index, :length])
            self.child_fitness[index], self.fitness[parent] = self.fitness[parent], -np.inf
        for index in range(len(self.orders)):
            _copy(self.children[index, :length], self.individual(index))
            self.fitness[index] = self.child_fitness[index]

    def worth_of(self, cluster: Cluster, base: Profile, order: Integers) -> float:
        self.trial.copy_from(base)
        total = 0.0
        for job in order:
            start, value = self.plan(cluster, self.trial, job)
            delay, estimate = start - cluster.state.now, cluster.estimate[job]
            promptness = 1 + _WAIT_WEIGHT * estimate / (delay + estimate)
            total += value * promptness / (1 + self.state.risk * cluster.machine.cpus[job] * delay)
        return total

    def plan(self, cluster: Cluster, profile: Profile, job: int) -> tuple[int, float]:
        """The job's earliest slot, and its value there. If that is none, it leaves the slot to those that follow."""
        cpus, estimate = cluster.machine.cpus[job], cluster.estimate[job]
        start = profile.earliest(cpus, estimate, NEVER)
        value = self.expect(cluster, job, start)
        if value > 0:
            profile.change(start, start + estimate, -cpus)
        return start, value

    def expect(self, cluster: Cluster, job: int, start: int) -> float:
        """The job's value if it starts then. It may run for its whole estimate, or end at once."""
        wait, used = start - cluster.arrival[job], self.state.used
        at_once = self.utility.value(job, wait) if used < 1 else 0.0
        return float(used * self.utility.value(job, wait + cluster.estimate[job]) + (1 - used) * at_once)

    def cross(self, child: Integers, other: Integers) -> None:
        """Keep the child's first jobs, and put the rest in the other's order."""
        place = kept = self.below(len(child))
        for job in child[:kept]:
            self.inherited[job] = True
        for job in other:
            if not self.inherited[job]:
                child[place] = job
                place += 1
            self.inherited[job] = False

    def mutate(self, order: Integers) -> None:
        """Swap two jobs, or move one."""
        one, other = self.below(len(order)), self.below(len(order))
        if self.chance() < 0.5:
            order[one], order[other] = order[other], order[one]
            return
        step = 1 if one < other else -1
        for place in range(one, other, step):
            order[place], order[place + step] = order[place + step], order[place]

    def shuffle(self, order: Integers) -> None:
        for one in range(1, len(order)):
            other = self.below(one + 1)
            order[one], order[other] = order[other], order[one]

    def tournament(self) -> int:
        one, other = self.below(len(self.orders)), self.below(len(self.orders))
        return one if self.fitness[one] >= self.fitness[other] else other

    def fittest(self) -> int:
        best = 0
        for index in range(1, len(self.orders)):
            if self.fitness[index] > self.fitness[best]:
                best = index
        return best

    def chance(self) -> float:
        self.state.random = self.state.random * _MULTIPLIER + _INCREMENT
        return float((self.state.random >> 33) & (2**31 - 1)) / 2**31

    def below(self, bound: int) -> int:
        return int(self.chance() * bound)


@compiled
def _copy(source: Integers, target: Integers) -> None:
    for place in range(len(source)):
        target[place] = source[place]


@compiled
def _same(one: Integers, other: Integers) -> bool:
    place = 0
    while place < len(one) and one[place] == other[place]:
        place += 1
    return place == len(one)


def new_population(workload: Workload) -> Population:
    settings = workload.settings.genetic
    state = variables(
        length=0,
        risk=0.0,
        used=1.0,
        random=workload.settings.seed,
        elite=settings.elite,
        patience=settings.patience,
        crossover=float(settings.crossover),
        mutation=float(settings.mutation),
    )
    shape = settings.population, settings.genes
    return Population(
        workload.utility,
        empty_profile(workload.count, workload.cpus),
        orders=np.zeros(shape, np.int64),
        fitness=np.zeros(settings.population),
        children=np.zeros(shape, np.int64),
        child_fitness=np.zeros(settings.population),
        champion=np.zeros(settings.genes, np.int64),
        inherited=np.zeros(workload.count, np.bool_),
        state=state,
    )
