"""Score the expected starts and ends at noon of each day of the last fifth of a history."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl
from polars import col

from queuewise.compiling import Integers
from queuewise.prediction.history import NO_LIMIT, with_stand_in_limits
from queuewise.prediction.scores import OURS, Score
from queuewise.prediction.waiting.clues import WAITS
from queuewise.prediction.waiting.expectation import QueueModel, expect
from queuewise.prediction.waiting.learning import past_of, queues_at
from queuewise.prediction.waiting.plan import easy_plan
from queuewise.prediction.waiting.pools import Pool, with_pools
from queuewise.prediction.waiting.precedents import RECENT_SECONDS

EASY, REQUEST = "EASY plan", "request"
_LIMIT_LEFT = (col("limit_seconds") - (col("moment") - col("started")).fill_null(0)).clip(0)


def noon_queues(history: pl.DataFrame, since: int, zone: str) -> list[pl.DataFrame]:
    """Return the queue at each local noon from this second to the last submission, with the true `seconds`."""
    last = history["submitted"][-1]
    quarters = np.arange(-(-since // 900) * 900, last + 1, 900)
    clock = pl.from_epoch(pl.Series(quarters)).dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt
    noons: Integers = quarters[((clock.hour() == 12) & (clock.minute() == 0)).to_numpy()]
    return sorted(
        queues_at(with_stand_in_limits(history), noons).partition_by("moment"), key=lambda one: one[0, "moment"]
    )


def by_limits(queue: pl.DataFrame, pools: list[Pool]) -> pl.Series:
    """Return the seconds until each job starts or ends if all take their limit, and EASY backfilling places them."""
    jobs = with_pools(queue, pools).with_columns(left=_LIMIT_LEFT.cast(pl.Float64)).with_row_index("row")
    seconds = jobs["left"].clone()
    for pool in jobs.partition_by("scene"):
        running, waiting = pool.filter(~WAITS), pool.filter(WAITS)
        starts = easy_plan(pool[0, "capacity"], running["left", "amount"].rows(), waiting["left", "amount"].rows())
        seconds.scatter(waiting["row"], pl.Series(starts, dtype=pl.Float64))
    return seconds


def expected_in(
    queue: pl.DataFrame, history: pl.DataFrame, pools: list[Pool], model: QueueModel | None, zone: str
) -> pl.DataFrame:
    """Return `ours` and `upper` for a past queue, from what was known then."""
    now = queue[0, "moment"]
    past = past_of(history.filter(col("ended").is_between(now - RECENT_SECONDS, now)))
    return expect(queue, with_stand_in_limits(past), pools, model, zone).rename({"seconds": "ours"})


def score_queues(jobs: pl.DataFrame) -> Iterator[Score]:
    """Score the rows of past queues that have `ours`, `upper` and `by_limits`."""
    waiting = jobs.filter(WAITS).drop_nulls("seconds")
    if waiting.height:
        coverage = waiting.select((col("seconds") <= col("upper")).mean()).item()
        yield Score("wait_left_seconds", OURS, {**_errors(waiting, "ours"), "coverage": coverage}, waiting.height)
        yield Score("wait_left_seconds", EASY, dict(_errors(waiting, "by_limits")), waiting.height)
    running = jobs.filter(~WAITS, col("limit_seconds") != NO_LIMIT).drop_nulls("seconds")
    if running.height:
        yield Score("run_left_seconds", OURS, dict(_errors(running, "ours")), running.height)
        yield Score("run_left_seconds", REQUEST, dict(_errors(running, "by_limits")), running.height)


def _errors(jobs: pl.DataFrame, predicted: str) -> Mapping[str, float | None]:
    errors = jobs.select("moment", error=(col(predicted).log1p() - col("seconds").log1p()).abs())
    by_day = errors.group_by("moment", maintain_order=True).mean()
    return {
        "log_mae": errors.select(col("error").mean()).item(),
        "log_mae_by_day": by_day.select(col("error").mean()).item(),
    }
