"""Start jobs on a pool of CPUs that has limits or downtime."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from queuewise.compiling import Flags, Integers, Variables, compiled_methods, integers, variables
from queuewise.config.machine import Machine
from queuewise.simulation.kernel.events import Cluster
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.kernel.orders import Order
from queuewise.simulation.kernel.profile import Profile, empty_profile
from queuewise.simulation.kernel.quotas import Quotas, quotas
from queuewise.simulation.kernel.rules import Rules
from queuewise.simulation.kernel.stage import Stage


class Calendar(NamedTuple):
    """What holds from each of the `times` on. The first lies before all jobs, and the last is NEVER."""

    times: Integers
    capacity: Integers
    closing: Integers
    """When the next downtime that has been announced begins, or NEVER."""


@compiled_methods
class OnPool(NamedTuple):
    """A job that a limit or a downtime holds back reserves nothing. The plan is made anew in each round."""

    order: Order
    rules: Rules
    calendar: Calendar
    quotas: Quotas
    profile: Profile
    passed: Integers
    """The jobs of this round that are owed a reservation."""
    state: Variables
    """The `period` of the calendar, and how many jobs of this round are `owed` a reservation and are `planned`."""

    def overran(self, cluster: Cluster) -> None:
        pass

    def submitted(self, cluster: Cluster, job: int) -> None:
        pass

    def ended(self, cluster: Cluster, job: int) -> None:
        self.quotas.add_room(job, 1)

    def settle(self, cluster: Cluster) -> int:
        wake = self.follow_calendar(cluster)
        if cluster.queue.length() and cluster.machine.state.free > 0:
            self.begin_round(cluster)
            place = self.next_in_order(cluster, 0)
            while place >= 0:
                if self.rules.shortest_first and self.state.owed:
                    self.start_job(cluster, self.shortest_from(cluster, place))
                else:
                    self.start_job(cluster, place)
                place = self.next_in_order(cluster, place)
        return wake if cluster.queue.length() else NEVER

    def find_startable(self, cluster: Cluster, startable: Flags) -> None:
        """Mark each job that could start now, if no other did."""
        if cluster.machine.state.free > 0:
            self.begin_round(cluster)
            place = self.next_in_order(cluster, 0)
            while place >= 0:
                startable[cluster.queue.job_at(place)] = True
                place = self.next_in_order(cluster, place + 1)

    def follow_calendar(self, cluster: Cluster) -> int:
        """Return when it changes next."""
        calendar, state = self.calendar, self.state
        while calendar.times[state.period + 1] <= cluster.state.now:
            cluster.machine.state.free += calendar.capacity[state.period + 1] - calendar.capacity[state.period]
            state.period += 1
        return int(calendar.times[state.period + 1])

    def begin_round(self, cluster: Cluster) -> None:
        cluster.state.rounds += 1
        self.order.arrange(cluster)
        self.state.owed = self.state.planned = 0

    def next_in_order(self, cluster: Cluster, first: int) -> int:
        """Return the place of the first job from this one on that may start, or -1."""
        jobs, state = cluster.queue.in_sight(), self.state
        for place in range(first, len(jobs) if cluster.machine.state.free > 0 else 0):
            job = jobs[place]
            may_reserve = state.owed < max(self.rules.reservations, 1)
            if (may_reserve or cluster.machine.fits(job)) and self.is_allowed(cluster, job):
                if self.has_cpus(cluster, job):
                    return place
                if not self.rules.reservations:
                    break
                if may_reserve:
                    self.passed[state.owed] = job
                    state.owed += 1
        return -1

    def shortest_from(self, cluster: Cluster, first: int) -> int:
        jobs, chosen = cluster.queue.in_sight(), first
        for place in range(first + 1, len(jobs)):
            job = jobs[place]
            is_shorter = cluster.estimate[job] < cluster.estimate[jobs[chosen]]
            if is_shorter and self.is_allowed(cluster, job) and self.has_cpus(cluster, job):
                chosen = place
        return chosen

    def is_allowed(self, cluster: Cluster, job: int) -> bool:
        if cluster.machine.cpus[job] > self.calendar.capacity[self.state.period]:
            return False
        if cluster.state.now + cluster.estimate[job] > self.calendar.closing[self.state.period]:
            return False
        return self.quotas.allows(job)

    def has_cpus(self, cluster: Cluster, job: int) -> bool:
        """Reservations are made only once a job behind them would fit without, which saves most of them."""
        machine, state = cluster.machine, self.state
        if not machine.fits(job):
            return False
        while not state.planned or self.profile.fits_now(machine.cpus[job], cluster.estimate[job]):
            if state.planned == state.owed:
                return True
            if not state.planned:
                self.profile.reset(machine, cluster.state.now, NEVER)
            self.reserve_for(cluster, self.passed[state.planned])
            state.planned += 1
        return False

    def reserve_for(self, cluster: Cluster, job: int) -> None:
        cpus, seconds = cluster.machine.cpus[job], cluster.estimate[job]
        start = self.profile.earliest(cpus, seconds, NEVER)
        # A slot that lies beyond the next downtime is in no job's way.
        if start + seconds <= self.calendar.closing[self.state.period]:
            self.profile.change(start, start + seconds, -cpus)

    def start_job(self, cluster: Cluster, place: int) -> None:
        job, now = cluster.queue.job_at(place), cluster.state.now
        cluster.start_at(place)
        self.quotas.add_room(job, -1)
        if self.state.planned:
            self.profile.change(now, now + cluster.estimate[job], -cluster.machine.cpus[job])

    def start_as_logged(self, cluster: Cluster, place: int) -> None:
        self.state.planned = 0
        self.start_job(cluster, place)


def on_pool(stage: Stage, order: Order, rules: Rules) -> OnPool:
    workload = stage.workload
    return OnPool(
        order,
        rules,
        _calendar(workload.machine, workload.cpus),
        quotas(workload.machine, workload.jobs),
        empty_profile(workload.count, workload.cpus),
        integers(workload.count),
        variables(period=0, owed=0, planned=0),
    )


def _calendar(machine: Machine, cpus: int) -> Calendar:
    closures = [
        (round(one.share * cpus), *(int(time.timestamp()) for time in (one.announced or one.start, one.start, one.end)))
        for one in machine.downtime.values()
    ]
    times = np.unique([-NEVER, *(time for _, *three in closures for time in three), NEVER])
    capacity, closing = integers(len(times), cpus), integers(len(times), NEVER)
    for lost, announced, start, end in closures:
        known, first, stop = np.searchsorted(times, (announced, start, end))
        capacity[first:stop] -= lost
        closing[known:first] = closing[known:first].clip(max=start)
    return Calendar(times, capacity.clip(0), closing)
