"""The efficiency summary and the findings, over logs or the store."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from functools import cache, partial

import polars as pl
from polars import col

from queuewise.efficiency import findings, summary
from queuewise.efficiency.findings.lines import LINES
from queuewise.jobs import units
from queuewise.query.choices import EfficiencyBy, check_choice
from queuewise.query.loading import load, of_cluster, warn_of_no_match, whole_history
from queuewise.query.site import Site
from queuewise.query.source import Source
from queuewise.store.spill import Spill
from queuewise.views.gaps import describe_gap
from queuewise.workflows.caution import site_caution, stored_caution

log = logging.getLogger(__name__)

_JOBS_AT_ONCE, _MOST_BYTES_HELD = 400_000, 2**27


def summarize_efficiency(source: Source, by: str = "user") -> pl.DataFrame:
    """Hours and efficiency by "user", "account", "queue", "array" or "job", the most wasteful first."""
    check_choice("--by", by, EfficiencyBy)
    site = Site(source)
    jobs = load(site, summary.COLUMNS).jobs
    keys = [] if by in ("job", "array") else summary.GROUPINGS[by]
    if gap := describe_gap(jobs, [*keys, "run_seconds", "cpus", "cpu_seconds", "memory_used_bytes"]):
        log.warning("%s", gap)
    return summary.summarize(jobs, by, site.settings.findings)


def list_findings(source: Source) -> pl.DataFrame:
    """What each user should change: a row for each finding, the costliest first."""
    site = Site(source)
    with whole_history(site) as history:
        chosen = history.filter("chosen")
        if chosen.select("job_id").head(1).collect().is_empty():
            warn_of_no_match(site)
        if gap := describe_gap(chosen, findings.NEEDS):
            log.warning("Some findings cannot be made. %s", gap)
        if dismissed := site.store.dismissals.ids():
            log.info(
                "Staff have dismissed %s. `queuewise dismiss` lists them.", units.counted(len(dismissed), "finding")
            )
        return findings_of(site, history, dismissed)


def findings_of(
    site: Site, history: pl.LazyFrame, dismissed: Collection[str] | None = None, *, outdated: bool = False
) -> pl.DataFrame:
    """The findings on the chosen jobs of a `whole_history`, but for those that the store has as dismissed."""
    dismissed = site.store.dismissals.ids() if dismissed is None else dismissed
    owners = history.filter("chosen").select("cluster", "username").unique().collect()
    found = [findings.RESULT.to_frame()]
    for (cluster,), users in owners.partition_by("cluster", as_dict=True).items():
        there = of_cluster(site, history, cluster)
        caution = cache(partial(site_caution, site, cluster, there))
        theirs = there.filter(_is_one_of(users["username"]))
        found += (
            findings.find_waste(jobs, site.settings.findings, caution, dismissed, outdated=outdated)
            for jobs in _by_users(theirs.select(*findings.COLUMNS, "chosen", "visible"), users.height)
        )
    return findings.costliest_first(pl.concat(found))


def stored_lines(site: Site, cluster: str | None, username: str | None = None) -> pl.DataFrame:
    """The line to paste of each group of the cluster, or of one of its users, as `findings` gives it."""
    with whole_history(site, checked=False) as history:
        # In a log without users, all jobs are everyone's.
        is_theirs = (col("username") == username).fill_null(True) if username else True
        there = of_cluster(site, history.filter(is_theirs), cluster)
        caution, dismissed = cache(partial(stored_caution, site, cluster)), site.store.dismissals.ids()
        users = there.select(col("username").n_unique()).collect().item()
        parts = _by_users(there.select(findings.COLUMNS), users)
        return pl.concat(
            [LINES.to_frame(), *(findings.lines_of(jobs, site.settings.findings, caution, dismissed) for jobs in parts)]
        )


def _is_one_of(users: pl.Series) -> pl.Expr:
    # A plain comparison is the quickest to look for in the store's files.
    if len(users) == 1 and users[0] is not None:
        return col("username").eq(users[0])
    return col("username").is_in(users.implode(), nulls_equal=True)


def _by_users(jobs: pl.LazyFrame, users: int) -> Iterator[pl.DataFrame]:
    """A few users at a time, to bound the memory. No finding spans two."""
    parts = 1 if users == 1 else 1 + jobs.select(pl.len()).collect().item() // _JOBS_AT_ONCE
    if parts == 1:
        yield jobs.collect()
        return
    with Spill(_MOST_BYTES_HELD) as spill:
        for batch in jobs.with_columns(part=col("username").hash() % parts).collect_batches():
            for (part,), some in batch.partition_by("part", as_dict=True, include_key=False).items():
                spill.add(part, some)
        yield from map(spill.take, spill.blocks)
