"""GPUs that were held and not used."""

from __future__ import annotations

import math
from collections.abc import Iterator

from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings.groups import Finding, Group, SimilarJobs, of_counted, subject
from queuewise.efficiency.findings.requests import Request
from queuewise.jobs import units
from queuewise.jobs.measures import GPU_UTILIZATION, RUN_HOURS

_NEVER_TOUCHED = 0.005


def idle_gpu(similar: SimilarJobs, settings: FindingSettings) -> Iterator[tuple[Group, Finding]]:
    groups = similar.groups(
        col("judged") & (col("gpus") > 0) & GPU_UTILIZATION.is_not_null(),
        busy_hours=of_counted(GPU_UTILIZATION * RUN_HOURS).sum(),
        peak=GPU_UTILIZATION.max(),
    )
    for group in groups.filter(col("busy_hours") / col("hours") < settings.idle_gpu_below).iter_rows(named=True):
        held, nodes = group["gpus"], group["nodes"] or 1
        node_gpus = max(1, math.ceil(group["peak"] * held * (1 + settings.margin) / nodes))
        if group["peak"] < _NEVER_TOUCHED:
            advice, node_gpus = "The GPUs were not used. Check that the code finds them, or ask for none.", 0
        elif node_gpus * nodes < held:
            advice = f"Ask for {units.counted(node_gpus, 'GPU')}{' on each node' * (nodes > 1)}."
        elif group["peak"] < settings.idle_gpu_below:
            advice = "Find what the GPU waits for, often its data. If the code also runs on CPUs, ask for none."
            node_gpus = 0
        else:
            continue
        evidence = (
            f"{subject(group)} held {units.counted(held, 'GPU')} at "
            f"{units.percent(group['busy_hours'] / group['hours'])} utilization; "
            f"the busiest reached {units.percent(group['peak'])}."
        )
        wasted = (group["hours"] - group["busy_hours"]) * held
        yield group, Finding(group["jobs"], wasted, "gpu", evidence, advice, Request(node_gpus=node_gpus))
