"""Fetch from a live Slurm what has happened since the last time."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import astuple
from datetime import UTC, datetime

import polars as pl
from polars import col

from queuewise.errors import SchedulerError
from queuewise.jobs.measures import FINISHED
from queuewise.readers.reading import Batch
from queuewise.readers.slurm.commands import Slurm
from queuewise.store.incoming import Incoming
from queuewise.workflows.inputs.filters import moment
from queuewise.workflows.inputs.log_reading import report_rejected
from queuewise.workflows.inputs.site import Site
from queuewise.workflows.inputs.source import Source, refuse_filters
from queuewise.workflows.storing.ingesting import Ingested, store_jobs

log = logging.getLogger(__name__)

# A long first run commits this often, so that an interrupted one goes on from there.
_COMMIT_ROWS = 250_000


def collect(source: Source) -> Ingested:
    """Run sacct and squeue, and add their jobs to the store. Safe to repeat, interrupt or run twice at once."""
    site = Site(source)
    refuse_filters(source, "collect", but=("since", "until"))
    site.rule.check()
    slurm = Slurm(source.cluster, site.settings.collect.timeout_seconds)
    cluster = slurm.cluster_name() or site.only_cluster
    reached = int(site.store.recall(cluster, "collected_until") or 0) if site.store.exists() else 0
    start, end = _period(site, reached)
    partial = slurm.hides_other_users()
    if partial:
        log.warning(
            "Slurm shows you only part of the cluster's jobs (PrivateData=jobs). To collect them all, run this as "
            "root or the Slurm user, or have your AdminLevel set to Operator."
        )
    # After a gap, or with jobs hidden, the next run must not believe that this time is done.
    advances = not partial and (not reached or start <= reached)
    totals = Ingested()
    for batch, until in _batches(site, slurm, cluster, start, end):
        report_rejected(batch.rejected, source.strict)
        with Incoming(batch.jobs) as incoming:
            stored = store_jobs(site, incoming, batch.rejected)
        totals = Ingested(*map(sum, zip(astuple(totals), astuple(stored), strict=True)))
        if advances:
            site.store.remember(cluster, "collected_until", str(max(until, reached)))
    site.warn_of_inverted_rule(batch.jobs)
    return totals


def _period(site: Site, reached: int) -> tuple[int, int]:
    settings, now = site.settings.collect, math.ceil(time.time())
    since, until = moment(site.source.since, "--since", site), moment(site.source.until, "--until", site)
    end = min(int(until.timestamp()), now) if until else now
    if since:
        start = max(int(since.timestamp()), 1)
    elif reached:
        # slurmdbd hears of some events late.
        start = min(reached, end) - int(settings.overlap_hours * 3600)
    else:
        start = max(end - int(settings.first_days * 86400), 1)
        log.info("Collecting the last %g days. For more, give --since.", settings.first_days)
    if start >= end:
        raise SchedulerError("--since must lie in the past, and before --until.")
    return start, end


def _batches(site: Site, slurm: Slurm, cluster: str | None, start: int, end: int) -> Iterator[tuple[Batch, int]]:
    """Rows to commit together, each with the time up to which they are complete."""
    # One long query can exhaust slurmdbd's memory.
    step = max(1, int(site.settings.collect.window_hours * 3600))
    held: list[Batch] = []
    for first in range(start, end, step):
        site.source.progress("Collecting", first - start, end - start)
        last = min(first + step, end)
        held.append(window := slurm.jobs_between(first, last))
        held.extend(slurm.jobs_with_ids(_reaching_out(window.jobs, first, last, last == end)))
        if last < end and sum(batch.jobs.height for batch in held) >= _COMMIT_ROWS:
            yield Batch.joined(held), last
            held = []
    if site.source.until is None:
        try:
            # First, so that sacct's fuller row of the same job wins.
            held.insert(0, slurm.pending_jobs())
        except SchedulerError as error:
            log.warning("Jobs that are held, or wait for others, were left out. %s", error)
    held.extend(slurm.jobs_with_ids(_lost_from_sight(site, cluster, Batch.joined(held).jobs)))
    yield Batch.joined(held), end


def _reaching_out(jobs: pl.DataFrame, first: int, last: int, is_final: bool) -> list[str]:
    """The finished jobs that ran outside this window too, whose other steps sacct has left out. Each is named once."""
    began_before = col("start_time") < datetime.fromtimestamp(first, UTC)
    ended_after = col("end_time") > datetime.fromtimestamp(last, UTC)
    return _ids(jobs.filter(pl.when(ended_after).then(is_final).otherwise(began_before & FINISHED)))


def _lost_from_sight(site: Site, cluster: str | None, seen: pl.DataFrame) -> list[str]:
    """Stored jobs that were unfinished and are in no window, such as a held job that was cancelled."""
    if not site.store.exists():
        return []
    snapshot = site.store.jobs.snapshot()
    is_open = ~FINISHED & (col("state") != "unknown") & col("cluster").eq_missing(cluster)
    with snapshot.reading():
        unfinished = snapshot.scan().filter(is_open).select("job_id", "job_number", "raw_id", "started").collect()
    lost = unfinished.join(seen.select("job_id"), on="job_id", how="anti")
    return _ids(lost.with_columns(raw_id=pl.when("started").then("raw_id")))


def _ids(jobs: pl.DataFrame) -> list[str]:
    numbers = jobs.select(pl.coalesce("raw_id", "job_number")).to_series()
    return numbers.drop_nulls().unique().sort().cast(pl.String).to_list()
