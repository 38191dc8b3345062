"""The groups of jobs that a job is compared with, and the key that each of its groups goes by."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from queuewise.compiling import Numbers

Keys = NDArray[np.uint64]

# Run times are given as the logarithm of their share of the new job's limit, which is what the models predict.
RUNS = ("last_run", "run_before", "newest_run", "median_run", "longest_run", "shortest_run")
AGES = ("oldest_running", "newest_running")
OUTCOMES = (*RUNS, *AGES, "ended", "since_end", "since_submit", "running", "failures", "last_failed")
HABITS = ("last_share", "mean_share", "slow_share", "slow_failures", "timeouts", "memory_failures")
LANDMARKS = (
    *("lower_run", "upper_run", "middle_run", "newest_runs", "mean_running", "surviving_run"),
    *("slow_lower_run", "slow_median_run", "slow_upper_run", "slow_mean_run"),
)
"""More lengths of time at which the new job might end."""
PACE = ("outlasted", "since_newest", "place_in_burst", "pauses")
CHANGES = ("last_limit", "last_size", "full_runs")
USAGE = ("last_cpu_use", "cpu_use", "last_memory", "most_memory", "last_memory_use")
WAITS = ("last_wait", "waits", "slow_waits", "since_start", "pending", "oldest_pending")
LOAD = ("pending_cpus", "pending_work", "running_cpus", "free_cpus", "work_left")


class Peers(NamedTuple):
    """The jobs that agree with a job in these traits, and what it is told of them."""

    label: str
    traits: tuple[str, ...]
    facts: tuple[str, ...]


SIMILAR = ("same", "alike", "named", "timed", "user")
"""The groups of the user's own jobs, the most similar first."""
PEERS = {
    "same": Peers(
        "the user's jobs of this name, size and limit",
        ("user", "series", "size", "limit"),
        (*OUTCOMES, *HABITS, *USAGE, *WAITS, *LANDMARKS, *PACE),
    ),
    "alike": Peers(
        "the user's jobs of this size and limit",
        ("user", "size", "limit"),
        (*OUTCOMES, *USAGE, "slow_failures", "slow_share", "last_wait", "waits", "pending", *LANDMARKS, *PACE),
    ),
    "named": Peers(
        "the user's jobs of this name",
        ("user", "series"),
        (*OUTCOMES, *USAGE, "usual_size", "timeouts", "memory_failures", *LANDMARKS, *PACE, *CHANGES),
    ),
    "timed": Peers("the user's jobs with this limit", ("user", "limit"), (*OUTCOMES, *LANDMARKS, *PACE)),
    "user": Peers(
        "all of the user's jobs", ("user",), (*OUTCOMES, *HABITS, *USAGE, *WAITS, *LOAD, *LANDMARKS, *PACE, *CHANGES)
    ),
    "sized": Peers(
        "the user's jobs of this size",
        ("user", "size"),
        ("last_run", "median_run", "failures", "last_wait", "waits", *LANDMARKS, *PACE, *CHANGES),
    ),
    "shape": Peers(
        "everyone's jobs of about this size and limit",
        ("queue", "size_class", "limit_class"),
        (*WAITS, "slow_share", "slow_failures", "running"),
    ),
    "width": Peers(
        "everyone's jobs of about this size",
        ("size_class",),
        (*WAITS, "pending_work", "running_cpus", "work_left", "since_end"),
    ),
    "length": Peers("everyone's jobs with about this limit", ("limit_class",), (*WAITS, "running_cpus")),
    "queue": Peers("the queue's jobs", ("queue",), (*WAITS, *LOAD, "slow_failures", "slow_share")),
    "site": Peers("all jobs", (), (*WAITS, *LOAD, "failures", "slow_failures", "since_end")),
}
SAME, NAMED = (list(PEERS).index(group) for group in ("same", "named"))
"""The places of these two groups among a job's keys."""
_TRAITS = ("user", "series", "queue", "size", "limit", "size_class", "limit_class")
_NUMBERING = re.compile(r"[\d_.-]+")


def _code(text: str | None) -> int:
    digest = b"" if text is None else hashlib.blake2b(text.encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _series_code(name: str | None) -> int:
    """run17 and run18 are one series. In SWF a program's whole name is a number."""
    return _code(name if name is None or name.isdecimal() else _NUMBERING.sub("", name))


# A key is a sum of the traits, each times a large odd number, which wraps around. No two groups share one in practice.
_OFFSETS = np.array(list(map(_code, PEERS))).view(np.uint64)
_WEIGHTS = np.array(
    [[(_code(group + trait) | 1) * (trait in peers.traits) for group, peers in PEERS.items()] for trait in _TRAITS]
).view(np.uint64)


class Requests(NamedTuple):
    """What is known of jobs at their submission. NaN is unknown."""

    traits: Keys
    """A row for each job, with a number for each of the traits that its groups agree in."""
    size: Numbers
    limit: Numbers
    gpus: Numbers
    memory: Numbers
    submitted: Numbers

    @classmethod
    def of(cls, history: pl.DataFrame) -> Requests:
        def coded(texts: pl.Series, code: Callable[[str | None], int]) -> NDArray[np.int64]:
            distinct = texts.unique()
            return texts.replace_strict(distinct, pl.Series(map(code, distinct), dtype=pl.Int64)).to_numpy()

        codes = [coded(history[name], code) for name, code in _TEXTS.items()]
        return cls._of(codes, *(history[name].cast(pl.Float64).to_numpy() for name in _NUMBERS))

    @classmethod
    def of_one(cls, job: Mapping[str, Any]) -> Requests:
        """The same without a frame, which would take longer to make than a prediction."""
        codes = [code(job[name]) for name, code in _TEXTS.items()]
        return cls._of(codes, *np.array([[job[name]] for name in _NUMBERS], np.float64))

    @classmethod
    def _of(cls, codes: Sequence[Any], size: Numbers, limit: Numbers, *others: Numbers) -> Requests:
        traits = np.empty((len(size), len(_TRAITS)), np.int64)
        classes = np.log2(size) + 0.01, np.fmax(np.log2(limit) / 2 + 0.01, -1)
        for place, values in enumerate((*codes, size, np.fmax(limit, -1), *classes)):
            traits[:, place] = values
        return cls(traits.view(np.uint64), size, limit, *others)

    def at(self, rows: NDArray[np.int64] | slice) -> Requests:
        return Requests._make(values[rows] for values in self)

    def group_keys(self, groups: int | slice = slice(None)) -> Keys:
        return group_keys(self.traits, groups)


def group_keys(traits: Keys, groups: int | slice = slice(None)) -> Keys:
    """For each job, the keys of its groups at these places of PEERS."""
    return traits @ _WEIGHTS[:, groups] + _OFFSETS[groups]


_TEXTS = {"username": _code, "name": _series_code, "queue": _code}
_NUMBERS = ("size", "limit_seconds", "gpus", "memory_bytes", "submitted")
