"""Predict a job that has not been submitted, from what a history leaves behind. A test job would get the same."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers, Numbers
from queuewise.errors import PredictionError
from queuewise.prediction import explanation
from queuewise.prediction.defaults import Defaults
from queuewise.prediction.features import NAMES, Known, features_of_one
from queuewise.prediction.forecast import FIGURES, Asked, Calibration, calibrate, figures, waits
from queuewise.prediction.habits import LATELY, Habits, habits, is_a_name
from queuewise.prediction.history import NO_LIMIT, lacks_limits
from queuewise.prediction.model import Model
from queuewise.prediction.peers import NAMED, SAME, Keys, Requests
from queuewise.prediction.settling import Settling
from queuewise.prediction.standing import Standing
from queuewise.prediction.sweep import places_of, states_at

_RUNS = places_of(["ended", "median_run", "longest_run"])
_RUNS_FOR_A_LATEST_END = 3


@dataclass(frozen=True)
class Predicted:
    request: dict[str, Any]
    """In the job table's terms, with what was assumed."""
    assumed: list[str]
    figures: dict[str, Any]
    known: Known
    keys: Keys
    habits: Habits
    lately_timed_out: bool
    """One of the user's jobs of this name did, whatever its limit."""
    settled_runs: int
    """The completed runs of this request since its user last asked for less time or memory under this name."""
    unprecedented: list[str]
    """The parts of the request that no job has had, or had so much of."""
    never: str | None = None
    """Why the job can never start, as a clause."""
    obstacle: str | None = None
    """What keeps it from starting now, as a clause."""
    line_grounds: str | None = None
    """What the findings' line for this request rests on, or why it cannot ask for more."""
    is_deferred: bool = False
    """It is not eligible at once."""

    @property
    def probably_times_out(self) -> bool:
        """We say so only of a job that has runs of its own to go by."""
        return bool((self.figures["timeout_probability"] or 0) > 0.5 and self.habits.longest_seconds[0] > 0)


class Grounds(NamedTuple):
    known: dict[str, float | None]
    importance: pl.DataFrame
    similar_group: str | None
    similar_jobs: pl.DataFrame


@dataclass(frozen=True)
class Predictor:
    model: Model
    standing: Standing
    calibration: Calibration
    defaults: Defaults
    settling: Settling
    examples: pl.DataFrame
    largest: dict[str, int | None]
    queues: frozenset[str]
    unlogged: tuple[str, ...]
    """Which of the user and the name the log does not have. A request's own would match no job."""
    lacks_limits: bool
    knows_limits: bool
    """Some job has had one."""

    @classmethod
    def of(cls, model: Model, history: pl.DataFrame, now: int) -> Predictor:
        """From what had happened before this second."""
        history = history.filter(col("submitted") < now)
        times = col("submitted", "started", "ended")
        last_event = history.select(pl.max_horizontal(times.filter(times < now).max())).item()
        if last_event is None:
            raise PredictionError(
                "All of the store's jobs lie in the future. Check the clock, and the log's time zone."
            )
        standings, settling = [], Settling(history)

        def describe(rows: Integers) -> Known:
            standing, known = Standing.after(history, last_event, now, rows)
            standings.append(standing)
            return known

        calibration = calibrate(model, history, np.array([now]), describe)
        largest = history.select(col("gpus", "memory_bytes", "limit_seconds").max(), cpus_requested=col("size").max())
        return cls(
            model=model,
            standing=standings[0],
            calibration=calibration,
            defaults=Defaults(history),
            settling=settling,
            examples=explanation.examples(history, now),
            largest=largest.row(0, named=True),
            queues=frozenset(history["queue"].unique().drop_nulls()),
            unlogged=tuple(name for name in ("username", "name") if not history[name].count()),
            lacks_limits=lacks_limits(history),
            knows_limits=bool((history["limit_seconds"] != NO_LIMIT).any()),
        )

    def answer(self, request: Mapping[str, Any], now: int, held_cpus: int | None = None) -> Predicted:
        """`held_cpus` are those of its whole nodes, for which a job waits whatever it asks for."""
        filled, assumed = self.defaults.fill({**request, **dict.fromkeys(self.unlogged)})
        limit, size = filled["limit_seconds"] or NO_LIMIT, filled["cpus_requested"]
        # The model knows run times only as shares of such limits as it has seen.
        is_familiar = self.knows_limits and limit != NO_LIMIT
        job = filled | {"submitted": now, "limit_seconds": limit if is_familiar else self.largest["limit_seconds"]}
        if "memory_bytes" in assumed:
            usual = self.settling.memory_bytes(Requests.of_one(job | {"size": size}).group_keys()[0])
            filled["memory_bytes"] = job["memory_bytes"] = usual or job["memory_bytes"]
        keys, known = self._describe(job, size)
        in_the_queue = known
        if held_cpus and held_cpus != size:
            wide_keys, in_the_queue = self._describe(job, held_cpus)
            # A log without the requested CPUs knows such jobs by those that they held.
            if in_the_queue["same.ended"][0] > known["same.ended"][0]:
                keys, known, size = wide_keys, in_the_queue, held_cpus
        amounts = np.array([[limit], [size], [filled["memory_bytes"]]], np.float64)
        asked = Asked(amounts[0], amounts[1], amounts[2], np.array([is_a_name(filled["name"])]))
        own = habits(known, asked.limit, asked.is_named)
        if "memory_bytes" in assumed:
            own = own._replace(too_little_memory=np.zeros(1))
        found = figures(self.model, known, self.calibration, asked, own)
        if in_the_queue is not known:
            found |= waits(self.model, in_the_queue, self.calibration)
        if limit == NO_LIMIT:
            filled["limit_seconds"], assumed = None, [name for name in assumed if name != "limit_seconds"]
        numbers = {name: _number(found[name].item(), kind) for name, kind in FIGURES.items()}
        return Predicted(
            request=filled,
            assumed=assumed,
            figures=numbers | {"basis": found["basis"].item()},
            known=known,
            keys=keys,
            habits=own,
            lately_timed_out=bool(known["named.timeouts"][0] >= LATELY),
            settled_runs=self.settling.runs(keys, request["memory_bytes"]),
            unprecedented=self._unprecedented(request),
        )

    def _describe(self, job: Mapping[str, Any], size: int) -> tuple[Keys, Known]:
        request = Requests.of_one({**job, "size": size})
        keys = request.group_keys()[0]
        return keys, features_of_one(request, self.standing.states(keys))

    def _unprecedented(self, request: Mapping[str, Any]) -> list[str]:
        odd = [name for name, most in self.largest.items() if most is not None and (request[name] or 0) > most]
        is_new_queue = request["queue"] and self.queues and request["queue"] not in self.queues
        return [*odd, "queue"] if is_new_queue else odd

    def likely_ends(self, running: pl.DataFrame, now: int) -> Numbers:
        """For each of these jobs of a history, its expected end and the latest likely one.

        Both come from the latest runs of its kind that were longer than it has run so far, and else from its limit.
        """
        if running.is_empty():
            return np.empty((0, 2))
        keys = Requests.of(running).group_keys()
        same, named = (states_at(self.standing.states(keys[:, group]), now)[:, _RUNS] for group in (SAME, NAMED))
        started, limit = (running[name].cast(pl.Float64).to_numpy() for name in ("started", "limit_seconds"))
        limit = np.where(limit < NO_LIMIT, limit, np.inf)
        _, usual, longest = np.where(same[:, :1] > 0, same, named).T
        so_far = now - started
        expected = np.where(usual > so_far, usual, np.where(longest > so_far, longest, limit))
        latest = np.where((same[:, 0] >= _RUNS_FOR_A_LATEST_END) & (longest > so_far), longest, limit)
        ends: Numbers = np.maximum(started + np.minimum([expected, latest], limit), now + 1).T
        return ends

    def grounds(self, answer: Predicted) -> Grounds:
        """This takes many times as long as the answer."""
        values = answer.known.values[0].tolist()
        return Grounds(
            {name: None if np.isnan(value) else value for name, value in zip(NAMES, values, strict=True)},
            explanation.importance(self.model, answer.known),
            *explanation.similar_jobs(self.examples, answer.request["username"], answer.keys),
        )


def _number(value: float, kind: type) -> float | None:
    return kind(value) if abs(value) < 2**63 else None
