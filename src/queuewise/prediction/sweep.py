"""Go through a history second by second, and note for some jobs what was known of their group at their submission."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from queuewise.compiling import EntryPoint, Integers, Numbers, compiled, compiled_methods

Records = NDArray[Any]

# In one second, a job is described before anything else happens.
_DESCRIBED, _SUBMITTED, _ELIGIBLE, _STARTED, _ENDED = range(5)
RECENT_JOBS = 12
_FAST, _SLOW = 0.3, 0.05

# What a group remembers, and what a job is told of it as it is.
_MEMORIES = (
    *("last_run", "run_before", "newest_run", "last_share", "mean_share", "slow_share"),
    *("last_failed", "failures", "slow_failures", "timeouts", "memory_failures"),
    *("last_cpu_use", "cpu_use", "last_memory", "most_memory", "last_memory_use"),
    *("last_wait", "waits", "slow_waits"),
)
_COUNTS = ("ended", "running", "running_cpus", "pending", "pending_cpus", "pending_work")
_GROUP = np.dtype(
    [(name, np.float64) for name in (*_MEMORIES, "last_submit", "last_start", "last_end")]
    + [(name, np.int64) for name in (*_COUNTS, "newest", "most_cpus", "due_work")]
)
FACTS = (
    *_MEMORIES,
    *_COUNTS,
    *("median_run", "longest_run", "shortest_run", "since_submit", "since_start", "since_end"),
    *("oldest_running", "newest_running", "oldest_pending", "free_cpus", "work_left"),
)


class Jobs(NamedTuple):
    """NaN is unknown."""

    eligible: Numbers
    started: Numbers
    limit: Numbers
    size: Integers
    run: Numbers
    wait: Numbers
    failed: Numbers
    timed_out: Numbers
    out_of_memory: Numbers
    cpu_use: Numbers
    memory: Numbers
    memory_use: Numbers


class Events(NamedTuple):
    time: Integers
    kind: Integers
    job: Integers


@compiled_methods
class Chains(NamedTuple):
    """For each group a ring of jobs, the oldest first. Group g's own link is at the number of jobs plus g."""

    after: Integers
    before: Integers

    def link(self, anchor: int, job: int) -> None:
        last = self.before[anchor]
        self.after[last], self.before[job], self.after[job], self.before[anchor] = job, last, anchor, job

    def unlink(self, job: int) -> None:
        self.after[self.before[job]], self.before[self.after[job]] = self.after[job], self.before[job]


@compiled_methods
class Groups(NamedTuple):
    of_job: Integers
    records: Records
    recent_runs: Numbers
    waiting: Chains
    at_work: Chains

    def anchor(self, job: int) -> int:
        return int(len(self.of_job) + self.of_job[job])

    def change_pending(self, jobs: Jobs, job: int, by: int) -> None:
        group = self.records[self.of_job[job]]
        group.pending += by
        group.pending_cpus += by * jobs.size[job]
        group.pending_work += by * jobs.size[job] * _minutes(jobs.limit[job])
        if by > 0:
            self.waiting.link(self.anchor(job), job)
        else:
            self.waiting.unlink(job)

    def change_running(self, jobs: Jobs, job: int, by: int) -> None:
        group = self.records[self.of_job[job]]
        group.running += by
        group.running_cpus += by * jobs.size[job]
        group.most_cpus = max(group.most_cpus, group.running_cpus)
        group.due_work += by * jobs.size[job] * (_minutes(jobs.started[job]) + _minutes(jobs.limit[job]))
        if by > 0:
            self.at_work.link(self.anchor(job), job)
        else:
            self.at_work.unlink(job)

    def note_start(self, jobs: Jobs, job: int, now: int) -> None:
        group, wait = self.records[self.of_job[job]], np.log1p(jobs.wait[job])
        group.last_start = now
        group.last_wait = _blend(group.last_wait, wait, 1.0)
        group.waits, group.slow_waits = _blend(group.waits, wait, _FAST), _blend(group.slow_waits, wait, _SLOW)

    def note_end(self, jobs: Jobs, job: int, now: int) -> None:
        group, run = self.records[self.of_job[job]], jobs.run[job]
        self.recent_runs[self.of_job[job], group.ended % RECENT_JOBS] = run
        group.ended += 1
        group.last_end, group.run_before, group.last_run = now, group.last_run, run
        # Short jobs end first, so the last to end says less of the next job than the last to be submitted.
        if job >= group.newest:
            group.newest, group.newest_run = job, run
        share = np.log(run / jobs.limit[job])
        group.last_share = _blend(group.last_share, share, 1.0)
        group.mean_share = _blend(group.mean_share, share, _FAST)
        group.slow_share = _blend(group.slow_share, share, _SLOW)
        group.last_failed = _blend(group.last_failed, jobs.failed[job], 1.0)
        group.failures = _blend(group.failures, jobs.failed[job], _FAST)
        group.slow_failures = _blend(group.slow_failures, jobs.failed[job], _SLOW)
        group.timeouts = _blend(group.timeouts, jobs.timed_out[job], _FAST)
        group.memory_failures = _blend(group.memory_failures, jobs.out_of_memory[job], _FAST)
        group.last_cpu_use = _blend(group.last_cpu_use, jobs.cpu_use[job], 1.0)
        group.cpu_use = _blend(group.cpu_use, jobs.cpu_use[job], _FAST)
        group.last_memory = _blend(group.last_memory, jobs.memory[job], 1.0)
        group.last_memory_use = _blend(group.last_memory_use, jobs.memory_use[job], 1.0)
        rises = jobs.memory[job] > group.most_memory
        group.most_memory = _blend(group.most_memory, jobs.memory[job], 1.0 if rises else _SLOW)

    def describe(self, jobs: Jobs, job: int, now: int, facts: Any) -> None:
        group, anchor = self.records[self.of_job[job]], self.anchor(job)
        facts.since_submit, facts.since_start = now - group.last_submit, now - group.last_start
        facts.since_end = now - group.last_end
        facts.free_cpus = group.most_cpus - group.running_cpus
        facts.work_left = group.due_work - group.running_cpus * _minutes(now)
        if group.running:
            facts.oldest_running = now - jobs.started[self.at_work.after[anchor]]
            facts.newest_running = now - jobs.started[self.at_work.before[anchor]]
        if group.pending:
            facts.oldest_pending = now - jobs.eligible[self.waiting.after[anchor]]
        count = min(group.ended, RECENT_JOBS)
        for place in range(count):
            run, shorter = self.recent_runs[self.of_job[job], place], 0
            for other in range(count):
                other_run = self.recent_runs[self.of_job[job], other]
                shorter += (other_run < run) | ((other_run == run) & (other < place))
            facts.shortest_run = run if shorter == 0 else facts.shortest_run
            facts.median_run = run if shorter == count // 2 else facts.median_run
            facts.longest_run = run if shorter == count - 1 else facts.longest_run


@compiled
def _blend(mean: float, value: float, weight: float) -> float:
    """A mean that forgets. What is unknown leaves it as it is."""
    return value if np.isnan(mean) else mean if np.isnan(value) else (1 - weight) * mean + weight * value


@compiled
def _minutes(seconds: float) -> int:
    """Whole numbers, so that a sum is the same however it came about."""
    return 0 if np.isnan(seconds) else int(seconds // 60)


@EntryPoint
def _sweep(jobs: Jobs, events: Events, groups: Groups, copies: Records, facts: Records) -> None:
    described = 0
    for index in range(len(events.job)):
        now, kind, job = events.time[index], events.kind[index], events.job[index]
        if kind == _DESCRIBED:
            copies[described] = groups.records[groups.of_job[job]]
            groups.describe(jobs, job, now, facts[described])
            described += 1
        elif kind == _SUBMITTED:
            groups.records[groups.of_job[job]].last_submit = now
        elif kind == _ELIGIBLE:
            groups.change_pending(jobs, job, 1)
        elif kind == _STARTED:
            groups.change_pending(jobs, job, -1)
            groups.change_running(jobs, job, 1)
            groups.note_start(jobs, job, now)
        elif np.isnan(jobs.started[job]):
            if not np.isnan(jobs.eligible[job]):
                groups.change_pending(jobs, job, -1)
        else:
            groups.change_running(jobs, job, -1)
            if jobs.run[job] > 0:
                groups.note_end(jobs, job, now)


class Sweep:
    """For the jobs at these ascending rows of the history."""

    def __init__(self, history: pl.DataFrame, rows: Integers) -> None:
        numbers = history.select(
            *("eligible", "started", "limit_seconds", "size", "run_seconds", "queued_seconds"),
            *("failed", "timed_out", "out_of_memory"),
            cpu_use=col("busy_cpus") / col("size"),
            memory=col("memory_used_bytes") / col("size"),
            memory_use=col("memory_used_bytes") / pl.when(col("memory_bytes") > 0).then("memory_bytes"),
        )
        self._jobs = Jobs(
            *(
                column.cast(pl.Int64 if column.name == "size" else pl.Float64).to_numpy(writable=True)
                for column in numbers
            )
        )
        times = [history[name] for name in ("submitted", "eligible", "started", "ended")]
        jobs = [rows, *(time.is_not_null().arg_true().cast(pl.Int64).to_numpy() for time in times)]
        time = np.concatenate([time.gather(job).to_numpy() for time, job in zip([times[0], *times], jobs, strict=True)])
        order = np.argsort(time, kind="stable")
        kind = np.repeat(np.arange(len(jobs)), list(map(len, jobs)))
        self._events, self._count = Events(time[order], kind[order], np.concatenate(jobs)[order]), len(rows)

    def facts(self, group_of_job: Integers) -> dict[str, NDArray[np.float32]]:
        """Each of FACTS. Groups are numbered from 0."""
        count = int(group_of_job.max()) + 1
        records = np.zeros(count, _GROUP)
        for name in _GROUP.names or ():
            records[name] = np.nan if _GROUP[name].kind == "f" else 0
        chains = [Chains(*(np.arange(len(group_of_job) + count) for _ in "ab")) for _ in "ab"]
        groups = Groups(group_of_job, records, np.zeros((count, RECENT_JOBS)), *chains)
        copies = np.zeros(self._count, _GROUP)
        derived = [(name, np.float32) for name in FACTS if name not in (*_MEMORIES, *_COUNTS)]
        facts = np.full((self._count, len(derived)), np.nan, np.float32).view(derived)[:, 0]
        _sweep(self._jobs, self._events, groups, copies, np.ascontiguousarray(facts))
        return {name: (copies if name in (*_MEMORIES, *_COUNTS) else facts)[name].astype(np.float32) for name in FACTS}
