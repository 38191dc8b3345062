"""How cautious advice must be on a cluster. That takes a backtest, so the store keeps the answer."""

from __future__ import annotations

from contextlib import suppress

import msgspec
import polars as pl
from polars import col

from queuewise.efficiency.findings import groups
from queuewise.efficiency.findings.backtest import MOST_CHECKED_JOBS, caution_of
from queuewise.efficiency.findings.requests import MAXIMA, Caution
from queuewise.errors import StoreError
from queuewise.jobs.measures import ENDED
from queuewise.query.reader import Reader
from queuewise.store.commit_log import digest_of

# On a large cluster the backtest takes seconds, and is repeated only once this share of its jobs is new.
_LARGE_JOBS, _NEW_SHARE = 100_000, 0.05


class _Kept(msgspec.Struct):
    terms: str
    files: int
    jobs: int
    widenings: dict[str, int]
    maxima: list[tuple[str | None, str | None, int | None, int | None]]

    def still_holds(self, files: int, jobs: int) -> bool:
        is_near = abs(jobs - self.jobs) < _NEW_SHARE * min(jobs, MOST_CHECKED_JOBS)
        return files == self.files or (jobs >= _LARGE_JOBS and is_near)


def site_caution(reader: Reader, cluster: str | None) -> Caution:
    """Return the caution that the cluster's history demands up to the period's end. It is the same for every caller."""
    history = reader.history().of_everyone().of_cluster(cluster)
    if reader.source.paths or reader.source.until:
        return checked_caution(history, cluster)
    store, months = reader.site.store, reader.origin.months
    terms, files = months.terms_digest(reader.terms), digest_of(months.snapshot.files)
    jobs = int(history.chosen_of(months.contents.lazy()).collect()["ended_jobs"].sum())
    with suppress(StoreError, msgspec.DecodeError):
        kept = msgspec.json.decode(store.recall(cluster, "caution") or "", type=_Kept)
        if kept.terms == terms and kept.still_holds(files, jobs):
            return Caution(kept.widenings, pl.DataFrame(kept.maxima, MAXIMA, orient="row"))
    caution = checked_caution(history, cluster)
    # Someone who may only read the store works it out each time.
    with suppress(StoreError):
        kept = _Kept(terms, files, jobs, dict(caution.widenings), caution.maxima.sort("cluster", "queue").rows())
        store.remember(cluster, "caution", msgspec.json.encode(kept).decode())
    return caution


def checked_caution(history: Reader, cluster: str | None) -> Caution:
    ran, settings = history.where(col("run_seconds").is_not_null()), history.site.settings.findings
    first = ran.scan().select(ENDED.drop_nulls().top_k(MOST_CHECKED_JOBS).min()).collect().item()
    latest = (ran.with_filters(since=first) if first else ran.where(pl.lit(False))).scan().select(groups.COLUMNS)
    local = latest.with_columns(pl.selectors.datetime().dt.convert_time_zone(history.zone_of(cluster)))
    return caution_of(groups.with_groups(local.collect(), settings), settings)
