"""Add to a live queue when its waiting jobs will start, and its running jobs end."""

from __future__ import annotations

import logging
from datetime import UTC, datetime

import msgspec
import polars as pl
from polars import col

from queuewise.errors import PredictionError, QueuewiseError
from queuewise.jobs.dating import BY_END
from queuewise.jobs.hardware import Hardware
from queuewise.jobs.schema import SCHEMA, TEXT, TIME
from queuewise.prediction.history import NO_LIMIT
from queuewise.prediction.waiting.closures import around_closures
from queuewise.prediction.waiting.expectation import QueueModel, expect
from queuewise.prediction.waiting.pools import pools_of_hardware
from queuewise.prediction.waiting.precedents import RECENT_SECONDS
from queuewise.query.reader import Reader
from queuewise.store.models import QUEUE_MODEL

log = logging.getLogger(__name__)

_ADDED = pl.Schema(
    {"start_time_predicted": TIME, "start_time_upper": TIME, "end_time_predicted": TIME, "prediction_basis": TEXT}
)
_RUNS = col("state") == "running"
_REQUEST = (
    *(col("username", "name").cast(TEXT), col("queue").cast(TEXT).str.splitn(",", 2).struct[0].alias("queue")),
    pl.coalesce("cpus_requested", "cpus", 1).cast(pl.Int64).clip(1).alias("size"),
    pl.when(col("limit_seconds") > 0).then("limit_seconds").otherwise(NO_LIMIT).cast(pl.Int64),
    pl.coalesce("eligible_time", "submit_time", "start_time").dt.epoch("s").alias("eligible"),
)


def with_expected_times(jobs: pl.DataFrame, reader: Reader | None, hardware: Hardware | None, now: int) -> pl.DataFrame:
    """Add `start_time_predicted`, `start_time_upper`, `end_time_predicted` and `prediction_basis` to a queue.

    The jobs are one cluster's, and the reader gives everyone's. A waiting job that is not eligible gets nulls.
    """
    queue = _as_queue(jobs, now)
    if queue.is_empty():
        return jobs.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in _ADDED.items())
    pools = pools_of_hardware(hardware) if hardware else []
    past, model, zone = _from_store(reader, jobs["cluster"][0], now)
    found = pl.concat([expect(queue, past, pools, model, zone), queue], how="horizontal")
    if hardware:
        found = around_closures(found, hardware)

    def time(seconds: str, *, if_running: bool) -> pl.Expr:
        second = pl.when(col("started").is_not_null() == if_running).then(now + col(seconds).round().cast(pl.Int64))
        return (second * 1_000_000).cast(TIME)

    added = found.select(
        "row",
        start_time_predicted=time("seconds", if_running=False),
        start_time_upper=time("upper", if_running=False),
        end_time_predicted=time("seconds", if_running=True),
        prediction_basis=pl.when(col("seconds").is_not_null()).then("basis"),
    )
    rows = pl.select(row=pl.int_range(jobs.height, dtype=pl.UInt32))
    return jobs.with_columns(rows.join(added, on="row", how="left", maintain_order="left").drop("row"))


def _as_queue(jobs: pl.DataFrame, now: int) -> pl.DataFrame:
    counted = jobs.lazy().with_row_index("row").filter(_RUNS | (col("eligible_time").dt.epoch("s") <= now))
    order = (-col("priority").cast(pl.Int64).fill_null(0), "submit_time", "job_number", "row")
    return (
        counted.sort(order)
        .select(
            *("row", *_REQUEST, "gpus", "memory_bytes"),
            queues=col("queue").cast(TEXT),
            reservation=col("reservation").cast(TEXT) if "reservation" in jobs else pl.lit(None, TEXT),
            moment=pl.lit(now, pl.Int64),
            cpus=pl.coalesce(pl.when(_RUNS).then("cpus"), "cpus_requested", "cpus", 1),
            started=pl.when(_RUNS).then(col("start_time").dt.epoch("s").fill_null(now)),
            tasks=col("waiting_tasks").cast(pl.Int64).fill_null(1).clip(1),
            is_capped=col("is_capped").fill_null(False),
        )
        .collect()
    )


def _from_store(reader: Reader | None, cluster: str | None, now: int) -> tuple[pl.DataFrame, QueueModel | None, str]:
    """Return the latest jobs, the model and the cluster's zone. The queue does without what cannot be read."""
    past, model, zone = _ended(SCHEMA.to_frame().lazy(), now), None, "UTC"
    if reader is None:
        return past, model, zone
    try:
        if cluster not in reader.origin.clusters and len(reader.origin.clusters) == 1:
            cluster = reader.origin.clusters[0]
        recent = reader.dated(BY_END).with_filters(since=datetime.fromtimestamp(now - RECENT_SECONDS, UTC), until=None)
        past, zone = _ended(recent.scan(few=True), now), reader.zone_of(cluster)
        model = _model(reader, cluster)
    except (QueuewiseError, OSError, pl.exceptions.PolarsError) as error:
        log.warning("The expected times come from simple rules. %s", error)
    return past, model, zone


def _ended(jobs: pl.LazyFrame, now: int) -> pl.DataFrame:
    times = {"started": col("start_time").dt.epoch("s"), "ended": col("end_time").dt.epoch("s")}
    return jobs.select(*_REQUEST, **times).filter(col("started") <= col("ended"), col("ended") <= now).collect()


def _model(reader: Reader, cluster: str | None) -> QueueModel | None:
    models = reader.site.store.models(cluster)
    if reader.source.paths or not (saved := models.newest(of_queue=True)) or not saved.texts:
        return None
    try:
        return msgspec.json.decode(saved.texts[QUEUE_MODEL], type=QueueModel)
    except msgspec.DecodeError as error:
        raise PredictionError(f"The model in {models.path} is damaged: {error}. Run `queuewise train`.") from error
