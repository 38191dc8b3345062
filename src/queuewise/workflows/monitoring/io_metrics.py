"""Feed `io` with the I/O metrics in the site's Prometheus."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl
from polars import col

from queuewise.query.reader import Reader
from queuewise.query.site import Site
from queuewise.readers.monitoring.queries import Selection
from queuewise.readers.series.prometheus import samples_in
from queuewise.readers.series.reading import Reading
from queuewise.workflows.io.ingesting import store_io
from queuewise.workflows.monitoring.fetching import Monitor

# Each window is one commit. A little of the one before is asked for again, since samples may come late.
_WINDOW_SECONDS, _OVERLAP_SECONDS = 6 * 3600, 600
_GUESSED_SERIES = 2000


def fetch_io(reader: Reader) -> int:
    """Store the samples since the last time, for each cluster. Return how many segments were added or updated."""
    site = reader.site
    spans = site.contents.group_by("cluster").agg(col("first_held").min().dt.epoch("s")).drop_nulls("first_held")
    return sum(
        _fetch(
            Site(replace(site.source, cluster=cluster, since=None, until=None, user=(), account=(), queue=())), first
        )
        for cluster, first in spans.sort("cluster").iter_rows()
        if site.source.cluster in (None, cluster)
    )


def _fetch(site: Site, first_start: int) -> int:
    cluster, now = site.source.cluster, int(time.time())
    monitor = Monitor(site, cluster)
    reached = site.store.recall(cluster, "io_fetched_until")
    since = int(reached) - _OVERLAP_SECONDS if reached else first_start
    changed = 0
    for first, last, names in _windows(monitor, since, now):
        site.source.progress("Fetching I/O", first - since, now - since)
        done = store_io(site.source, partial(_samples, monitor, names, first, last))
        changed += done.added + done.updated
        site.store.remember(cluster, "io_fetched_until", str(last))
    return changed


def _windows(monitor: Monitor, since: int, until: int) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the windows that have I/O metrics, with their names. Halving skips years without any in a few queries."""
    if since >= until or not (names := monitor.io_metrics(since, until)):
        return
    if until - since <= _WINDOW_SECONDS:
        yield since, until, names
    else:
        yield from _windows(monitor, since, middle := (since + until) // 2)
        yield from _windows(monitor, middle, until)


def _samples(monitor: Monitor, names: list[str], since: int, until: int, reading: Reading) -> Iterator[pl.DataFrame]:
    wanted = pl.DataFrame({"value": names, "start": since, "end": until, "series": _GUESSED_SERIES})
    wanted = wanted.cast({"start": pl.Int64, "end": pl.Int64, "series": pl.Int64})
    for answer in monitor.queries.answers(Selection("", "__name__", monitor.matchers_for(names, since, until), wanted)):
        yield samples_in(answer, reading)
