"""Which queues a scenario's change of nodes can reach."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from queuewise.config.scenario import Scenario


def untouched_queues(baseline: Scenario, scenario: Scenario, queues: Collection[str | None]) -> list[str | None]:
    """List the queues that share no nodes with the changed groups, not even by way of others.

    There are none if the scenario changes more than its nodes, or if users react to their waits.
    """
    rest = replace(scenario, nodes=baseline.nodes, description=baseline.description, cost=baseline.cost)
    if not (baseline.nodes and scenario.nodes) or rest != baseline or scenario.feedback != "none":
        return []
    before, after = (
        {name: replace(group, price=None) for name, group in one.nodes.items()} for one in (baseline, scenario)
    )
    reached = {name for name in {*before, *after} if before.get(name) != after.get(name)}
    left = {queue: {*baseline.groups_of(queue), *scenario.groups_of(queue)} for queue in queues}
    while touched := [queue for queue, groups in left.items() if groups & reached]:
        reached.update(*map(left.pop, touched))
    return list(left) if reached else []
