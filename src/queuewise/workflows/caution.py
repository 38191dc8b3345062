"""How cautious advice must be on a cluster. That takes a backtest, so the store keeps the answer."""

from __future__ import annotations

from contextlib import suppress

import msgspec
import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings import groups
from queuewise.efficiency.findings.backtest import MOST_CHECKED_JOBS, caution_of
from queuewise.efficiency.findings.requests import MAXIMA, Caution
from queuewise.errors import StoreError
from queuewise.jobs.measures import ENDED
from queuewise.query.loading import of_cluster, stored_jobs
from queuewise.query.site import Site
from queuewise.store.commit_log import digest_of


class _Kept(msgspec.Struct):
    made_from: tuple[int, str, FindingSettings]
    """The store's files, the cluster's zone and the settings."""
    widenings: dict[str, int]
    maxima: list[tuple[str | None, str | None, int | None, int | None]]


def site_caution(site: Site, cluster: str | None, history: pl.LazyFrame) -> Caution:
    """The same for every caller and filter. `history` is the cluster's, up to the period's end."""
    if site.source.paths or site.source.until or not site.store.exists():
        return checked_caution(history, site.settings.findings)
    return stored_caution(site, cluster)


def stored_caution(site: Site, cluster: str | None) -> Caution:
    snapshot, settings = site.store.jobs.snapshot(), site.settings.findings
    made_from = digest_of(snapshot.files), site.zone_of(cluster)[0], settings
    with suppress(StoreError, msgspec.DecodeError):
        kept = msgspec.json.decode(site.store.recall(cluster, "caution") or "", type=_Kept)
        if kept.made_from == made_from:
            return Caution(kept.widenings, pl.DataFrame(kept.maxima, MAXIMA, orient="row"))
    with snapshot.reading():
        caution = checked_caution(of_cluster(site, stored_jobs(site, snapshot), cluster), settings)
    # Someone who may only read the store works it out each time.
    with suppress(StoreError):
        kept = _Kept(made_from, dict(caution.widenings), caution.maxima.rows())
        site.store.remember(cluster, "caution", msgspec.json.encode(kept).decode())
    return caution


def checked_caution(jobs: pl.LazyFrame, settings: FindingSettings) -> Caution:
    ran = jobs.filter(col("run_seconds").is_not_null())
    first = ran.select(ENDED.drop_nulls().top_k(MOST_CHECKED_JOBS).min()).collect().item()
    latest = ran.filter(ENDED.ge(first) if first else False).select(groups.COLUMNS).collect()
    return caution_of(groups.with_groups(latest, settings), settings)
