"""Give the samples that name only a node to the jobs that ran there then."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.jobs.nodes import nodes_in, short_name
from queuewise.series.samples import SAMPLES, Tally


def attribute(samples: pl.DataFrame, attempts: pl.LazyFrame, tally: Tally) -> pl.DataFrame:
    """Each of the jobs on a node gets the whole sample, marked as `shared`, since nothing tells whose it was."""
    if not samples["job_id"].has_nulls():
        return samples
    nameless = samples.filter(col("job_id").is_null()).drop("job_id", "shared", strict=False).with_row_index("row")
    moments = nameless.select("node", "time").drop_nulls().unique()
    stays = _stays(attempts, moments)
    # Joining by the hour keeps the pairs few, however long the period.
    hours = stays.with_columns(hour=pl.int_ranges(col("start") // 3600, (col("end") - 1) // 3600 + 1)).explode("hour")
    found = (
        moments.with_columns(host=_comparable(col("node").cast(pl.String)), hour=col("time") // 3600)
        .join(hours, on=["host", "hour"])
        .filter(col("time").is_between("start", "end", closed="left"))
        .select("node", "time", col("series_id").cast(SAMPLES["job_id"]).alias("job_id"))
        .unique()
        .with_columns(shared=pl.len().over("node", "time") > 1)
    )
    given = nameless.join(found, on=["node", "time"], maintain_order="left")
    tally["without_job"] += nameless.height - given["row"].n_unique()
    tally["shared"] += given.filter("shared")["row"].n_unique()
    return pl.concat([samples.filter(col("job_id").is_not_null()), given.drop("row")], how="diagonal")


def _stays(attempts: pl.LazyFrame, moments: pl.DataFrame) -> pl.DataFrame:
    """A row for each job and node, within the time of these samples."""
    first, last = moments.select(first=col("time").min().fill_null(0), last=col("time").max().fill_null(0)).row(0)
    # A job that was last seen running may have left the node to another since.
    end = pl.coalesce("end", col("start") + col("run_seconds"), "start")
    during = (
        attempts.select(
            "series_id", "node_list", col("start").clip(lower_bound=first), end=end.clip(upper_bound=last + 1)
        )
        .filter(col("start") < col("end"), col("node_list").is_not_null())
        .collect()
    )
    hosts = [(text, node) for text in during["node_list"].unique() for node in nodes_in(text)]
    named = pl.DataFrame(hosts, schema={"node_list": pl.String, "host": pl.String}, orient="row")
    return during.join(named.with_columns(_comparable(col("host"))), on="node_list")


def _comparable(host: pl.Expr) -> pl.Expr:
    return short_name(host).str.to_lowercase()
