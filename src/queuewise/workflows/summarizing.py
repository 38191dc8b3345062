"""Bring the store's summaries up to date, after anything that has changed its jobs."""

from __future__ import annotations

import logging
from collections.abc import Sequence

import polars as pl

from queuewise.efficiency import distributions, measuring, timeline, totals
from queuewise.efficiency.findings import similar
from queuewise.errors import StoreError
from queuewise.jobs import known, sightings
from queuewise.jobs.summaries import Summary
from queuewise.query.months import CONTENTS, recipe
from queuewise.query.reader import Reader
from queuewise.query.source import Source
from queuewise.usage import hours
from queuewise.workflows.findings import STANDING, renewed_standing

log = logging.getLogger(__name__)

KEPT: Sequence[Summary] = (
    *(known.KNOWN, totals.TOTALS, timeline.DAYS, distributions.CELLS, measuring.WORST_JOBS, sightings.UNFINISHED),
    *(hours.MONTHLY, hours.DAILY, *similar.SUMMARIES),
)
# Fewer jobs than these are read about as quickly as their summaries.
LEAST_JOBS_IN_A_STORE, LEAST_JOBS_IN_A_MONTH = 200_000, 10_000


def summarize_store(source: Source) -> None:
    """Write the summaries that are missing, and remove those of replaced months. The jobs are safe either way."""
    # The pages will not be given this command's flags.
    reader = Reader.of(Source(store=source.store, config=source.config, progress=source.progress))
    try:
        _summarize(reader)
    except StoreError as error:
        log.warning("The jobs are stored, but answers will be slow until their summaries are too. %s", error)


def _summarize(reader: Reader) -> None:
    store, months = reader.site.store, reader.origin.months
    files, before = store.summaries, store.summaries.listed()
    files.write(CONTENTS, {recipe(): months.contents}, [months.snapshot])
    stretches = []
    if is_large := sum(months.sizes.values()) >= LEAST_JOBS_IN_A_STORE:
        small = {month for month in months.older if months.sizes[month] < LEAST_JOBS_IN_A_MONTH}
        stretches = [[month] for month in months.sizes if month not in small]
        stretches += [months.older] if months.older else []
    wanted = {CONTENTS, *map(months.file_for, stretches), *([STANDING] if is_large else [])}
    for done, stretch in enumerate(stretches):
        reader.source.progress("Summarizing", done, len(stretches))
        names = [months.table_for(kind, reader.terms) for kind in KEPT]
        if not files.tables_in(months.file_for(stretch)).issuperset(names):
            parts = zip(names, KEPT, reader.summaries(*KEPT, months=stretch), strict=True)
            tables = {name: _as_stored(kind, rows, len(stretch)) for name, kind, rows in parts}
            is_cold = len(stretch) == 1 and stretch[0] in months.older
            files.write(months.file_for(stretch), tables, [months.snapshot], is_cold=is_cold)
    if is_large and (tables := renewed_standing(reader)):
        files.write(STANDING, tables, [months.snapshot])
    # After another writer's commit, these may be the ones that are wanted.
    if not months.snapshot.is_outdated():
        files.remove(before - wanted)


def _as_stored(kind: Summary, rows: pl.LazyFrame, months: int) -> pl.DataFrame:
    merged = kind.merge(rows) if months > 1 else rows
    return (merged.sort("username") if kind.is_large else merged).collect()
