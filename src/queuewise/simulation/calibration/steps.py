"""Find the times at which only a part of the machine was in service."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from queuewise.compiling import Integers
from queuewise.config.machine import Downtime
from queuewise.simulation.calibration.outages import as_datetime
from queuewise.simulation.calibration.walk import HOUR, Startable
from queuewise.simulation.studies.selection import Selection
from queuewise.simulation.studies.size import busy_cpus

_SHORTEST_DIP_HOURS = 25
_EXPLAINED_SHARE, _EXPLAINED_HOURS_SHARE = 0.5, 0.25


def levels_of_use(start: Integers, run_seconds: Integers, amounts: Integers) -> list[tuple[int, int, int]]:
    """List the first second, the end and the level of each stretch of the hourly peak, with short dips filled."""
    times, busy = busy_cpus(start, run_seconds, amounts)
    hours = np.arange(times[0] // HOUR, times[-1] // HOUR + 1)
    peaks = np.append(0, busy)[np.searchsorted(times, hours * HOUR, "right")]
    np.maximum.at(peaks, times // HOUR - hours[0], busy)
    reach = _SHORTEST_DIP_HOURS - 1
    widened = sliding_window_view(np.pad(peaks, reach, "edge"), _SHORTEST_DIP_HOURS).max(axis=1)
    filled = sliding_window_view(widened, _SHORTEST_DIP_HOURS).min(axis=1)
    firsts = np.flatnonzero(np.diff(filled, prepend=-1))
    borders = (hours[0] + np.append(firsts, len(hours))) * HOUR
    return list(zip(borders[:-1].tolist(), borders[1:].tolist(), filled[firsts].tolist(), strict=True))


def dips(selection: Selection) -> Iterator[tuple[Downtime, list[int]]]:
    """Yield each time in which a part of the machine went unused, whether or not any job wanted it.

    Each comes with the places of the queues that it bears on, in the order of their names.
    """
    if selection.machine.nodes:
        return
    jobs, cpus = selection.jobs, selection.cpus
    queues = list(range(jobs["queue"].fill_null("").n_unique()))
    levels = levels_of_use(*(jobs[name].to_numpy() for name in ("logged_start", "run_seconds", "cpus")))
    for start, end, level in levels:
        if 0 < level < cpus:
            yield Downtime(as_datetime(start), as_datetime(end), share=1 - level / cpus), queues


def telling(dips: Iterable[tuple[Downtime, list[int]]], without: Startable, within: Startable) -> Iterator[Downtime]:
    """Keep the dips that explain why jobs waited."""
    for dip, queues in dips:
        first, stop = (max(int(time.timestamp()) // HOUR - without.first_hour, 0) for time in (dip.start, dip.end))
        before, after = (found.by_hour[first:stop, queues].sum(axis=1) for found in (without, within))
        explains = (before > 0) & (after <= (1 - _EXPLAINED_SHARE) * before)
        if explains.any() and explains.mean() >= _EXPLAINED_HOURS_SHARE:
            yield dip
