"""What a scenario does to the jobs. Each keeps its `origin`, the place of the logged job that it stands for."""

from __future__ import annotations

import math

import numpy as np
import polars as pl
from polars import col

from queuewise.config.scenario import Load

# Copies move by the longest of these that the log holds twice, which keeps the rhythm of weeks and days.
_PERIODS_SECONDS = (7 * 86_400, 86_400, 3600, 60, 1)
_WORK = (col("cpus").cast(pl.Float64) * col("run_seconds")).sum()


def with_requests(jobs: pl.DataFrame, requests: pl.DataFrame) -> pl.DataFrame:
    """Of some of the `row`s. A job is billed in proportion to its CPUs."""
    changed = jobs.update(requests, on="row")
    return changed.with_columns(
        billing=col("billing") * col("cpus") / jobs["cpus"],
        limit_seconds=pl.max_horizontal("limit_seconds", "run_seconds"),
    )


def with_trimmed_limits(jobs: pl.DataFrame) -> pl.DataFrame:
    """A job that its new limit kills is submitted again with its old one, and only that second try is reported."""
    limit = pl.min_horizontal("limit_seconds", "suggested_seconds")
    is_cut = col("run_seconds") > limit
    first_tries = jobs.with_columns(
        limit_seconds=limit, run_seconds=pl.min_horizontal("run_seconds", limit), reported=col("reported") & ~is_cut
    )
    again = jobs.filter(is_cut).with_columns(arrival=col("arrival") + limit, was_cut=True)
    return pl.concat([first_tries, again]).sort("arrival", maintain_order=True)


def _is_chosen(load: Load) -> pl.Expr:
    named = {"username": load.users, "account": load.accounts, "queue": load.queues}
    return pl.all_horizontal(col("cpus") > 0, *(col(name).is_in(names) for name, names in named.items() if names))


def factor_reached(jobs: pl.DataFrame, load: Load, seed: int) -> float:
    before = jobs.filter(_is_chosen(load)).select(_WORK).item()
    if load.factor == 1 or not before:
        return 1
    return float(1 + (with_load(jobs, load, seed).select(_WORK).item() - jobs.select(_WORK).item()) / before)


def with_load(jobs: pl.DataFrame, load: Load, seed: int) -> pl.DataFrame:
    """Users' weeks are dropped, or copied to other weeks as the work of new users, until the core-hours are right."""
    is_chosen = _is_chosen(load)
    first, span = jobs["arrival"][0], jobs["arrival"][-1] - jobs["arrival"][0]
    period = next((seconds for seconds in _PERIODS_SECONDS if span >= 2 * seconds), 1)
    # A session stays whole.
    began = col("session_begin" if "session" in jobs.columns else "arrival").clip(first)
    chosen = jobs.filter(is_chosen).with_columns(
        period=(began - first) // period, owner=col("username").rank("dense").fill_null(0)
    )
    chance, periods = np.random.default_rng(seed), max(2, span // period)
    parts = [jobs.filter(~is_chosen.fill_null(False)), _sample(chosen, load.factor, chance).drop("period", "owner")]
    for copy in range(1, math.ceil(load.factor)):
        moves = pl.Series(chance.integers(1, periods, chosen.height + 1)).gather(chosen["owner"])
        moved = chosen.with_columns(target=(col("period") + moves) % periods).filter(col("period") < periods)
        # The log's last, partial period gets its part of what the first one gets.
        moved = pl.concat([moved, moved.filter(target=0).with_columns(target=col("target") + periods)])
        copies = _as_copy(moved, copy, period).filter(col("arrival") <= first + span)
        parts.append(_reported_like(jobs, _sample(copies, load.factor - copy, chance).drop("period", "owner")))
    return pl.concat(parts, how="vertical_relaxed").sort("arrival", maintain_order=True)


def _reported_like(jobs: pl.DataFrame, copies: pl.DataFrame) -> pl.DataFrame:
    """The filters choose a period, users, accounts and queues."""
    origins = jobs.filter(col("reported").any().over("username", "account", "queue"))["origin"]
    arrivals = jobs.filter("reported")["arrival"]
    in_period = col("arrival").is_between(arrivals[0], arrivals[-1])
    return copies.with_columns(reported=in_period & col("origin").is_in(origins.implode()))


def _sample(jobs: pl.DataFrame, share: float, chance: np.random.Generator) -> pl.DataFrame:
    if share >= 1:
        return jobs
    units = jobs.group_by("owner", "period").agg(work=_WORK).sort("owner", "period")
    units = units[chance.permutation(units.height)]
    taken = units.filter(col("work").cum_sum() - col("work") / 2 <= share * col("work").sum())
    return jobs.join(taken, on=["owner", "period"], how="semi", maintain_order="left")


def _as_copy(jobs: pl.DataFrame, copy: int, period_seconds: int) -> pl.DataFrame:
    """In the `target` period."""
    moved_seconds = (col("target") - col("period")) * period_seconds
    if "session" in jobs.columns:
        numbers = {"user": col("user").cast(pl.Int64) + (copy << 32), "session": col("session") + col("target") * 2**32}
        jobs = jobs.with_columns(col("session_begin", "session_end") + moved_seconds, **numbers)
    return jobs.with_columns(
        arrival=col("arrival") + moved_seconds,
        period="target",
        username=col("username") + f"+{copy}",
        reservation=pl.lit(None, pl.String),
        is_copy=True,
    ).drop("target")
