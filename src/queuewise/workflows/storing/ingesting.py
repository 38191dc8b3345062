"""Put jobs into the store."""

from __future__ import annotations

import difflib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial

import polars as pl
from polars import col

from queuewise.efficiency.rule import PROBED_COLUMNS
from queuewise.errors import LogError, StoreError, UsageError
from queuewise.jobs.merge import distinct_jobs
from queuewise.jobs.schema import SCHEMA
from queuewise.query.log_reading import read_source, report_implausible
from queuewise.query.site import Site
from queuewise.query.source import Source, refuse_filters
from queuewise.query.submissions import taken_together
from queuewise.store.incoming import Incoming
from queuewise.store.lowered import with_asked_limits
from queuewise.store.migrations import migrate
from queuewise.store.upsert import add_rejected, upsert_jobs
from queuewise.workflows.storing.doubling import refuse_doubles
from queuewise.workflows.storing.waiting_tasks import WaitingTasks
from queuewise.workflows.summarizing import summarize_store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ingested:
    """How many jobs were new, changed or already known, and how many rows could not be read."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    rejected: int = 0


def ingest(source: Source, *, keep_both: bool = False) -> Ingested:
    """Add the jobs of the source's logs to the store: all of them, or none.

    Jobs that seem to be stored already, in another zone or under another cluster, are refused unless `keep_both`.
    """
    site = Site(source)
    refuse_filters(source, "ingest")
    if not source.paths:
        raise UsageError("Name a log to ingest, or - for standard input.")
    site.rule.check()
    with Incoming() as incoming:
        only, places = site.only_cluster, [SCHEMA.to_frame().select(PROBED_COLUMNS)]

        # Not before the log is there: what writes it to our standard input may see limits that are lowered meanwhile.
        lowered = cache(site.store.lowered.history)

        tasks = WaitingTasks(site)

        def take(jobs: pl.DataFrame) -> None:
            if only:
                assumed = pl.when(col("cluster").is_null()).then(True)
                jobs = jobs.with_columns(col("cluster").fill_null(only), cluster_assumed=assumed)
            incoming.add(with_asked_limits(jobs, lowered()))
            tasks.note(jobs)
            places.append(jobs.select(PROBED_COLUMNS).unique())

        notes = read_source(site, take, only, needs_jobs=False, waiting_tasks=tasks.text)
        if incoming.identities["cluster_assumed"].any():
            log.info("Rows that name no cluster are taken as %s's. For another, give --cluster.", only)
        _check_zones(site, notes.zones)
        site.warn_of_inverted_rule(pl.concat(places))
        done = store_jobs(site, incoming, notes.rejected, notes.zones, keep_both=keep_both)
    with _as_bookkeeping():
        tasks.release()
    summarize_store(source)
    return replace(done, rejected=notes.rejected_count)


@contextmanager
def _as_bookkeeping() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        log.warning("The jobs are stored, but the bookkeeping after them failed: %s", error)


def _check_zones(site: Site, zones: dict[str | None, str]) -> None:
    for cluster, zone in zones.items():
        is_guess = cluster is None and not (site.given_zone or site.settings.timezone or site.remembered_zone(None))
        if is_guess and site.store.recall_all("timezone"):
            raise LogError(
                "The log names no cluster, and the store's have different zones. Give --cluster or --timezone."
            )
        if (before := site.remembered_zone(cluster)) and before != zone:
            log.warning("Earlier logs were read as %s, and this one as %s. Check that both are right.", before, zone)


def _warn_of_misspelt_clusters(site: Site, incoming: set[str]) -> None:
    """Settings may be for a cluster that is yet to come, so only a near miss is told."""
    for cluster in sorted(incoming - site.settings.clusters.keys()) if site.settings.clusters else ():
        unused = site.settings.clusters.keys() - incoming - set(site.clusters)
        for name in difflib.get_close_matches(cluster, unused, 1, cutoff=0.8):
            log.warning("The settings have [clusters.%s], and these jobs are of %s. Is that misspelt?", name, cluster)


def _warn_of_unnamed_jobs(site: Site, cluster: str) -> None:
    if unnamed := site.store.jobs.snapshot().scan().select(col("cluster").null_count()).collect().item():
        log.warning("%s", taken_together(unnamed, cluster))


def store_jobs(
    site: Site,
    jobs: Incoming,
    rejected: pl.DataFrame,
    zones: dict[str | None, str] | None = None,
    *,
    keep_both: bool = False,
) -> Ingested:
    store = site.store
    _warn_of_misspelt_clusters(site, set(jobs.identities["cluster"].drop_nulls().unique()))
    if site.rule.origin and not store.exists():
        # A rule may fail on some job, and that must not leave an empty store behind.
        for month in jobs.months():
            site.rule.rate(distinct_jobs(month).drop("job"))
    first_names = [] if site.clusters else jobs.identities["cluster"].drop_nulls().unique().to_list()
    store.create()
    migrate(store, site.rate)
    check = None if keep_both else partial(refuse_doubles, site, zones or {})
    changes = upsert_jobs(store.jobs, jobs, site.rate, partial(site.source.progress, "Storing"), check)
    if changes.implausible:
        report_implausible(pl.concat(changes.implausible))
    with _as_bookkeeping():
        for cluster, zone in (zones or {}).items():
            # The first zone stays, so that one odd file cannot move the jobs of all the others.
            if store.recall(cluster, "timezone") is None:
                store.remember(cluster, "timezone", zone)
        add_rejected(store.rejected, rejected)
        store.tidy()
        if len(first_names) == 1:
            _warn_of_unnamed_jobs(site, first_names[0])
    return Ingested(changes.added, changes.updated, changes.unchanged, rejected.height)
