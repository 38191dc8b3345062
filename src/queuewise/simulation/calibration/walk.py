"""Walk the logged timeline, and note when each waiting job could have started by a machine's rules."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Flags, Integers, Variables, compiled_methods, integers, variables
from queuewise.simulation.kernel.events import Cluster, Policy
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.kernel.stage import Stage
from queuewise.simulation.kernel.workload import Workload
from queuewise.simulation.policies.choosing import policy_for
from queuewise.simulation.policies.multifactor import Prioritized
from queuewise.simulation.policies.recipe import Recipe
from queuewise.simulation.replay import replay

HOUR = 3600
# A look at the whole queue after each of many events in a minute would tell nothing more.
_LOOK_SECONDS = 30


class Scheduler(Policy, Protocol):
    def follow_calendar(self, cluster: Cluster) -> int: ...

    def find_startable(self, cluster: Cluster, startable: Flags) -> None: ...

    def start_as_logged(self, cluster: Cluster, place: int) -> None: ...


class Startable(NamedTuple):
    """The time in which jobs waited although nothing known kept them from starting."""

    seconds: Integers
    """For each job."""
    since: Integers
    """For each job, from when it was startable up to its start. That is its start if it was not."""
    first_hour: int
    by_hour: Integers
    """The seconds of all jobs, with a row for each hour and a column for each queue in the order of their names."""


@compiled_methods
class Walk(NamedTuple):
    """A policy that starts each job when the log did, and only asks the scheduler what it would allow."""

    scheduler: Scheduler
    start: Integers
    by_start: Integers
    queue_of: Integers
    is_startable: Flags
    found: Startable
    state: Variables
    """How many jobs have `started`, and when the queue was last `looked` at."""

    def overran(self, cluster: Cluster) -> None:
        pass

    def submitted(self, cluster: Cluster, job: int) -> None:
        self.scheduler.submitted(cluster, job)

    def ended(self, cluster: Cluster, job: int) -> None:
        self.scheduler.ended(cluster, job)

    def settle(self, cluster: Cluster) -> int:
        now, state, change = cluster.state.now, self.state, self.scheduler.follow_calendar(cluster)
        while state.started < len(self.start) and self.start[self.by_start[state.started]] <= now:
            job, place = self.by_start[state.started], cluster.queue.length() - 1
            while cluster.queue.job_at(place) != job:
                place -= 1
            if self.is_startable[job]:
                self.count_up_to(job, now)
            else:
                self.found.since[job] = now
            self.scheduler.start_as_logged(cluster, place)
            state.started += 1
        if not cluster.queue.length():
            return NEVER
        next_start = self.start[self.by_start[state.started]]
        if now < state.looked + _LOOK_SECONDS:
            return int(min(next_start, state.looked + _LOOK_SECONDS))
        self.look(cluster)
        return int(min(next_start, change, now + HOUR - now % HOUR))

    def look(self, cluster: Cluster) -> None:
        now = cluster.state.now
        for job in cluster.queue.in_sight():
            if self.is_startable[job]:
                self.count_up_to(job, now)
                self.is_startable[job] = False
            else:
                self.found.since[job] = now
        self.scheduler.find_startable(cluster, self.is_startable)
        self.state.looked = now

    def count_up_to(self, job: int, now: int) -> None:
        found, looked = self.found, self.state.looked
        found.seconds[job] += now - looked
        found.by_hour[looked // HOUR - found.first_hour, self.queue_of[job]] += now - looked


def walk(workload: Workload, jobs: pl.DataFrame, recipe: Recipe) -> Startable:
    """These are the workload's jobs, with their `run_seconds` and `logged_start`. `recipe` is the site's policy."""
    start, run_seconds = (jobs[name].to_numpy(writable=True) for name in ("logged_start", "run_seconds"))
    queue_of = workload.array(col("queue").fill_null("").rank("dense")) - 1
    first_hour = workload.jobs["arrival"][0] // HOUR
    by_hour = np.zeros((start.max() // HOUR - first_hour + 1, queue_of.max() + 1), np.int64)
    found = Startable(integers(workload.count), start.copy(), first_hour, by_hour)

    def following(scheduler: Any) -> Walk:
        # Without a delay, the scheduler starts no job of its own accord.
        asked = scheduler._replace(rules=scheduler.rules._replace(delay_seconds=0))
        arrays = start, np.argsort(start, kind="stable"), queue_of, np.zeros(workload.count, np.bool_)
        return Walk(asked, *arrays, found, variables(started=0, looked=0))

    def make(stage: Stage) -> Policy:
        policy = policy_for(recipe, stage)
        if isinstance(policy, Prioritized):
            return policy._replace(scheduler=following(policy.scheduler))
        return following(policy)

    walked = replace(workload, think=None, machine=workload.machine.with_scheduler())
    replay(walked, run_seconds, recipe._replace(make=make, depth=None, keeps_runs=True))
    return found
