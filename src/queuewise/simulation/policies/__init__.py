"""The scheduling policies. A new one is a class with the methods of events.Policy, and a line in POLICIES."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from queuewise.errors import UsageError
from queuewise.simulation.kernel.events import Policy
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.kernel.orders import ByRank, first_price, first_reward
from queuewise.simulation.kernel.stage import Stage
from queuewise.simulation.nodes.scheduler import Rules, on_nodes
from queuewise.simulation.policies.conservative import conservative
from queuewise.simulation.policies.easy import NO_BACKFILLING, SHORTEST_FIRST, Easy
from queuewise.simulation.policies.genetic import genetic
from queuewise.simulation.policies.multifactor import multifactor, unweighted
from queuewise.simulation.policies.optimal import optimal
from queuewise.simulation.policies.own_order import QueueOrder, easy_with, name_of
from queuewise.simulation.policies.weighted import weighted


class Recipe(NamedTuple):
    make: Callable[[Stage], Policy]
    depth: str | None = "depth"
    """The setting that bounds how many waiting jobs it sees, if any."""
    by_priority: bool = False
    most_jobs: int | None = None
    rehearses: tuple[str, ...] = ()
    """The policies whose schedules it starts from."""
    needs_pool: bool = False

    def policy_for(self, stage: Stage) -> Policy:
        """On nodes, an order of the queue keeps its way of backfilling."""
        policy, depth = self.make(stage), stage.cluster.queue.state.depth
        if stage.workload.machine.nodes and isinstance(policy, Easy):
            rules = Rules(int(policy.backfilling != NO_BACKFILLING), int(depth), policy.backfilling == SHORTEST_FIRST)
            scheduler = on_nodes(stage, policy.order, rules)
            return unweighted(stage, scheduler) if isinstance(policy.order, ByRank) else scheduler
        return policy


def _conservative(stage: Stage) -> Policy:
    if stage.workload.machine.nodes:
        return unweighted(stage, on_nodes(stage, ByRank(), Rules(NEVER, stage.workload.settings.depth)))
    return conservative(stage.workload)


POLICIES = {
    "fcfs": Recipe(lambda _: Easy(ByRank(), NO_BACKFILLING), depth=None),
    "easy": Recipe(lambda _: Easy(ByRank())),
    "sjbf": Recipe(lambda _: Easy(ByRank(), SHORTEST_FIRST)),
    "conservative": Recipe(_conservative),
    "priority-easy": Recipe(lambda _: Easy(ByRank()), by_priority=True),
    "weighted": Recipe(lambda stage: weighted(stage.workload)),
    "multifactor": Recipe(multifactor),
    "first-price": Recipe(lambda stage: Easy(first_price(stage.workload)), "utility_depth"),
    "first-reward": Recipe(lambda stage: Easy(first_reward(stage.workload)), "utility_depth"),
    "genetic": Recipe(lambda stage: genetic(stage.workload), "utility_depth", needs_pool=True),
    "optimal": Recipe(
        optimal, depth=None, most_jobs=200, rehearses=("easy", "first-price", "genetic"), needs_pool=True
    ),
}


def recipes(policies: Sequence[str | QueueOrder]) -> dict[str, Recipe]:
    """By name, in the order given."""
    found = {}
    for policy in policies:
        if callable(policy):
            name = name_of(policy)
            while name in found or name in POLICIES:
                name += "'"
            found[name] = Recipe(partial(easy_with, policy), "utility_depth")
        elif (name := policy.lower().replace("_", "-")) in POLICIES:
            found[name] = POLICIES[name]
        else:
            raise UsageError(f"Unknown policy {policy!r}. The policies are {', '.join(POLICIES)}.")
    if not found:
        raise UsageError(f"Name a policy: {', '.join(POLICIES)}.")
    return found
