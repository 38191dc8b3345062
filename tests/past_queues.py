"""Turn a queue of the past into the live queue that it was."""

import polars as pl
from polars import col


def as_live(queue, cluster=None):
    def time(name):
        return pl.from_epoch(name).dt.replace_time_zone("UTC")

    return queue.select(
        *("username", "queue", "name", "limit_seconds", "cpus", "gpus", "memory_bytes", "is_capped"),
        cluster=pl.lit(cluster, pl.String),
        job_number=pl.int_range(pl.len()),
        state=pl.when(col("started").is_null()).then(pl.lit("pending")).otherwise(pl.lit("running")),
        submit_time=time("eligible").cum_min(reverse=True),
        eligible_time=time("eligible"),
        start_time=time("started"),
        cpus_requested="size",
        priority=pl.lit(None, pl.Int64),
        waiting_tasks="tasks",
    )


def seconds_ahead(expected, now):
    return expected.select(
        ours=pl.coalesce("start_time_predicted", "end_time_predicted").dt.epoch("s") - now,
        upper=col("start_time_upper").dt.epoch("s") - now,
    )
