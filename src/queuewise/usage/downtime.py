"""The core-hours that a machine's downtime has cost."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars import col

from queuewise.config.machine import Downtime, Machine
from queuewise.jobs.dating import HELD_UNTIL, STARTED

_Numbers = NDArray[np.float64]


class Losses(NamedTuple):
    """The core-hours that were lost up to each of these epoch seconds."""

    times: _Numbers
    core_hours: _Numbers

    def between(self, since: pl.Series, until: pl.Series) -> pl.Series:
        before, after = (np.interp(edge.to_numpy(), self.times, self.core_hours) for edge in (since, until))
        return pl.Series(after - before)


def closures_of(machine: Machine) -> list[Downtime]:
    """List the downtime, and the reservations that nobody may use."""
    return [
        *machine.downtime.values(),
        *(one for one in machine.reservations.values() if not one.users and not one.accounts),
    ]


def losses(machine: Machine, cpus: int, jobs: pl.LazyFrame) -> Losses:
    """Count the CPUs that were out of service and idle, since jobs that ran on into a downtime did use theirs."""
    closures = closures_of(machine)
    starts, ends = (np.array([getattr(one, edge).timestamp() for one in closures]) for edge in ("start", "end"))
    timed = jobs.filter(col("started").fill_null(True)).select(
        "cpus", "run_seconds", start=STARTED.dt.epoch("s"), end=HELD_UNTIL.dt.epoch("s")
    )
    # A suspended job's run is spread evenly, as its hours are.
    held = col("cpus").cast(pl.Float64) * col("run_seconds").clip(0) / (col("end") - col("start"))
    ran = timed.filter(col("end") > col("start")).select("start", "end", held=held).drop_nulls().collect()
    times = np.unique(np.concatenate([[0], starts, ends, ran["start"], ran["end"]]))

    def in_force(first: _Numbers, stop: _Numbers, amounts: _Numbers) -> _Numbers:
        changes = np.bincount(np.searchsorted(times, np.append(first, stop)), np.append(amounts, -amounts), len(times))
        return changes.cumsum(dtype=np.float64)

    closed = np.zeros(len(times))
    parts = {name: (group.count, group.cpus) for name, group in machine.nodes.items()} or {"": (cpus, 1)}
    for name, (count, size) in parts.items():
        taken = np.array([one.nodes.get(name, 0) if one.nodes else one.share * count for one in closures], np.float64)
        closed += size * in_force(starts, ends, taken).clip(0, count)
    idle = cpus - in_force(*(column.to_numpy() for column in ran))
    lost = np.minimum(closed, idle).clip(0)[:-1] * np.diff(times) / 3600
    return Losses(times, np.append(0, lost.cumsum()))
