"""Which jobs strain the file system."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from polars import col

from queuewise.errors import LogError, StoreError
from queuewise.io import assessment, scores
from queuewise.io.assessment import Assessment, Case
from queuewise.io.limits import for_each_series
from queuewise.query.access import scope
from queuewise.query.choices import IoBy, IoRank, check_choice
from queuewise.query.filters import conditions
from queuewise.query.loading import Loaded
from queuewise.query.site import Site
from queuewise.query.source import AnyPath, Source, paths_in
from queuewise.series.records import with_records
from queuewise.series.samples import RUN
from queuewise.threads import in_threads
from queuewise.views.io_words import limit_notes
from queuewise.workflows.io.blocks import Blocks, from_series, from_store
from queuewise.workflows.io.stored import MOST_CASES, given_limits, stored_series
from queuewise.workflows.outputs import refuse_overwriting, write_text
from queuewise.workflows.spreading import spread_over

log = logging.getLogger(__name__)

_MOST_UNKNOWN = 100_000


@dataclass(frozen=True)
class IoAssessment:
    rows: pl.DataFrame
    """As `queuewise io assess` prints them."""
    limits: pl.DataFrame
    """As `queuewise io limits` prints them."""


def assess_io(
    source: Source,
    series: AnyPath | Sequence[AnyPath] = (),
    *,
    limits: AnyPath | None = None,
    by: str = "job",
    rank: str = "intensity",
    output: AnyPath | None = None,
    dask: str | None = None,
) -> IoAssessment:
    """Score these series, or with none the store's. The source's logs, or else the store, say whose the jobs are.

    `limits` is a CSV file. `output` names an HTML file to write. `dask` is the address of a Dask scheduler.
    """
    check_choice("--by", by, IoBy)
    check_choice("--rank", rank, IoRank)
    site = Site(source)
    if output:
        refuse_overwriting(source, Path(output), other_inputs=[*paths_in(series), *([str(limits)] if limits else [])])
    own, spread = given_limits(site, limits), spread_over(dask, in_threads)
    with _blocks(site, paths_in(series)) as local:
        blocks = replace(local, spread=spread)
        found, of_series = _assess(blocks, own, MOST_CASES if output else 0, None if by == "job" else 0)
        if by in ("job", "user"):
            rows = assessment.ranking(found, by, rank)
        else:
            jobs = found.jobs
            parts = blocks.each("Listing scores", lambda block: assessment.score_rows(block, jobs, of_series, by))
            rows = pl.concat(parts).pipe(lambda rows: rows.sort(rows.columns))
    for note in limit_notes(found.usage):
        log.warning("%s", note)
    if output:
        from queuewise.views.html import render_io

        write_text(Path(output), [render_io(found)])
    return IoAssessment(rows, found.usage)


def io_for_report(site: Site, series: Sequence[str], files: Loaded | None) -> Assessment | str:
    """Or why there is none."""
    own = given_limits(site, None)
    if series:
        with from_series(site, series, files) as blocks:
            return _assess(blocks, own, MOST_CASES, _MOST_UNKNOWN)[0]
    try:
        if site.source.paths or not (stored := stored_series(site)):
            return (
                "There is no I/O data, which accounting logs lack. Give series with --io, or store them with "
                "`queuewise io ingest`."
            )
        return _assess(from_store(site, stored), own, MOST_CASES, _MOST_UNKNOWN)[0]
    except StoreError as error:
        return str(error)


@contextmanager
def _blocks(site: Site, paths: Sequence[str]) -> Iterator[Blocks]:
    if paths:
        with from_series(site, paths) as blocks:
            yield blocks
    else:
        yield from_store(site, stored_series(site))


def _assess(
    blocks: Blocks, limits: pl.DataFrame | None, most_cases: int, most_unknown: int | None
) -> tuple[Assessment, pl.DataFrame]:
    """With the limits of each file system and metric. Filters choose jobs, and leave the limits as they are."""
    chosen = [rule for flag, rule in conditions(blocks.site, col("end_time")).items() if flag != "--cluster"]
    census = blocks.census()
    limits = blocks.own_limits(census) if limits is None else limits
    of_series = for_each_series(limits, census.sizes())
    numbered = pl.concat(runs.with_columns(block=block) for block, runs in blocks.runs.items())
    known = with_records(numbered, blocks.attempts).partition_by("block", as_dict=True)
    blocks = replace(blocks, runs={block: runs for (block,), runs in known.items()})
    parts = list(blocks.each("Scoring", lambda block: scores.assess_runs(block, of_series)))
    if not parts:
        raise LogError("No sample lies within the run of its job. Check the time zones of the series and of the log.")
    is_chosen = pl.all_horizontal(scope(blocks.site.source), *chosen)
    jobs, unlisted = assessment.all_jobs(pl.concat(runs for runs, _ in parts), blocks.attempts, is_chosen, most_unknown)
    usage = scores.usage_table(limits, of_series, pl.concat(counts for _, counts in parts))
    top = scores.worth_a_look(jobs, most_cases)
    wanted = blocks.each(
        "Reading the first jobs",
        lambda block: block.segments.join(top, on=RUN, how="semi"),
        top["block"].unique(),
    )
    cases: list[Case] = assessment.cases(top, pl.concat(wanted), of_series) if top.height else []
    return Assessment(jobs, unlisted, usage, cases, blocks.site.zone_of(None)[0]), of_series
