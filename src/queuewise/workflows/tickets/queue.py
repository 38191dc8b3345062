"""The jobs that run and wait, and what holds the queue up."""

from __future__ import annotations

import logging
import os
import shutil
from dataclasses import dataclass

import polars as pl
from polars import col

from queuewise.errors import SchedulerError, UsageError
from queuewise.explaining.limits import limit_named
from queuewise.explaining.places import HOLDUPS, IS_WAITING, holdups
from queuewise.jobs.dating import BY_SUBMIT
from queuewise.jobs.live_queue import QUEUE, TOLD
from queuewise.jobs.sightings import IS_OPEN
from queuewise.query.access import Restricted
from queuewise.query.reader import Reader
from queuewise.query.source import Source
from queuewise.readers.slurm.allowances import login
from queuewise.readers.slurm.commands import Slurm
from queuewise.readers.slurm.survey import survey, with_accounting
from queuewise.workflows.tickets.second_opinion import daemons_rows, with_daemons_view
from queuewise.workflows.tickets.sightings import (
    Sighting,
    sighting_of,
    slurm_timeout_seconds,
    stored_clusters,
    stored_sighting,
)

log = logging.getLogger(__name__)

_ROUTE = "/api/v1/queue"
_OF_THE_JOB = (
    *("cluster", "job_id", "array_id", "waiting_tasks", "username", "account", "queue", "qos", "name", "state"),
    *("submit_time", "start_time", "run_seconds", "limit_seconds", "nodes", "cpus", "gpus", "memory_bytes"),
    *("node_list", "priority"),
)
ROWS = pl.Schema({name: QUEUE[name] for name in _OF_THE_JOB} | TOLD)


@dataclass(frozen=True)
class QueueListing:
    jobs: pl.DataFrame
    """The waiting jobs by priority, and then the running ones by their expected end."""
    rows: int
    """How many rows there are in all, if `jobs` has only the first."""
    running: int
    waiting: int
    """Each task of an array counts."""
    holdups: pl.DataFrame
    """The waiting jobs, counted by partition and cause."""
    is_staff: bool
    notes: list[str]
    """Where the answer comes from and how old it is, and what it lacks."""
    timezone: str


def list_queue(source: Source, state: str | None = None, *, limit: int | None = None) -> QueueListing:
    """List the jobs that run and wait, from Slurm, or from the store if Slurm does not answer.

    `state` is pending or running. Only the first `limit` jobs are explained and returned.
    """
    if source.paths:
        raise UsageError("queue asks Slurm or the store, so its Source may have no logs.")
    if state not in (None, "pending", "running"):
        raise UsageError(f"The state is pending or running, and not {state!r}.")
    return queue_of(Reader.of(source), state, limit)


def queue_of(reader: Reader, state: str | None = None, limit: int | None = None) -> QueueListing:
    reader = reader.dated(BY_SUBMIT)
    is_chosen = reader.is_chosen & (col("state") == state if state else IS_OPEN)
    try:
        sightings = _sightings(reader)
    except SchedulerError as error:
        return _from_daemon(reader, is_chosen, limit, error)
    shown, counts, everything = [ROWS.to_frame()], [HOLDUPS.to_frame()], [QUEUE.to_frame().select(_OF_THE_JOB)]
    for seen in sightings:
        jobs = seen.visible_jobs.filter(is_chosen)
        order = pl.when(IS_WAITING).then(-col("priority")).otherwise(col("end_time_predicted").dt.epoch("s"))
        jobs = jobs.sort("state", order, "submit_time", "raw_id", nulls_last=True)
        told = seen.explained(jobs.head(limit) if limit is not None else jobs).select(ROWS.names())
        shown.append(told if isinstance(reader.source, Restricted) else with_daemons_view(told, seen, _ROUTE))
        counts.append(holdups(jobs, pl.lit(seen.queue.seen_at)))
        everything.append(jobs.select(_OF_THE_JOB))
    notes = [note for seen in sightings for note in _notes(seen, len(sightings) > 1)]
    is_staff = _is_staff(reader, sightings)
    return _listing(pl.concat(shown), pl.concat(everything), limit, pl.concat(counts), is_staff, notes, reader.zone)


def _sightings(reader: Reader) -> list[Sighting]:
    if not isinstance(reader.source, Restricted):
        try:
            return [_ask_slurm(reader)]
        except SchedulerError as error:
            if not stored_clusters(reader):
                raise
            if shutil.which("squeue"):
                log.warning("%s The answer comes from the store.", f"{error}".removesuffix(".") + ".")
    return [stored_sighting(reader, cluster) for cluster in stored_clusters(reader)]


def _ask_slurm(reader: Reader) -> Sighting:
    slurm = Slurm(reader.source.cluster, slurm_timeout_seconds(reader))
    seen = survey(slurm)
    limits = [reason for reason in seen.jobs["reason"].unique().drop_nulls() if limit_named(reason)]
    capped = seen.jobs.filter(IS_WAITING, col("reason").is_in(limits), reader.is_chosen)
    return sighting_of(reader, with_accounting(slurm, seen, capped))


def _from_daemon(reader: Reader, is_chosen: pl.Expr, limit: int | None, error: SchedulerError) -> QueueListing:
    """A user who cannot read the store can still get their own jobs from it."""
    if (jobs := daemons_rows(_ROUTE, ROWS, reader.source.cluster)) is None:
        raise SchedulerError(f"{error}".removesuffix(".") + ". There is no stored queue to show instead.") from error
    log.warning("%s The answer comes from the daemon.", f"{error}".removesuffix(".") + ".")
    jobs = jobs.filter(is_chosen).with_columns(queue_source=pl.lit("store"))
    ages = jobs["queue_age_seconds"].unique().sort()
    notes = [f"This is from the daemon, which saw it {age:,} s ago." for age in ages.tail(1)]
    return _listing(jobs, jobs, limit, HOLDUPS.to_frame(), False, notes, reader.zone)


def _listing(
    told: pl.DataFrame,
    jobs: pl.DataFrame,
    limit: int | None,
    counts: pl.DataFrame,
    is_staff: bool,
    notes: list[str],
    zone: str,
) -> QueueListing:
    running, waiting = jobs.select((~IS_WAITING).sum(), col("waiting_tasks").filter(IS_WAITING).sum()).row(0)
    first = told.head(limit) if limit is not None else told
    return QueueListing(first, jobs.height, running, waiting, counts, is_staff, notes, zone)


def _notes(seen: Sighting, names_cluster: bool) -> list[str]:
    hidden = [] if seen.queue.is_whole else ["Slurm shows you only your own jobs (PrivateData=jobs)."]
    return [f"{seen.queue.cluster or 'No cluster'}: {seen.in_words}" if names_cluster else seen.in_words, *hidden]


def _is_staff(reader: Reader, sightings: list[Sighting]) -> bool:
    if isinstance(reader.source, Restricted):
        return reader.caller is None
    slurm_users = [seen.queue.settings.get("slurmuser", "").partition("(")[0] for seen in sightings]
    is_named = login() in ("root", *slurm_users, *reader.site.settings.access.staff)
    return is_named or (reader.site.store.exists() and os.access(reader.site.store.jobs.path, os.W_OK))
