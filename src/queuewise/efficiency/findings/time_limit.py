"""Time limits far above the run time, which keep jobs out of the gaps that backfilling could use."""

from __future__ import annotations

from collections.abc import Iterator

from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings.groups import Finding, Group, SimilarJobs, subject
from queuewise.efficiency.findings.requests import Request, round_limit
from queuewise.jobs import units


def excess_time(similar: SimilarJobs, settings: FindingSettings) -> Iterator[tuple[Group, Finding]]:
    groups = similar.groups(
        col("judged") & (col("state") == "completed") & (col("limit_seconds") > settings.excess_time_limit_seconds),
        peak=col("run_seconds").max(),
        timed_out=(col("state") == "timeout").any(),
    ).filter(~col("timed_out"), col("peak") / col("limit_seconds") < settings.excess_time_below)
    for group in groups.iter_rows(named=True):
        limit = group["limit_seconds"]
        seconds = round_limit(group["peak"] * (1 + settings.margin))
        if seconds < limit:
            evidence = (
                f"{subject(group)} asked for {units.duration(limit)} and ran at most {units.duration(group['peak'])} "
                f"({units.percent(group['peak'] / limit)})."
            )
            unused = group["jobs"] * limit / 3600 - group["hours"]
            advice = "Ask for less time, and start sooner."
            yield group, Finding(group["jobs"], unused, "time", evidence, advice, Request(limit_seconds=seconds))
