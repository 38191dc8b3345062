"""Explain why jobs ended as they did."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.query.reader import Reader


def with_endings_explained(reader: Reader, jobs: pl.DataFrame, zone: str) -> pl.DataFrame:
    """Add `explanation`, with a sentence or two on each line. It is null for a job that has not ended badly."""
    status = pl.format("The job's script ended with exit status {}.", "exit_code")
    return jobs.with_columns(explanation=pl.when(col("exit_code") > 0).then(status))
