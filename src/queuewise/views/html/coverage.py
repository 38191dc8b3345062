"""How much of the data could be rated, and by what rule."""

from __future__ import annotations

from polars import col

from queuewise.efficiency.waste import Overview
from queuewise.jobs import plausibility
from queuewise.jobs.measures import ratio
from queuewise.jobs.units import counted
from queuewise.views.html.blocks import Prose, Section, lack, table

_TITLE = "The site rule's rating"
_DEFAULT_RULE = (
    "A job is inefficient if it used under 10% of its CPU time and under half of its memory, as in Open XDMoD. That "
    "catches only the plainest cases, and passes a job whose memory use is unknown, so no ranking goes by it."
)
_PARTS = (
    "All the hours of a job that failed or hit a limit count as lost. Those of other jobs are split into used and idle "
    "by their CPU time, but the cores of a job that keeps its GPUs busy count as used. No program keeps every core "
    "busy, so not all idle hours can be won back."
)


def coverage(facts: Overview) -> Section:
    rows = facts.totals.reasons.with_columns(
        share_of_jobs=col("jobs") / col("jobs").sum(),
        share_of_core_hours=ratio(col("core_hours"), col("core_hours").sum()),
    )
    notes = [
        f"{counted(count, 'job')} had {plausibility.KINDS[kind]}, which was corrected or left out."
        for kind, count in facts.totals.mended.items()
        if count
    ]
    if facts.rejected_rows:
        notes.append(f"{counted(facts.rejected_rows, 'row')} of the log could not be read, and count nowhere.")
    whole, faults = facts.totals.whole, [lack(" ".join(notes))] if notes else []
    if whole["unrated_jobs"] == whole["jobs"] and not facts.known["cpu_seconds"]:
        return Section(_TITLE, blocks=[lack("No job can be rated without its CPU time."), *faults])
    notes = [_PARTS]
    if not facts.rated_by_current_rule:
        notes.append(
            "Some jobs keep the rating of an earlier rule, until queuewise reprocess is run. The current rule:"
        )
    notes.append(_DEFAULT_RULE if facts.rule.origin is None else "Jobs are rated by the site's own rule:")
    shown = table(rows, ["reason", "jobs", "share_of_jobs", "core_hours", "share_of_core_hours"])
    rule = [Prose([facts.rule.text.strip()], "code")] if facts.rule.origin else []
    lead = (
        "The rule passes or fails whole jobs, so a job that it rates as efficient may still have left many hours idle. "
        "A job whose CPU use is unknown is shown apart, and never counted as efficient."
    )
    return Section(_TITLE, lead, [shown, Prose(notes), *rule, *faults])
