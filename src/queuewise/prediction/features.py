"""What is known of a job at its submit second. Training, evaluation and live predictions all end in `_complete`.

This is NumPy and not Polars, whose cost for each expression would be many times that of one whole prediction.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from queuewise.compiling import Integers, Numbers
from queuewise.prediction.peers import (
    AGES,
    CHANGES,
    HABITS,
    LANDMARKS,
    LOAD,
    OUTCOMES,
    PACE,
    PEERS,
    RUNS,
    SIMILAR,
    USAGE,
    WAITS,
    Keys,
    Requests,
    group_keys,
)
from queuewise.prediction.sweep import ALWAYS, Sweep, SweptPeriod, blank_states, places_of, states_at

Values = NDArray[Any]
"""One for each job. NaN is unknown."""

_BEYOND_USUAL = {f"{fact}_beyond_usual": fact for fact in (*RUNS, *AGES) if fact != "median_run"}
_OUTLOOK = ("spare_cpus", "turns", "backlog", "mean_time_left", "fit")
_REQUEST = ("limit", "size", "work", "gpus", "memory", "hour", "weekday")
# Between these every run ends: one second, and the limit.
_EXTREMES = ("least_share", "most_share")
_USUAL = ("usual_run", "usual_share", "newest_share")
_LOG_SHARES = (
    *RUNS,
    *AGES,
    *LANDMARKS,
    *_EXTREMES,
    "usual_share",
    "newest_share",
    "last_share",
    "mean_share",
    "slow_share",
)
# What each kind of model sees, beside the request.
TOPICS = {
    "outcome": (*OUTCOMES, *HABITS, "pending", *_USUAL, *_BEYOND_USUAL),
    "course": (*OUTCOMES, *HABITS, "pending", *_USUAL, *LANDMARKS, *PACE, *CHANGES, *_EXTREMES),
    "usage": (*USAGE, "memory_failures", "failures", "ended", "since_end", "usual_run", "memory_margin"),
    "wait": (*WAITS, *LOAD, *AGES, *_OUTLOOK, "running", "since_submit", "since_end", "usual_run"),
}
_ONLY_FOR_HABITS = ("named.timeouts", "named.memory_failures")
_WITH_USAGE = ("same", "alike", "named", "user")
_LOADED = ("user", "queue", "site")
_JOBS_IN_CACHE = 2048

NAMES = (
    *(f"request.{name}" for name in (*_REQUEST, *_EXTREMES)),
    *(
        f"{group}.{fact}"
        for group, peers in PEERS.items()
        for fact in (*peers.facts, *["spare_cpus"] * (group in _LOADED))
    ),
    *("same.usual_share", "same.usual_run", "same.newest_share", "same.memory_margin"),
    *(f"{group}.turns" for group in ("same", "alike", "user")),
    *(f"{group}.{name}" for group in _LOADED for name in ("backlog", "mean_time_left", "fit")),
    *(f"{group}.{name}" for group in ("same", "user") for name in _BEYOND_USUAL),
)
_PLACES = {name: place for place, name in enumerate(NAMES)}


@cache
def places(names: tuple[str, ...]) -> Integers:
    return np.array([_PLACES[name] for name in names])


@cache
def _across(groups: tuple[str, ...], facts: tuple[str, ...]) -> Integers:
    return places(tuple(name for group in groups for fact in facts if (name := f"{group}.{fact}") in _PLACES))


@dataclass(frozen=True)
class Known:
    values: NDArray[np.float32]
    """A row for each job, and a column for each of NAMES."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, name: str) -> Values:
        return self.values[:, _PLACES[name]]

    def at(self, rows: NDArray[Any]) -> Known:
        return Known(self.values[rows])

    def of_the_closest(self, fact: str, groups: tuple[str, ...] = SIMILAR) -> Values:
        """From the most similar of the user's jobs that tell."""
        told = self.values.take(_across(groups, (fact,)), axis=1)
        closest: Values = told[np.arange(len(told)), np.isnan(told).argmin(axis=1)]
        return closest


Describe = Callable[[Integers], Known]
"""Gives the features of the jobs at these rows."""


def otherwise(values: Values, fallback: Values | float) -> Values:
    return np.where(np.isnan(values), fallback, values)


def longest_share(known: Known) -> Values:
    return np.fmin(known.of_the_closest("longest_run"), 0)


def usual_cpu_use(known: Known) -> Values:
    share = known.of_the_closest("cpu_use", _WITH_USAGE)
    narrowed: Values = np.fmax(share, np.minimum(share * _narrowing(known), 1))
    return narrowed


def usual_memory(known: Known) -> Values:
    most = known.of_the_closest("most_memory", _WITH_USAGE) * _narrowing(known)
    return _log(otherwise(most, otherwise(known["request.memory"], 2**30)))


def _narrowing(known: Known) -> Values:
    """Usage is kept for each core. Where only wider jobs of its name tell, a job does their work on fewer cores."""
    is_new_size = (known["same.ended"] == 0) & (known["alike.ended"] == 0)
    return np.where(is_new_size, np.fmax(known["named.usual_size"] / known["request.size"], 1), np.float32(1))


def of_topic(topic: str) -> tuple[str, ...]:
    facts = (*_REQUEST, *TOPICS[topic])
    return tuple(name for name in NAMES if name.partition(".")[2] in facts and name not in _ONLY_FOR_HABITS)


IS_LOG_SHARE = np.array([name.partition(".")[2] in _LOG_SHARES for name in NAMES])
"""Which of NAMES are a length of time, given as the logarithm of its share of the job's limit."""


def seen_from(known: Known, rows: Integers, log_shares: Values, names: tuple[str, ...]) -> Values:
    """Give these features of these rows, with lengths of time measured against a point of the run, not the limit."""
    values = known.values[np.ix_(rows, places(names))]
    np.subtract(values, log_shares.astype(np.float32)[:, None], out=values, where=IS_LOG_SHARE[places(names)])
    return values


def features(
    history: pl.DataFrame,
    rows: Integers,
    period: SweptPeriod = ALWAYS,
    start: Callable[[Keys], Numbers] = blank_states,
    keep: Callable[[Keys, Numbers], None] = lambda *_: None,
) -> Known:
    """For the jobs at these ascending rows, from their requests and the events strictly before their submit second.

    For each of PEERS, `start` gives its groups' states before the period, and `keep` is given those after it.
    """
    requests = Requests.of(history)
    # Of the other jobs only the traits are needed, and this is where loading a history takes the most memory.
    traits, requests = requests.traits, requests.at(rows)
    sweep, values = Sweep(history, rows, period), np.empty((len(rows), len(NAMES)), np.float32)
    for place, (group, peers) in enumerate(PEERS.items()):
        keys = group_keys(traits, place)
        distinct = pl.Series(keys).unique().sort().to_numpy()
        states = start(distinct)
        sweep.run(distinct.searchsorted(keys), states, peers.facts, values, _PLACES[f"{group}.{peers.facts[0]}"])
        keep(distinct, states)
    for first in range(0, len(rows), _JOBS_IN_CACHE):
        some = slice(first, first + _JOBS_IN_CACHE)
        _complete(Known(values[some]), requests.at(some))
    return Known(values)


_FACT_GROUPS = np.array([place for place, peers in enumerate(PEERS.values()) for _ in peers.facts])
_FACT_FIELDS = np.concatenate([places_of(peers.facts) for peers in PEERS.values()])
_FACT_PLACES = np.concatenate([_across((group,), peers.facts) for group, peers in PEERS.items()])
_SHARE_PLACES = _across(tuple(PEERS), (*RUNS, *AGES, *LANDMARKS, "last_limit"))
_SIZE_PLACES = _across(tuple(PEERS), ("last_size",))


def features_of_one(request: Requests, states: Numbers) -> Known:
    """From the present states of the job's groups, in the order of PEERS."""
    values = np.empty((1, len(NAMES)), np.float32)
    values[0, _FACT_PLACES] = states_at(states, int(request.submitted[0]))[_FACT_GROUPS, _FACT_FIELDS]
    _complete(known := Known(values), request)
    return known


def _complete(known: Known, jobs: Requests) -> None:
    """Add the request to the groups' facts, and what follows from both."""
    values = known.values

    def of(groups: tuple[str, ...], *facts: str) -> Values:
        return values.take(_across(groups, facts), axis=1)

    def put(groups: tuple[str, ...], facts: tuple[str, ...], found: Values) -> None:
        values[:, _across(groups, facts)] = found

    # In UTC: a model learns the site's own hours whatever they are called.
    hour, weekday = jobs.submitted % 86_400 / 3600, (jobs.submitted // 86_400 + 3) % 7
    request = [jobs.limit, jobs.size, jobs.size * jobs.limit, np.fmax(jobs.gpus, 0), jobs.memory / jobs.size]
    values[:, : len(request) + 2] = np.array([*request, hour, weekday]).T
    limit, size = known["request.limit"][:, None], known["request.size"][:, None]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        values[:, _SHARE_PLACES] = np.log(values.take(_SHARE_PLACES, axis=1) / limit)
        values[:, _SIZE_PLACES] = values.take(_SIZE_PLACES, axis=1) / size
        log_limit = _log(known["request.limit"])
        known["request.least_share"][:], known["request.most_share"][:] = -log_limit, 0
        usual, newest = (
            np.minimum(otherwise(known.of_the_closest(run), -1), 0) for run in ("median_run", "newest_run")
        )
        known["same.usual_share"][:], known["same.newest_share"][:] = usual, newest
        known["same.usual_run"][:] = usual + log_limit
        known["same.memory_margin"][:] = _log(known["request.memory"]) - usual_memory(known)
        # How long the jobs ahead take, if as many run at a time as now.
        own, usual = ("same", "alike", "user"), usual[:, None]
        put(own, ("turns",), of(own, "pending") / (of(own, "running") + 1) * _exp(usual) * limit)
        busy, free = of(_LOADED, "running_cpus") + 1, of(_LOADED, "free_cpus")
        put(_LOADED, ("spare_cpus",), free - size)
        put(_LOADED, ("backlog",), of(_LOADED, "pending_work") / busy)
        put(_LOADED, ("mean_time_left",), of(_LOADED, "work_left") / busy)
        put(_LOADED, ("fit",), size / (free + 1))
        put(("same", "user"), tuple(_BEYOND_USUAL), of(("same", "user"), *_BEYOND_USUAL.values()) - usual)


def _log(values: Values) -> Values:
    """Correctly rounded, unlike NumPy's own for single precision."""
    with np.errstate(divide="ignore"):
        return np.log(values, dtype=np.float64).astype(np.float32)


def _exp(values: Values) -> Values:
    return np.exp(values, dtype=np.float64).astype(np.float32)
