"""Floods of tiny jobs, each of which costs the scheduler as much as a long one."""

from __future__ import annotations

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency import hours
from queuewise.efficiency.findings.groups import Finding, Group, shown_name
from queuewise.jobs import units
from queuewise.jobs.measures import CORE_HOURS

_BUNDLE_SECONDS = 1800


def floods(similar: pl.DataFrame, settings: FindingSettings) -> list[Group]:
    """Each user's flood, which may span groups. It stands with the group that has most of its jobs."""
    if similar.height <= settings.short_jobs_per_day:
        return []
    owner = ("cluster", "username")
    return (
        similar.lazy()
        .filter(col("run_seconds") < settings.short_job_seconds, col("state") != "running", ~col("killed"))
        .with_columns(day=col("start_time").dt.date())
        .filter(col("day").is_not_null())
        .filter(pl.len().over(*owner, "day") > settings.short_jobs_per_day)
        .sort(pl.len().over("group"), "job_id", descending=[True, False])
        .group_by(owner)
        .agg(
            col("group", "account", "name", "stem", "job_id").first(),
            one_name=col("name").n_unique() == 1,
            jobs=pl.len(),
            days=col("day").n_unique(),
            peak=col("run_seconds").max().clip(lower_bound=1),
            core_hours=CORE_HOURS.sum(),
            cost=pl.sum_horizontal(hours.costs(settings).values()).sum(),
        )
        .with_columns(name=shown_name(col("one_name")))
        .collect()
        .to_dicts()
    )


def tell(flood: Group) -> Finding:
    evidence = (
        f"{units.counted(flood['jobs'], 'job')} of at most {flood['peak']} s each, "
        f"within {units.counted(flood['days'], 'day')}."
    )
    bundle = max(2, _BUNDLE_SECONDS // flood["peak"])
    advice = f"Bundle them: run {bundle:,} in a loop in each job, which then takes up to half an hour."
    return Finding(flood["jobs"], flood["core_hours"], flood["cost"], evidence, advice)
