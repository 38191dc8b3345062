"""For the analyses that take one cluster at a time."""

from __future__ import annotations

import polars as pl

from queuewise.errors import QueuewiseError


def one_cluster(jobs: pl.DataFrame, error: type[QueuewiseError]) -> str | None:
    """The cluster that the jobs name, if any. Several are this error."""
    if len(names := jobs["cluster"].drop_nulls().unique().sort()) > 1:
        raise error(f"The jobs are of several clusters: {', '.join(names[:10])}. Choose one with --cluster.")
    return next(iter(names), None)
