"""What a queue tells of each of its jobs. One frame may hold the queues of many moments, so training shares this code."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import polars as pl
from polars import col

from queuewise.prediction.waiting.plan import easy_plan
from queuewise.prediction.waiting.pools import Pool, with_pools
from queuewise.prediction.waiting.precedents import Precedents

QUEUE = (
    *("moment", "username", "name", "queue", "size", "cpus", "gpus", "memory_bytes", "limit_seconds"),
    *("eligible", "started", "tasks", "is_capped"),
)
"""The columns of a queue, whose waiting jobs are in the order in which the scheduler takes them."""
WAITS = col("started").is_null()
# Only so many waiting jobs of a pool are planned one by one.
_FRONT = 100
_RUN_GROUPS = ("same", "limit", "user", "shape")
_LIMIT_LEFT = (col("limit_seconds") * (1 - col("used"))).clip(0)


def surveyed(queue: pl.DataFrame, pools: list[Pool], precedents: Precedents) -> pl.DataFrame:
    """Add each job's `age` in its state, the run time that it probably has `left`, and its start by a `plan`."""
    jobs = with_pools(queue, pools).with_columns(age=(col("moment") - pl.coalesce("started", "eligible")).clip(0))
    jobs = jobs.with_columns(
        used=pl.when(WAITS).then(0).otherwise(col("age") / col("limit_seconds")),
        queued=pl.when(WAITS & ~col("is_capped")).then("tasks").otherwise(0),
        share=col("amount") / col("capacity"),
    )
    jobs = jobs.with_columns(place=_before(col("queued")).over("scene"), limit_left=_LIMIT_LEFT)
    planned = jobs.select((~WAITS | (col("place") < _FRONT)).arg_true()).to_series()
    left = jobs["limit_left"].clone().scatter(planned, _left(jobs[planned], precedents))
    work = col("share").clip(0, 1) * col("limit_left")
    jobs = jobs.with_columns(
        left=left,
        work_ahead=(_before(work * col("queued")) + pl.when(~WAITS).then(work).sum()).over("scene"),
    )
    return jobs.with_columns(
        plan=pl.coalesce(_plan(jobs, "left"), "work_ahead"),
        plan_by_limits=pl.coalesce(_plan(jobs, "limit_left"), "work_ahead"),
    )


def _before(values: pl.Expr) -> pl.Expr:
    return values.cum_sum() - values


def _left(jobs: pl.DataFrame, precedents: Precedents) -> pl.Series:
    shares = (pl.Series(precedents.runs(jobs, group)[0], nan_to_null=True) for group in ("same", "limit", "shape"))
    share = pl.coalesce(*shares, 1).clip(0, 1)
    return jobs.select((col("limit_seconds") * (share - col("used"))).clip(0)).to_series()


def _plan(jobs: pl.DataFrame, seconds: str) -> pl.Series:
    """Return the seconds until the start of each job at the front of its pool."""
    copies = pl.when(WAITS).then(pl.min_horizontal("queued", _FRONT - col("place")).clip(0)).otherwise(1)
    front = jobs.select("scene", "capacity", "amount", seconds, waits=WAITS, copies=copies).with_row_index("row")
    front = front.filter(col("copies") > 0, col("waits").any().over("scene")).sort("scene", "waits", "row")
    front = front[np.repeat(np.arange(front.height), front["copies"])]
    pairs = list(zip(front[seconds].to_list(), front["amount"].to_list(), strict=True))
    waits, capacities, starts = front["waits"].to_numpy(), front["capacity"].to_numpy(), list[float]()
    for first, stop in pairwise([*np.unique(front["scene"], return_index=True)[1], front.height]):
        split = stop - waits[first:stop].sum()
        starts += easy_plan(float(capacities[first]), pairs[first:split], pairs[split:stop])
    found = np.full(jobs.height, np.nan)
    np.fmin.at(found, front["row"].to_numpy()[waits], starts)
    return pl.Series(found, nan_to_null=True)


def start_clues(jobs: pl.DataFrame, rows: pl.Series, precedents: Precedents, zone: str) -> pl.DataFrame:
    """Describe these rows of a surveyed queue, which are waiting jobs."""
    running, waiting = ~WAITS, WAITS * col("tasks")
    jobs = jobs.with_columns(
        user=pl.struct("scene", "username").hash(),
        kind=pl.struct("scene", "username", "queue", "size", "limit_seconds").hash(),
        run_age=pl.when(running).then("age"),
        run_wait=pl.when(running).then(col("started") - col("eligible")),
        run_left=pl.when(running).then("left"),
        run_eligible=pl.when(running).then(col("moment") - col("eligible")),
        run_share=running * col("share"),
        wait_age=pl.when(WAITS).then("age"),
        waiting=waiting,
        work=waiting * col("share") * col("limit_seconds"),
    )
    totals = {
        "running": col("run_age").count(),
        "busy": col("run_share").sum(),
        "last_start": col("run_age").min(),
        "youngest": col("run_eligible").min(),
        "waited": col("run_wait").mean(),
        "first_end": col("run_left").min(),
        "mean_end": col("run_left").mean(),
        "waiting": col("waiting").sum(),
        "work": col("work").sum(),
        "mean_age": col("wait_age").mean(),
    }
    chosen = jobs.with_columns(
        user_place=_before(col("waiting")).over("user"),
        user_ahead=_before(col("work")).over("user"),
        kind_place=_before(col("waiting")).over("kind"),
    )[rows]
    groups = ("scene", "user", "kind")
    for group in groups:
        sums = jobs.group_by(group).agg(total.alias(f"{group}_{name}") for name, total in totals.items())
        chosen = chosen.join(sums, on=group, how="left", maintain_order="left")
    past = {}
    for group in ("same", "user", "shape"):
        past[f"{group}_wait"], past[f"{group}_wait_left"] = precedents.waits(chosen, group)
    clock = pl.from_epoch("moment").dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt
    return chosen.select(
        *("age", "share", "limit_seconds", "left", "place", "work_ahead", "plan", "plan_by_limits"),
        *("user_place", "user_ahead", "kind_place"),
        *(f"{group}_{name}" for group in groups for name in totals),
        area=col("share") * col("limit_seconds"),
        room=1 - col("scene_busy") - col("share"),
        user_turns=(col("user_place") + 1) / (col("user_running") + 1) * col("left"),
        kind_turns=(col("kind_place") + 1)
        / (col("kind_running") + 1)
        * (col("kind_mean_end") + col("kind_last_start")),
        overtaken=col("age") - col("user_youngest"),
        hour=clock.hour() + clock.minute() / 60,
        weekday=clock.weekday() + clock.hour() / 24,
        **past,
    )


def end_clues(jobs: pl.DataFrame, rows: pl.Series, precedents: Precedents) -> pl.DataFrame:
    """Describe these rows of a surveyed queue, which are running jobs."""
    oldest = pl.when(~WAITS).then("used").max().over("moment", "username", "limit_seconds")
    chosen, past = jobs.with_columns(oldest=oldest)[rows], {}
    for group in _RUN_GROUPS:
        shares, past[f"{group}_longer"] = precedents.runs(chosen, group)
        past[f"{group}_left"] = (shares - chosen["used"].to_numpy()) / (1 - chosen["used"].to_numpy()).clip(1e-6)
    return chosen.select(
        *("age", "used", "size", "limit_seconds", "limit_left", "left"),
        behind=col("oldest") - col("used"),
        part_left=col("left") / col("limit_left"),
        **past,
    )
