"""How much of the data could be rated, and by what rule."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.efficiency.summary import IS_INEFFICIENT, IS_UNRATED
from queuewise.jobs import plausibility
from queuewise.jobs.measures import ratio, total
from queuewise.jobs.trust import DOUBTS
from queuewise.jobs.units import counted
from queuewise.views.html.blocks import Prose, Section, table
from queuewise.views.html.facts import Waste

_REASONS = {
    "Inefficient": IS_INEFFICIENT,
    "Efficient": ~IS_UNRATED,
    **{f"Unrated: {doubt.reason}": doubt.holds for doubt in DOUBTS},
    "Unrated: has not run": ~col("started"),
    "Unrated: ran for under a second": col("run_seconds") == 0,
    "Unrated: no CPU time in the log": col("cpu_seconds").is_null(),
    "Unrated: the rule could not tell": pl.lit(True),
}
_DEFAULT_RULE = (
    "A job is inefficient if it used under 10% of its CPU time and under half of its memory, as in Open XDMoD. That "
    "catches only the plainest cases, and passes a job whose memory use is unknown, so no ranking goes by it."
)
_PARTS = (
    "All the hours of a job that failed or hit a limit count as lost. Those of other jobs are split into used and idle "
    "by their CPU time, but the cores of a job that keeps its GPUs busy count as used. No program keeps every core "
    "busy, so not all idle hours can be won back."
)


def coverage(facts: Waste) -> Section:
    first_that_holds = pl.coalesce(pl.when(holds).then(index) for index, holds in enumerate(_REASONS.values()))
    rows = (
        facts.jobs.group_by(reason=first_that_holds)
        .agg(jobs=pl.len(), core_hours=total(col("core_hours")))
        .sort("reason")
        .collect()
        .with_columns(
            col("reason").replace_strict(dict(enumerate(_REASONS))),
            share_of_jobs=col("jobs") / col("jobs").sum(),
            share_of_core_hours=ratio(col("core_hours"), col("core_hours").sum()),
        )
    )
    notes = [_PARTS]
    mended = facts.jobs.select(plausibility.has(kind).sum().alias(kind) for kind in plausibility.KINDS).collect()
    notes += [
        f"{counted(count, 'job')} had {plausibility.KINDS[kind]}, which was corrected or left out."
        for kind, count in mended.row(0, named=True).items()
        if count
    ]
    if facts.rejected_rows:
        notes.append(f"{counted(facts.rejected_rows, 'row')} of the log could not be read, and count nowhere.")
    if not facts.rated_by_current_rule:
        notes.append(
            "Some jobs keep the rating of an earlier rule, until queuewise reprocess is run. The current rule:"
        )
    notes.append(_DEFAULT_RULE if facts.rule.origin is None else "Jobs are rated by the site's own rule:")
    shown = table(rows, ["reason", "jobs", "share_of_jobs", "core_hours", "share_of_core_hours"])
    rule = [Prose([facts.rule.text.strip()], "code")] if facts.rule.origin else []
    lead = "A job whose CPU use is unknown is shown apart, and never counted as efficient."
    return Section("The site rule's rating", lead, [shown, Prose(notes), *rule])
