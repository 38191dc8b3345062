"""Fit the order of the queue to the logged waits, by a search along one setting at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

import polars as pl
from msgspec.structs import replace
from polars import col

from queuewise.config.machine import SiteOrder
from queuewise.simulation.calibration.logged import latest_part
from queuewise.simulation.calibration.readings import with_holds
from queuewise.simulation.calibration.trials import Trials
from queuewise.simulation.studies.selection import Selection

_FORTNIGHT = 14 * 86_400
# A smaller gain may be luck in the ties.
_LEAST_GAIN = 0.01
# Hours are in units of the wait that a tenth of the jobs passed.
_STEPS = {
    "size_hours": (-4, -1, 0, 0.06, 0.25, 0.5, 1, 2, 4, 16),
    "size_power": (-0.5, 0, 0.5, 1),
    "limit_power": (-2, -1, -0.5, 0, 0.5),
    "usage_hours": (0, 2, 8, 32),
}
_QUEUE_STEPS = (-2, 0, 2)
_MOST_QUEUES, _PASSES = 6, 2


def misfit(jobs: pl.DataFrame) -> float:
    """Compare the waits in each cell of fortnight, size and limit, and their means."""
    classes = (col(name).log(4).floor() for name in ("cpus", "limit_seconds"))
    cells = jobs.group_by(col("logged_start") // _FORTNIGHT, *classes).agg(col("wait_seconds", "queued_seconds").sum())
    replayed, logged = (max(float(cells[name].sum()), 1) for name in ("wait_seconds", "queued_seconds"))
    missed = float((cells["wait_seconds"] - cells["queued_seconds"]).abs().sum())
    return missed / logged + abs(math.log(replayed / logged)) / 2


def best_order(trials: Trials, selection: Selection, most_searched_jobs: int) -> SiteOrder:
    """Search on the latest jobs. What is found there must also beat the order of arrival on all."""
    found = _search(trials, latest_part(selection, most_searched_jobs))
    if found == SiteOrder() or selection.jobs.height <= most_searched_jobs:
        return found
    error, by_arrival = trials.spread(partial(_misfit_of, trials.for_workers(), selection), [found, SiteOrder()])
    return found if error < by_arrival - _LEAST_GAIN else SiteOrder()


def _search(trials: Trials, selection: Selection) -> SiteOrder:
    """Each pass tries the settings in turn. An order is replayed with the holds that it leaves to explain the log."""
    best, measure = SiteOrder(), partial(_misfit_of, trials.for_workers(), selection)
    least, seen, variations = measure(best), [best], _PASSES * list(_variations(selection.jobs))
    for place, others in enumerate(variations):
        trials.progress("Fitting the order of the queue", place, len(variations))
        seen += (tried := [order for order in others(best) if order not in seen])
        for order, error in zip(tried, trials.spread(measure, tried), strict=True):
            if error < least - _LEAST_GAIN:
                best, least = order, error
    return best


def _misfit_of(trials: Trials, selection: Selection, order: SiteOrder) -> float:
    """Holds can make up for a wrong order, so the share of the wait that is left to them counts against it."""
    machine = replace(selection.machine, order=order)
    holds = trials.walk(selection, machine).seconds
    replayed = trials.replay(with_holds(selection.with_column(hold_seconds=holds)), machine)
    return misfit(replayed) + float(holds.sum() / max(replayed["queued_seconds"].sum(), 1))


def _variations(jobs: pl.DataFrame) -> Iterator[Callable[[SiteOrder], list[SiteOrder]]]:
    """Yield, for each setting, a function that lists the orders which differ in it."""
    unit = max(jobs.select(col("queued_seconds").quantile(0.9)).item() / 3600, 0.1)

    def hours(step: float) -> float:
        return float(f"{step * unit:.2g}")

    def of_setting(name: str, order: SiteOrder) -> list[SiteOrder]:
        return [replace(order, **{name: hours(step) if "hours" in name else step}) for step in _STEPS[name]]

    def of_queue(queue: str, order: SiteOrder) -> list[SiteOrder]:
        offsets = (order.queue_hours | {queue: hours(step)} for step in _QUEUE_STEPS)
        return [replace(order, queue_hours={name: one for name, one in each.items() if one}) for each in offsets]

    has_users = jobs["username"].n_unique() > 1
    yield from (partial(of_setting, name) for name in _STEPS if has_users or name != "usage_hours")
    queues = jobs.drop_nulls("queue").group_by("queue").len().sort("len", "queue", descending=True)["queue"]
    # The busiest queue is what the others are measured against.
    yield from (partial(of_queue, queue) for queue in queues[1:_MOST_QUEUES])
