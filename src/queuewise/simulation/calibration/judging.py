"""Hold a calibrated replay against its log, and find the second reading of the unexplained wait."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.config.machine import Machine, SiteOrder
from queuewise.simulation.calibration.causes import causes_of_waits
from queuewise.simulation.calibration.fit import fortnight_error, moving_averages
from queuewise.simulation.calibration.readings import with_holds, with_lost_capacity
from queuewise.simulation.calibration.trials import Trials
from queuewise.simulation.studies.selection import Selection
from queuewise.simulation.studies.size import busy_cpus

STAGES = ("plain", "rules", "holds")
"""A replay with only what is stated; with the inferred rules and order too; and with the holds as well."""
_LEAST_LOST_SHARE, _MOST_LOST_SHARE, _BISECTIONS = 0.02, 0.64, 4


class Calibration(NamedTuple):
    """What a calibration has found. All of it is about the reported jobs."""

    causes: pl.DataFrame
    """As `causes_of_waits` gives them."""
    stages: pl.DataFrame
    """For each `stage`, the `ratio` of its mean wait to the logged one, and its `fortnight_error`."""
    averages: pl.DataFrame
    """For each `day` since 1970, the mean wait of the two weeks up to it: `logged`, and in each of the STAGES."""
    lost_share: float
    """Of the machine's capacity, which would explain the unexplained wait as well as holds do."""
    inferred: dict[str, int]
    """The numbers of `outages`, `caps` and times of `reduced_capacity`, and 1 for an `order` other than by arrival."""
    queue_caps: Sequence[str] = ()
    """The names of the inferred limits on whole queues."""
    used_share: float = 1
    """Of a pool, the most that was ever in use."""


def judged(trials: Trials, calibrated: Selection, stated: Machine) -> Calibration:
    """`calibrated` is what `inferred` has made of a selection on the `stated` machine."""
    trials.progress("Holding the replay against the log")
    stages, averages = fit_of(trials, calibrated, stated)
    causes = causes_of_waits(trials, calibrated)
    machine, lost_share = calibrated.machine, _lost_share(trials, calibrated)
    caps = [name for name, cap in machine.limits.items() if cap.queue and name not in stated.limits]
    return Calibration(causes, stages, averages, lost_share, _counts(machine, stated), caps, _used_share(calibrated))


def _used_share(selection: Selection) -> float:
    if selection.machine.nodes:
        return 1
    _, busy = busy_cpus(*(selection.jobs[name].to_numpy() for name in ("logged_start", "run_seconds", "cpus")))
    return float(busy.max() / selection.cpus)


def fit_of(trials: Trials, calibrated: Selection, stated: Machine) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the `stages` and the `averages` of a Calibration."""
    selection, machine = calibrated.with_column(place=pl.int_range(pl.len())), calibrated.machine
    runs = ((selection, stated.with_scheduler()), (selection, machine), (with_holds(selection), machine))
    waits = {stage: trials.replay(*run).sort("place")["wait_seconds"] for stage, run in zip(STAGES, runs, strict=True)}
    jobs = selection.jobs.with_columns(**waits, logged="queued_seconds", arrival=col("arrival") - col("waited_seconds"))
    jobs = jobs.filter("reported", col("logged").is_not_null())
    averages, logged = moving_averages(jobs, "logged", *STAGES), float(jobs["logged"].sum())
    rows = [
        (stage, float(jobs[stage].sum()) / logged if logged else None, fortnight_error(averages, "logged", stage))
        for stage in STAGES
    ]
    types = {"stage": pl.String, "ratio": pl.Float64, "fortnight_error": pl.Float64}
    return pl.DataFrame(rows, types, orient="row"), averages


def _lost_share(trials: Trials, selection: Selection) -> float:
    """Find by bisection the loss at which a replay without holds has the logged mean wait."""

    def falls_short(share: float) -> bool:
        jobs = trials.replay(with_lost_capacity(selection, share), selection.machine).filter("reported")
        return bool(jobs["wait_seconds"].sum() < jobs["queued_seconds"].sum())

    trials.progress("Looking for lost capacity")
    if not falls_short(0):
        return 0
    # From below, since a replay of an overloaded machine is slow.
    low, high = 0.0, _LEAST_LOST_SHARE
    while high < _MOST_LOST_SHARE and falls_short(high):
        low, high = high, 2 * high
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if falls_short(middle) else (low, middle)
    return (low + high) / 2


def _counts(machine: Machine, stated: Machine) -> dict[str, int]:
    added = [one for name, one in machine.downtime.items() if name not in stated.downtime]
    return {
        "outages": sum(one.announced is not None for one in added),
        "caps": len(machine.limits.keys() - stated.limits.keys()),
        "reduced_capacity": sum(bool(one.nodes) or one.share < 1 for one in added),
        "order": int(machine.order not in (None, SiteOrder(), stated.order)),
    }
