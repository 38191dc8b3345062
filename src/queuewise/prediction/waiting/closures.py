"""Keep the expected starts out of the times at which a job's partitions are closed."""

from __future__ import annotations

import numpy as np
import polars as pl
from polars import col

from queuewise.jobs.hardware import Closure, Hardware, Partition
from queuewise.prediction.waiting.clues import WAITS


def around_closures(jobs: pl.DataFrame, hardware: Hardware) -> pl.DataFrame:
    """Move `seconds` and `upper` past any reservation of all of a job's nodes that its limit would reach into.

    `queues` names a job's partitions, with commas. If all are out of service, we cannot tell when it starts.
    """
    shut, barred = list[str](), [list[str]() for _ in hardware.closures]
    for names in jobs.filter(WAITS)["queues"].drop_nulls().unique():
        partitions = [hardware.partition(name) for name in names.split(",")]
        if None in partitions:
            continue
        # A partition that drains still starts the jobs that it has.
        serving = [
            one for one in partitions if one and one.state in ("up", "drain") and hardware.is_up[one.nodes].any()
        ]
        if not serving:
            shut.append(names)
        for closure, its_own in zip(hardware.closures, barred, strict=True):
            if all(_covers(closure, one, hardware) for one in serving):
                its_own.append(names)
    for closure, names in sorted(zip(hardware.closures, barred, strict=True), key=lambda pair: pair[0].start):
        if names:
            jobs = jobs.with_columns(_past(closure, names, "seconds"), _past(closure, names, "upper"))
    is_shut = WAITS & col("queues").is_in(shut).fill_null(False)
    return jobs.with_columns(pl.when(~is_shut).then(name).alias(name) for name in ("seconds", "upper"))


def _covers(closure: Closure, partition: Partition, hardware: Hardware) -> bool:
    return closure.keeps_out and bool(np.isin(partition.nodes[hardware.is_up[partition.nodes]], closure.nodes).all())


def _past(closure: Closure, queues: list[str], seconds: str) -> pl.Expr:
    start = col("moment") + col(seconds)
    meets = (start < closure.end) & (start + col("limit_seconds") > closure.start)
    is_barred = WAITS & col("queues").is_in(queues) & meets & col("reservation").ne_missing(closure.name)
    reopens = closure.end - col("moment") if np.isfinite(closure.end) else None
    return pl.when(is_barred).then(reopens).otherwise(seconds).alias(seconds)
