"""Which jobs a waiting job depends on, how they are doing, and whether the dependency can still be met."""

from __future__ import annotations

import math
import re
from functools import cached_property
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.explaining.reasons import Standing
from queuewise.explaining.words import JOB, Clock, Facts, Job, seconds
from queuewise.jobs import units

KEYS = ("reason", "dependency", "singleton")
SINGLETON = pl.when(col("dependency").str.contains("singleton", literal=True)).then("raw_id")
"""Such a dependency differs from job to job, although its text is the same."""

_PART = re.compile(r"(\w+):(\d+(?:_\d+)?)(?:_\*)?(?:\+(\d+))?(?:\((\w+)\))?")
_NEEDS = {
    "after": "start or be cancelled",
    "afterany": "end",
    "afterok": "complete successfully",
    "afternotok": "fail",
    "aftercorr": "complete the task of the same number successfully",
    "afterburstbuffer": "end and have its files copied out of the burst buffer",
}
_MOST_NAMED = 5


class _Other(NamedTuple):
    """A job, or all that is left of an array."""

    running: int
    waiting: int
    ended_badly: int
    is_stuck: bool
    end: int | None
    """When its running tasks are expected to have ended."""


class _Part(NamedTuple):
    sentence: str
    is_lost: bool
    expected: float | None


class Dependencies:
    def __init__(self, visible: pl.DataFrame, clock: Clock) -> None:
        """Nothing is said of the state of a job that is not among the `visible` ones."""
        self._jobs, self._clock = visible, clock

    def facts(self, job: Job) -> Facts:
        text = job["dependency"] or ""
        parts = [self._part(*found) for found in _PART.findall(text)]
        if job["singleton"]:
            parts.append(self._singleton(job["singleton"]))
        if not parts:
            return Facts([f"Its dependency is {text}."] if text else ())
        takes_any = "?" in text
        is_lost = job["reason"] == "DependencyNeverSatisfied" or (all if takes_any else any)(
            part.is_lost for part in parts
        )
        sentences = [part.sentence for part in sorted(parts, key=lambda part: not part.is_lost)[:_MOST_NAMED]]
        if len(parts) > _MOST_NAMED:
            sentences.append(f"It also depends on {units.counted(len(parts) - _MOST_NAMED, 'other job')}.")
        if takes_any and len(parts) > 1:
            sentences.append("Any one of these is enough.")
        if is_lost:
            remedy = (
                f"Cancel it with `scancel {JOB}`, or let it run regardless: `scontrol update jobid={JOB} dependency=`."
            )
            return Facts([*sentences, "So the dependency can no longer be met."], remedy, math.inf)
        ends = [part.expected for part in parts if part.expected]
        expected = None if len(ends) < len(parts) else min(ends) if takes_any else max(ends)
        return Facts([*sentences, "The dependency can still be met."], expected=expected)

    def _part(self, kind: str, job_id: str, minutes: str, mark: str) -> _Part:
        need = f"It needs job {job_id} to {_NEEDS.get(kind, f'meet the condition {kind}')}"
        if minutes:
            need += f", and {units.counted(int(minutes), 'minute')} to pass"
        if mark == "failed":
            outcome = "it completed successfully" if kind == "afternotok" else "it did not"
            return _Part(f"{need}, and {outcome} ({kind}).", True, None)
        if (other := self._others.get(job_id)) is None:
            return _Part(f"{need} ({kind}).", False, None)
        # Slurm waits for an array's last task before it gives up.
        if kind == "afterok" and other.ended_badly:
            return _Part(f"{need} ({kind}), and {units.counted(other.ended_badly, 'task')} of it did not.", True, None)
        is_on_its_way = other.end and not other.waiting and kind in ("afterany", "afterok", "afternotok")
        return _Part(f"{need} ({kind}). {self._state(other)}", False, other.end if is_on_its_way else None)

    def _state(self, other: _Other) -> str:
        if other.is_stuck:
            return "That job is waiting too, and will not start until someone acts on it."
        if other.waiting:
            return "Some of its tasks run, and others wait." if other.running else "That job is waiting too."
        if not other.running:
            return "That job has just ended."
        return f"That job is running, and should end at {self._clock.at(other.end)}." if other.end else "That job runs."

    def _singleton(self, raw_id: int) -> _Part:
        need = "It needs its user's earlier jobs of the same name to end (singleton)."
        earlier = self._earlier.get(raw_id)
        return _Part(f"{need} The last of them is job {earlier}." if earlier else need, False, None)

    @cached_property
    def _earlier(self) -> dict[int, str]:
        unended = self._jobs.filter(col("state").is_in(["pending", "running"])).sort("raw_id")
        return dict(unended.select("raw_id", col("job_id").shift().over("username", "name")).iter_rows())

    @cached_property
    def _others(self) -> dict[str, _Other]:
        """By the ids that some job depends on, which are those of jobs, of tasks, and of whole arrays."""
        named = self._jobs["dependency"].str.extract_all(r":\d+(?:_\d+)?").explode().str.slice(1).drop_nulls().unique()
        is_waiting, is_running = col("state") == "pending", col("state") == "running"
        found: dict[str, _Other] = {}
        for key in (col("job_id"), col("job_number").cast(pl.String)):
            groups = self._jobs.filter(key.is_in(named.implode())).group_by(key=key)
            rows = groups.agg(
                running=is_running.sum(),
                waiting=is_waiting.sum(),
                ended_badly=(~is_waiting & ~is_running & (col("state") != "completed")).sum(),
                is_stuck=(is_waiting & (col("standing") == Standing.STUCK)).any(),
                end=seconds("end_time_predicted").max(),
            )
            found |= {job_id: _Other(*rest) for job_id, *rest in rows.iter_rows()}
        return found
