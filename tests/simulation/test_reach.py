"""Which queues keep the baseline's schedule when a scenario buys nodes."""

import pytest
from msgspec.structs import replace

from queuewise.config.machine import Limit, NodeGroup
from queuewise.config.scenario import Scenario
from queuewise.simulation.studies.reach import untouched_queues

NODES = {
    "a": NodeGroup(1, 8, queues=["x", "y"]),
    "b": NodeGroup(1, 8, queues=["y", "z"]),
    "c": NodeGroup(1, 8, queues=["w"]),
}


@pytest.mark.parametrize(
    ("rules", "untouched"),
    [
        ({}, ["w"]),
        ({"limits": {"own": Limit(jobs=1, queue="x")}}, ["w"]),
        ({"limits": {"shared": Limit(jobs=1)}}, []),
        ({"feedback": "gaps"}, []),
    ],
)
def test_a_purchase_reaches_the_queues_that_share_nodes_or_limits(rules, untouched):
    baseline = Scenario(nodes=NODES, **rules)
    larger = replace(baseline, nodes=NODES | {"a": replace(NODES["a"], count=2, price=5)})
    assert untouched_queues(baseline, larger, ["w", "x", "y", "z", None]) == untouched
    assert untouched_queues(baseline, replace(larger, policy="sjbf"), ["w", "x"]) == []
