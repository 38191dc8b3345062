"""Choose the scheduler for a machine that is more than a plain pool of CPUs."""

from __future__ import annotations

from queuewise.simulation.kernel.orders import Order
from queuewise.simulation.kernel.rules import Rules
from queuewise.simulation.kernel.stage import Stage
from queuewise.simulation.nodes.scheduler import OnNodes, on_nodes
from queuewise.simulation.policies.on_pool import OnPool, on_pool


def scheduler_for(stage: Stage, order: Order, rules: Rules) -> OnNodes | OnPool:
    return (on_nodes if stage.workload.machine.nodes else on_pool)(stage, order, rules)
