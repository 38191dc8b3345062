"""Which queues a scenario's change of nodes can reach."""

from __future__ import annotations

from collections.abc import Collection

from msgspec.structs import replace

from queuewise.config.scenario import Scenario


def untouched_queues(baseline: Scenario, scenario: Scenario, queues: Collection[str | None]) -> list[str | None]:
    """List the queues that share no nodes with the changed groups, not even by way of others.

    There are none if the scenario changes more than its nodes, or if something else ties the queues together: users
    who react to their waits, a limit on several queues, or a reservation of some nodes.
    """
    others = (key for key in Scenario.__struct_fields__ if key not in ("nodes", "description", "cost"))
    if not (baseline.nodes and scenario.nodes) or any(
        getattr(baseline, key) != getattr(scenario, key) for key in others
    ):
        return []
    is_shared = [
        *(not one.queue for one in scenario.limits.values()),
        *(one.nodes for one in scenario.reservations.values()),
    ]
    if scenario.feedback != "none" or any(is_shared):
        return []
    before, after = (
        {name: replace(group, price=None) for name, group in one.nodes.items()} for one in (baseline, scenario)
    )
    reached = {name for name in {*before, *after} if before.get(name) != after.get(name)}
    # A stray job of a queue that no group serves may use all nodes, but that does not tie them together.
    served = [
        one for one in queues if any(not group.queues or one in group.queues for group in scenario.nodes.values())
    ]
    left = {queue: {*baseline.groups_of(queue), *scenario.groups_of(queue)} for queue in served}
    while touched := [queue for queue, groups in left.items() if groups & reached]:
        reached.update(*map(left.pop, touched))
    return list(left) if reached else []
