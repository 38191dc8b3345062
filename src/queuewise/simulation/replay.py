"""Run one policy over a workload."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.compiling import Integers, integers, variables
from queuewise.simulation.estimates import Estimates
from queuewise.simulation.kernel.arrivals import as_logged, reacting
from queuewise.simulation.kernel.events import Cluster, run_events
from queuewise.simulation.kernel.heap import NEVER, empty_heap
from queuewise.simulation.kernel.machine import idle_machine
from queuewise.simulation.kernel.queue import empty_queue
from queuewise.simulation.kernel.stage import Stage
from queuewise.simulation.kernel.workload import Workload
from queuewise.simulation.policies.choosing import RECIPES, policy_for
from queuewise.simulation.policies.recipe import Recipe

_PROGRESS_SECONDS = 0.1


class Replay(NamedTuple):
    arrival: Integers
    start: Integers
    rounds: int
    solve_seconds: float
    """Without compiling."""
    depth_hit: int | None
    """The planning depth, if more jobs waited than that."""
    gap: float | None


def replay(
    workload: Workload, run_seconds: Integers, recipe: Recipe, progress: Callable[[int | None], None] = lambda _: None
) -> Replay:
    """`progress` gets the number of jobs that have ended, or None while the policy is compiled."""
    depth = getattr(workload.settings, recipe.depth) if recipe.depth else NEVER
    estimates = _estimates(workload)
    cluster = Cluster(
        workload.array("arrival"),
        estimates.seconds,
        idle_machine(workload.cpus, workload.array("cpus")),
        empty_queue(workload.ranks(recipe.by_priority), depth),
        variables(now=0, rounds=0, ended=0, stopped=False, predicted=workload.predicted),
    )
    expected = pl.when(col("estimate_seconds") > 0).then("estimate_seconds").otherwise("limit_seconds")
    rehearsals = [
        replay(workload, workload.array(expected), RECIPES[name], progress).start for name in recipe.rehearses
    ]
    stage = Stage(workload, cluster, rehearsals)
    arrivals = as_logged(cluster.arrival)
    if workload.think is not None:
        arrivals = reacting(cluster.arrival, workload.jobs, workload.think, workload.settings.seed)
    arguments = cluster, policy_for(recipe, stage), arrivals, estimates, run_seconds, empty_heap(workload.count)
    times: list[float] = []

    def run() -> None:
        kernel = run_events.compiled_for(*arguments)
        times.append(time.perf_counter())
        kernel(*arguments)
        times.append(time.perf_counter())

    # Only the main thread hears Ctrl-C, and not while it is in compiled code.
    worker = threading.Thread(target=stage.attempt, args=[run], daemon=True)
    try:
        worker.start()
        while worker.join(_PROGRESS_SECONDS) or worker.is_alive():  # type: ignore[func-returns-value]
            progress(int(cluster.state.ended) if times else None)
    finally:
        cluster.state.stopped = True
    if stage.failure:
        raise stage.failure
    if cluster.state.ended < workload.count:
        raise RuntimeError("The policy left jobs waiting on an idle machine.")
    depth_hit = depth if cluster.queue.state.overflowed else None
    return Replay(
        cluster.arrival, cluster.machine.start, int(cluster.state.rounds), times[1] - times[0], depth_hit, stage.gap
    )


def _estimates(workload: Workload) -> Estimates:
    seconds = workload.array("estimate_seconds")
    # Only predictions from a user's last runs need to know the users.
    user = (
        integers(workload.count, -1)
        if seconds.all()
        else workload.array(col("username").rank("dense").fill_null(0)) - 1
    )
    users = int(user.max()) + 1
    return Estimates(seconds, workload.array("limit_seconds"), user, integers(users), integers(users))
