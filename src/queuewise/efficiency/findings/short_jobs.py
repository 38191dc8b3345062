"""Floods of tiny jobs, each of which costs the scheduler as much as a long one."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings.groups import Finding, Group, SimilarJobs, shown_name, subject
from queuewise.efficiency.findings.requests import Request, round_limit
from queuewise.jobs import units
from queuewise.jobs.measures import CORE_HOURS

_BUNDLE_SECONDS = 1800


def short_jobs(similar: SimilarJobs, settings: FindingSettings) -> Iterator[tuple[Group, Finding]]:
    owner = ("cluster", "username")
    floods = (
        similar.jobs.lazy()
        .filter(col("run_seconds") < settings.short_job_seconds, col("state") != "running")
        .with_columns(day=col("start_time").dt.date())
        .filter(col("day").is_not_null())
        .with_columns(that_day=pl.len().over(*owner, "day"))
        .filter(col("that_day") > settings.short_jobs_per_day)
        .sort(pl.len().over(*owner, "stem"), "job_id", descending=[True, False])
        .group_by(owner)
        .agg(
            col("account", "name", "stem", "job_id", "scheduler", "nodes", "cpus", "gpus", "memory_bytes").first(),
            one_name=col("name").n_unique() == 1,
            jobs=pl.len(),
            days=col("day").n_unique(),
            peak=col("run_seconds").max().clip(lower_bound=1),
            core_hours=CORE_HOURS.sum(),
        )
        .with_columns(name=shown_name(col("one_name")))
    )
    for group in floods.collect().iter_rows(named=True):
        bundle = max(2, _BUNDLE_SECONDS // group["peak"])
        request = Request(limit_seconds=round_limit(bundle * group["peak"] * (1 + settings.margin)))
        evidence = f"{subject(group)} of at most {group['peak']} s each, within {units.counted(group['days'], 'day')}."
        advice = f"Bundle them: run {bundle} in a loop in each job."
        yield group, Finding(group["jobs"], group["core_hours"], "cpu", evidence, advice, request)
