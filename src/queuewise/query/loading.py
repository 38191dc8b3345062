"""The rated jobs that a command works on: from its log files, or with none from the store."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import polars as pl
from polars import col

from queuewise.efficiency.rule import PROBED_COLUMNS
from queuewise.errors import NotFoundError
from queuewise.jobs.merge import ORDER, distinct_jobs
from queuewise.jobs.schema import SCHEMA
from queuewise.jobs.sorting import sort_in_place
from queuewise.jobs.trust import gpu_peaks, without_unmeasured_gpus
from queuewise.query.access import restricted_to, scope
from queuewise.query.filters import conditions
from queuewise.query.site import Site
from queuewise.query.source import Source
from queuewise.store.table import Snapshot

log = logging.getLogger(__name__)

_MOST_JOBS_HELD = 200_000


def load_jobs(source: Source) -> pl.DataFrame:
    """The job table, filtered and rated."""
    return load(Site(source)).jobs


class Loaded(NamedTuple):
    jobs: pl.DataFrame
    rejected: pl.DataFrame | None
    """The rows of the log files that could not be read; None for the store."""


def read_files(site: Site) -> Loaded:
    """Every job of the source's log files. For a command that loads twice, as standard input can be read only once."""
    from queuewise.query.log_reading import read_source, report_implausible

    # A mistake in a filter should show before a long read.
    conditions(site)
    parts: list[pl.DataFrame] = []
    notes = read_source(site, parts.append)
    site.note_zones(jobs := distinct_jobs(pl.concat(parts, rechunk=False)))
    report_implausible(jobs)
    return Loaded(without_unmeasured_gpus(jobs.lazy(), gpu_peaks(jobs.lazy())).collect(), notes.rejected)


def _files_of(site: Site, files: Loaded | None) -> Loaded | None:
    """None for the store. This comes before the filters, whose times are in the zone that the files may state."""
    return files or (read_files(site) if site.source.paths else None)


def load(
    site: Site,
    columns: Sequence[str] = tuple(SCHEMA),
    *,
    only: pl.Expr | None = None,
    rated: bool = True,
    files: Loaded | None = None,
) -> Loaded:
    """These columns of the chosen jobs. `only` picks a few jobs, and then the rest of the store is not checked.

    Stored ratings stand unless --rule is given. Without `rated`, nothing is said of them.
    """
    names = list(dict.fromkeys([*columns, "category", "rule_id"]))
    rates_now = rated and bool(site.source.paths or site.source.rule)
    if rates_now:
        site.rule.check()
    files = _files_of(site, files)
    chosen = pl.all_horizontal(scope(site.source), *conditions(site).values(), *([] if only is None else [only]))

    def taken(jobs: pl.LazyFrame) -> pl.DataFrame:
        if not rates_now:
            return jobs.filter(chosen).select(names).collect()
        return site.rule.rate(jobs.filter(chosen).collect()).select(*dict.fromkeys([*names, *PROBED_COLUMNS]))

    if files:
        read, rejected = files
        jobs = taken(read.lazy().drop("job").sort(ORDER, maintain_order=True))
    else:
        snapshot, rejected = checked_snapshot(site) if only is None else site.existing_store().jobs.snapshot(), None
        # A rule may read any column, and all of them fit in memory only a month at a time.
        months: list[str | None] = [*snapshot.files] if rates_now and only is None else []
        with snapshot.reading():
            jobs = pl.concat([taken(stored_jobs(site, snapshot, month)) for month in months or [None]], rechunk=False)
    if rates_now:
        site.warn_of_inverted_rule(jobs)
    elif rated:
        warn_of_stale_ratings(site, jobs.lazy())
    if jobs.is_empty() and only is None:
        warn_of_no_match(site)
    return Loaded(jobs.select(names), rejected)


@contextmanager
def scanning(site: Site, files: Loaded | None = None, *, at_any_time: bool = False) -> Iterator[pl.LazyFrame]:
    """The chosen jobs, for work that need not hold them all at once. Those of log files are not rated."""
    files = _files_of(site, files)
    filters = [rule for flag, rule in conditions(site).items() if not (at_any_time and flag in ("--since", "--until"))]
    if files:
        yield files.jobs.lazy().filter(scope(site.source), *filters)
        return
    snapshot = checked_snapshot(site)
    with snapshot.reading():
        yield stored_jobs(site, snapshot).filter(scope(site.source), *filters)


@contextmanager
def whole_history(site: Site, files: Loaded | None = None, *, checked: bool = True) -> Iterator[pl.LazyFrame]:
    """Everyone's jobs up to the period's end, to size advice on.

    Those that the caller may see are `visible`, and those of them that the filters choose are `chosen`.
    """
    files = _files_of(site, files)
    filters = conditions(site)
    bounds = [filters[flag] for flag in ("--cluster", "--until") if flag in filters]
    marks = {"visible": scope(site.source), "chosen": pl.all_horizontal(scope(site.source), *filters.values())}

    def marked(jobs: pl.LazyFrame) -> pl.LazyFrame:
        return jobs.filter(True, *bounds).with_columns(
            mark.fill_null(False).alias(name) for name, mark in marks.items()
        )

    if files:
        yield marked(files.jobs.lazy())
        return
    snapshot = checked_snapshot(site) if checked else site.existing_store().jobs.snapshot()
    with snapshot.reading():
        yield marked(stored_jobs(site, snapshot))


def stored_jobs(site: Site, snapshot: Snapshot, month: str | None = None) -> pl.LazyFrame:
    return without_unmeasured_gpus(snapshot.scan(month), site.gpu_peaks)


def of_cluster(site: Site, jobs: pl.LazyFrame, cluster: str | None) -> pl.LazyFrame:
    """Its jobs, with their times in its zone."""
    there = jobs.filter(col("cluster").is_null() if cluster is None else col("cluster") == cluster)
    return in_local_time(there, site.zone_of(cluster)[0])


def in_local_time(jobs: pl.LazyFrame, zone: str) -> pl.LazyFrame:
    """So that a day is the cluster's day."""
    return jobs.with_columns(pl.selectors.datetime().dt.convert_time_zone(zone))


def to_go_over(site: Site, columns: Sequence[str], files: Loaded | None = None, *, rated: bool = True) -> pl.LazyFrame:
    """The chosen jobs, for many queries. A large store's are read anew for each: its files stay for an hour."""
    if site.source.paths or (rated and site.source.rule):
        return load(site, columns, rated=rated, files=files).jobs.lazy()
    with scanning(site) as stored:
        jobs = stored.select(*dict.fromkeys([*columns, "category", "rule_id"]))
        first = jobs.head(_MOST_JOBS_HELD + 1).collect()
    if first.is_empty():
        warn_of_no_match(site)
    jobs = first.lazy() if first.height <= _MOST_JOBS_HELD else jobs
    if rated:
        warn_of_stale_ratings(site, jobs)
    return jobs


def checked_snapshot(site: Site) -> Snapshot:
    snapshot = site.existing_store().jobs.snapshot()
    snapshot.verify()
    refuse_unknown_cluster(site)
    return snapshot


def refuse_unknown_cluster(site: Site) -> None:
    if (asked := site.source.cluster) and site.clusters and asked not in site.clusters:
        known = f" The store has {', '.join(site.clusters)}." * (restricted_to(site.source) is None)
        raise NotFoundError(f"No job is of the cluster {asked}.{known}")


def warn_of_no_match(site: Site) -> None:
    if filters := conditions(site):
        needs = " A job needs an end time to belong to a period." if {"--since", "--until"} & set(filters) else ""
        log.warning("No job matches %s.%s", " and ".join(filters), needs)


def load_history(
    site: Site, columns: Sequence[str], files: Loaded | None = None, latest: int | None = None
) -> pl.DataFrame:
    """All of the cluster's jobs, in the order of their submission. Those that the other filters choose are `reported`.

    Schedulers number their jobs in that order. In a table or in SWF, the rows' own order counts.
    If there are more than `latest`, only so many are taken, up to the last that is reported.
    """
    files = _files_of(site, files)
    filters = conditions(site, dated_by=col("submit_time"))
    of_cluster = filters.pop("--cluster", pl.lit(True))
    reported = pl.all_horizontal(pl.lit(True), *filters.values()).fill_null(False)
    task = col("job_id").str.extract(r"[_+](\d+)$").cast(pl.Int64, strict=False)

    def take(jobs: pl.LazyFrame, place: pl.Expr) -> pl.DataFrame:
        keys = {"place": place, "task": task, "turn": col("attempt")}
        jobs = jobs.filter(of_cluster, scope(site.source)).with_columns(reported=reported)
        window = _latest_submits(jobs, latest) if latest else None
        taken = (jobs if window is None else jobs.filter(window)).select(*columns, "reported", **keys).collect()
        in_order = taken.select((col("place").diff() > 0).all(ignore_nulls=True) & ~col("place").has_nulls()).item()
        taken = (taken if in_order else sort_in_place(taken, *keys, "job_id")).drop(*keys)
        if window is None or latest is None:
            return taken
        return taken.head(max(taken["reported"].arg_true().tail(1), default=taken.height) + 1).tail(latest)

    if files:
        jobs = files.jobs
        by_rows = (jobs["scheduler"].fill_null("swf") == "swf").all()
        history = take(jobs.lazy(), col("job" if by_rows else "job_number"))
    else:
        snapshot = checked_snapshot(site)
        with snapshot.reading():
            history = take(stored_jobs(site, snapshot), col("job_number"))
    if history.is_empty() and site.source.cluster:
        raise NotFoundError(f"No job is of the cluster {site.source.cluster}.")
    if "cluster" in columns and history["cluster"].has_nulls() and history["cluster"].drop_nulls().n_unique() == 1:
        log.info("%s", taken_together(history["cluster"].null_count(), history["cluster"].drop_nulls()[0]))
    return history


def taken_together(unnamed: int, cluster: str) -> str:
    return (
        f"Without --cluster, the jobs that name no cluster ({unnamed:,}) count with those of {cluster}. "
        "To say whose they are, read or ingest their log as NAME=LOG."
    )


def _latest_submits(jobs: pl.LazyFrame, count: int) -> pl.Expr | None:
    """None if there are no more than so many."""
    submit = col("submit_time")
    submits = jobs.select(submit, "reported").drop_nulls().collect()
    if submits.height <= count:
        return None
    last = submits.select(pl.coalesce(submit.filter("reported").max(), submit.max())).item()
    return submit.is_between(submits.select(submit.filter(submit <= last).top_k(count).min()).item(), last)


def warn_of_stale_ratings(site: Site, jobs: pl.LazyFrame) -> None:
    if count := jobs.select((col("rule_id") != site.rule.fingerprint).sum()).collect().item():
        log.warning(
            "%s of these jobs were rated by another rule than the current one (%s). Their stored ratings are shown; "
            "`queuewise reprocess` rates them again.",
            f"{count:,}",
            site.rule.origin or "the default",
        )
