"""Kinds of waste. A finding says what happened in a period; its line to paste is sized on the whole history."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from hashlib import blake2b

import polars as pl
from polars import col

from queuewise.config import FindingSettings
from queuewise.efficiency.findings import cpu, gpu, groups, lost_work, memory, short_jobs, time_limit
from queuewise.efficiency.findings.directives import directive_for
from queuewise.efficiency.findings.grounds import grounds, runs_behind, why_no_line
from queuewise.efficiency.findings.groups import (
    RECENCY,
    REQUEST,
    STEM,
    Finding,
    Group,
    figures,
    shown_name,
    with_groups,
)
from queuewise.efficiency.findings.lines import LINES, as_lines
from queuewise.efficiency.findings.requests import PARTS, Caution, usual_caution, with_requests

KINDS = (
    *(cpu.SERIAL, cpu.IDLE_CPU, gpu.IDLE_GPU, memory.EXCESS_MEMORY, time_limit.EXCESS_TIME),
    *(lost_work.TIMED_OUT, lost_work.RAN_OUT, lost_work.HUNG),
)
FINDINGS = (*dict.fromkeys(kind.name for kind in KINDS), "short_jobs")
COLUMNS = (*groups.COLUMNS, "account", "submit_line")
NEEDS = (
    *("username", "name", "state", "run_seconds", "limit_seconds"),
    *("cpus", "memory_bytes", "cpu_seconds", "memory_used_bytes"),
)
RESULT = pl.Schema(
    {
        **dict.fromkeys(("finding", "cluster", "username", "account", "name"), pl.String()),
        "jobs": pl.Int64(),
        "wasted_hours": pl.Float64(),
        **dict.fromkeys(("resource", "evidence", "advice", "directive", "example_job_id"), pl.String()),
        "cost_core_hours": pl.Float64(),
        "directive_runs": pl.Int64(),
        "certain": pl.Boolean(),
        "finding_id": pl.String(),
    }
)


def find_waste(
    jobs: pl.DataFrame,
    settings: FindingSettings,
    caution: Callable[[], Caution],
    dismissed: Collection[str] = (),
    *,
    outdated: bool = False,
) -> pl.DataFrame:
    """A row for each finding, the costliest first.

    `jobs` are their owners' whole history on one cluster. The findings are about those that are `chosen`, and tell
    nothing of those that are not `visible`. `caution` is called only if there is a line to give.
    A kill is `outdated` once its owner has asked for more, and is then left out by default.
    """
    history = with_groups(jobs, settings)
    if not history["chosen"].all():
        history = history.filter(col("chosen").any().over(STEM))
        history = history.with_columns(partly_hidden=~col("visible").all().over(STEM)).filter("visible")
    period = history.filter("chosen")
    in_period, floods = figures(period, settings), short_jobs.floods(period, settings)
    found = [(kind, in_period.filter(kind.holds(settings))) for kind in KINDS]
    flooded = pl.Series("group", [flood["group"] for flood in floods], pl.UInt32)
    wanted = pl.concat([flooded, *(some["group"] for _, some in found)]).unique()
    if wanted.is_empty():
        return RESULT.to_frame()
    whole = in_period if period.height == history.height else figures(history, settings)
    requests = _requests(history, whole, wanted, settings, caution, dismissed)
    if outdated:
        requests = requests.with_columns(moved_to_more_time=False, moved_to_more_memory=False)
    asked = {request["group"]: request for request in requests.iter_rows(named=True)}

    def rows() -> Iterator[Group]:
        for kind, some in found:
            for group in _with_examples(some, period, kind.counts).iter_rows(named=True):
                request = asked[group["group"]]
                identity = _finding_id(kind.name, kind.counts, *(group[name] for name in REQUEST))
                if identity not in dismissed and (told := kind.tell(group, request, settings)):
                    reason = why_no_line(request, kind.lowers, settings) if kind.lowers else None
                    yield _row(kind.name, kind.resource, identity, group, told, request, reason)
        for flood in floods:
            if (identity := _finding_id("short_jobs", flood["cluster"], flood["username"])) not in dismissed:
                yield _row("short_jobs", "cpu", identity, flood, short_jobs.tell(flood), asked[flood["group"]], None)

    table = pl.DataFrame(list(rows()), schema={**RESULT, "group": pl.UInt32})
    # Idle cores and the unused memory beside them block the same part of a node.
    of_cores = (col("cost_core_hours") * col("finding").is_in(["serial", "idle_cpu"])).sum().over("group")
    cost = (col("cost_core_hours") - of_cores * (col("resource") == "memory")).clip(lower_bound=0)
    return costliest_first(table.with_columns(cost).drop("group"))


def lines_of(
    jobs: pl.DataFrame, settings: FindingSettings, caution: Callable[[], Caution], dismissed: Collection[str] = ()
) -> pl.DataFrame:
    """The line that `find_waste` gives to each group of these jobs, as a table of LINES."""
    history = with_groups(jobs, settings)
    whole = figures(history, settings)
    if whole.is_empty():
        return LINES.to_frame()
    return as_lines(_requests(history, whole, whole["group"], settings, caution, dismissed))


def may_have_findings(jobs: pl.DataFrame, settings: FindingSettings) -> bool:
    """Whether it is worth loading the history of these few jobs."""
    holds = pl.any_horizontal(kind.holds(settings) for kind in KINDS).any()
    return (
        jobs.height > settings.short_jobs_per_day or figures(with_groups(jobs, settings), settings).select(holds).item()
    )


def costliest_first(findings: pl.DataFrame) -> pl.DataFrame:
    """Among those that cost nothing, the ones with a line to paste come first."""
    order = ("cost_core_hours", col("directive").is_not_null(), "wasted_hours")
    return findings.sort("username", "name", "finding", "finding_id").sort(order, descending=True, maintain_order=True)


def _finding_id(*facts: object) -> str:
    """The same in every period. Stored dismissals depend on it, so its recipe must not change."""
    return blake2b("\x1f".join(map(str, facts)).encode(errors="replace"), digest_size=5).hexdigest()


def _requests(
    history: pl.DataFrame,
    whole: pl.DataFrame,
    wanted: pl.Series,
    settings: FindingSettings,
    caution: Callable[[], Caution],
    dismissed: Collection[str],
) -> pl.DataFrame:
    """The request of each wanted group, with what its line needs to know of the group's latest job."""
    is_wanted = col("group").is_in(wanted.implode())
    latest = (
        history.filter(is_wanted)
        .group_by("group")
        .agg(
            col("submit_line").max_by(RECENCY),
            gpu_model=pl.when(col("gpu_model").n_unique() == 1).then(col("gpu_model").first()),
            partly_hidden=col("partly_hidden").any() if "partly_hidden" in history.columns else pl.lit(False),
        )
    )
    whole = whole.join(latest, on="group", how="left").with_columns(
        keeps_all=col("partly_hidden").fill_null(False), **_kept_parts(whole.filter(is_wanted), dismissed)
    )
    requests = with_requests(whole, settings, usual_caution()).filter(is_wanted)
    usual = requests.select("group", *(col(f"lowers_{part}").alias(f"withholds_{part}") for part in PARTS))
    if requests["has_line"].any() and caution().bears_on(requests):
        requests = with_requests(whole, settings, caution()).filter(is_wanted)
    return requests.join(usual, on="group").with_columns(
        col(f"withholds_{part}") & ~col(f"lowers_{part}") for part in PARTS
    )


def _kept_parts(some: pl.DataFrame, dismissed: Collection[str]) -> dict[str, pl.Expr]:
    """Where staff have dismissed a finding, the lines of the group's other findings leave that part alone."""
    kept: dict[str, list[int]] = {part: [] for part in PARTS}
    for group, *request in some.select("group", *REQUEST).iter_rows() if dismissed else ():
        for kind in KINDS:
            if kind.lowers and _finding_id(kind.name, kind.counts, *request) in dismissed:
                kept[kind.lowers].append(group)
    return {f"keeps_{part}": col("group").is_in(numbers) for part, numbers in kept.items()}


def _with_examples(some: pl.DataFrame, period: pl.DataFrame, counts: str) -> pl.DataFrame:
    if some.is_empty():
        return some
    examples = (
        period.filter(counts, col("group").is_in(some["group"].implode()))
        .group_by("group")
        .agg(col("job_id", "account").max_by("run_seconds"), col("name").first(), one_name=col("name").n_unique() == 1)
    )
    return some.join(examples, on="group").with_columns(name=shown_name(col("one_name")))


def _row(
    name: str, resource: str, identity: str, group: Group, told: Finding, request: Group, reason: str | None
) -> Group:
    sentences, line, runs = [told.advice, reason], None, None
    if request["has_line"]:
        (line, replaces), runs = directive_for(request), runs_behind(request)
        sentences += [grounds(request), replaces, line]
    return told._asdict() | {
        **{key: group[key] for key in ("cluster", "username", "account", "name", "group")},
        "finding": name,
        "resource": resource,
        "advice": " ".join(filter(None, sentences)),
        "directive": line,
        "directive_runs": runs,
        "example_job_id": group["job_id"],
        "finding_id": identity,
    }
