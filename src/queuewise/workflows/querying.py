"""Free queries over logs or the store."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from queuewise.jobs.schema import REJECTED, SCHEMA
from queuewise.workflows.inputs.filters import conditions
from queuewise.workflows.inputs.loading import checked_snapshot, load, warn_of_stale_ratings
from queuewise.workflows.inputs.site import Site
from queuewise.workflows.inputs.source import Source


def run_sql(source: Source, query: str) -> pl.DataFrame:
    """Run one SELECT, in DuckDB's dialect, over the tables `jobs` and `rejected`."""
    from queuewise.jobs.sql import run_query

    site = Site(source)
    tables: dict[str, pl.DataFrame | Sequence[Path]] = {}
    if source.paths or source.rule or conditions(site):
        tables["jobs"], rejected = load(site)
    else:
        # DuckDB reads only the columns that the query needs, where Polars would have to load them all.
        snapshot, rejected = checked_snapshot(site), None
        warn_of_stale_ratings(site, snapshot.scan())
        tables["jobs"] = list(snapshot.files.values()) or SCHEMA.to_frame()
    if rejected is None:
        rejected = site.store.rejected.snapshot().read("all") if "rejected" in query.lower() else REJECTED.to_frame()
    return run_query(query, {**tables, "rejected": rejected})
