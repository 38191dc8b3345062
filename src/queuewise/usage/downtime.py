"""The core-hours that a machine's downtime has cost."""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from queuewise.config.machine import Downtime, Machine
from queuewise.jobs.dating import HELD_UNTIL, STARTED
from queuewise.usage.offer import Accrued, Offer

_Numbers = NDArray[np.float64]


def closures_of(machine: Machine) -> list[Downtime]:
    """List the downtime, and the reservations that nobody may use."""
    return [
        *machine.downtime.values(),
        *(one for one in machine.reservations.values() if not one.users and not one.accounts),
    ]


def losses(machine: Machine, offer: Offer, jobs: pl.LazyFrame) -> Accrued:
    """Count the CPUs that were out of service and idle, since jobs that ran on into a downtime did use theirs."""
    closures, is_inferred = closures_of(machine), "downtime" in offer.inferred
    starts, ends = (np.array([getattr(one, edge).timestamp() for one in closures]) for edge in ("start", "end"))
    timed = jobs.filter(col("started").fill_null(True)).select(
        "cpus", "run_seconds", start=STARTED.dt.epoch("s"), end=HELD_UNTIL.dt.epoch("s")
    )
    # A suspended job's run is spread evenly, as its hours are.
    held = col("cpus").cast(pl.Float64) * col("run_seconds").clip(0) / (col("end") - col("start"))
    ran = timed.filter(col("end") > col("start")).select("start", "end", held=held).drop_nulls().collect()
    times = np.unique(np.concatenate([offer.changes, starts, ends, ran["start"], ran["end"]]))

    def in_force(first: _Numbers, stop: _Numbers, amounts: _Numbers) -> _Numbers:
        changes = np.bincount(np.searchsorted(times, np.append(first, stop)), np.append(amounts, -amounts), len(times))
        return changes.cumsum(dtype=np.float64)

    closed, cpus = np.zeros(len(times)), offer.size_at(times, "cpus")
    for name, group in machine.nodes.items():
        taken = np.array([machine.nodes_closed_by(one).get(name, 0) for one in closures], np.float64)
        closed += group.cpus * in_force(starts, ends, taken).clip(0, group.count)
    if not machine.nodes:
        shares = in_force(starts, ends, np.array([one.share for one in closures], np.float64)).clip(0, 1)
        closed = shares * (machine.cpus if is_inferred and machine.cpus else cpus)
    if is_inferred:
        # An inferred machine has one size, and so shows nodes that were not yet bought as out of service.
        closed -= ((machine.cpu_count or machine.cpus or 0) - cpus).clip(0)
    idle = cpus - in_force(*(column.to_numpy() for column in ran))
    return Accrued.at_rates(times, np.minimum(closed, idle).clip(0))
