"""Ask Prometheus for one attempt's series while somebody waits for the answer."""

from __future__ import annotations

import time

import polars as pl
from cachetools import TLRUCache
from polars import col

from queuewise.errors import MonitoringError
from queuewise.query.access import Restricted
from queuewise.query.reader import Reader
from queuewise.series.use import USE
from queuewise.workflows.monitoring.fetching import SAMPLES_OF_A_JOB, Monitor, timed

_TIMEOUT_SECONDS, _MOST_SAMPLES = 5, 1_500_000
_FRESH_SECONDS = 30


def _end_of_period(_key: object, _value: object, now: float) -> float:
    """The daemon renews a job's page at the same moments, so the two ages do not add up."""
    return (now // _FRESH_SECONDS + 1) * _FRESH_SECONDS


_answers = TLRUCache[object, pl.DataFrame](32, _end_of_period, time.time)
_failures = TLRUCache[object, str](8, lambda _key, _value, now: now + _FRESH_SECONDS, time.time)


def use_now(reader: Reader, job: pl.DataFrame) -> pl.DataFrame:
    """Return the USE rows of this one row of the job table.

    Pages and mails come in crowds. They share each answer for a while, and after a failure they all leave Prometheus
    alone, so that only one of them waits for it in vain.
    """
    if not isinstance(reader.source, Restricted):
        return _ask(reader, job)
    server = repr(reader.site.settings.monitoring), job["cluster"][0]
    attempt = server, job.select("job_id", "start_time", "end_time").row(0)
    if (rows := _answers.get(attempt)) is not None:
        return rows
    if cause := _failures.get(server):
        raise MonitoringError(cause)
    try:
        rows = _answers[attempt] = _ask(reader, job)
    except MonitoringError as error:
        _failures[server] = str(error)
        raise
    return rows


def _ask(reader: Reader, job: pl.DataFrame) -> pl.DataFrame:
    """Of a run that has too many samples to wait for, only the last part is fetched."""
    cluster, now = job["cluster"][0], int(time.time())
    if (run := timed(job, now).filter(col("start") < col("end"))).is_empty():
        return USE.to_frame()
    start, end, samples = run.select("start", "end", SAMPLES_OF_A_JOB.alias("samples")).row(0)
    since = max(start, end - int((end - start) * _MOST_SAMPLES / samples))
    return Monitor(reader.site, cluster, _TIMEOUT_SECONDS).use_of(job, since, now, _others(reader, job, since, end))


def _others(reader: Reader, job: pl.DataFrame, since: int, until: int) -> pl.DataFrame | None:
    """The jobs of that time tell whether this one was alone on its nodes. Nothing of them is shown."""
    if job["cluster"][0] not in reader.origin.clusters:
        return None
    during = col("start_time").dt.epoch("s") < until, (col("end_time").dt.epoch("s") > since).fill_null(True)
    everyone = reader.history().with_filters(until=None).of_everyone().of_cluster(job["cluster"][0])
    return everyone.where(*during, col("job_id") != job["job_id"][0]).scan(few=True).select(job.columns).collect()
