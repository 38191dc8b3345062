"""What a queue tells of each of its jobs. For training, one frame holds the queues of many moments."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import polars as pl
from polars import col

from queuewise.prediction.waiting.plan import easy_plan
from queuewise.prediction.waiting.pools import Pool, with_pools
from queuewise.prediction.waiting.precedents import BATCH, SHAPE, Precedents

QUEUE = (
    *("moment", "username", "name", "queue", "size", "cpus", "gpus", "memory_bytes", "limit_seconds"),
    *("eligible", "started", "tasks", "is_capped"),
)
"""The columns of a queue, whose waiting jobs are in the order in which the scheduler takes them."""
WAITS = col("started").is_null()
# Only so many waiting jobs of a pool are planned one by one.
FRONT = 100
_PEERS = {
    "pool": (),
    "user": (col("username"),),
    "same": (col("username"), col("queue"), col("size"), col("limit_seconds")),
    "batch": BATCH,
    "burst": (col("username"), col("eligible") // 300),
    "shape": SHAPE,
}
_AREA = col("share") * col("limit_seconds")
_LIMIT_LEFT = (col("limit_seconds") * (1 - col("used"))).clip(0)


def surveyed(queue: pl.DataFrame, pools: list[Pool], precedents: Precedents) -> pl.DataFrame:
    """Add each job's `age` in its state, the run time that it probably has `left`, and its start by a `plan`."""
    jobs = with_pools(queue, pools).with_columns(age=(col("moment") - pl.coalesce("started", "eligible")).clip(0))
    jobs = jobs.with_columns(
        used=pl.when(WAITS).then(0).otherwise(col("age") / col("limit_seconds")),
        queued=pl.when(WAITS & ~col("is_capped")).then("tasks").otherwise(0),
        share=col("amount") / col("capacity"),
    )
    jobs = jobs.with_columns(_peers("same"), place=_before(col("queued")).over("scene"), limit_left=_LIMIT_LEFT)
    is_planned = ~WAITS | ((col("place") < FRONT) & (col("queued") > 0))
    planned = jobs.select(is_planned.arg_true()).to_series()
    jobs = jobs.with_columns(left=jobs["limit_left"].clone().scatter(planned, _left(jobs[planned], precedents)))
    work = col("share").clip(0, 1) * col("limit_left")
    return jobs.with_columns(
        turn=_before(WAITS * col("tasks")).over("same"),
        work_ahead=(_before(work * col("queued")) + pl.when(~WAITS).then(work).sum()).over("scene"),
    ).with_columns(plan=pl.coalesce(_plan(jobs, pl.lit(0)), "work_ahead"))


def _peers(group: str) -> pl.Expr:
    """Return a number that the jobs of one such group share."""
    return pl.struct("scene", *_PEERS[group]).hash().alias(group)


def _before(values: pl.Expr) -> pl.Expr:
    return values.cum_sum() - values


def _left(jobs: pl.DataFrame, precedents: Precedents) -> pl.Series:
    shares = (pl.Series(precedents.runs(jobs, group)[0], nan_to_null=True) for group in ("same", "limit", "shape"))
    share = pl.coalesce(*shares, 1).clip(0, 1)
    return jobs.select((col("limit_seconds") * (share - col("used"))).clip(0)).to_series()


def _plan(jobs: pl.DataFrame, rank: pl.Expr) -> pl.Series:
    """Return the seconds until the start of each job at the front of its pool, if the lowest rank goes first."""
    copies = pl.when(WAITS).then(pl.min_horizontal("queued", FRONT - col("place")).clip(0)).otherwise(1)
    front = jobs.select("scene", "capacity", "amount", "left", rank=rank, waits=WAITS, copies=copies)
    front = front.with_row_index("row").filter(col("copies") > 0, col("waits").any().over("scene"))
    front = front.sort("scene", "waits", "rank", "row")
    front = front[np.repeat(np.arange(front.height), front["copies"])]
    pairs = list(zip(front["left"].to_list(), front["amount"].to_list(), strict=True))
    waits, capacities, starts = front["waits"].to_numpy(), front["capacity"].to_numpy(), list[float]()
    for first, stop in pairwise([*np.unique(front["scene"], return_index=True)[1], front.height]):
        split = stop - waits[first:stop].sum()
        starts += easy_plan(float(capacities[first]), pairs[first:split], pairs[split:stop])
    found = np.full(jobs.height, np.nan)
    np.fmin.at(found, front["row"].to_numpy()[waits], starts)
    return pl.Series(found, nan_to_null=True)


def start_clues(jobs: pl.DataFrame, rows: pl.Series, precedents: Precedents, zone: str) -> pl.DataFrame:
    """Describe these rows of a surveyed queue, which are waiting jobs."""
    jobs = jobs.with_columns(
        *map(_peers, _PEERS),
        run_age=pl.when(~WAITS).then("age"),
        wait_age=pl.when(WAITS).then("age"),
        waiting=WAITS * col("tasks"),
        work=WAITS * col("tasks") * _AREA,
    )
    in_turns = (col("turn") + col("run_age").count().over("same") + 1) * (col("limit_seconds") + 3600)
    each = {
        "place": _before(col("waiting")),
        "ahead": _before(col("work")),
        "work": col("work").sum(),
        "running": col("run_age").count(),
        "last_start": col("run_age").min(),
        "mean_age": col("wait_age").mean(),
    }
    own = ("age", "share", "limit_seconds", "left", "work_ahead", "plan")
    clock = pl.from_epoch("moment").dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt
    of_queue = jobs.lazy().select(
        *own,
        *(clue.over(group).alias(f"{group}_{name}") for group in _PEERS for name, clue in each.items()),
        area=_AREA,
        room=1 - (~WAITS * col("share")).sum().over("pool") - col("share"),
        horizon=(~WAITS * col("limit_left")).max().over("pool") / col("limit_seconds"),
        overtaken=(col("eligible").filter(~WAITS).max().over("user") - col("eligible")),
        gap=col("eligible").diff().over("same"),
        smaller_ahead=_before(col("work")).over("pool", order_by=_AREA),
        shorter_ahead=_before(col("work")).over("pool", order_by="limit_seconds"),
        plan_small_first=_plan(jobs, _AREA),
        plan_in_turns=_plan(jobs, in_turns),
    )
    chosen, paced = jobs[rows], ("same", "batch", "user", "shape")
    clues = of_queue.collect()[rows].with_columns(
        chosen.select(hour=clock.hour() + clock.minute() / 60, weekday=clock.weekday() + clock.hour() / 24)
    )
    clues = clues.with_columns(
        pl.Series(f"{group}_{name}", values)
        for group in paced
        for name, values in precedents.waits(chosen, group).items()
    )
    for group in paced:
        turn = col(f"{group}_place") + 1
        clues = clues.with_columns(
            (turn * col("limit_seconds") / col(f"{group}_running").clip(1)).alias(f"{group}_by_slots"),
            (turn * col(f"{group}_pace")).alias(f"{group}_by_pace"),
        )
    return clues


def end_clues(jobs: pl.DataFrame, rows: pl.Series, precedents: Precedents) -> pl.DataFrame:
    """Describe these rows of a surveyed queue, which are running jobs."""
    oldest = pl.when(~WAITS).then("used").max().over("moment", "username", "limit_seconds")
    chosen, past = jobs.with_columns(oldest=oldest)[rows], {}
    for group in ("same", "limit", "user", "shape"):
        shares, past[f"{group}_longer"] = precedents.runs(chosen, group)
        past[f"{group}_part"] = (shares - chosen["used"].to_numpy()) / (1 - chosen["used"].to_numpy()).clip(1e-6)
    return chosen.select(
        *("age", "used", "size", "limit_seconds", "limit_left", "left"),
        behind=col("oldest") - col("used"),
        part_left=col("left") / col("limit_left"),
        **past,
    )
