"""First come, first served; and EASY backfilling, which lets jobs pass the head if that does not delay it."""

from __future__ import annotations

from typing import NamedTuple

from queuewise.compiling import compiled, compiled_methods
from queuewise.simulation.kernel.events import Cluster
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.kernel.orders import ByRank, Order, first_price, first_reward
from queuewise.simulation.kernel.site_order import site_order
from queuewise.simulation.policies.recipe import Recipe

NO_BACKFILLING, IN_ORDER, SHORTEST_FIRST = range(3)


@compiled_methods
class Easy(NamedTuple):
    order: Order
    backfilling: int = IN_ORDER

    def overran(self, cluster: Cluster) -> None:
        pass

    def submitted(self, cluster: Cluster, job: int) -> None:
        # As in the simulator behind the published figures. Corrections move the shadow time, but start no round.
        if cluster.machine.fits(job) or cluster.state.predicted:
            self.schedule(cluster)

    def ended(self, cluster: Cluster, job: int) -> None:
        self.schedule(cluster)

    def settle(self, cluster: Cluster) -> int:
        return NEVER

    def schedule(self, cluster: Cluster) -> None:
        cluster.state.rounds += 1
        self.order.arrange(cluster)
        queue, machine = cluster.queue, cluster.machine
        while queue.length() and machine.fits(queue.job_at(0)):
            cluster.start_at(0)
        if self.backfilling != NO_BACKFILLING and queue.length() > 1 and machine.state.free:
            _backfill(cluster, self.backfilling == SHORTEST_FIRST)


@compiled
def _backfill(cluster: Cluster, shortest_first: bool) -> None:
    machine, now = cluster.machine, cluster.state.now
    place = _next_to_pass(cluster, 1, NEVER, 0, False)
    if not place:
        return
    shadow, extra = machine.shadow(cluster.queue.job_at(0), now)
    while machine.state.free:
        place = _next_to_pass(cluster, 1 if shortest_first else place, shadow - now, extra, shortest_first)
        if not place:
            return
        job = cluster.queue.job_at(place)
        if now + cluster.estimate[job] > shadow:
            extra -= machine.cpus[job]
        cluster.start_at(place)


@compiled
def _next_to_pass(cluster: Cluster, first: int, spare_seconds: int, extra: int, shortest_first: bool) -> int:
    """The place of a job that fits now, and ends by the shadow time or fits in the extra CPUs; or 0."""
    jobs, free = cluster.queue.in_sight(), cluster.machine.state.free
    chosen, shortest = 0, NEVER
    for place in range(first, len(jobs)):
        job = jobs[place]
        cpus, estimate = cluster.machine.cpus[job], cluster.estimate[job]
        if (cpus <= free) & ((estimate <= spare_seconds) | (cpus <= extra)) & (estimate < shortest):
            if not shortest_first or cluster.queue.rank[job] < 0:
                return place
            chosen, shortest = place, estimate
    return chosen


FCFS = Recipe(lambda _: Easy(ByRank(), NO_BACKFILLING), depth=None)
EASY = Recipe(lambda _: Easy(ByRank()))
SJBF = Recipe(lambda _: Easy(ByRank(), SHORTEST_FIRST))
PRIORITY_EASY = Recipe(lambda _: Easy(ByRank()), by_priority=True)
SITE = Recipe(lambda stage: Easy(site_order(stage.workload) if stage.workload.machine.order else ByRank()))
FIRST_PRICE = Recipe(lambda stage: Easy(first_price(stage.workload)), "utility_depth")
FIRST_REWARD = Recipe(lambda stage: Easy(first_reward(stage.workload)), "utility_depth")
