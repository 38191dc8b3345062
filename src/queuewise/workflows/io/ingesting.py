"""Put I/O series into the store."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import get_args

import polars as pl
from polars import col

from queuewise.errors import LogError, StoreError
from queuewise.query.site import Site
from queuewise.query.source import AnyPath, Source, paths_in, refuse_filters
from queuewise.series.blocks import BlockPlan
from queuewise.series.merging import merge
from queuewise.series.records import records_of
from queuewise.series.samples import RUNS, SAMPLES, Cut, Oddity, Tally
from queuewise.store.durable import writing
from queuewise.store.series import STORED_RUNS, StoredSeries
from queuewise.store.spill import Spill
from queuewise.store.table import Snapshot
from queuewise.store.upsert import add_rejected
from queuewise.workflows.io.attempts import Attempts, attempts_of, beside_series
from queuewise.workflows.io.blocks import by_block
from queuewise.workflows.io.reading import Series, Sorting
from queuewise.workflows.io.stored import given_limits, stored_cluster, stored_series
from queuewise.workflows.io.summaries import Summaries

log = logging.getLogger(__name__)

_Partitions = Iterator[tuple[str, pl.DataFrame]]


@dataclass(frozen=True)
class IngestedSeries:
    """How many segments were new, changed or already known, and how many rows could not be read."""

    added: int
    updated: int
    unchanged: int
    rejected: int
    oddities: dict[str, int]
    """How often each rule for odd samples applied."""


@dataclass
class _Update:
    """One try at changing the table."""

    stored: StoredSeries
    now: int
    counts: Counter[str] = field(default_factory=Counter)
    tally: Tally = field(default_factory=Tally)


def ingest_io(source: Source, series: AnyPath | Sequence[AnyPath]) -> IngestedSeries:
    """Add the series to the store as 10-minute segments: all of them, or none.

    The jobs' starts and nodes are taken from the source's logs, or with none, from the store.
    """
    refuse_filters(Site(source).source, "ingest_io")
    if not (paths := paths_in(series)):
        raise LogError("Name series to ingest, or - for standard input.")
    return store_io(source, paths)


def store_io(source: Source, series: Series) -> IngestedSeries:
    store = (site := Site(source)).store
    cluster = stored_cluster(site, store.io.snapshot() if store.exists() and store.io.path.exists() else None)
    jobs, tries = attempts_of(beside_series(source), cluster), []
    attempts = jobs.all()
    sorting = Sorting(site, series, attempts, source.input_format)
    reading = sorting.reading
    with Spill() as samples:
        list(sorting.fill(samples, BlockPlan.as_stored(), may_be_empty=True))

        def change(snapshot: Snapshot) -> _Partitions:
            tries.append(update := _Update(StoredSeries(snapshot, cluster), int(time.time())))
            return _changes(site, update, samples, sorting.ids, attempts)

        store.create()
        with writing(store.path):
            store.io.create()
        store.io.update(change)
    reading.tally.update(tries[-1].tally)
    sorting.tell_oddities()
    try:
        add_rejected(store.rejected, reading.rejected)
        with writing(store.path):
            store.io.tidy()
        # That there is no run to score, or a fault in the file of limits, is for `io assess` to say.
        with suppress(LogError):
            _summarize(site, cluster, jobs)
    except StoreError as error:
        log.warning("The segments are stored, but the bookkeeping after them failed: %s", error)
    added, updated, unchanged = (tries[-1].counts[name] for name in ("added", "updated", "unchanged"))
    return IngestedSeries(
        added, updated, unchanged, reading.rejected_count, {name: reading.tally[name] for name in get_args(Oddity)}
    )


def _changes(site: Site, update: _Update, samples: Spill, ids: pl.Series, attempts: pl.LazyFrame) -> _Partitions:
    blocks = sorted({*update.stored.blocks, *samples.blocks})
    runs = {block: update.stored.read("runs", block) for block in blocks}
    # A job that was cut without its record, or while it ran, is cut anew once the job table knows more.
    waiting = pl.concat([STORED_RUNS.to_frame(), *runs.values()]).filter(~col("has_ended"), ~col("sealed"))["job_id"]
    records = by_block(records_of(pl.concat([ids, waiting]).unique(), attempts), BlockPlan.as_stored())
    oldest = update.now - site.settings.io.keep_samples_days * 86_400
    for done, block in enumerate(blocks):
        site.source.progress("Storing", done, len(blocks))
        new = samples.read(block) if block in samples.blocks else SAMPLES.to_frame()
        yield from _change_block(update, block, runs[block], new, records(block), oldest)


def _change_block(
    update: _Update, block: int, runs: pl.DataFrame, new: pl.DataFrame, records: pl.DataFrame, oldest: float
) -> _Partitions:
    found_since = (
        runs.filter(~col("has_ended"), ~col("sealed"))
        .join(records, on="job_id")
        .filter(~col("recorded") | col("end_right").is_not_null())
        .filter(col("start_right") <= col("end"), col("end_right").fill_null(col("start")) >= col("start"))
    )
    touched = pl.concat([new["job_id"].unique(), found_since["job_id"]]).unique()
    is_touched = col("job_id").is_in(touched.implode())
    is_due = ~is_touched & ~col("sealed") & (col("touched") <= oldest)
    if touched.is_empty() and runs.filter(is_due).is_empty():
        return
    kept = update.stored.read("samples", block)
    has_changed = runs.filter(is_due).height > 0
    runs = runs.with_columns(sealed=col("sealed") | is_due | ~col("job_id").is_in(kept["job_id"].unique().implode()))
    if len(touched):
        segments = update.stored.read("segments", block)
        before = Cut(runs.filter(is_touched).select(RUNS.names()), segments.filter(is_touched))
        sealed = runs.filter(is_touched, "sealed")["job_id"]
        merged, tally = merge(kept.filter(is_touched), before, sealed, new, records)
        update.tally.update(tally)
        update.counts.update(
            added=merged.added,
            updated=merged.updated,
            unchanged=merged.whole.segments.height - merged.added - merged.updated,
        )
        if merged.is_news:
            has_changed = True
            fresh = merged.whole.runs.with_columns(
                touched=pl.lit(update.now, pl.Int64), sealed=col("job_id").is_in(sealed.implode())
            )
            runs = pl.concat([runs.filter(~is_touched), fresh])
            kept = pl.concat([kept.filter(~is_touched), merged.samples])
            yield update.stored.replaced(
                "segments", block, pl.concat([segments.filter(~is_touched), merged.whole.segments])
            )
    if has_changed:
        yield update.stored.replaced("runs", block, runs)
        yield update.stored.replaced(
            "samples", block, kept.join(runs.filter(~col("sealed")), on="job_id", how="semi", maintain_order="left")
        )


def _summarize(site: Site, cluster: str | None, attempts: Attempts) -> None:
    """Score the segments now, so that neither a page nor `job` has to read them all."""
    if not (stored := stored_series(site)):
        return
    summaries = Summaries(site, stored, writes=True)
    scores = summaries.scores(None)
    site.store.remember(cluster, "io_limits", scores.limits.write_json())
    if attempts.stored:
        summaries.records(scores.runs["job_id"].unique(), attempts)
        summaries.counts(attempts)
    if (limits := given_limits(site, None)) is not None:
        summaries.scores(limits)
