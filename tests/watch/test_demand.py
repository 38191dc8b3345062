"""For which waiting jobs `watch` would cancel which idle ones."""

from collections import Counter
from datetime import UTC, datetime

import polars as pl
import pytest

from queuewise.readers.slurm.gpu_queue import GpuNode
from queuewise.workflows.watch.demand import Claim, Demand, in_line


def node(gpus, free=None, partition="gpu", free_cpus=32, is_in_service=True):
    names = (frozenset([partition]), frozenset(["ib", "big"]))
    return GpuNode(*names, Counter(gpus), Counter(free), 64, free_cpus, 100, is_in_service)


NODES = {
    "a1": node({"a100": 4}),
    "a2": node({"a100": 4}, free={"a100": 1}),
    "stranded": node({"a100": 4}, free={"a100": 3}, free_cpus=0),
    "v1": node({"v100": 4}),
    "mixed": node({"a100": 2, "v100": 2}),
    "draining": node({"a100": 4}, is_in_service=False),
    "own": node({"a100": 8}, partition="private"),
}
WAITING = {
    **{"job_id": "9", "username": "user9", "state": "pending", "reason": "Resources", "priority": 1, "queue": "gpu"},
    **{"gpus": 2, "gpu_types": [], "gpus_per_node": None, "nodes": 1, "cpus": 2, "memory_bytes": 10},
    **dict.fromkeys(("reservation", "required_nodes", "excluded_nodes", "constraints", "licenses")),
    **{"is_exclusive": False, "limit_seconds": 3600, "planned_nodes": None, "start_time_slurm": None},
}
IDLE = {
    "job_id": "1",
    "node_list": "a1",
    "gpus": 2,
    "gpu_types": [],
    "cpus": 8,
    "memory_bytes": 10,
    "reservation": None,
}
BUSY = {"job_id": "5", "username": "user5", "node_list": "a1", "shuns_others": False, "limit_seconds": 7200}
BUSY["start_time"] = datetime.fromtimestamp(0, UTC)
OTHER_REASONS = ("JobHeldUser", "Dependency", "QOSMaxGRESPerUser", "AssocGrpGRES", "BeginTime", "Licenses")


def claims(waiting, idle, nodes=NODES, served=(), capped=(), beside=({},)):
    jobs = pl.DataFrame([WAITING | one for one in waiting], schema_overrides={"gpus": pl.Int64})
    running = pl.DataFrame([BUSY | one for one in beside])
    demand = Demand(in_line(jobs), running, 0, nodes, served, lambda job: job["job_id"] in capped)
    return demand.claims([IDLE | one for one in idle])


@pytest.mark.parametrize(
    ("waiting", "idle", "would_start"),
    [
        ({}, {}, True),
        *(({"reason": reason}, {}, None) for reason in OTHER_REASONS),
        ({"reason": "Priority"}, {}, True),
        ({"reason": "Priority", "licenses": "solver:1"}, {}, None),
        ({"reason": "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority"}, {}, True),
        ({"gpus": None}, {}, None),
        # It fits as it is, so it waits for something else.
        ({"gpus": 1}, {}, None),
        ({"gpus": 2, "nodes": 2}, {}, True),
        ({"gpus": 3, "nodes": 2}, {}, True),
        ({"gpus": 4, "nodes": 2, "gpus_per_node": 2}, {}, False),
        ({"gpus": 4}, {}, False),
        ({"cpus": 41}, {}, False),
        ({"memory_bytes": 111}, {}, False),
        ({"gpus": 3}, {"node_list": "stranded", "gpus": 1}, True),
        ({"is_exclusive": True}, {}, False),
        ({"is_exclusive": True}, {"cpus": 32}, True),
        ({"queue": "private"}, {}, None),
        ({"queue": "private,gpu"}, {}, True),
        ({"gpu_types": ["a100"]}, {}, True),
        ({"gpu_types": ["v100"]}, {}, None),
        ({"gpu_types": ["v100"]}, {"node_list": "mixed"}, None),
        ({"gpu_types": ["v100"]}, {"node_list": "mixed", "gpu_types": ["v100"]}, True),
        ({}, {"node_list": "draining"}, None),
        ({"reservation": "course"}, {}, None),
        ({}, {"reservation": "course"}, None),
        ({"required_nodes": "v1"}, {}, None),
        ({"required_nodes": "draining", "nodes": 2}, {}, False),
        ({"excluded_nodes": "a[1-2]"}, {}, None),
        ({"constraints": "ib&big"}, {}, True),
        ({"constraints": "ib|small"}, {}, True),
        ({"constraints": "ib&small"}, {}, None),
        ({"constraints": "small&(tiny|ib|huge)"}, {}, None),
    ],
)
def test_an_idle_job_is_claimed_only_by_one_that_lacks_such_a_gpu(waiting, idle, would_start):
    assert claims([waiting], [idle]) == ({} if would_start is None else {"1": Claim("9", would_start)})


def test_only_those_make_way_that_together_let_the_job_start():
    idle = [{"job_id": str(number), "gpus": 1, "node_list": name} for number, name in enumerate(["v1", *["a1"] * 3])]
    assert claims([{}], idle) == dict.fromkeys(["1", "2"], Claim("9", True))


@pytest.mark.parametrize(
    ("planned", "hours", "capped", "is_served"),
    [
        ("a1", 2, [], True),
        ("a1", 0.5, [], False),
        ("v1", 0.5, [], True),
        (None, 2, [], False),
        ("a1", 2, ["10"], False),
    ],
)
def test_a_later_job_is_served_only_if_backfilling_and_its_quotas_let_it_start(planned, hours, capped, is_served):
    first = {"gpus": 4, "planned_nodes": planned, "start_time_slurm": datetime.fromtimestamp(hours * 3600, UTC)}
    found = claims([first, {"job_id": "10", "reason": "Priority"}], [{}], capped=capped)
    assert found == {"1": Claim("10", True) if is_served else Claim("9", False)}


def test_a_later_job_must_also_end_before_the_first_could_start_without_the_idle_ones():
    first = {"gpus": 4, "planned_nodes": "a1", "start_time_slurm": datetime.fromtimestamp(20 * 3600, UTC)}
    found = claims([first, {"job_id": "10", "reason": "Priority"}], [{}], beside=[{"limit_seconds": 1800}])
    assert found == {"1": Claim("9", False)}


def test_a_node_that_another_user_holds_exclusively_is_of_no_use():
    assert claims([{}], [{}], beside=[{"shuns_others": True}, {"job_id": "1"}]) == {}


def test_one_job_of_each_user_is_served_and_none_twice():
    later = {"reason": "Priority"}
    waiting = [{}, later | {"job_id": "10", "cpus": 4}, later | {"job_id": "11", "username": "user11"}]
    idle = [{"job_id": "1"}, {"job_id": "2"}, {"job_id": "3", "node_list": "v1"}]
    assert claims(waiting, idle) == {"1": Claim("9", True), "2": Claim("11", True)}
    freed = NODES | {"a1": node({"a100": 4}, free={"a100": 2})}
    assert claims(waiting, idle[1:], freed, served=["9"]) == {"2": Claim("11", True)}
    assert claims(waiting, idle[1:], freed) == {}
