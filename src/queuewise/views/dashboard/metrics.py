"""Figures in Prometheus' text format. All are gauges, since a later log can correct a stored job."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import polars as pl
from polars import col
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from queuewise.efficiency.summary import TOTALS
from queuewise.jobs.measures import ENDED
from queuewise.jobs.sightings import given_up_at

_HOURS = {
    "core_hours": "Core-hours allocated to the stored jobs.",
    "gpu_hours": "GPU-hours allocated to the stored jobs.",
    "idle_core_hours": "Core-hours that were allocated and not used.",
    "idle_gpu_hours": "GPU-hours that were allocated and not used.",
    "inefficient_core_hours": "Core-hours of the jobs that the rule rates as inefficient.",
    "unrated_core_hours": "Core-hours of the jobs that could not be rated.",
    "failed_core_hours": "Core-hours of the jobs that failed or hit a limit.",
}


class _Families(NamedTuple):
    families: list[GaugeMetricFamily]

    def collect(self) -> Iterable[GaugeMetricFamily]:
        return self.families


def as_metrics(jobs: pl.LazyFrame) -> bytes:
    """Of jobs with their measures. No label is a user's name, of which there would be too many."""
    return generate_latest(_Families(list(_families(jobs))))


def gauges(values: Mapping[str, tuple[str, float | None]]) -> bytes:
    known = [
        GaugeMetricFamily(f"queuewise_{name}", words, value)
        for name, (words, value) in values.items()
        if value is not None
    ]
    return generate_latest(_Families(known))


def _families(jobs: pl.LazyFrame) -> Iterator[GaugeMetricFamily]:
    def family(name: str, words: str, rows: pl.DataFrame, *labels: str) -> GaugeMetricFamily:
        found = GaugeMetricFamily(f"queuewise_{name}", words, labels=labels)
        for *names, value in rows.select(col(*labels).fill_null(""), name).drop_nulls().sort(labels).iter_rows():
            found.add_metric(names, value)
        return found

    by_state, by_account = ("cluster", "queue", "state"), ("cluster", "account")
    # A job that no log has listed for days no longer waits or runs, and nobody knows what became of it.
    state = pl.when(given_up_at().over("cluster").is_null()).then("state").otherwise(pl.lit("unknown"))
    counts = jobs.with_columns(state=state).group_by(by_state).agg(jobs=pl.len()).collect()
    yield family("jobs", "Stored jobs.", counts, *by_state)
    totals = jobs.group_by(by_account).agg(**{name: TOTALS[name] for name in _HOURS}).collect()
    yield from (family(name, words, totals, *by_account) for name, words in _HOURS.items())
    newest = jobs.group_by("cluster").agg(last_end_timestamp_seconds=ENDED.max().dt.epoch("s")).collect()
    yield family("last_end_timestamp_seconds", "When the newest stored job ended.", newest, "cluster")
