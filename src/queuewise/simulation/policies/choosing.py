"""From the names of policies to the policies of a replay."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pkgutil import resolve_name

from queuewise.errors import UsageError
from queuewise.simulation.kernel.events import Policy
from queuewise.simulation.kernel.orders import ByRank
from queuewise.simulation.kernel.stage import Stage
from queuewise.simulation.nodes.scheduler import Rules, on_nodes
from queuewise.simulation.policies import POLICIES
from queuewise.simulation.policies.easy import NO_BACKFILLING, SHORTEST_FIRST, Easy
from queuewise.simulation.policies.multifactor import unweighted
from queuewise.simulation.policies.own_order import QueueOrder, easy_with, name_of
from queuewise.simulation.policies.recipe import Recipe

RECIPES: dict[str, Recipe] = {name: resolve_name(f"{__package__}.{place}") for name, place in POLICIES.items()}


def policy_for(recipe: Recipe, stage: Stage) -> Policy:
    """On nodes, an order of the queue keeps its way of backfilling."""
    policy, depth = recipe.make(stage), stage.cluster.queue.state.depth
    if stage.workload.machine.nodes and isinstance(policy, Easy):
        rules = Rules(int(policy.backfilling != NO_BACKFILLING), int(depth), policy.backfilling == SHORTEST_FIRST)
        scheduler = on_nodes(stage, policy.order, rules)
        return unweighted(stage, scheduler) if isinstance(policy.order, ByRank) else scheduler
    return policy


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
            found[name] = RECIPES[name]
        else:
            raise UsageError(f"Unknown policy {policy!r}. The policies are {', '.join(POLICIES)}.")
    if not found:
        raise UsageError(f"Name a policy: {', '.join(POLICIES)}.")
    return found
