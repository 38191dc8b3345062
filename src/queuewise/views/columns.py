"""How each column of a result is headed and written, in the terminal and in the report alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import polars as pl

from queuewise.config import FindingSettings
from queuewise.efficiency.findings.kinds import FINDING_TITLES
from queuewise.jobs import units
from queuewise.jobs.schema import EFFICIENT, INEFFICIENT, UNRATED
from queuewise.views.escapes import shortened

CATEGORIES = {EFFICIENT: "efficient", INEFFICIENT: "inefficient", UNRATED: "unrated"}
RESOURCE_UNITS = {"cpu": "core-hours", "gpu": "GPU-hours", "memory": "GiB-hours", "time": "hours of limit"}
_AT_MOST, _AT_LEAST = "\N{LESS-THAN OR EQUAL TO}", "\N{GREATER-THAN OR EQUAL TO}"
_BOUNDS = {
    "gpu_utilization": ("gpu_utilization_is_peak", _AT_MOST),
    "used_gpu_hours": ("gpu_utilization_is_peak", _AT_MOST),
    "unused_gpu_hours": ("gpu_utilization_is_peak", _AT_LEAST),
    "memory_efficiency": ("memory_is_lower_bound", _AT_LEAST),
}


def _text(value: object) -> str:
    return units.UNKNOWN if value is None else str(value)


def _words(value: str | None) -> str:
    return _text(value).replace("_", " ")


def _signed(seconds: float | None) -> str:
    return units.UNKNOWN if seconds is None else "-" * (round(seconds) < 0) + units.duration(abs(seconds))


def _money(amount: float | None) -> str:
    return units.UNKNOWN if amount is None else f"{amount:,.2f}"


class Display(NamedTuple):
    label: str
    write: Callable[[Any], str] = _text
    numeric: bool = False
    is_sentence: bool = False


def _number(label: str, write: Callable[[Any], str] = units.number) -> Display:
    return Display(label, write, numeric=True)


DISPLAYS = {
    "cluster": Display("Cluster"),
    "job_id": Display("Job"),
    "array_id": Display("Array"),
    "username": Display("User"),
    "account": Display("Account"),
    "queue": Display("Queue"),
    "gpu_model": Display("GPU model"),
    "name": Display("Name"),
    "state": Display("State", _words),
    "category": Display("Site rule's rating", lambda category: CATEGORIES.get(category, units.UNKNOWN)),
    "explanation": Display("Why", is_sentence=True),
    "exit_code": _number("Exit status", _text),
    "exit_signal": _number("Signal", _text),
    "jobs": _number("Jobs"),
    "task_count": _number("Tasks"),
    "share_of_tasks": _number("Share", units.percent),
    "place": _number("Place"),
    "cpus": _number("CPUs"),
    "gpus": _number("GPUs"),
    "run_seconds": _number("Run time", units.duration),
    "limit_seconds": _number("Limit", units.duration),
    "queued_seconds": _number("Wait", units.duration),
    "core_hours": _number("Core-hours"),
    "gpu_hours": _number("GPU-hours"),
    "inefficient_jobs": _number("Jobs rated inefficient"),
    "cost_core_hours": _number("Cost of waste"),
    "used_core_hours": _number("Used"),
    "unused_core_hours": _number("Idle"),
    "failed_core_hours": _number("Lost to failure"),
    "unknown_core_hours": _number("Use unknown"),
    "used_gpu_hours": _number("Used GPU-hours"),
    "unused_gpu_hours": _number("Idle GPU-hours"),
    "failed_gpu_hours": _number("Lost GPU-hours"),
    "unknown_gpu_hours": _number("GPU-hours of unknown use"),
    "cpu_efficiency": _number("CPU use", units.percent),
    "memory_efficiency": _number("Memory use", units.percent),
    "gpu_utilization": _number("GPU use", units.percent),
    "time_efficiency": _number("Limit use", units.percent),
    "share_of_jobs": _number("Share of jobs", units.percent),
    "share_of_core_hours": _number("Share of core-hours", units.percent),
    "reason": Display("Rating"),
    "finding": Display("Finding", lambda finding: FINDING_TITLES.get(finding, finding)),
    **{unit: Display(unit.capitalize()) for unit in ("day", "month", "quarter", "year")},
    "qos": Display("QOS"),
    "group_name": Display("Group"),
    "cost": _number("Cost", _money),
    "wasted_cost": _number("Money wasted", _money),
    "estimated_kwh": _number("Estimated, kWh"),
    "total_kwh": _number("Energy, kWh"),
    "carbon_kg": _number("CO2e, kg"),
    "billing_hours": _number("Billing-hours"),
    "energy_kwh": _number("Measured, kWh"),
    "median_wait_seconds": _number("Median wait", units.duration),
    "policy": Display("Policy"),
    "mean_wait_seconds": _number("Mean wait", units.duration),
    "p95_wait_seconds": _number("95th-percentile wait", units.duration),
    "max_wait_seconds": _number("Longest wait", units.duration),
    "mean_bounded_slowdown": _number("Bounded slowdown"),
    "expansion_factor_quartiles": Display("Expansion quartiles", lambda three: " / ".join(map(units.number, three))),
    "aggregate_utility": _number("Aggregate utility"),
    "utility_share": _number("Utility kept", lambda share: units.percent(share, exact=True)),
    "utilization": _number("Utilization", lambda share: units.percent(share, exact=True)),
    "utilization_of_gpus": _number("GPU utilization", lambda share: units.percent(share, exact=True)),
    "lost_core_hours": _number("Core-hours lost"),
    "utilization_in_service": _number("Use in service", lambda share: units.percent(share, exact=True)),
    "jobs_per_day": _number("Jobs a day"),
    "mean_lateness_seconds": _number("Mean lateness", _signed),
    "scenario": Display("Scenario"),
    "rounds": _number("Rounds"),
    "solve_seconds": _number("Solved in", lambda seconds: f"{units.number(seconds)} s"),
}
JOB_COLUMNS = (
    *("job_id", "username", "name", "state", "category", "cpus", "run_seconds", "core_hours", "cost_core_hours"),
    *("cpu_efficiency", "memory_efficiency", "gpu_utilization", "time_efficiency"),
)
TOTAL_COLUMNS = (
    *("jobs", "cost_core_hours", "core_hours", "used_core_hours", "unused_core_hours", "failed_core_hours"),
    *("unknown_core_hours", "memory_efficiency", "gpu_hours", "unused_gpu_hours", "inefficient_jobs"),
)
GPU_MODEL_COLUMNS = (
    *("gpu_model", "jobs", "cost_core_hours", "gpu_hours", "used_gpu_hours", "unused_gpu_hours", "failed_gpu_hours"),
    *("unknown_gpu_hours", "gpu_utilization"),
)
POLICY_COLUMNS = (
    *("policy", "mean_wait_seconds", "p95_wait_seconds", "max_wait_seconds", "mean_bounded_slowdown"),
    *("expansion_factor_quartiles", "aggregate_utility", "utility_share", "utilization", "rounds", "solve_seconds"),
)


def priced_columns(totals: pl.DataFrame) -> list[str]:
    """These are there only if the site has rates."""
    return [name for name in ("cost", "wasted_cost") if name in totals.columns and totals[name].count()]


def policy_columns(summary: pl.DataFrame) -> list[str]:
    """Throughput and lateness tell something only where users react."""
    reacting = summary["mean_lateness_seconds"].count() > 0
    gpus = ["utilization_of_gpus"] * (summary["utilization_of_gpus"].count() > 0)
    return [
        *POLICY_COLUMNS[:4],
        *["mean_lateness_seconds", "jobs_per_day"] * reacting,
        *POLICY_COLUMNS[4:-2],
        *gpus,
        *POLICY_COLUMNS[-2:],
    ]


_TIMES = {
    **{"submit_time": "Submitted", "start_time": "Started", "end_time": "Ended"},
    **{"start_time_predicted": "Expected start", "end_time_predicted": "Expected end"},
}


def displays_of(names: Iterable[str], zone: str) -> dict[str, Display]:
    """Return the displays of these columns, with times in this zone."""

    def local(time: datetime | None) -> str:
        return f"{time.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}" if time else units.UNKNOWN

    return {name: Display(_TIMES[name], local, numeric=True) if name in _TIMES else DISPLAYS[name] for name in names}


def written(row: Mapping[str, Any], name: str, display: Display) -> str:
    """A value of a row in words, with a mark if it is only a bound."""
    flag, mark = _BOUNDS.get(name, ("", ""))
    return (mark if row.get(flag) and row[name] else "") + display.write(row[name])


def describe_advice(finding: dict[str, Any]) -> str:
    """Without the line to paste, which is shown apart."""
    return str(finding["advice"]).removesuffix(finding["directive"] or "").strip()


def describe_waste(finding: dict[str, Any]) -> str:
    return f"{units.number(finding['wasted_hours'])} {RESOURCE_UNITS[finding['resource']]}"


def describe_cost(settings: FindingSettings) -> str:
    return (
        f"The cost of waste is in core-hours, with a GPU as {settings.cores_per_gpu:g} cores and "
        f"{settings.gib_per_core:g} GiB as one. It counts jobs that were killed at a limit, cores and GPUs that were "
        "mostly idle, and memory that was mostly unused."
    )


def describe_name(finding: dict[str, Any], most_characters: int = 64) -> str:
    name = {"*": "various names", None: "unnamed"}.get(
        finding["name"], shortened(str(finding["name"]), most_characters)
    )
    return f"{name} on {finding['shown_cluster']}" if finding.get("shown_cluster") else name


def with_clusters_shown(findings: pl.DataFrame) -> pl.DataFrame:
    """Where the findings are from several clusters, `describe_name` will name each one's."""
    return findings.with_columns(shown_cluster=pl.when(pl.col("cluster").n_unique() > 1).then("cluster"))
