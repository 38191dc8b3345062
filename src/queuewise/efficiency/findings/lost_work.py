"""Jobs that were killed, again and again, at a limit that their owner set."""

from __future__ import annotations

from collections.abc import Iterator

from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings.groups import Finding, Group, SimilarJobs, subject
from queuewise.efficiency.findings.requests import Request, round_limit, whole_gib
from queuewise.jobs import units

# A killed job's need is unknown, so its margin is wider than for one that finished.
_GROWTH = 1.5


def lost_work(similar: SimilarJobs, settings: FindingSettings) -> Iterator[tuple[Group, Finding]]:
    def killed(state: str) -> Iterator[Group]:
        groups = similar.groups(
            (col("run_seconds") >= settings.min_run_seconds) & (col("state") == state),
            runs=col("run_seconds").count(),
            peak_seconds=col("run_seconds").max(),
            peak_bytes=col("node_memory_used_bytes").max(),
        )
        return groups.filter(col("jobs") >= settings.lost_work_jobs, col("cpus") > 0).iter_rows(named=True)

    def finding(group: Group, cause: str, advice: str, request: Request) -> Finding:
        evidence = f"{subject(group)} of {group['runs']:,} {cause}."
        return Finding(group["jobs"], group["hours"] * group["cpus"], "cpu", evidence, advice, request)

    for group in killed("timeout"):
        limit = group["limit_seconds"] or group["peak_seconds"]
        seconds = round_limit(max(limit * _GROWTH, group["peak_seconds"] * (1 + settings.margin)))
        advice = "Unless they resume from checkpoints, that work is lost. Ask for more time, if the queue allows it."
        yield (
            group,
            finding(group, f"hit the time limit of {units.duration(limit)}", advice, Request(limit_seconds=seconds)),
        )
    for group in killed("out_of_memory"):
        if per_node := max((group["memory_bytes"] or 0) / (group["nodes"] or 1), group["peak_bytes"] or 0):
            cause = f"ran out of memory at {units.size(group['memory_bytes'] or per_node)}"
            yield group, finding(group, cause, "Ask for more memory.", Request(node_gib=whole_gib(per_node * _GROWTH)))
