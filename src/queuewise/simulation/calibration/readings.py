"""Two readings of the wait that no rule explains. An honest answer to a what-if lies between them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import msgspec
import polars as pl
from polars import col

from queuewise.simulation.studies.selection import Selection

HOLDS, LOST_CAPACITY = "holds", "lost capacity"
_DURATIONS = ("run_seconds", "limit_seconds", "predicted_seconds", "longest_seconds")


def with_holds(selection: Selection) -> Selection:
    """Each job was held for a time of its own, which no other machine or policy would shorten."""
    return selection.delayed(col("hold_seconds"))


def with_lost_capacity(selection: Selection, lost_share: float) -> Selection:
    """A share of the machine's work was lost. Jobs take that much longer, so that even the widest still fits."""
    jobs = selection.jobs
    longer = ((col(name) / (1 - lost_share)).round().cast(pl.Int64) for name in _DURATIONS if name in jobs.columns)
    return replace(selection, jobs=jobs.with_columns(longer))


def with_grown_queues(selection: Selection, baseline: Selection, caps: Iterable[str]) -> Selection:
    """These inferred caps on queues may be what the queues' nodes can take, which would grow with the machine."""
    limits = dict(selection.machine.limits)
    for name in caps:
        if (cap := limits.get(name)) and cap == baseline.machine.limits[name]:
            after, before = (one.machine.cpus_of(cap.queue) or one.cpus for one in (selection, baseline))
            grown = {kind: round(amount * max(1, after / before)) for kind, amount in cap.amounts.items()}
            limits[name] = msgspec.structs.replace(cap, **grown)
    return replace(selection, machine=msgspec.structs.replace(selection.machine, limits=limits))
