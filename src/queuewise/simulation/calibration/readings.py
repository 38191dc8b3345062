"""Two readings of the wait that no rule explains. An honest answer to a what-if lies between them."""

from __future__ import annotations

from dataclasses import replace

import polars as pl
from polars import col

from queuewise.simulation.studies.selection import Selection

_DURATIONS = ("run_seconds", "limit_seconds", "predicted_seconds", "longest_seconds")


def with_holds(selection: Selection) -> Selection:
    """Each job was held for a time of its own, which no other machine or policy would shorten."""
    return selection.delayed(col("hold_seconds"))


def with_lost_capacity(selection: Selection, lost_share: float) -> Selection:
    """A share of the machine's work was lost. Jobs take that much longer, so that even the widest still fits."""
    jobs = selection.jobs
    longer = ((col(name) / (1 - lost_share)).round().cast(pl.Int64) for name in _DURATIONS if name in jobs.columns)
    return replace(selection, jobs=jobs.with_columns(longer))
