"""Small workloads for the simulator's tests, and a way to replay them."""

from datetime import UTC, datetime
from typing import NamedTuple

import polars as pl
from hypothesis import strategies as st

from queuewise.config import SimulationSettings
from queuewise.jobs.schema import conform
from queuewise.simulation.policies.choosing import recipes
from queuewise.simulation.studies.comparison import compare, prepare
from queuewise.simulation.studies.selection import COLUMNS, DETAILS, select

CLASSIC = ("fcfs", "easy", "sjbf", "conservative")
CPUS = 8


class Job(NamedTuple):
    submit: int
    run: int
    limit: int
    size: int
    user: str = "user1"
    queue: str = "batch"


@st.composite
def workloads(draw, most=25):
    """Small numbers, so that many events fall in one second."""
    jobs, submit = [], 0
    for _ in range(draw(st.integers(1, most))):
        submit += draw(st.sampled_from([0, 0, 10, 20, 70]))
        limit = 10 * draw(st.integers(1, 20))
        run = min(limit, 10 * draw(st.integers(1, 25)))
        names = draw(st.sampled_from(["user1", "user2"])), draw(st.sampled_from(["batch", "urgent"]))
        jobs.append(Job(submit, run, limit, draw(st.integers(1, CPUS)), *names))
    return jobs


def replay(jobs, *policies, cpus=CPUS, estimates="limit", front=(), utility=None, **settings):
    """Jobs' ids count from 1. `utility` maps an id to its points, and `estimates` may list a prediction for each."""
    ids = [str(number) for number in range(1, len(jobs) + 1)]
    submits, runs, limits, sizes, users, queues = zip(*jobs, strict=True)
    history = pl.DataFrame(
        {
            **{"job_id": ids, "submit_time": [datetime.fromtimestamp(time, UTC) for time in submits]},
            **{"run_seconds": runs, "limit_seconds": limits, "cpus": sizes, "username": users, "queue": queues},
        }
    )
    selection = select(conform(history).select(*COLUMNS, *DETAILS, reported=True), cpus, {"urgent": 5})
    if not isinstance(estimates, str):
        estimates = pl.DataFrame({"job_id": ids, "seconds": map(float, estimates)})
    if utility:
        rows = [(str(job), float(x), float(y)) for job, points in utility.items() for x, y in points]
        utility = pl.DataFrame(rows, schema=["job_id", "seconds", "value"], orient="row")
    workload = prepare(selection, SimulationSettings(**settings), estimates, list(map(str, front)), utility)
    return compare(selection, workload, recipes(policies))


def starts(jobs, policy, **options):
    (found,) = replay(jobs, policy, **options).starts.values()
    return found.tolist()


def as_swf(jobs, cpus=CPUS):
    rows = (
        f"{number} {job.submit} 0 {job.run} {job.size} -1 -1 {job.size} {job.limit} -1 1 {job.user[4:]} 1 1 "
        f"{1 + (job.queue == 'urgent')} 1 -1 -1\n"
        for number, job in enumerate(jobs, 1)
    )
    return f"; MaxProcs: {cpus}\n" + "".join(rows)
