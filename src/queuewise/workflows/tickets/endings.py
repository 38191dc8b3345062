"""Explain why jobs ended as they did."""

from __future__ import annotations

from datetime import timedelta

import polars as pl
from polars import col

from queuewise.explaining import neighbors
from queuewise.explaining.endings import ENDED_BADLY, causes
from queuewise.jobs.contents import has_some
from queuewise.jobs.dating import BY_END, Period
from queuewise.jobs.node_lists import listed_nodes
from queuewise.query.access import Restricted
from queuewise.query.reader import Reader

_ADDED = pl.Schema(
    {"explanation": pl.String, "output_file": pl.String, "error_file": pl.String, "output_is_guess": pl.Boolean}
)
# Times are compared by their minutes, which can add one.
_MARGIN = timedelta(minutes=neighbors.WINDOW_MINUTES + 1)


def with_endings_explained(reader: Reader, jobs: pl.DataFrame, zone: str) -> pl.DataFrame:
    """Add `explanation`, with a sentence or two on each line, and `output_file`, `error_file` and `output_is_guess`.

    All are null for a job that has not ended badly. No user's file is touched.
    """
    is_bad = jobs.select(ENDED_BADLY).to_series()
    if not is_bad.any():
        return jobs.with_columns(_ADDED.to_frame().clear(jobs.height))
    from queuewise.workflows.tickets.output_files import output_files

    bad = jobs.filter(is_bad)
    # Slurm would answer the daemon as its own user.
    found = output_files(bad, may_ask_slurm=not isinstance(reader.source, Restricted))
    lines = (causes(bad), _on_nodes(reader, bad), found["output_line"])
    found = found.with_columns(explanation=pl.concat_str(map(pl.lit, lines), separator="\n", ignore_nulls=True))
    places = pl.select(pl.when(is_bad).then(is_bad.cum_sum().cast(pl.Int64) - 1)).to_series()
    return jobs.with_columns(found.select(col(_ADDED.names()).gather(places)))


def _on_nodes(reader: Reader, jobs: pl.DataFrame) -> pl.Series:
    """Return a line on what else ended on each failed job's nodes."""
    lines = pl.Series("nodes", dtype=pl.String).clear(jobs.height)
    failed = jobs.select("cluster", *neighbors.COLUMNS).with_row_index().filter(neighbors.HAS_FAILED)
    failed = failed.drop_nulls(["username", "node_list", "end_time"])
    if failed.is_empty() or not (reader.source.paths or reader.site.store.exists()):
        return lines
    origin = "log" if reader.source.paths else "store"
    for own in failed.partition_by("cluster", "username"):
        cluster = own["cluster"][0]
        contents = reader.origin.contents.filter(col("cluster").eq_missing(cluster))
        span = contents.select(col("first_ended").min(), col("last_ended").max())
        is_covered = own["end_time"].is_between(span["first_ended"], span["last_ended"]).fill_null(False)
        unknown = f"We cannot tell whether other jobs failed on its nodes, since the {origin} does not cover that time."
        lines.scatter(own["index"].filter(~is_covered), unknown)
        if (covered := own.filter(is_covered)).height:
            others = _ended_near(reader, covered)
            nodes = listed_nodes(pl.concat([covered["node_list"], others["node_list"]]).unique())
            nodes = nodes.rename({"nodelist": "node_list"})
            covered = covered.join(nodes, on="node_list", how="semi", maintain_order="left")
            lines.scatter(covered["index"], neighbors.node_evidence(covered, others, nodes, origin, not reader.caller))
    return lines


def _ended_near(reader: Reader, jobs: pl.DataFrame) -> pl.DataFrame:
    """Read the jobs of other users that ended at about the same times, from only the months that can have any."""
    days = jobs.group_by(col("end_time").dt.date().alias("day")).agg(
        since=col("end_time").min() - _MARGIN, until=col("end_time").max() + _MARGIN
    )
    periods = [Period(*ends) for ends in days.select("since", "until").iter_rows()]
    others = reader.history().with_filters(until=None).of_everyone().of_cluster(jobs["cluster"][0])
    others = others.where(
        pl.any_horizontal(col("end_time").is_between(*period) for period in periods),
        col("username") != jobs["username"][0],
        col("node_list").is_not_null(),
    )
    if reader.source.paths:
        return others.scan().select(neighbors.COLUMNS).collect()
    store = reader.origin.months
    months = store.contents.filter(pl.any_horizontal(has_some(BY_END, period) for period in periods))["month"]
    with store.snapshot.reading():
        return others.scan(months.unique().to_list(), few=True).select(neighbors.COLUMNS).collect()
