"""The findings on a reader's jobs. Those over all time stand in the store, and are renewed stem by stem."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache, partial

import polars as pl
from polars import col

from queuewise.efficiency.findings import (
    RESULT,
    STEM_FINDINGS,
    Sizing,
    costliest_first,
    find_waste,
    lines_of,
    short_jobs,
)
from queuewise.efficiency.findings.lines import LINES
from queuewise.efficiency.findings.similar import EXAMPLES, FIGURES, SUMMARIES, Similar
from queuewise.query.access import visible
from queuewise.query.filters import is_one_of
from queuewise.query.reader import Reader
from queuewise.store.summaries import digest
from queuewise.workflows.caution import nodes_of, site_caution

STANDING = "findings"
_STEMS = pl.Schema({"stem_key": pl.UInt64, "digest": pl.UInt64})
_STEMS_AT_ONCE = 50_000
_FIRST_FINDINGS, _MOST_JOBS_FOR_A_GLANCE = 3, 300_000


def findings_of(reader: Reader, dismissed: Collection[str] | None = None, *, outdated: bool = False) -> pl.LazyFrame:
    """Return the findings, the costliest first. By default, those that the store has as dismissed are left out."""
    if dismissed is None and not outdated and (found := _standing(reader)) is not None:
        return found
    return _from_summaries(reader, dismissed, outdated)


def first_findings(reader: Reader, jobs: int) -> pl.DataFrame:
    """Return the first few findings on so many jobs, unless that would take seconds."""
    if (found := _standing(reader)) is None:
        found = _from_summaries(reader, None, False) if jobs <= _MOST_JOBS_FOR_A_GLANCE else RESULT.to_frame().lazy()
    return found.head(_FIRST_FINDINGS).collect()


def _from_summaries(reader: Reader, dismissed: Collection[str] | None, outdated: bool) -> pl.LazyFrame:
    period = Similar(*reader.summaries(*SUMMARIES))
    is_all = not (reader.source.since or reader.narrowings) and reader.can_choose_by(("cluster", "username"))
    return findings_on(reader, period, period if is_all else None, dismissed, outdated=outdated).lazy()


def findings_on(
    reader: Reader,
    period: Similar,
    history: Similar | None,
    dismissed: Collection[str] | None = None,
    *,
    outdated: bool = False,
) -> pl.DataFrame:
    """Return the findings on these jobs. Without a `history`, their owners' is taken from the reader's cluster."""
    owners = period.figures.select("cluster", "username").unique().collect()
    history = history or _history_of(reader, owners["username"], period)
    dismissed = reader.site.store.dismissals.ids() if dismissed is None else dismissed
    # A user may see all of their own history, and an account's manager only part of another's.
    may_see = visible(reader.caller) if reader.caller and reader.caller.accounts else None
    found = [STEM_FINDINGS.to_frame()]
    for cluster in owners["cluster"].unique():
        is_there = is_one_of("cluster", [cluster])
        some = period.where(is_there)
        whole = some if history is period else history.where(is_there)
        found.append(find_waste(some, whole, _sizing(reader, cluster, dismissed), visible=may_see, outdated=outdated))
    return costliest_first(pl.concat(found)).select(RESULT.names())


def _history_of(reader: Reader, usernames: pl.Series, period: Similar) -> Similar:
    theirs = reader.history().of_everyone().where(is_one_of("username", usernames.unique().to_list()))
    figures, examples = theirs.summaries(FIGURES, EXAMPLES)
    # Floods are only ever those of the period.
    return Similar(figures, examples, period.floods)


def stored_lines(reader: Reader, cluster: str | None, username: str | None = None) -> pl.DataFrame:
    """Return the line to paste of each group of the cluster, or of one of its users, as `findings` gives it."""
    there = reader.history().of_cluster(cluster)
    # In a log without users, all jobs are everyone's.
    theirs = there.where(is_one_of("username", [username, None])) if username else there
    sizing = _sizing(reader, cluster, reader.site.store.dismissals.ids())
    parts = _in_parts(Similar(*theirs.summaries(*SUMMARIES)))
    return pl.concat([LINES.to_frame(), *(lines_of(part, sizing) for part in parts)])


def renewed_standing(reader: Reader) -> dict[str, pl.DataFrame]:
    """Return the tables of the file STANDING, or none if it is up to date."""
    reader = reader.history().of_everyone().with_filters(cluster=None)
    terms, state = _names(reader)
    summaries = reader.site.store.summaries
    if f"rows.{terms}.{state}" in (tables := summaries.tables_in(STANDING)):
        return {}
    old_rows, old_stems = STEM_FINDINGS.to_frame().lazy(), _STEMS.to_frame().lazy()
    for name in (name.removeprefix("rows") for name in tables if name.startswith(f"rows.{terms}.")):
        old_rows, old_stems = summaries.read(STANDING, f"rows{name}", f"stems{name}") or (old_rows, old_stems)
    history, dismissed = Similar(*reader.summaries(*SUMMARIES)), reader.site.store.dismissals.ids()
    found, all_stems = [STEM_FINDINGS.to_frame()], [_STEMS.to_frame()]
    for cluster in reader.origin.clusters:
        there, sizing = history.where(is_one_of("cluster", [cluster])), _sizing(reader, cluster, dismissed)
        digests = _digests(reader, there, sizing)
        all_stems.append(digests.drop("username"))
        changed = digests.join(old_stems.collect(), on=_STEMS.names(), how="anti")
        found += (find_waste(part, part, sizing) for part in _in_parts(there, changed))
    unchanged = (stems_now := pl.concat(all_stems)).lazy().join(old_stems, on=_STEMS.names())
    found.append(old_rows.join(unchanged, on="stem_key", how="semi").collect())
    return {f"rows.{terms}.{state}": costliest_first(pl.concat(found)), f"stems.{terms}.{state}": stems_now}


def _standing(reader: Reader) -> pl.LazyFrame | None:
    """Return the reader's findings, if they are among those that stand in the store."""
    if reader.source.paths or any(reader.period) or not reader.can_choose_by(("cluster", "username")):
        return None
    months, summaries = reader.months(), reader.site.store.summaries
    terms, state = _names(reader)
    if found := summaries.read(STANDING, name := f"rows.{terms}.{state}"):
        reader.origin.months.verify(months, changed_after=summaries.written_at(STANDING))
    elif any(table.startswith(f"rows.{terms}.") for table in summaries.tables_in(STANDING)):
        # A finding was dismissed since, or a writer has yet to finish.
        found = [rows.lazy() for table, rows in renewed_standing(reader).items() if table == name]
    return reader.chosen_of(found[0]).select(RESULT.names()) if found else None


def _names(reader: Reader) -> tuple[str, str]:
    months = reader.origin.months
    files = [path.name for path in months.snapshot.files.values()]
    clusters = months.contents["cluster"].unique().sort()
    nodes = [nodes_of(reader, cluster).rows() for cluster in clusters]
    return months.terms_digest(reader.terms), digest(files, sorted(reader.site.store.dismissals.ids()), nodes)


def _digests(reader: Reader, similar: Similar, sizing: Sizing) -> pl.DataFrame:
    """Return for each stem a number that changes whenever its findings may."""
    stems = similar.figures.filter(~col("hung")).group_by("stem_key").agg(col("username").first(), col("digest").sum())
    floods = short_jobs.floods(similar.floods, sizing.settings).lazy()
    rounded = floods.with_columns(pl.selectors.float().round_sig_figs(9))
    flooded = rounded.select("stem_key", flood=pl.struct(pl.all()).hash())
    dismissals = [(one.username, one.finding_id) for one in reader.site.store.dismissals.entries()]
    dismissed = pl.LazyFrame(dismissals, {"username": pl.String, "dismissed": pl.String}, orient="row")
    caution = sizing.caution()
    limits = caution.maxima.sort("cluster", "queue").rows()
    margins = digest(sorted(caution.widenings.items()), limits, caution.gpu_types.rows(), caution.nodes.rows())
    return (
        stems.join(flooded, on="stem_key", how="left")
        .join(
            dismissed.group_by("username").agg(col("dismissed").sort().str.join()),
            on="username",
            how="left",
            nulls_equal=True,
        )
        .select(
            "username", "stem_key", digest=pl.struct("digest", "flood", "dismissed", margins=pl.lit(margins)).hash()
        )
        .collect()
    )


def _in_parts(similar: Similar, stems: pl.DataFrame | None = None) -> Iterator[Similar]:
    """Yield these stems, each with its `username`, or else all. They come a few at a time, to bound the memory."""
    if stems is None:
        stems = similar.figures.select("username", "stem_key").unique().collect()
    for some in stems.sort("username").iter_slices(_STEMS_AT_ONCE):
        yield similar.where(is_one_of("username", some["username"].unique().to_list())).of_stems(some["stem_key"])


def _sizing(reader: Reader, cluster: str | None, dismissed: Collection[str]) -> Sizing:
    return Sizing(reader.site.settings.findings, cache(partial(site_caution, reader, cluster)), dismissed)
