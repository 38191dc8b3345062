"""Go through a history second by second, and note for some jobs what was known of their group at their submission."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Sized
from functools import cache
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
# The most that one job moves the logarithm of a slow quantile.
_QUANTILE_STEP = 0.15
# A longer pause between two submissions ends a burst.
_BURST_SECONDS = 600
_NEARLY_ALL = 0.95

_MEMORIES = (
    *("last_run", "run_before", "newest_run", "last_share", "mean_share", "slow_share"),
    *("last_failed", "failures", "slow_failures", "timeouts", "memory_failures"),
    *("last_cpu_use", "cpu_use", "last_memory", "most_memory", "last_memory_use", "usual_size"),
    *("last_wait", "waits", "slow_waits", "last_submit", "last_start", "last_end"),
    *("slow_lower_run", "slow_median_run", "slow_upper_run", "slow_mean_run", "newest_runs", "full_runs"),
    *("last_limit", "last_size", "pauses"),
)
OCCUPANCY = ("running", "running_cpus", "due_work", "sum_of_starts", "pending", "pending_cpus", "pending_work")
_COUNTS = (*OCCUPANCY, "ended", "newest", "burst", "most_cpus", "first_running", "last_running", "first_pending")
# These follow from the state and the second, and are not kept.
_DERIVED = (
    *("median_run", "longest_run", "shortest_run", "since_submit", "since_start", "since_end"),
    *("oldest_running", "newest_running", "oldest_pending", "free_cpus", "work_left"),
    *("lower_run", "upper_run", "middle_run", "mean_running", "surviving_run", "outlasted"),
    *("since_newest", "place_in_burst"),
)
# A group's state is a row of numbers, which compiled code sees as a record.
_KEPT = (*_COUNTS, *_MEMORIES)
_STATE = np.dtype([*((name, np.float64) for name in _KEPT), ("recent_runs", np.float64, RECENT_JOBS)])
_PRESENT = np.dtype([*((name, np.float64) for name in _DERIVED), ("sorted_runs", np.float64, RECENT_JOBS)])
_STATE_WIDTH, _PRESENT_WIDTH = len(_KEPT) + RECENT_JOBS, len(_DERIVED) + RECENT_JOBS
_PLACES = {
    name: place for first, names in ((0, _KEPT), (_STATE_WIDTH, _DERIVED)) for place, name in enumerate(names, first)
}


class SweptPeriod(NamedTuple):
    """Earlier events are remembered already, and tell only what waits and runs. Later ones are left out."""

    since: int
    until: int


ALWAYS = SweptPeriod(-(2**62), 2**62)


def blank_states(groups: Sized) -> Numbers:
    states = np.full((len(groups), _STATE_WIDTH), np.nan)
    states[:, : len(_COUNTS)] = 0
    return states


def places_of(fields: Sequence[str]) -> Integers:
    """Find these fields in a row of `states_at`. Those that are kept have the same place in a state."""
    return np.array([_PLACES[name] for name in fields])


class Jobs(NamedTuple):
    """NaN is unknown."""

    order: Numbers
    """The submit second, with a fraction that keeps one second's jobs in order."""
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
    kind: NDArray[np.int8]
    job: NDArray[np.int32]


@compiled_methods
class Chains(NamedTuple):
    """For each group a ring of jobs, the oldest first. Group g's own link is at the number of jobs plus g."""

    after: NDArray[np.int32]
    before: NDArray[np.int32]

    def link(self, anchor: int, job: int) -> None:
        last = self.before[anchor]
        self.after[last], self.before[job], self.after[job], self.before[anchor] = job, last, anchor, job

    def unlink(self, job: int) -> None:
        self.after[self.before[job]], self.before[self.after[job]] = self.after[job], self.before[job]


@compiled_methods
class Groups(NamedTuple):
    of_job: Integers
    records: Records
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
        group.sum_of_starts += by * jobs.started[job]
        group.most_cpus = max(group.most_cpus, group.running_cpus)
        group.due_work += by * jobs.size[job] * (_minutes(jobs.started[job]) + _minutes(jobs.limit[job]))
        if by > 0:
            self.at_work.link(self.anchor(job), job)
        else:
            self.at_work.unlink(job)

    def note_submission(self, jobs: Jobs, job: int, now: int) -> None:
        group = self.records[self.of_job[job]]
        pause = now - group.last_submit
        group.burst = group.burst + 1 if pause < _BURST_SECONDS else 1
        group.pauses = _blend(group.pauses, np.log1p(pause), _FAST)
        group.last_submit, group.last_limit, group.last_size = now, jobs.limit[job], jobs.size[job]

    def note_start(self, jobs: Jobs, job: int, now: int) -> None:
        group, wait = self.records[self.of_job[job]], np.log1p(jobs.wait[job])
        group.last_start = now
        group.last_wait = _blend(group.last_wait, wait, 1.0)
        group.waits, group.slow_waits = _blend(group.waits, wait, _FAST), _blend(group.slow_waits, wait, _SLOW)

    def note_end(self, jobs: Jobs, job: int, now: int) -> None:
        group, run = self.records[self.of_job[job]], jobs.run[job]
        group.recent_runs[int(group.ended) % RECENT_JOBS] = run
        group.ended += 1
        group.last_end, group.run_before, group.last_run = now, group.last_run, run
        _note_slowly(group, run)
        if np.floor(jobs.order[job]) >= np.floor(group.newest):
            group.newest_runs = np.exp(_blend(np.log(group.newest_runs), np.log(run), _FAST))
        # Short jobs end first, so the last to end says less of the next job than the last to be submitted.
        if group.ended == 1 or jobs.order[job] >= group.newest:
            group.newest, group.newest_run = jobs.order[job], run
        share = np.log(run / jobs.limit[job])
        group.last_share = _blend(group.last_share, share, 1.0)
        group.mean_share = _blend(group.mean_share, share, _FAST)
        group.slow_share = _blend(group.slow_share, share, _SLOW)
        if not np.isnan(share):
            group.full_runs = _blend(group.full_runs, 1.0 if run > _NEARLY_ALL * jobs.limit[job] else 0.0, _FAST / 2)
        group.last_failed = _blend(group.last_failed, jobs.failed[job], 1.0)
        group.failures = _blend(group.failures, jobs.failed[job], _FAST)
        group.slow_failures = _blend(group.slow_failures, jobs.failed[job], _SLOW)
        group.timeouts = _blend(group.timeouts, jobs.timed_out[job], _FAST)
        group.memory_failures = _blend(group.memory_failures, jobs.out_of_memory[job], _FAST)
        group.last_cpu_use = _blend(group.last_cpu_use, jobs.cpu_use[job], 1.0)
        group.cpu_use = _blend(group.cpu_use, jobs.cpu_use[job], _FAST)
        group.last_memory = _blend(group.last_memory, jobs.memory[job], 1.0)
        group.last_memory_use = _blend(group.last_memory_use, jobs.memory_use[job], 1.0)
        group.usual_size = _blend(group.usual_size, float(jobs.size[job]), _FAST)
        rises = jobs.memory[job] > group.most_memory
        group.most_memory = _blend(group.most_memory, jobs.memory[job], 1.0 if rises else _SLOW)

    def note_ages(self, jobs: Jobs, number: int) -> None:
        group, anchor = self.records[number], len(self.of_job) + number
        if group.running:
            group.first_running = jobs.started[self.at_work.after[anchor]]
            group.last_running = jobs.started[self.at_work.before[anchor]]
        if group.pending:
            group.first_pending = jobs.eligible[self.waiting.after[anchor]]


class Told(NamedTuple):
    """These fields of a group's state go to the next row of the features, from this column on."""

    states: Numbers
    present: Records
    """One record, for what is derived from a state."""
    derived: Numbers
    """The same record as a row of numbers."""
    fields: Integers
    features: NDArray[np.float32]
    column: int


@compiled
def _note_slowly(group: Any, run: float) -> None:
    """One burst can fill all of the recent runs, so these remember further back."""
    step = max(_QUANTILE_STEP, 2 / group.ended)
    group.slow_lower_run = _nudge(group.slow_lower_run, run, 0.25, step)
    group.slow_median_run = _nudge(group.slow_median_run, run, 0.5, step)
    group.slow_upper_run = _nudge(group.slow_upper_run, run, 0.75, step)
    group.slow_mean_run = _blend(group.slow_mean_run, run, max(_SLOW, 1 / group.ended))


@compiled
def _nudge(quantile: float, value: float, share: float, step: float) -> float:
    """Move towards the value, by steps that cancel out where this share of the values lies below."""
    if np.isnan(quantile):
        return value
    if value > quantile:
        return min(value, quantile * (1 + step * share))
    return max(value, quantile / (1 + step * (1 - share)))


@compiled
def _derive(group: Any, now: int, present: Any) -> None:
    present.since_submit, present.since_start = now - group.last_submit, now - group.last_start
    present.since_end = now - group.last_end
    present.since_newest = now - np.floor(group.newest) if group.ended else np.nan
    present.place_in_burst = group.burst if present.since_submit < _BURST_SECONDS else 0
    present.free_cpus = group.most_cpus - group.running_cpus
    present.work_left = group.due_work - group.running_cpus * _minutes(now)
    present.oldest_running = now - group.first_running if group.running else np.nan
    present.newest_running = now - group.last_running if group.running else np.nan
    present.mean_running = now - group.sum_of_starts / group.running if group.running else np.nan
    present.oldest_pending = now - group.first_pending if group.pending else np.nan
    _derive_runs(group, present)


@compiled
def _derive_runs(group: Any, present: Any) -> None:
    count, runs, outlasted = min(int(group.ended), RECENT_JOBS), present.sorted_runs, 0
    runs[0] = np.nan
    for place in range(count):
        run, shorter = group.recent_runs[place], 0
        for other in range(count):
            other_run = group.recent_runs[other]
            shorter += (other_run < run) | ((other_run == run) & (other < place))
        runs[shorter] = run
        outlasted += run <= present.mean_running
    last = max(count - 1, 0)
    present.shortest_run, present.median_run, present.longest_run = runs[0], runs[count // 2], runs[last]
    present.lower_run, present.upper_run = runs[last // 4], runs[last - last // 4]
    present.middle_run = present.median_run
    if count > 3:
        third = group.recent_runs[(int(group.ended) - 3) % RECENT_JOBS]
        low, high = min(group.last_run, group.run_before), max(group.last_run, group.run_before)
        present.middle_run = min(max(third, low), high)
    # The jobs that still run have ruled out the recent runs that are shorter than their age.
    present.outlasted = outlasted / count if count and group.running else np.nan
    has_longer = group.running > 0 and outlasted < count
    present.surviving_run = runs[(outlasted + count) // 2] if has_longer else present.mean_running


@compiled
def _blend(mean: float, value: float, weight: float) -> float:
    """A mean that forgets. What is unknown leaves it as it is."""
    return value if np.isnan(mean) else mean if np.isnan(value) else (1 - weight) * mean + weight * value


@compiled
def _minutes(seconds: float) -> int:
    """Whole numbers, so that a sum is the same however it came about."""
    return 0 if np.isnan(seconds) else int(seconds // 60)


@EntryPoint
def _sweep(jobs: Jobs, events: Events, groups: Groups, told: Told, since: int) -> None:
    described = 0
    for index in range(len(events.job)):
        now, kind, job = events.time[index], events.kind[index], int(np.int64(events.job[index]))
        number = groups.of_job[job]
        if kind == _DESCRIBED:
            groups.note_ages(jobs, number)
            _derive(groups.records[number], now, told.present[0])
            for place in range(len(told.fields)):
                field = told.fields[place]
                value = told.states[number, field] if field < _STATE_WIDTH else told.derived[field - _STATE_WIDTH]
                told.features[described, told.column + place] = value
            described += 1
        elif kind == _SUBMITTED:
            if now >= since:
                groups.note_submission(jobs, job, now)
        elif kind == _ELIGIBLE:
            groups.change_pending(jobs, job, 1)
        elif kind == _STARTED:
            groups.change_pending(jobs, job, -1)
            groups.change_running(jobs, job, 1)
            if now >= since:
                groups.note_start(jobs, job, now)
        elif np.isnan(jobs.started[job]):
            if not np.isnan(jobs.eligible[job]):
                groups.change_pending(jobs, job, -1)
        else:
            groups.change_running(jobs, job, -1)
            if jobs.run[job] > 0 and now >= since:
                groups.note_end(jobs, job, now)
    for number in range(len(groups.records)):
        groups.note_ages(jobs, number)


@EntryPoint
def _derive_all(records: Records, now: int, present: Records) -> None:
    for number in range(len(records)):
        _derive(records[number], now, present[number])


@cache
def _compiled_derive_all() -> Callable[[Records, int, Records], None]:
    """Finding the types of the arguments anew would take longer than the work."""
    return _derive_all.compiled_for(np.zeros(1, _STATE), 0, np.zeros(1, _PRESENT))


def states_at(states: Numbers, now: int) -> Numbers:
    """Add to each state what follows from it at a later second, before which nothing more has happened."""
    derived = np.empty((len(states), _PRESENT_WIDTH))
    _compiled_derive_all()(_as_records(states, _STATE), now, _as_records(derived, _PRESENT))
    return np.concatenate([states, derived[:, : len(_DERIVED)]], axis=1)


def _as_records(rows: Numbers, record: np.dtype[np.void]) -> Records:
    return rows.reshape(-1).view(record)


def _events(history: pl.DataFrame, rows: Integers, until: int) -> Events:
    times = [history[name] for name in ("submitted", "eligible", "started", "ended")]
    jobs = [rows.astype(np.int32), *(time.is_not_null().arg_true().cast(pl.Int32).to_numpy() for time in times)]
    time = np.concatenate([time.gather(job).to_numpy() for time, job in zip([times[0], *times], jobs, strict=True)])
    order = np.argsort(time, kind="stable")[: np.count_nonzero(time < until)]
    kind = np.repeat(np.arange(len(jobs), dtype=np.int8), list(map(len, jobs)))
    return Events(time[order], kind[order], np.concatenate(jobs)[order])


def _jobs(history: pl.DataFrame) -> Jobs:
    numbers = history.select(
        col("submitted") + pl.int_range(pl.len()).over("submitted") / 2**20,
        *("eligible", "started", "limit_seconds", "size", "run_seconds", "queued_seconds"),
        *("failed", "timed_out", "out_of_memory"),
        cpu_use=col("busy_cpus") / col("size"),
        memory=col("memory_used_bytes") / col("size"),
        memory_use=col("memory_used_bytes") / pl.when(col("memory_bytes") > 0).then("memory_bytes"),
    )
    return Jobs(*(one.cast(pl.Int64 if one.name == "size" else pl.Float64).to_numpy(writable=True) for one in numbers))


class Sweep:
    """For the jobs at these ascending rows of the history."""

    def __init__(self, history: pl.DataFrame, rows: Integers, period: SweptPeriod) -> None:
        # The events first: sorting them takes the most memory.
        self._events, self._jobs, self._since = _events(history, rows, period.until), _jobs(history), period.since

    def run(
        self, group_of_job: Integers, states: Numbers, fields: Sequence[str], features: NDArray[np.float32], column: int
    ) -> None:
        """Change the groups' states, in which nothing may wait or run yet, and write these fields to the features."""
        chains = [Chains(*(np.arange(len(group_of_job) + len(states), dtype=np.int32) for _ in "ab")) for _ in "ab"]
        groups, derived = Groups(group_of_job, _as_records(states, _STATE), *chains), np.empty(_PRESENT_WIDTH)
        told = Told(states, _as_records(derived, _PRESENT), derived, places_of(fields), features, column)
        _sweep(self._jobs, self._events, groups, told, self._since)
