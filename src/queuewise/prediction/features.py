"""What is known of a job at its submit second. Training, evaluation and live predictions all call `features`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers
from queuewise.prediction.sweep import Sweep

# Run times are given as the logarithm of their share of the new job's limit, which is what the models predict.
_RUNS = ("last_run", "run_before", "newest_run", "median_run", "longest_run", "shortest_run")
_AGES = ("oldest_running", "newest_running")
_OUTCOMES = (*_RUNS, *_AGES, "ended", "since_end", "since_submit", "running", "failures", "last_failed")
_HABITS = ("last_share", "mean_share", "slow_share", "slow_failures", "timeouts", "memory_failures")
_USAGE = ("last_cpu_use", "cpu_use", "last_memory", "most_memory", "last_memory_use")
_WAITS = ("last_wait", "waits", "slow_waits", "since_start", "pending", "oldest_pending")
_LOAD = ("pending_cpus", "pending_work", "running_cpus", "free_cpus", "work_left")

_BEYOND_USUAL = {f"{fact}_beyond_usual": fact for fact in (*_RUNS, *_AGES) if fact != "median_run"}

_OUTLOOK = ("spare_cpus", "turns", "backlog", "mean_time_left", "fit")

_USER = col("username")
_SIZE_CLASS, _LIMIT_CLASS = (col("size").log(2) + 0.01).floor(), (col("limit_seconds").log(4) + 0.01).floor()
# run17 and run18 are one series. In SWF a program's whole name is a number.
_SERIES = pl.when(col("name").str.contains(r"\D")).then(col("name").str.replace_all(r"[\d_.-]+", "")).otherwise("name")


class Peers(NamedTuple):
    """The jobs that agree with a job in these keys, and what it is told of them."""

    label: str
    keys: tuple[pl.Expr, ...]
    facts: tuple[str, ...]


SIMILAR = ("same", "alike", "named", "timed", "user")
"""The groups of the user's own jobs, the most similar first."""
PEERS = {
    "same": Peers(
        "the user's jobs of this name, size and limit",
        (_USER, _SERIES, col("size"), col("limit_seconds")),
        (*_OUTCOMES, *_HABITS, *_USAGE, *_WAITS),
    ),
    "alike": Peers(
        "the user's jobs of this size and limit",
        (_USER, col("size"), col("limit_seconds")),
        (*_OUTCOMES, *_USAGE, "slow_failures", "slow_share", "last_wait", "waits", "pending"),
    ),
    "named": Peers("the user's jobs of this name", (_USER, _SERIES), (*_OUTCOMES, *_USAGE)),
    "timed": Peers("the user's jobs with this limit", (_USER, col("limit_seconds")), _OUTCOMES),
    "user": Peers("all of the user's jobs", (_USER,), (*_OUTCOMES, *_HABITS, *_USAGE, *_WAITS, *_LOAD)),
    "sized": Peers(
        "the user's jobs of this size",
        (_USER, col("size")),
        ("last_run", "median_run", "failures", "last_wait", "waits"),
    ),
    "shape": Peers(
        "everyone's jobs of about this size and limit",
        (col("queue"), _SIZE_CLASS, _LIMIT_CLASS),
        (*_WAITS, "slow_share", "slow_failures", "running"),
    ),
    "width": Peers(
        "everyone's jobs of about this size",
        (_SIZE_CLASS,),
        (*_WAITS, "pending_work", "running_cpus", "work_left", "since_end"),
    ),
    "length": Peers("everyone's jobs with about this limit", (_LIMIT_CLASS,), (*_WAITS, "running_cpus")),
    "queue": Peers("the queue's jobs", (col("queue"),), (*_WAITS, *_LOAD, "slow_failures", "slow_share")),
    "site": Peers("all jobs", (pl.lit(0),), (*_WAITS, *_LOAD, "failures", "slow_failures", "since_end")),
}
# In UTC: a model learns the site's own hours whatever they are called.
REQUEST = {
    "limit": col("limit_seconds"),
    "size": col("size"),
    "work": col("size").cast(pl.Float64) * col("limit_seconds"),
    "gpus": col("gpus").fill_null(0),
    "memory": col("memory_bytes") / col("size"),
    "hour": col("submitted") % 86_400 / 3600,
    "weekday": (col("submitted") // 86_400 + 3) % 7,
}


# What each kind of model sees, beside the request.
TOPICS = {
    "outcome": (*_OUTCOMES, *_HABITS, "pending", "usual_run", "usual_share", "newest_share", *_BEYOND_USUAL),
    "usage": (*_USAGE, "memory_failures", "failures", "ended", "since_end", "usual_run", "memory_margin"),
    "wait": (*_WAITS, *_LOAD, *_AGES, *_OUTLOOK, "running", "since_submit", "since_end", "usual_run"),
}

Describe = Callable[[Integers], pl.DataFrame]
"""Gives the features of the jobs at these rows."""


def of_the_closest(fact: str, groups: tuple[str, ...] = SIMILAR) -> pl.Expr:
    """From the most similar of the user's jobs that tell."""
    return pl.coalesce(col(f"{group}.{fact}").fill_nan(None) for group in groups)


USUAL_SHARE = of_the_closest("median_run").fill_null(-1.0).clip(upper_bound=0)
LONGEST_SHARE = of_the_closest("longest_run").fill_null(0.0).clip(upper_bound=0)
_WITH_USAGE = ("same", "alike", "named", "user")
USUAL_CPU_USE = of_the_closest("cpu_use", _WITH_USAGE)
USUAL_MEMORY = pl.coalesce(
    of_the_closest("most_memory", _WITH_USAGE), col("request.memory").fill_nan(None), 2.0**30
).log()
_DERIVED = {
    "same.usual_share": USUAL_SHARE,
    "same.usual_run": USUAL_SHARE + col("request.limit").log(),
    "same.newest_share": of_the_closest("newest_run").fill_null(-1.0).clip(upper_bound=0),
    "same.memory_margin": col("request.memory").log() - USUAL_MEMORY,
    # How long the jobs ahead take, if as many run at a time as now.
    **{
        f"{group}.turns": col(f"{group}.pending")
        / (col(f"{group}.running") + 1)
        * USUAL_SHARE.exp()
        * col("request.limit")
        for group in ("same", "alike", "user")
    },
    **{
        f"{group}.{name}": value
        for group in ("user", "queue", "site")
        for name, value in {
            "backlog": col(f"{group}.pending_work") / (col(f"{group}.running_cpus") + 1),
            "mean_time_left": col(f"{group}.work_left") / (col(f"{group}.running_cpus") + 1),
            "fit": col("request.size") / (col(f"{group}.free_cpus") + 1),
        }.items()
    },
    **{
        f"{group}.{beyond}": col(f"{group}.{fact}") - USUAL_SHARE
        for group in ("same", "user")
        for beyond, fact in _BEYOND_USUAL.items()
    },
}


def of_topic(known: pl.DataFrame, topic: str) -> list[str]:
    return [name for name in known.columns if name.startswith("request.") or name.partition(".")[2] in TOPICS[topic]]


def features(history: pl.DataFrame, rows: Integers) -> pl.DataFrame:
    """For the jobs at these ascending rows, from their requests and the events strictly before their submit second."""
    sweep = Sweep(history, rows)
    known = history[rows].select(**{f"request.{name}": value.cast(pl.Float32) for name, value in REQUEST.items()})
    limit, size = known["request.limit"].to_numpy(), known["request.size"].to_numpy()
    columns = {}
    for group, peers in PEERS.items():
        facts = sweep.facts(_numbered(history, peers.keys))
        for name in peers.facts:
            columns[f"{group}.{name}"] = np.log(facts[name] / limit) if name in (*_RUNS, *_AGES) else facts[name]
        if "free_cpus" in peers.facts:
            columns[f"{group}.spare_cpus"] = facts["free_cpus"] - size
    return known.hstack(pl.DataFrame(columns)).with_columns(
        value.cast(pl.Float32).alias(name) for name, value in _DERIVED.items()
    )


def _numbered(history: pl.DataFrame, keys: tuple[pl.Expr, ...]) -> Integers:
    key = pl.struct(key.alias(str(place)) for place, key in enumerate(keys)).hash()
    return (history.with_columns(key=key)["key"].rank("dense").cast(pl.Int64) - 1).to_numpy(writable=True)
