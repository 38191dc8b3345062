"""The segments that a command works on: cut from its series, or with none, the store's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import polars as pl

from queuewise.errors import StoreError
from queuewise.io import limits, quantiles
from queuewise.query.loading import Loaded
from queuewise.query.site import Site
from queuewise.readers.series import jobs_ahead
from queuewise.series.blocks import BlockPlan
from queuewise.series.cutting import cut
from queuewise.series.records import records_of
from queuewise.series.samples import RUNS, Cut
from queuewise.store.series import StoredSeries
from queuewise.store.spill import Spill
from queuewise.threads import Spread, in_threads
from queuewise.workflows.io.reading import Sorting, attempts_of

_Out = TypeVar("_Out")


@dataclass(frozen=True)
class Blocks:
    site: Site
    attempts: pl.LazyFrame
    runs: dict[int, pl.DataFrame]
    segments: Callable[[int], pl.DataFrame]
    spread: Spread = in_threads

    def each(self, task: str, work: Callable[[Cut], _Out], numbers: Iterable[int] | None = None) -> Iterator[_Out]:
        """No block needs another."""
        chosen = list(self.runs if numbers is None else numbers)

        def read(block: int) -> Cut:
            return Cut(self.runs[block], self.segments(block))

        # Only this process can read the blocks. Its own threads each read theirs, which keeps fewer in memory.
        is_local = self.spread is in_threads
        results = (
            in_threads(lambda block: work(read(block)), chosen) if is_local else self.spread(work, map(read, chosen))
        )
        for done, result in enumerate(results):
            self.site.source.progress(task, done + 1, len(chosen))
            yield result

    def census(self) -> limits.Census:
        return limits.Census.joined(self.each("Counting segments", limits.Census.of))

    def own_limits(self, census: limits.Census) -> pl.DataFrame:
        populations = census.populations()
        largest = self.each("Finding limits", lambda block: quantiles.largest_values(block, populations))
        return quantiles.site_limits(populations, largest, self.site.settings.io.min_segments)


def by_block(records: pl.DataFrame, plan: BlockPlan) -> Callable[[int], pl.DataFrame]:
    numbered = records.with_columns(block=pl.Series(list(map(plan.block, records["job_id"])), dtype=pl.Int64))
    parts = numbered.partition_by("block", as_dict=True, include_key=False)
    return lambda block: parts.get((block,), records.clear())


@contextmanager
def from_series(site: Site, paths: Sequence[str], files: Loaded | None = None) -> Iterator[Blocks]:
    """With `files`, the source's input format is theirs."""
    attempts, runs = attempts_of(site, site.source.cluster, files), {}
    sorting = Sorting(site, paths, attempts, None if files else site.source.input_format)
    foreseen = jobs_ahead(paths, sorting.reading)
    plan = BlockPlan.as_stored() if foreseen is None else BlockPlan.by_last_row(foreseen)

    @cache
    def records() -> Callable[[int], pl.DataFrame]:
        return by_block(records_of(sorting.ids if foreseen is None else foreseen["job_id"], attempts), plan)

    with Spill() as segments:
        with Spill() as samples:
            whole_blocks = ((block, samples.take(block), records()(block)) for block in sorting.fill(samples, plan))
            for block, (whole, tally) in in_threads(lambda work: (work[0], cut(*work[1:])), whole_blocks):
                runs[block] = whole.runs
                segments.add(block, whole.segments)
                sorting.reading.tally.update(tally)
                if len(sorting.ids):
                    site.source.progress("Cutting into segments", len(runs), len({*runs, *samples.blocks}))
        sorting.tell_oddities()
        yield Blocks(site, attempts, runs, segments.read)


def from_store(site: Site, stored: StoredSeries | None) -> Blocks:
    if stored is None:
        whose = f" of {site.source.cluster}" if site.source.cluster else ""
        raise StoreError(
            f"There is no I/O data{whose} in {site.store.path}. Name files of series, or store them with "
            "`queuewise io ingest`."
        )
    runs = {block: stored.read("runs", block).select(RUNS.names()) for block in stored.blocks}
    attempts = attempts_of(site, stored.cluster or site.source.cluster)
    return Blocks(site, attempts, runs, lambda block: stored.read("segments", block))
