"""Conservative backfilling: every job reserves a slot when it arrives, and is only ever moved earlier."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import Integers, Variables, compiled_methods, integers, variables
from queuewise.simulation.kernel.events import Cluster, Policy
from queuewise.simulation.kernel.heap import NEVER, Heap, empty_heap
from queuewise.simulation.kernel.profile import Profile, empty_profile
from queuewise.simulation.kernel.rules import Rules
from queuewise.simulation.kernel.searches import Searches, no_searches
from queuewise.simulation.kernel.site_order import unchanged_order
from queuewise.simulation.kernel.stage import Stage
from queuewise.simulation.kernel.workload import Workload
from queuewise.simulation.policies.multifactor import unweighted
from queuewise.simulation.policies.recipe import Recipe
from queuewise.simulation.policies.schedulers import scheduler_for

# Moving every job up costs the square of the queue's length at each end. Once a queue has outgrown the planning
# depth, only its first so many jobs reserve and move up. The others in sight start where that delays nobody.
CROWDED_DEPTH = 200
# The reservations that were made before then still move up, though less often.
_ENDS_BETWEEN_FULL_PASSES = 10


@compiled_methods
class Conservative(NamedTuple):
    profile: Profile
    searches: Searches
    slot: Integers
    """When each waiting job will start; NEVER if it has no reservation."""
    booked: Integers
    """Counts up with each slot that is given. Jobs of one slot start in this order."""
    starting: Heap
    state: Variables

    def overran(self, cluster: Cluster) -> None:
        self.plan_anew(cluster)

    def submitted(self, cluster: Cluster, job: int) -> None:
        cluster.state.rounds += 1
        if cluster.queue.rank[job] < 0:
            self.plan_anew(cluster)
        elif self.state.crowded:
            self.slot[job] = NEVER
        else:
            self.profile.advance(cluster.state.now)
            self.book(job, self.profile.reserve(cluster.machine.cpus[job], cluster.estimate[job]))

    def ended(self, cluster: Cluster, job: int) -> None:
        cluster.state.rounds += 1
        now, due = cluster.state.now, cluster.machine.due[job]
        self.profile.advance(now)
        self.profile.change(now, due, cluster.machine.cpus[job])
        self.searches.freed_from(now)
        # If no CPUs have come free since all jobs were last tried, none can move.
        if due > now or self.state.loose:
            self.state.loose = self.state.crowded
            for waiting in self.planned(cluster):
                self.move_up(cluster, waiting)
        if self.state.crowded and cluster.state.ended % _ENDS_BETWEEN_FULL_PASSES == 0:
            for waiting in cluster.queue.in_sight()[CROWDED_DEPTH:]:
                if self.slot[waiting] != NEVER:
                    self.move_up(cluster, waiting)

    def settle(self, cluster: Cluster) -> int:
        queue = cluster.queue
        crowded = queue.backlog.state.length > 0 or (self.state.crowded and queue.length() > CROWDED_DEPTH)
        if crowded or self.state.crowded:
            self.fill_in(cluster)
        self.state.crowded = crowded
        if self.state.next_slot == cluster.state.now:
            self.start_due(cluster)
        return int(self.state.next_slot)

    def fill_in(self, cluster: Cluster) -> None:
        profile, now = self.profile, cluster.state.now
        profile.advance(now)
        for place, job in enumerate(cluster.queue.in_sight()):
            if place >= CROWDED_DEPTH and not profile.free[0]:
                break
            cpus, seconds = cluster.machine.cpus[job], cluster.estimate[job]
            is_owed = place < CROWDED_DEPTH and self.slot[job] == NEVER
            if is_owed or (self.slot[job] > now and self.searches.fits_at_once(profile, cpus, seconds)):
                self.move_up(cluster, job)

    def planned(self, cluster: Cluster) -> Integers:
        return cluster.queue.in_sight()[: CROWDED_DEPTH if self.state.crowded else NEVER]

    def book(self, job: int, slot: int) -> None:
        self.state.bookings += 1
        self.slot[job], self.booked[job] = slot, self.state.bookings
        self.state.next_slot = min(self.state.next_slot, slot)

    def move_up(self, cluster: Cluster, job: int) -> None:
        """The same as taking the job out and putting it back, as its own CPUs are free to it from its slot on."""
        cpus, seconds, before = cluster.machine.cpus[job], cluster.estimate[job], self.slot[job]
        slot = self.searches.first_slot(self.profile, cpus, seconds, before)
        if slot < before:
            self.profile.change(slot, min(slot + seconds, before), -cpus)
            if before != NEVER:
                self.profile.change(max(slot + seconds, before), before + seconds, cpus)
                self.searches.freed_from(before)
            self.book(job, slot)
            self.state.loose = True

    def plan_anew(self, cluster: Cluster) -> None:
        """An overrun, or a job put at the front by hand, leaves no way to keep the reservations."""
        self.profile.reset(cluster.machine, cluster.state.now, NEVER)
        self.searches.freed_from(cluster.state.now)
        self.state.next_slot, self.state.loose = NEVER, True
        for job in cluster.queue.in_sight():
            self.slot[job] = NEVER
        for job in self.planned(cluster):
            self.move_up(cluster, job)

    def start_due(self, cluster: Cluster) -> None:
        jobs, now = cluster.queue.in_sight(), cluster.state.now
        self.state.next_slot = NEVER
        for place in range(len(jobs)):
            job = jobs[place]
            if self.slot[job] == now:
                cluster.queue.leave(place - self.starting.state.length)
                self.starting.push(self.booked[job], job)
            else:
                self.state.next_slot = min(self.state.next_slot, self.slot[job])
        while self.starting.state.length:
            job = self.starting.pop()
            cluster.machine.launch(job, now, cluster.estimate[job])


def conservative(workload: Workload) -> Conservative:
    count = workload.count
    state = variables(next_slot=NEVER, bookings=0, loose=False, crowded=False)
    profile = empty_profile(count, workload.cpus)
    return Conservative(profile, no_searches(), integers(count), integers(count), empty_heap(count), state)


def _on_pool_or_nodes(stage: Stage) -> Policy:
    if not stage.workload.machine.is_plain_pool:
        return unweighted(stage, scheduler_for(stage, unchanged_order(), Rules(NEVER, stage.workload.settings.depth)))
    return conservative(stage.workload)


CONSERVATIVE = Recipe(_on_pool_or_nodes)
