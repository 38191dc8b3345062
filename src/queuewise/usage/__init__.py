"""Hours that were allocated, as a centre bills them: a job's hours are split at the edges of a period."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

import polars as pl
from polars import col

from queuewise.jobs.dating import HELD_UNTIL, STARTED, Period
from queuewise.jobs.gpus import CARD, WHOLE_GPUS
from queuewise.jobs.measures import ratio, total
from queuewise.jobs.summaries import OWNER, Basis, Summary, Terms

if TYPE_CHECKING:
    from queuewise.usage.downtime import Losses

GROUPINGS = {"month": "month", "account": "account", "user": "username", "queue": "queue", "gpu_model": "gpu_model"}
_JOULES_PER_KWH = 3.6e6
_AMOUNTS = ("core_hours", "gpu_hours", "billing_hours", "energy_kwh")
_BY_MONTH, _BY_OWNER = ("cluster", "account", "month"), (*OWNER, "gpu_model")
_FIRST_MONTH, _LAST_MONTH = 24, 9998 * 12
_EVER = 2**61


class Capacity(NamedTuple):
    cpus: int | None = None
    gpus: int | None = None


class Offer(NamedTuple):
    """What the clusters had to give, which no filter but the period changes."""

    capacities: Mapping[str | None, Capacity]
    extent: tuple[int, int]
    """The first start and the last end of the whole history, in epoch seconds."""
    losses: Sequence[Losses | None] | None = None
    """What downtime has cost each cluster, if that is asked for. It is None for a cluster where it is unknown."""


def _timed(jobs: pl.LazyFrame, terms: Terms) -> pl.LazyFrame:
    since, until = _bounds(terms.period, -_EVER, _EVER)
    return jobs.with_columns(
        gpus=WHOLE_GPUS,
        gpu_model=CARD,
        start=STARTED.dt.epoch("s"),
        end=HELD_UNTIL.dt.epoch("s"),
        since=pl.lit(since, pl.Int64),
        until=pl.lit(until, pl.Int64),
    )


def _bounds(period: Period, first: int, last: int) -> tuple[int, int]:
    since, until = period
    return int(since.timestamp()) if since else first, int(until.timestamp()) if until else last


def _parts(timed: pl.LazyFrame, keys: Sequence[str]) -> pl.LazyFrame:
    """Take what lies from `since` to `until`. A job counts where it ended, and its wait where it started."""

    def within(time: str) -> pl.Expr:
        return col(time).is_between("since", "until", closed="left").fill_null(col("end").is_null())

    overlap = (pl.min_horizontal("end", "until") - pl.max_horizontal("start", "since")).clip(0)
    # When a job was suspended is not known, so its run is spread evenly from start to end.
    share = pl.when(col("end") > col("start")).then(overlap / (col("end") - col("start"))).otherwise(within("end"))
    hours = (
        pl.when(col("started").fill_null(True)).then(col("share") * col("run_seconds").clip(0) / 3600).otherwise(0.0)
    )
    parts = (
        timed.with_columns(share=share)
        .filter((col("share") > 0) | within("end"))
        .select(
            *keys,
            jobs=within("end").cast(pl.Int64),
            core_hours=hours * col("cpus"),
            gpu_hours=hours * col("gpus"),
            billing_hours=hours * col("billing"),
            energy_kwh=col("share") * col("energy_joules") / _JOULES_PER_KWH,
            waits=pl.when(within("start")).then("queued_seconds").cast(pl.Int32, strict=False),
        )
    )
    return parts.group_by(keys).agg(*_SUMS, col("waits").drop_nulls())


def _monthly_parts(timed: pl.LazyFrame, terms: Terms) -> pl.LazyFrame:
    """Split each job at the edges of the months. One without dates is of no month."""
    ends = (pl.min_horizontal("start", "end"), col("end"))
    first, last = (_month(seconds, terms.zone) for seconds in ends)
    split = timed.with_columns(number=pl.int_ranges(first, last + 1)).explode("number", keep_nulls=True).collect()
    months = _months(split["number"].drop_nulls().unique().to_list(), terms.zone)
    cut = split.lazy().join(months.lazy(), on="number", how="left", suffix="_of_month")
    return _parts(
        cut.with_columns(
            since=pl.max_horizontal("since", "since_of_month"), until=pl.min_horizontal("until", "until_of_month")
        ),
        _BY_MONTH,
    )


_SUMS = (col("jobs").sum(), *(total(col(name)).alias(name) for name in _AMOUNTS))
# A median cannot be merged from those of parts, so each row keeps its waits.
_ALL_WAITS = col("waits").list.explode(empty_as_null=False, keep_nulls=False)
_TIMED = Basis(
    (
        *(*OWNER, "state", "started", "submit_time", "start_time", "end_time", "run_seconds", "queued_seconds"),
        *("cpus", "gpus", "gpu_model", "gpu_shared", "billing", "energy_joules"),
    ),
    _timed,
)
BY_OWNER = Summary(
    "usage",
    _TIMED,
    lambda timed, _: _parts(timed, _BY_OWNER),
    lambda rows: rows.group_by(_BY_OWNER).agg(*_SUMS, _ALL_WAITS),
    OWNER,
)
BY_MONTH = Summary(
    "monthly usage",
    _TIMED,
    _monthly_parts,
    lambda rows: rows.group_by(_BY_MONTH).agg(*_SUMS, _ALL_WAITS),
    _BY_MONTH[:2],
    follows_calendar=True,
)


def usage(parts: pl.DataFrame, by: str, terms: Terms, offer: Offer) -> pl.DataFrame:
    """Finish the rows of BY_MONTH or BY_OWNER. `by` is one of GROUPINGS, or "all"."""
    first, last = offer.extent
    since, until = _bounds(terms.period, first, last + 1)
    key = GROUPINGS.get(by, by)
    rows = _totals(parts.with_columns(all=pl.lit("all")), key)
    if by == "month":
        rows = _with_idle_months(rows.drop_nulls("month"), terms.zone)
        rows = rows.with_columns(col("since").clip(since), col("until").clip(None, until))
    elif by == "gpu_model":
        rows = rows.drop_nulls(key).with_columns(since=since, until=until).sort(-col("gpu_hours"), key, nulls_last=True)
    else:
        rows = rows.with_columns(since=since, until=until).sort(-col("core_hours"), key, nulls_last=True)
    # Time to come has offered no hours yet.
    rows = rows.with_columns(until=pl.min_horizontal("until", max(int(datetime.now(UTC).timestamp()), last)))
    offered_hours = (col("until") - col("since")) / 3600
    cpus, gpus = (_whole([getattr(one, name) for one in offer.capacities.values()]) for name in Capacity._fields)
    rows = rows.with_columns(
        utilization=ratio(col("core_hours"), offered_hours * cpus),
        utilization_of_gpus=ratio(col("gpu_hours"), offered_hours * gpus),
    )
    if offer.losses is not None:
        unknown = pl.repeat(None, rows.height, dtype=pl.Float64, eager=True)
        lost = [one.between(rows["since"], rows["until"]) if one else unknown for one in offer.losses]
        rows = rows.with_columns(lost_core_hours=sum(lost[1:], lost[0]) if lost else unknown)
        in_service = offered_hours * cpus - col("lost_core_hours")
        rows = rows.with_columns(utilization_in_service=ratio(col("core_hours"), in_service))
    return rows.drop("since", "until")


def _totals(parts: pl.DataFrame, key: str) -> pl.DataFrame:
    waits = col("waits").list
    return (
        parts.group_by(key)
        .agg(*_SUMS, _ALL_WAITS)
        .with_columns(
            mean_wait_seconds=waits.mean(),
            median_wait_seconds=waits.median(),
            p95_wait_seconds=waits.agg(pl.element().quantile(0.95, "linear")),
        )
        .drop("waits")
    )


def _with_idle_months(rows: pl.DataFrame, zone: str) -> pl.DataFrame:
    """A month without jobs has its row too, if it lies between others."""
    numbers = [int(month[:4]) * 12 + int(month[5:]) - 1 for month in rows["month"]]
    months = _months(range(min(numbers, default=0), max(numbers, default=-1) + 1), zone).drop("number")
    idle = months.join(rows, on="month", how="anti").with_columns(jobs=pl.lit(0, pl.Int64), core_hours=0.0)
    return pl.concat([rows.join(months, on="month"), idle], how="diagonal").sort("month")


def _whole(amounts: list[int | None]) -> pl.Expr:
    return pl.lit(None if None in amounts else sum(filter(None, amounts)), pl.Int64)


def _month(seconds: pl.Expr, zone: str) -> pl.Expr:
    local = pl.from_epoch(seconds, "s").dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    return (local.dt.year().cast(pl.Int64) * 12 + local.dt.month() - 1).clip(_FIRST_MONTH, _LAST_MONTH)


def _months(numbers: Sequence[int], zone: str) -> pl.DataFrame:
    def begins(number: int) -> int:
        return int(datetime(number // 12, number % 12 + 1, 1, tzinfo=ZoneInfo(zone)).timestamp())

    rows = [
        (number, f"{number // 12:04}-{number % 12 + 1:02}", begins(number), begins(number + 1)) for number in numbers
    ]
    return pl.DataFrame(
        rows, {"number": pl.Int64, "month": pl.String, "since": pl.Int64, "until": pl.Int64}, orient="row"
    )
