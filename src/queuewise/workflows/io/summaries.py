"""The stored runs' scores and job records, from summaries that are built where they are missing."""

from __future__ import annotations

import os

import polars as pl
from polars import col

from queuewise.io.limits import LIMITS, SIZES
from queuewise.io.scores import USAGE, Scores
from queuewise.query.site import Site
from queuewise.series.records import attempts_named, distinct_records, records_of
from queuewise.series.samples import RUNS
from queuewise.store.io_summaries import IoSummaries, IoSummary
from queuewise.store.series import StoredSeries
from queuewise.threads import Spread, in_threads
from queuewise.workflows.io.attempts import Attempts
from queuewise.workflows.io.blocks import from_store

# To read so few months again takes less time than to write the summary.
_MOST_MONTHS_BEHIND = 3


class Summaries:
    """With `writes`, what had to be built is kept. Without it, that is done only for the store's owner."""

    def __init__(self, site: Site, stored: StoredSeries, *, writes: bool = False) -> None:
        self._site, self._stored, self._files = site, stored, IoSummaries(stored)
        # A folder that root has made while reading would shut the owner out.
        self._writes = writes or site.store.path.stat().st_uid == os.geteuid()

    def scores(self, limits: pl.DataFrame | None, spread: Spread = in_threads) -> Scores:
        """Score every stored run by these limits, or with none by the site's own."""
        settings = self._site.settings.io.min_segments if limits is None else limits.select(LIMITS.names()).rows()
        if kept := self._files.read("scores", settings):
            usage = pl.DataFrame(kept.notes["usage"], USAGE, orient="row")
            sizes = pl.DataFrame(kept.notes["sizes"], SIZES, orient="row")
            return Scores(_with_job_ids(kept.rows), usage, sizes)
        scores = from_store(self._site, self._stored, spread).scores(limits)
        if self._writes:
            notes = {"usage": scores.usage.rows(), "sizes": scores.sizes.rows()}
            self._files.write("scores", settings, IoSummary(_with_plain_ids(scores.runs), notes))
        return scores

    def records(self, ids: pl.Series, attempts: Attempts) -> pl.DataFrame:
        """Give `records_of` the ids of all stored runs, and read only the months of jobs that have changed."""
        if (snapshot := attempts.snapshot) is None or not snapshot.files:
            return records_of(ids, attempts.all())
        files = {month: path.name for month, path in snapshot.files.items()}
        kept = self._files.read("records", attempts.cluster)
        known = kept.notes if kept else {}
        changed = [month for month, name in files.items() if known.get(month) != name]
        parts = [_with_job_ids(kept.rows).filter(col("month").is_in(files.keys() - changed))] if kept else []
        if changed:
            months = (attempts.of_month(month).with_columns(month=pl.lit(month)) for month in changed)
            parts.append(attempts_named(ids, pl.concat(months)))
        found = pl.concat(parts)
        if self._writes and (not kept or len(changed) > _MOST_MONTHS_BEHIND):
            self._files.write("records", attempts.cluster, IoSummary(_with_plain_ids(found), files), [snapshot])
        return distinct_records(found.drop("month"))


def _with_plain_ids(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.cast({"job_id": pl.String})


def _with_job_ids(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.cast({"job_id": RUNS["job_id"]})
